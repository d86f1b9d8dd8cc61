"""The minimum spanning tree of a condensed matrix, by Borůvka's rounds: each group takes its cheapest exit.

A round reads the matrix once, in order, and writes nothing to it. Prim's algorithm would read less, but
down the columns, where each entry is a cache miss.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.linkage.condensed import row_of
from gpu_unsup._backends.cpu.linkage.turns import WORK_PER_CALL
from gpu_unsup._backends.protocol import HostArray

_STEP = 8


@inline
def _root(parent: Any, point: int) -> int:
    while parent[point] != point:
        parent[point] = parent[parent[point]]
        point = parent[point]
    return point


@inline
def _scan(costs: Any, n: int, a: int, group: Any, nearest: Any, best: Any) -> None:
    """Offer each pair of ``a`` and a later point of another group to both."""
    row, own, edge = row_of(n, a), group[a], a + 1 + (n - a - 1) % _STEP
    least, firsts = simd.splat(np.inf, _STEP), simd.splat(a, _STEP)
    for first in range(edge, n, _STEP):
        values = simd.load(costs, row + first, _STEP)
        values = simd.where(simd.load(group, first, _STEP) == own, np.inf, values)
        old = simd.load(best, first, _STEP)
        simd.store(nearest, first, simd.where(values < old, a, simd.load(nearest, first, _STEP)))
        simd.store(best, first, simd.minimum(values, old))
        least, firsts = simd.minimum(values, least), simd.where(values < least, first, firsts)
    cost = simd.least(least)
    lane = simd.lowest_bit(simd.bits(least == cost))
    found = firsts[lane] + lane
    for b in range(a + 1, edge):
        value = np.inf if group[b] == own else costs[row + b]
        nearest[b], best[b] = (a if value < best[b] else nearest[b]), min(value, best[b])
        found, cost = (b if value < cost else found), min(value, cost)
    nearest[a], best[a] = (found if cost < best[a] else nearest[a]), min(cost, best[a])


@kernel
def _take_exits(matrix: Any, links: Any, bests: Any, pairs: Any, heights: Any, done: int) -> int:
    """Add rounds of edges to the ``done`` so far. ``links`` has four rows, of which the first lasts."""
    costs, best, n, work = simd.raw(matrix), simd.raw(bests), len(bests), 0
    parent, group = simd.raw(links[0]), simd.raw(links[1])
    nearest, way = simd.raw(links[2]), simd.raw(links[3])
    for a in range(0 if done else n):
        parent[a] = a
    while done < n - 1 and work < WORK_PER_CALL:
        for a in range(n):
            group[a], way[a], best[a] = _root(parent, a), a, np.inf
        for a in range(n - 1):
            _scan(costs, n, a, group, nearest, best)
        for a in range(n):
            way[group[a]] = a if best[a] < best[way[group[a]]] else way[group[a]]
        for leader in range(n):
            a = way[leader]
            # Exits close a cycle only if they all tie, and then any one of them can be left out.
            if group[leader] == leader and _root(parent, a) != _root(parent, nearest[a]):
                parent[_root(parent, a)] = _root(parent, nearest[a])
                pairs[done, 0], pairs[done, 1], heights[done] = a, nearest[a], best[a]
                done += 1
        work += len(matrix)
    return done


def span_matrix(costs: HostArray, n: int) -> tuple[HostArray, HostArray]:
    links, best, done = np.empty((4, n), np.int64), np.empty(n), 0
    pairs, heights = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    while done < n - 1:
        done = _take_exits(costs, links, best, pairs, heights, done)
    return pairs, heights
