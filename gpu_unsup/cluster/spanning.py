"""Single linkage as a minimum spanning tree, by Borůvka's rounds: each group takes its cheapest way out."""

from typing import Any

import numpy as np

from gpu_unsup._backends.protocol import Array, Backend
from gpu_unsup._backends.protocol.distances import EUCLIDEAN
from gpu_unsup._backends.protocol.linkage import SINGLE
from gpu_unsup._data.progress import Report
from gpu_unsup.cluster.cut import follow_to_roots
from gpu_unsup.cluster.merging import Merges, new_ledger


def _least(xp: Any, n_groups: int, groups: Array, values: Array) -> Array:
    least = xp.full(n_groups, np.inf)
    xp.minimum.at(least, groups, values)
    return least


def span(backend: Backend, form: int, points: Array, report: Report) -> Merges:
    """Return the tree's edges, in no order."""
    xp, n = backend.xp, len(points)
    ledger = new_ledger(backend, xp.ones(n))
    index = backend.linkage.points(SINGLE, form, points, ledger)
    nearest, cost = ledger.nearest, ledger.cost
    # The points in `known` have their nearest in another group. The others' costs are lower bounds.
    group, known, n_groups = xp.arange(n), xp.arange(0), n
    while n_groups > 1:
        limits = _least(xp, n_groups, group[known], cost[known])[group]
        hopeful = xp.flatnonzero(cost < limits)
        index.search(hopeful, limits[hopeful])
        known = xp.concatenate([known, hopeful[nearest[hopeful] != hopeful]])
        owners, costs = group[known], cost[known]
        best = _least(xp, n_groups, owners, costs)
        tied = xp.flatnonzero(costs == best[owners])
        exits = _least(xp, n_groups, owners[tied], known[tied].astype(np.float64)).astype(np.int64)

        # Exits close cycles, whose costs tie but for rounding. No exit is taken towards a higher cost, which
        # leaves exact ties. Such a cycle is cut at its lowest group, which has higher ones on both sides.
        own, target = xp.arange(n_groups), group[nearest[exits]]
        beyond = best[target]
        level, down = beyond == best, target < own
        cut = xp.zeros(n_groups, bool)
        cut[target[level & down]] = True
        taken = (beyond < best) | (level & (down | ~cut))
        edges, done = exits[taken], n - n_groups
        ledger.pairs[done : done + len(edges), 0] = edges
        ledger.pairs[done : done + len(edges), 1] = nearest[edges]
        ledger.heights[done : done + len(edges)] = cost[edges]
        n_groups -= len(edges)
        report(n - n_groups)
        if n_groups > 1:
            group = (xp.cumsum(~taken) - 1)[follow_to_roots(xp.where(taken, target, own))][group]
            known = known[group[nearest[known]] != group[known]]
            index.regroup(group)
    heights = backend.to_host(ledger.heights)
    return Merges(backend.to_host(ledger.pairs), np.sqrt(heights) if form == EUCLIDEAN else heights)
