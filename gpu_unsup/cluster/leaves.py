"""Find the nearest of a tree's leaves to new rows."""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.distances import MANHATTAN
from gpu_unsup._backends.protocol.linkage import SINGLE
from gpu_unsup._data import checks
from gpu_unsup.cluster.linkage_points import bytes_needed, form_of, metric_points, rescale
from gpu_unsup.cluster.merging import new_ledger
from gpu_unsup.metrics.narrow import NARROW
from gpu_unsup.metrics.pairwise import pairwise_distances
from gpu_unsup.metrics.spaces import ANGULAR

# Indexing a value takes as long as measuring it against this many rows,
_PAIRS_PER_VALUE = 800
# where writing and comparing a distance counts as this many columns more.
_PAIR_COLUMNS = 60
# The distances that are held at a time, and the most new rows among them.
_CELLS, _BAND = 1 << 22, 2048


def nearest_leaves(block: Block, leaves: HostArray, metric: str, naming: tuple[str, Any]) -> Array:
    """Return the index of the leaf nearest to each row of a block."""
    backend, xp, (n, d), m = block.backend, block.backend.xp, leaves.shape, len(block.X)
    size = bytes_needed(n + m, d)
    checks.require_memory(backend, size, "Finding the nearest training rows", "Pass fewer rows at a time.")
    new, magnitude = metric_points(block, metric, naming)
    leaves = backend.asarray(leaves)
    if n * m * (d + _PAIR_COLUMNS) <= _PAIRS_PER_VALUE * (n + m) * d:
        return _nearest_of_all(block, leaves, metric)
    old, most = metric_points(Block(backend, leaves), metric, naming)
    shift = rescale(backend, max(magnitude, most), form_of(metric) < MANHATTAN, new, old)
    order, queue = backend.linkage.spatial_order(old), backend.linkage.spatial_order(new)
    points = xp.concatenate([old.take(order, axis=0), new.take(queue, axis=0)])
    del old, new
    ledger = new_ledger(backend, xp.concatenate([xp.ones(n), xp.zeros(m)]))
    backend.linkage.points(SINGLE, form_of(metric), points, ledger).search(xp.arange(n, n + m))
    found = xp.empty(m, np.int64)
    found[queue] = order[ledger.nearest[n:]]
    if metric in ANGULAR:
        narrow = queue[ledger.cost[n:] < math.ldexp(2 * NARROW, 2 * shift)]
        if len(narrow := narrow[(block.X[narrow] != leaves[found[narrow]]).any(axis=1)]):
            found[narrow] = _nearest_of_all(Block(backend, block.X[narrow]), leaves, metric)
    return found


def _nearest_of_all(block: Block, leaves: Array, metric: str) -> Array:
    """Measure every pair, in float64."""
    backend, xp, m = block.backend, block.backend.xp, len(block.X)
    # Squares could leave the range of float64, and rank the leaves as their roots do.
    metric = "euclidean" if metric == "sqeuclidean" else metric
    found, least = xp.zeros(m, np.int64), xp.full(m, np.inf)
    for span, band in block.pieces(_BAND):
        rows = backend.cast(band.X, np.float64, copy=False)
        for some, part in Block(backend, leaves).pieces(_CELLS // len(rows)):
            distances = pairwise_distances(rows, part.X, metric, device=backend.name)
            nearest = distances.argmin(axis=1)
            cost = distances[xp.arange(len(rows)), nearest]
            found[span] = xp.where(cost < least[span], some.start + nearest, found[span])
            least[span] = xp.minimum(cost, least[span])
    return found
