"""Complete, average and weighted linkage, in a matrix of bounded size.

Merges from the points come first. If they stop paying before the clusters fit the matrix, the rest goes in
*stages*. These methods are reducible, so a cluster whose nearest is at some height takes part in no merge
below it. A stage fills the matrix with the clusters whose nearest are lowest, and merges them up to the
height of the first that it left out.

A search from a large cluster costs its size times all the rows, and it may absorb them one by one. So large
clusters never search: they are in every stage, and the costs between them pass from one to the next.
"""

import math

import numpy as np

from gpu_unsup._backends.protocol import Array, Backend, HostArray
from gpu_unsup._backends.protocol.distances import EUCLIDEAN, MANHATTAN
from gpu_unsup._backends.protocol.linkage import AVERAGE
from gpu_unsup._data.progress import Report
from gpu_unsup.cluster.cut import follow_to_roots
from gpu_unsup.cluster.merging import Merges, agglomerate, merge_matrix, new_ledger, recorded

# In up to this many columns, and until clusters reach this mean size, centres screen so well that a round
# costs less than the part of the matrix that it saves. That ends when the matrix fits in cache.
_NARROW, _CHEAP_SIZE, _CACHED_MATRIX = 24, 3, 2500
# Large clusters fill at most this share of a stage.
_LARGE_SHARE = 1 / 8
# This share of a stage may be stale. Those have its highest bounds, so a search would change little.
_STALE_SHARE = 1 / 4


