"""Agglomeration for every method: rounds of merges while they pay, and single merges when they do not.

Under a reducible method, two clusters with nothing nearer than each other merge sooner or later whatever
else happens, so all such pairs can merge in one round.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Array, Backend, HostArray
from gpu_unsup._backends.protocol.distances import EUCLIDEAN, MANHATTAN
from gpu_unsup._backends.protocol.linkage import AVERAGE, WARD, Clusters, Ledger, MergeListOps, Rounds
from gpu_unsup._data.progress import Report
from gpu_unsup.cluster.cut import follow_to_roots

# A merge made in turn costs about as much as this many of a round's searches,
_SEARCHES_PER_TURN = 32
# and a round costs this many more than it makes.
_ROUND_OVERHEAD = 64
# The merges made in turn after a round that did not pay. They double while rounds go on not paying.
_PATIENCE = 16
# Progress is reported at least this often.
_REPORTS = 100
# In up to this many columns, and until clusters reach this mean size, centres screen so well that a round
# costs less than the part of the matrix that it saves. That ends when the matrix fits in cache.
_NARROW, _CHEAP_SIZE, _CACHED_MATRIX = 24, 3, 2500


class Merges(NamedTuple):
    """Pairs of rows whose clusters merge, and the heights. Parts come before their whole."""

    pairs: HostArray
    heights: HostArray


def host_ops() -> MergeListOps:
    return cast(MergeListOps, CPU.linkage)


def new_ledger(backend: Backend, sizes: Array) -> Ledger:
    xp, n = backend.xp, len(sizes)
    checked, changed = xp.full(n, -1), xp.zeros(n, np.int64)
    pairs, heights = xp.empty((n - 1, 2), np.int64), xp.empty(n - 1)
    return Ledger(sizes, xp.arange(n), xp.zeros(n), checked, changed, pairs, heights)


def _tie_breaks(slots: Array) -> Array:
    """Return a distinct number for each slot, in an order unrelated to the slots' own."""
    return slots * 2654435761 & 0xFFFFFFFF


def _merge_pairs(backend: Backend, rounds: Rounds, ledger: Ledger, live: Array, done: int) -> int:
    """Merge disjoint pairs in which neither has anything nearer, and return how many."""
    xp = backend.xp
    # Under ties the two need not name each other, so claims can clash. The lowest claim on a slot wins.
    a = live[ledger.cost[ledger.nearest[live]] >= ledger.cost[live]]
    b, claims = ledger.nearest[a], _tie_breaks(a).astype(np.float64)
    lowest = xp.full(len(ledger.size), np.inf)
    lowest[a] = claims
    xp.minimum.at(lowest, b, claims)
    a = a[(lowest[a] == claims) & (lowest[b] == claims)]
    b, now = ledger.nearest[a], done + len(a)
    kept, emptied = xp.minimum(a, b), xp.maximum(a, b)
    ledger.pairs[done:now, 0], ledger.pairs[done:now, 1] = kept, emptied
    ledger.heights[done:now] = ledger.cost[kept] = ledger.cost[a]
    rounds.join(kept, emptied)
    ledger.size[kept] += ledger.size[emptied]
    ledger.size[emptied], ledger.cost[emptied], ledger.nearest[kept] = 0, np.inf, emptied
    ledger.changed[kept] = ledger.changed[emptied] = now
    return len(a)


