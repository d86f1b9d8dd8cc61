"""The search for many clusters' nearest through their members, where their centres screen too little.

The float32 tile of ``screen`` bounds the distance between two points from below. So the weighted mean of
those bounds, or their greatest, bounds the cost of two clusters, and few pairs need their exact cost.

A task owns a panel of query clusters, one to a lane, and sweeps all the points once for each member.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.linkage.costs import Cloud, add_members, as_cost, exact_cost
from gpu_unsup._backends.cpu.linkage.screen import PANEL, TINY, Scratch, Screen, load_query, passes
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.tile import MAX_BLOCKS, ROWS
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.distances import EUCLIDEAN, MANHATTAN
from gpu_unsup._backends.protocol.linkage import COMPLETE

# A bound is rounded to float32 once for its root and once for each member of the query. This is twice that.
_ROUNDING = 2.0**-23
# This many points of a cluster stay in cache while every query that is nearest to it measures them.
_RUN = 32
# The start of each row of the next tile is asked for, up to this many values. Hardware fetches the rest.
_PREFETCHED = 128


class Members(NamedTuple):
    live: Any
    """The slots in use."""
    points: Any
    """Their points, a cluster at a time, padded by a tile."""
    bounds: Any
    """Where each cluster starts among the points, and then their end."""


@kernel
def _list_members(following: Any, live: Any, points: Any, bounds: Any) -> None:
    for at in range(len(live)):
        point, end = live[at], bounds[at]
        while point >= 0:
            points[end], point, end = point, following[point], end + 1
        bounds[at + 1] = end


def list_members(cloud: Cloud, live: HostArray) -> Members:
    members = Members(live, np.zeros(len(cloud.next) + ROWS, np.int64), np.zeros(len(live) + 1, np.int64))
    _list_members(cloud.next, *members)
    return members


@inline
def _least_distances(form: int, screen: Screen, scratch: Scratch, block: int, row: int) -> Any:
    """Bound the distances from a block of the panel to one row of the tile, in the screen's unit."""
    values = simd.load(scratch.values, (block * ROWS + row) * LANES, LANES)
    if form < MANHATTAN:
        values = simd.maximum(values, 0)
        return simd.convert(simd.sqrt(values) if form == EUCLIDEAN else values, np.float64)
    slack = simd.load(scratch.sizes, block * LANES, LANES) * screen.gamma + TINY
    return simd.maximum(simd.convert(values, np.float64) - slack, 0) * (1 - screen.gamma)


@inline
def _sweep(cloud: Cloud, screen: Screen, members: Members, scratch: Scratch, sums: Any, table: Any) -> None:
    """Add the panel's points to ``table``. ``sums`` has a zero for each lane, and then the points' shares."""
    points, bounds, most = simd.raw(members.points), simd.raw(members.bounds), cloud.method == COMPLETE
    n, width, cluster = bounds[len(members.live)], screen.rows.shape[1], 0
    for first in range(0, n, ROWS):
        for ahead in range(first + ROWS, min(first + 2 * ROWS, n)):
            for column in range(0, min(width, _PREFETCHED), 16):
                simd.prefetch(simd.address_of(screen.rows, points[ahead] * width + column))
        passes(cloud.form, screen, scratch, simd.load(points, first, ROWS))
        for row in range(min(ROWS, n - first)):
            share, ends = simd.raw(cloud.share)[points[first + row]], first + row + 1 == bounds[cluster + 1]
            for block in range(MAX_BLOCKS):
                lane, new = block * LANES, _least_distances(cloud.form, screen, scratch, block, row)
                old = simd.load(sums, lane, LANES)
                new = simd.maximum(new, old) if most else simd.fma(new, share, old)
                simd.store(sums, lane, simd.splat(0.0, LANES) if ends else new)
                if ends:
                    old = simd.convert(simd.load(table, cluster * PANEL + lane, LANES), np.float64)
                    part = simd.load(sums, PANEL + lane, LANES)
                    new = simd.maximum(new, old) if most else simd.fma(new, part, old)
                    simd.store(table, cluster * PANEL + lane, simd.convert(new, table))
            cluster += ends


@helper
def _settle_likeliest(cloud: Cloud, members: Members, slots: Any, likely: Any, cost: Any) -> None:
    """Find each query's exact cost to its ``likely`` cluster, which is read once for them all."""
    for lane in range(len(slots)):
        cost[slots[lane]] = -1
    for leader in range(len(slots)):
        if cost[slots[leader]] >= 0:
            continue
        start, stop = members.bounds[likely[leader]], members.bounds[likely[leader] + 1]
        for first in range(start, stop, _RUN):
            end = members.points[first + _RUN] if first + _RUN < stop else -1
            for lane in range(leader, len(slots)):
                if likely[lane] == likely[leader]:
                    a = slots[lane]
                    total = add_members(cloud, a, members.points[first], end, max(cost[a], 0.0), np.inf)[0]
                    cost[a] = as_cost(cloud, total) if end < 0 else total


@kernel
def search_members(
    cloud: Cloud,
    screen: Screen,
    members: Members,
    slots: Any,
    nearest: Any,
    cost: Any,
    scratch: Scratch,
    tables: Any,
) -> None:
    """Search for a panel of ``slots``. ``screen`` has the points' rows, and ``tables`` is ``new_tables``'."""
    (table, sums, queries), live, n_sweeps, left = tables, members.live, 0, len(slots)
    for lane in range(len(slots)):
        queries[lane], scratch.bars[lane] = slots[lane], np.inf
    while left:
        # A cluster that has run out keeps its last point, with no share.
        for lane in range(len(slots)):
            point, sums[PANEL + lane] = queries[lane], 0
            if point >= 0:
                load_query(cloud.form, screen, scratch, lane, point)
                queries[lane], sums[PANEL + lane] = cloud.next[point], cloud.share[point]
                left -= queries[lane] < 0
        _sweep(cloud, screen, members, scratch, sums, table)
        n_sweeps += 1
    unit = screen.scale * (screen.scale if cloud.form < MANHATTAN else 1)
    unit *= (1 + (n_sweeps + 1) * _ROUNDING) ** 2
    likely = queries
    for lane in range(len(slots)):
        least = np.inf
        for at in range(len(live)):
            if table[at, lane] < least and live[at] != slots[lane]:
                likely[lane], nearest[slots[lane]], least = at, live[at], table[at, lane]
    _settle_likeliest(cloud, members, slots, likely, cost)
    for at in range(len(live)):
        for lane in range(len(slots)):
            a, bound = slots[lane], np.float64(table[at, lane])
            bound *= bound if cloud.form == EUCLIDEAN else 1
            if bound < cost[a] * unit + TINY and live[at] != a and at != likely[lane]:
                found = exact_cost(cloud, a, live[at], cost[a])[0]
                if found < cost[a]:
                    nearest[a], cost[a] = live[at], found


def new_tables(members: Members) -> tuple[HostArray, HostArray, HostArray]:
    """Return room for each lane's bound to each cluster, its sum and share, and its next point."""
    return np.zeros((len(members.live), PANEL), np.float32), np.zeros(2 * PANEL), np.empty(PANEL, np.int64)
