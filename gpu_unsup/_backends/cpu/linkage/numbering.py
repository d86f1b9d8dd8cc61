"""Passes over a list of merges, in order."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.protocol import HostArray

# The merges come in no order of place, so their rows are asked for this far ahead.
_AHEAD = 16


@kernel
def _lift(pairs: Any, heights: Any, reached: Any) -> None:
    slots, height, floor = simd.raw(pairs), simd.raw(heights), simd.raw(reached)
    for at in range(len(heights)):
        a, b = slots[2 * at], slots[2 * at + 1]
        height[at] = floor[a] = floor[b] = max(height[at], max(floor[a], floor[b]))


def lift(pairs: HostArray, heights: HostArray) -> None:
    _lift(pairs, heights, np.zeros(len(heights) + 1))


@inline
def _root(sets: Any, row: int) -> int:
    while sets[2 * row] >= 0:
        parent = sets[2 * row]
        if sets[2 * parent] >= 0:
            sets[2 * row] = sets[2 * parent]
        row = parent
    return row


@kernel
def number_merges(pairs: Any, disjoint: Any, matrix: Any) -> None:
    """Fill all but the heights. ``disjoint`` has a row's parent or minus its set's size, then its number."""
    rows, sets, out, n = simd.raw(pairs), simd.raw(disjoint), simd.raw(matrix), len(matrix) + 1
    for row in range(n):
        sets[2 * row], sets[2 * row + 1] = -1, row
    for at in range(n - 1):
        ahead = 2 * min(at + _AHEAD, n - 2)
        simd.prefetch(simd.address_of(sets, 2 * rows[ahead]))
        simd.prefetch(simd.address_of(sets, 2 * rows[ahead + 1]))
        a, b = _root(sets, rows[2 * at]), _root(sets, rows[2 * at + 1])
        if sets[2 * a] > sets[2 * b]:
            a, b = b, a
        first, second, size = sets[2 * a + 1], sets[2 * b + 1], -sets[2 * a] - sets[2 * b]
        out[4 * at], out[4 * at + 1], out[4 * at + 3] = min(first, second), max(first, second), size
        sets[2 * a], sets[2 * a + 1], sets[2 * b] = -size, n + at, a


def number(pairs: HostArray, heights: HostArray, order: HostArray) -> HostArray:
    matrix = np.empty((len(order), 4))
    matrix[:, 2] = heights.take(order)
    number_merges(pairs.take(order, axis=0), np.empty(2 * len(order) + 2, np.int64), matrix)
    return matrix


@kernel
def _only_copies(tree: Any, below: float, rows: Any, firsts: Any) -> bool:
    (n, d), values = rows.shape, simd.raw(rows)
    for at in range(n - 1):
        if tree[at, 2] >= below:
            break
        a, b = int(tree[at, 0]), int(tree[at, 1])
        a, b, differ = a if a < n else firsts[a - n], b if b < n else firsts[b - n], False
        for column in range(d):
            differ |= values[a * d + column] != values[b * d + column]
        if differ:
            return False
        firsts[at] = a
    return True


def only_copies(tree: HostArray, below: float, rows: HostArray) -> bool:
    return _only_copies(tree, below, np.ascontiguousarray(rows, np.float64), np.empty(len(tree), np.int64))