def _merge_in_turn(
    clusters: Clusters, ledger: Ledger, done: int, stop: int, spare: bool, report: Report
) -> None:
    """With ``spare``, the largest cluster is not searched for: the others' searches cover all its pairs.

    From the points, that search costs its size times all the rows, and it may absorb them one by one.
    """
    while done < stop:
        spared = int(ledger.size.argmax()) if spare else -1
        if spare:
            ledger.cost[spared] = np.inf
        done = clusters.merge_in_turn(done, min(stop, done + max(1024, len(ledger.size) // _REPORTS)), spared)
        if spare:
            ledger.cost[spared], ledger.checked[spared] = 0, -1
        report(done)


def _agglomerate(
    backend: Backend, clusters: Clusters, ledger: Ledger, method: int, stop: int, wanted: int, report: Report
) -> int:
    """Make at least ``stop`` merges, go on towards ``wanted`` while rounds pay, and return the count."""
    n, done, patience = len(ledger.size), 0, _PATIENCE
    # Only clusters held as their members are left unfinished.
    live, spare = backend.xp.arange(n), stop < n - 1
    while done < max(stop, wanted):
        turns = stop
        if rounds := clusters.rounds(n - done):
            live = live[ledger.size[live] > 0]
            stale = live[ledger.changed[ledger.nearest[live]] > ledger.checked[live]]
            rounds.search(stale)
            ledger.checked[stale] = done
            if method <= WARD:
                merged = _merge_pairs(backend, rounds, ledger, live, done)
                done += merged
                report(done)
                if merged * _SEARCHES_PER_TURN >= len(stale) + _ROUND_OVERHEAD:
                    patience = _PATIENCE
                    continue
                turns, patience = patience + len(stale) // 8, 2 * patience
        if done >= stop:
            break
        until = min(stop, done + turns)
        _merge_in_turn(clusters, ledger, done, until, spare, report)
        done = until
    return done


def _recorded(backend: Backend, ledger: Ledger, done: int, squared: bool) -> Merges:
    heights = backend.to_host(ledger.heights[:done])
    return Merges(backend.to_host(ledger.pairs[:done]), np.sqrt(heights) if squared else heights)


def merge_matrix(backend: Backend, method: int, costs: Array, sizes: Array, report: Report) -> Merges:
    """Merge all clusters, given their condensed costs, which are overwritten."""
    ledger = new_ledger(backend, sizes)
    clusters = backend.linkage.matrix(method, costs, ledger)
    done = _agglomerate(backend, clusters, ledger, method, len(sizes) - 1, 0, report)
    return _recorded(backend, ledger, done, method >= WARD)


def merge_centres(backend: Backend, method: int, points: Array, sizes: Array, report: Report) -> Merges:
    """Merge all points by Ward's, the centroid or the median method, in linear memory."""
    ledger = new_ledger(backend, sizes)
    clusters = backend.linkage.points(method, EUCLIDEAN, points, ledger)
    done = _agglomerate(backend, clusters, ledger, method, len(sizes) - 1, 0, report)
    return _recorded(backend, ledger, done, True)


def matrix_capacity(backend: Backend) -> int:
    """Return the most clusters whose condensed costs fit the backend's budget."""
    return max(2, math.isqrt(backend.linkage.matrix_budget() // 4))


def merge_members(
    backend: Backend, method: int, form: int, points: Array, sizes: Array, report: Report
) -> Merges:
    """Merge all points by the complete, average or weighted method: from the points until a matrix fits."""
    n = len(points)
    early, slots, bounds = Merges(np.empty((0, 2), np.int64), np.empty(0)), np.arange(n), np.arange(n + 1)
    shares = backend.xp.ones(n)
    needed = n - matrix_capacity(backend)
    screens_well = points.shape[1] <= (_NARROW if form < MANHATTAN else _NARROW // 4)
    wanted = n - max(n // _CHEAP_SIZE, _CACHED_MATRIX) if screens_well else 0
    if max(needed, wanted) > 0:
        ledger = new_ledger(backend, sizes)
        clusters = backend.linkage.points(method, form, points, ledger)
        done = _agglomerate(backend, clusters, ledger, method, needed, wanted, report)
        early, sizes = _recorded(backend, ledger, done, form == EUCLIDEAN), ledger.size[ledger.size > 0]
        slots[early.pairs[:, 1]] = early.pairs[:, 0]
        owners = follow_to_roots(slots)
        slots, counts = np.unique(owners, return_counts=True)
        order, bounds = backend.asarray(owners.argsort(kind="stable")), np.append(0, counts.cumsum())
        points, shares = points[order], clusters.shares[order]
        del clusters
    costs = _measure_clusters(backend, method, form, points, bounds, shares)
    late = merge_matrix(backend, method, costs, sizes, lambda done: report(len(early.heights) + done))
    return Merges(np.concatenate([early.pairs, slots[late.pairs]]), np.append(early.heights, late.heights))


def measure_points(backend: Backend, form: int, points: Array) -> Array:
    """Return the condensed distances between points."""
    n, costs = len(points), backend.linkage.measure_few(form, points)
    if costs is None:
        return _measure_clusters(backend, AVERAGE, form, points, np.arange(n + 1), backend.xp.ones(n))
    return costs


def _measure_clusters(
    backend: Backend, method: int, form: int, points: Array, bounds: HostArray, shares: Array
) -> Array:
    """Return the condensed costs between the runs of points, a block of distances at a time."""
    n, m, side = len(points), len(bounds) - 1, min(backend.linkage.block_side, len(points))
    costs, scratch = backend.xp.zeros(m * (m - 1) // 2), backend.xp.empty(side * side)
    runs = backend.asarray(bounds)
    for top in range(0, n, side):
        rows = points[top : top + side]
        for left in range(top, n, side):
            columns = rows if left == top else points[left : left + side]
            block = scratch[: len(rows) * len(columns)].reshape(len(rows), len(columns))
            backend.distances.pairwise(form, rows, columns, block)
            backend.linkage.fold(method, block, top, left, runs, shares, costs)
    return costs
