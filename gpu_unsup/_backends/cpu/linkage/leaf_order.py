"""Turn a tree's branches so that neighbouring leaves are near, after Bar-Joseph, Gifford and Jaakkola (2001).

Leaves are numbered from left to right, so that every branch is a run of them. A *tour* of a branch starts
in one of its halves and ends in the other. One square table holds the distance between two leaves until
their branches merge, and from then on the length of the shortest tour between them.

As in SciPy, each merge turns its two parts to suit its own shortest tour.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, kernel
from gpu_unsup._backends.cpu.linkage.condensed import row_of
from gpu_unsup._backends.cpu.linkage.turns import WORK_PER_CALL
from gpu_unsup._backends.protocol import HostArray


@kernel
def _lay_out(tree: Any, costs: Any, runs: Any, table: Any) -> None:
    """Give each node's start, the start of its second half and its stop, and put the costs in that order."""
    n = len(table)
    runs[2 * n - 2, 0], runs[2 * n - 2, 2] = 0, n
    for node in range(2 * n - 2, n - 1, -1):
        first, second = int(tree[node - n, 0]), int(tree[node - n, 1])
        middle = runs[node, 1] = runs[node, 0] + (1 if first < n else int(tree[first - n, 3]))
        runs[first, 0], runs[first, 2] = runs[node, 0], middle
        runs[second, 0], runs[second, 2] = middle, runs[node, 2]
    for a in range(n):
        runs[a, 1] = runs[a, 2]
        for b in range(a + 1, n):
            table[min(runs[a, 0], runs[b, 0]), max(runs[a, 0], runs[b, 0])] = costs[row_of(n, a) + b]


@helper
def _extend(lengths: Any, first: int, last: int, table: Any, start: int, stop: int, out: Any) -> None:
    """Find the shortest way to each leaf of ``start:stop`` through ``first:last``, reached at ``lengths``."""
    for leaf in range(start, stop):
        out[leaf] = np.inf
    for via in range(first, last):
        row = simd.raw(table[via])
        for leaf in range(start, stop):
            out[leaf] = min(out[leaf], lengths[via] + row[leaf])


@kernel
def _tour(tree: Any, runs: Any, table: Any, scratch: Any, turned: Any, at: int, done: int) -> tuple[int, int]:
    """Go on from merge ``at``, with ``done`` leaves of its first part finished. Return where to resume."""
    crossed, ended, work = simd.raw(scratch[0]), simd.raw(scratch[1]), 0
    while at < len(tree) and work < WORK_PER_CALL:
        first, second = int(tree[at, 0]), int(tree[at, 1])
        start, left, middle = runs[first, 0], runs[first, 1], runs[first, 2]
        right, stop, leaf = runs[second, 1], runs[second, 2], start + done
        # A tour of a single leaf ends where it starts, at no cost.
        low, high = (left, middle) if leaf < left < middle else (start, left)
        _extend(simd.raw(table[leaf]), low, high, table, middle, stop, crossed)
        _extend(crossed, right if right < stop else middle, stop, table, middle, right, ended)
        _extend(crossed, middle, right, table, right, stop, ended)
        for end in range(middle, stop):
            table[end, leaf] = ended[end]
        done, work = done + 1, work + (stop - start) * (stop - middle)
        if leaf + 1 < middle:
            continue
        least = np.inf
        for leaf in range(start, middle):
            for end in range(middle, stop):
                table[leaf, end] = table[end, leaf]
                if table[leaf, end] < least:
                    least, turned[first], turned[second] = table[leaf, end], leaf >= left, end < right
        at, done = at + 1, 0
    return at, done


@kernel
def _turn(tree: Any, turned: Any) -> None:
    """Mirror each turned branch, with all that lies under it."""
    for at in range(len(tree) - 1, -1, -1):
        first, second = int(tree[at, 0]), int(tree[at, 1])
        if turned[len(tree) + 1 + at]:
            tree[at, 0], tree[at, 1] = second, first
            turned[first], turned[second] = not turned[first], not turned[second]


def order_leaves(tree: HostArray, costs: HostArray) -> None:
    n, at, done = len(tree) + 1, 0, 0
    runs, table, turned = np.empty((2 * n - 1, 3), np.int64), np.zeros((n, n)), np.zeros(2 * n - 1, bool)
    _lay_out(tree, costs, runs, table)
    while at < n - 1:
        at, done = _tour(tree, runs, table, np.empty((2, n)), turned, at, done)
    _turn(tree, turned)