def matrix_capacity(backend: Backend) -> int:
    """Return the most clusters whose condensed costs fit the backend's budget."""
    return max(4, math.isqrt(backend.linkage.matrix_budget() // 4))


def merge_members(
    backend: Backend, method: int, form: int, points: Array, sizes: Array, report: Report
) -> Merges:
    """Merge all points by the complete, average or weighted method."""
    n, capacity = len(points), matrix_capacity(backend)
    screens_well = points.shape[1] <= (_NARROW if form < MANHATTAN else _NARROW // 4)
    wanted = n - max(n // _CHEAP_SIZE, _CACHED_MATRIX) if screens_well else 0
    if n <= capacity and wanted <= 0:
        return merge_matrix(backend, method, measure_points(backend, form, points), sizes, report)
    stages = _Stages(backend, method, form, points, sizes, capacity, report)
    stages.merge_from_points(wanted)
    while stages.done < n - 1:
        stages.merge_stage()
    return Merges(*map(np.concatenate, zip(*stages.merges, strict=True)))


class _Stages:
    """The clusters as points, each point's slot on the host, and the merges so far."""

    def __init__(
        self,
        backend: Backend,
        method: int,
        form: int,
        points: Array,
        sizes: Array,
        capacity: int,
        report: Report,
    ) -> None:
        self._backend, self._method, self._form, self._points = backend, method, form, points
        self._capacity, self._report, self._ledger = capacity, report, new_ledger(backend, sizes)
        self._clusters = backend.linkage.points(method, form, points, self._ledger)
        self._shares = self._clusters.shares
        self._owners, self._counts = np.arange(len(points)), np.ones(len(points), np.int64)
        self._least_large = len(points) / (_LARGE_SHARE * capacity)
        self._carried, self._carried_costs = np.arange(0), backend.xp.empty(0)
        self.merges: list[Merges] = []
        self.done = 0

    def merge_from_points(self, wanted: int) -> None:
        backend, ledger, needed = self._backend, self._ledger, len(self._points) - self._capacity
        done = agglomerate(backend, self._clusters, ledger, self._method, needed, self._report, wanted=wanted)
        self._note(recorded(backend, ledger, done, self._form == EUCLIDEAN))

    def merge_stage(self) -> None:
        backend, ledger = self._backend, self._ledger
        last = len(self._points) - self.done <= self._capacity
        if last:
            # The index makes room for a copy of all the points.
            del self._clusters
        slots, limit = (np.flatnonzero(self._counts), np.inf) if last else self._lowest()
        slots = np.concatenate([self._carried, np.setdiff1d(slots, self._carried, assume_unique=True)])
        costs, sizes = self._measure(slots), ledger.size[backend.asarray(slots)]
        # The cheapest merge of all is here, even if rounding puts it above the limit.
        limit = limit if last else max(limit, float(costs.min()))
        pairs, heights = merge_matrix(
            backend, self._method, costs, sizes, lambda done: self._report(self.done + done), limit
        )
        self._note(Merges(slots[pairs], heights))
        if last:
            return
        kept, emptied = (backend.asarray(slots[side]) for side in pairs.T)
        self._clusters.join_in_order(kept, emptied)
        ledger.changed[kept] = ledger.changed[emptied] = self.done
        ledger.checked[kept] = -1
        places = np.flatnonzero(self._counts[slots] >= self._least_large)
        self._carried = slots[places]
        self._carried_costs = costs[backend.asarray(_pairs_among(places, len(slots)))]

    def _note(self, merges: Merges) -> None:
        self.merges.append(merges)
        self.done += len(merges.heights)
        self._owners[merges.pairs[:, 1]] = merges.pairs[:, 0]
        self._owners = follow_to_roots(self._owners)
        self._counts = np.bincount(self._owners, minlength=len(self._owners))

    def _lowest(self) -> tuple[HostArray, float]:
        """Return the slots of a stage, which hold the cheapest pair, and a bound on the others' costs."""
        backend, ledger = self._backend, self._ledger
        large = np.flatnonzero(self._counts >= self._least_large)
        small = backend.asarray(np.flatnonzero((self._counts > 0) & (self._counts < self._least_large)))
        room = self._capacity - len(large) - 1
        while True:
            ranked = small[backend.xp.argsort(ledger.cost[small], kind="stable")[: room + 1]]
            chosen = ranked[:room]
            stale = ledger.changed[ledger.nearest[chosen]] > ledger.checked[chosen]
            if not bool(stale[0]) and int(stale.sum()) <= _STALE_SHARE * room:
                break
            searching = backend.xp.sort(chosen[stale])
            self._clusters.search(searching)
            ledger.checked[searching] = self.done
        # Under ties, the nearest of the first may not be among the chosen.
        slots = np.union1d(backend.to_host(chosen), [*large, int(ledger.nearest[chosen[0]])])
        bound = float(ledger.cost[ranked[room]])
        return slots, math.sqrt(bound) if self._form == EUCLIDEAN else bound

    def _measure(self, slots: HostArray) -> Array:
        """Return the condensed costs between some clusters, of which the carried come first."""
        backend, n_carried = self._backend, len(self._carried)
        places = np.full(len(self._owners), len(slots))
        places[slots] = np.arange(len(slots))
        bounds = np.append(0, self._counts[slots].cumsum())
        order = backend.asarray(places[self._owners].argsort(kind="stable")[: bounds[-1]])
        points, shares = self._points[order], self._shares[order]
        costs = _measure_runs(backend, self._method, self._form, points, bounds, shares, n_carried)
        costs[backend.asarray(_pairs_among(np.arange(n_carried), len(slots)))] = self._carried_costs
        return costs


def _pairs_among(places: HostArray, n: int) -> HostArray:
    """Return where the pairs among some increasing places lie in a condensed matrix of ``n``."""
    first, second = (places[side] for side in np.triu_indices(len(places), 1))
    return np.asarray(first * (2 * n - first - 3) // 2 - 1 + second)


def measure_points(backend: Backend, form: int, points: Array) -> Array:
    """Return the condensed distances between points."""
    n, costs = len(points), backend.linkage.measure_few(form, points)
    if costs is None:
        return _measure_runs(backend, AVERAGE, form, points, np.arange(n + 1), backend.xp.ones(n))
    return costs


def _measure_runs(
    backend: Backend, method: int, form: int, points: Array, bounds: HostArray, shares: Array, skip: int = 0
) -> Array:
    """Return the condensed costs between runs of points, but for those among the first ``skip`` runs."""
    n, m, side = len(points), len(bounds) - 1, min(backend.linkage.block_side, len(points))
    costs, scratch = backend.xp.zeros(m * (m - 1) // 2), backend.xp.empty(side * side)
    runs = backend.asarray(bounds)
    for top in range(0, n, side):
        rows = points[top : top + side]
        for left in range(max(top, int(bounds[skip])), n, side):
            columns = rows if left == top else points[left : left + side]
            block = scratch[: len(rows) * len(columns)].reshape(len(rows), len(columns))
            backend.distances.pairwise(form, rows, columns, block)
            backend.linkage.fold(method, block, top, left, runs, shares, costs)
    return costs
