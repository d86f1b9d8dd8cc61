"""Clusters held as a condensed matrix of costs, updated by the formulas of Lance and Williams (1967).

A slot answers for its pairs with later slots alone, which lie side by side. Only a merge walks a column.
Single linkage is left to ``boruvka``.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.linkage.condensed import row_of
from gpu_unsup._backends.cpu.linkage.turns import replay, take_turns
from gpu_unsup._backends.protocol.linkage import AVERAGE, CENTROID, COMPLETE, MEDIAN, WARD, Ledger

_STEP = 32
AHEAD = 24
"""Each entry of a column is a cache miss. This many are asked for ahead of their use."""


class Matrix(NamedTuple):
    method: int
    costs: Any
    live: Any
    """The slots in use, in order, with ``AHEAD`` entries to spare."""


def new_matrix(method: int, costs: Any, n: int) -> Matrix:
    return Matrix(method, costs, np.arange(n + AHEAD))


@inline
def _search(matrix: Matrix, ledger: Ledger, a: int) -> int:
    n, costs = len(ledger.size), simd.raw(matrix.costs)
    row, rest = row_of(n, a), n - (n - a - 1) % _STEP
    least, firsts = simd.splat(np.inf, _STEP), simd.splat(a, _STEP)
    for first in range(a + 1, rest, _STEP):
        values = simd.load(costs, row + first, _STEP)
        least, firsts = simd.minimum(values, least), simd.where(values < least, first, firsts)
    best = simd.least(least)
    lane = simd.lowest_bit(simd.bits(least == best))
    nearest = firsts[lane] + lane
    for b in range(rest, n):
        if costs[row + b] < best:
            nearest, best = b, costs[row + b]
    simd.raw(ledger.nearest)[a], simd.raw(ledger.cost)[a] = nearest, best
    return n - a


@inline
def _combine(
    method: int, to_a: float, to_b: float, between: float, a: float, b: float, other: float
) -> float:
    """Return the cost from a cluster of size ``other`` to the union of two of sizes ``a`` and ``b``."""
    if method == COMPLETE:
        return max(to_a, to_b)
    if method == WARD:
        return ((a + other) * to_a + (b + other) * to_b - other * between) / (a + b + other)
    if method != AVERAGE and method != CENTROID:
        a = b = 1.0
    a, b = a / (a + b), b / (a + b)
    mean = a * to_a + b * to_b
    return max(mean - a * b * between, 0.0) if CENTROID <= method <= MEDIAN else mean


@inline
def _join(matrix: Matrix, ledger: Ledger, winner: Any, a: int, b: int, now: int) -> int:
    n, costs, live = len(ledger.size), simd.raw(matrix.costs), simd.raw(matrix.live)
    size, bound, n_live = simd.raw(ledger.size), simd.raw(ledger.cost), n - now + 1
    method, size_a, size_b, row_a, row_b = matrix.method, size[a], size[b], row_of(n, a), row_of(n, b)
    between, costs[row_a + b] = costs[row_a + b], np.inf
    at = 0
    while live[at] < a:
        other, ahead = live[at], row_of(n, live[at + AHEAD])
        simd.prefetch(simd.address_of(costs, ahead + a))
        simd.prefetch(simd.address_of(costs, ahead + b))
        row, at = row_of(n, other), at + 1
        cost = _combine(method, costs[row + a], costs[row + b], between, size_a, size_b, size[other])
        costs[row + a], costs[row + b] = cost, np.inf
        if cost <= bound[other]:
            simd.raw(ledger.nearest)[other], simd.raw(ledger.checked)[other] = a, now
            if cost < bound[other]:
                bound[other] = cost
                replay(winner, bound, n, other)
    at += 1
    while live[at] < b:
        simd.prefetch(simd.address_of(costs, row_of(n, live[at + AHEAD]) + b))
        other, at = live[at], at + 1
        to_b = row_of(n, other) + b
        cost = _combine(method, costs[row_a + other], costs[to_b], between, size_a, size_b, size[other])
        costs[row_a + other], costs[to_b] = cost, np.inf
    for later in range(at + 1, n_live):
        other = live[later - 1] = live[later]
        to_a = row_a + other
        cost = _combine(method, costs[to_a], costs[row_b + other], between, size_a, size_b, size[other])
        costs[to_a] = cost
    return 8 * n_live


_loop = take_turns(_search, _join)


@kernel
def merge_matrix(matrix: Matrix, ledger: Ledger, matches: Any, done: int, stop: int, limit: float) -> int:
    return _loop(matrix, ledger, matches, done, stop, limit)[0]
