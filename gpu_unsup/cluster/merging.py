"""Agglomeration for every method: rounds of merges while they pay, and single merges when they do not.

Under a reducible method, two clusters with nothing nearer than each other merge sooner or later whatever
else happens, so all such pairs can merge in one round.
"""

from typing import NamedTuple

import numpy as np

from gpu_unsup._backends.protocol import Array, Backend, HostArray
from gpu_unsup._backends.protocol.distances import EUCLIDEAN
from gpu_unsup._backends.protocol.linkage import WARD, Clusters, Ledger, Rounds
from gpu_unsup._data.progress import Report

# A merge made in turn costs about as much as this many of a round's searches,
_SEARCHES_PER_TURN = 32
# and a round costs this many more than it makes.
_ROUND_OVERHEAD = 64
# The merges made in turn after a round that did not pay. They double while rounds go on not paying.
_PATIENCE = 16
# Progress is reported at least this often.
_REPORTS = 100


class Merges(NamedTuple):
    """Pairs of rows whose clusters merge, and the heights. Parts come before their whole."""

    pairs: HostArray
    heights: HostArray


def new_ledger(backend: Backend, sizes: Array) -> Ledger:
    xp, n = backend.xp, len(sizes)
    checked, changed = xp.full(n, -1), xp.zeros(n, np.int64)
    pairs, heights = xp.empty((n - 1, 2), np.int64), xp.empty(n - 1)
    return Ledger(sizes, xp.arange(n), xp.zeros(n), checked, changed, pairs, heights)


def _tie_breaks(slots: Array) -> Array:
    """Return a distinct number for each slot, in an order unrelated to the slots' own."""
    return slots * 2654435761 & 0xFFFFFFFF


def _merge_pairs(
    backend: Backend, rounds: Rounds, ledger: Ledger, live: Array, done: int, limit: float
) -> int:
    """Merge disjoint pairs in which neither has anything nearer, and return how many."""
    xp = backend.xp
    # Under ties the two need not name each other, so claims can clash. The lowest claim on a slot wins.
    a = live[xp.minimum(ledger.cost[ledger.nearest[live]], limit) >= ledger.cost[live]]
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


def agglomerate(
    backend: Backend,
    clusters: Clusters,
    ledger: Ledger,
    method: int,
    stop: int,
    report: Report,
    *,
    wanted: int = 0,
    limit: float = np.inf,
) -> int:
    """Make ``stop`` merges, go on towards ``wanted`` while rounds pay, and return the count.

    It is less if the rest are above ``limit``, or if the clusters give up.
    """
    n, done, patience = len(ledger.size), 0, _PATIENCE
    live = backend.xp.arange(n)
    while done < max(stop, wanted):
        turns = stop
        if rounds := clusters.rounds(n - done):
            live = live[ledger.size[live] > 0]
            stale = live[ledger.changed[ledger.nearest[live]] > ledger.checked[live]]
            rounds.search(stale)
            ledger.checked[stale] = done
            if method <= WARD:
                merged = _merge_pairs(backend, rounds, ledger, live, done, limit)
                done += merged
                report(done)
                if merged * _SEARCHES_PER_TURN >= len(stale) + _ROUND_OVERHEAD:
                    patience = _PATIENCE
                    continue
                turns, patience = patience + len(stale) // 8, 2 * patience
        if done >= stop:
            break
        until = min(stop, done + turns)
        while done < until:
            now = clusters.merge_in_turn(done, min(until, done + max(1024, n // _REPORTS)), limit)
            if now is None:
                return done
            report(done := now)
    return done


def recorded(backend: Backend, ledger: Ledger, done: int, squared: bool) -> Merges:
    heights = backend.to_host(ledger.heights[:done])
    return Merges(backend.to_host(ledger.pairs[:done]), np.sqrt(heights) if squared else heights)


def merge_matrix(
    backend: Backend, method: int, costs: Array, sizes: Array, report: Report, limit: float = np.inf
) -> Merges:
    """Make the merges up to ``limit``, and keep the condensed ``costs`` between the clusters left."""
    ledger = new_ledger(backend, sizes)
    clusters = backend.linkage.matrix(method, costs, ledger)
    done = agglomerate(backend, clusters, ledger, method, len(sizes) - 1, report, limit=limit)
    return recorded(backend, ledger, done, method >= WARD)


def merge_centres(backend: Backend, method: int, points: Array, sizes: Array, report: Report) -> Merges:
    """Merge all points by Ward's, the centroid or the median method, in linear memory."""
    ledger = new_ledger(backend, sizes)
    clusters = backend.linkage.points(method, EUCLIDEAN, points, ledger)
    done = agglomerate(backend, clusters, ledger, method, len(sizes) - 1, report)
    return recorded(backend, ledger, done, True)
