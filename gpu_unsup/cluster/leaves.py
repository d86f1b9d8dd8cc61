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
from gpu_unsup.metrics.pairwise import nearest_directions
from gpu_unsup.metrics.spaces import ANGULAR

# For fewer new rows than this, putting the leaves in spatial order takes longer than it saves.
_WORTH_ORDERING = 64


def nearest_leaves(block: Block, leaves: HostArray, metric: str, naming: tuple[str, Any]) -> Array:
    """Return the index of the leaf nearest to each row of a block."""
    backend, xp, n = block.backend, block.backend.xp, len(leaves)
    size = bytes_needed(n + len(block.X), leaves.shape[1])
    checks.require_memory(backend, size, "Finding the nearest training rows", "Pass fewer rows at a time.")
    new, magnitude = metric_points(block, metric, naming)
    leaves = backend.asarray(leaves)
    old, most = metric_points(Block(backend, leaves), metric, naming)
    shift = rescale(backend, max(magnitude, most), form_of(metric) < MANHATTAN, new, old)
    order = backend.linkage.spatial_order(old) if len(new) >= _WORTH_ORDERING else xp.arange(n)
    queue = backend.linkage.spatial_order(new)
    points = xp.concatenate([old.take(order, axis=0), new.take(queue, axis=0)])
    del old, new
    ledger = new_ledger(backend, xp.concatenate([xp.ones(n), xp.zeros(len(queue))]))
    backend.linkage.points(SINGLE, form_of(metric), points, ledger).search(xp.arange(n, len(points)))
    found = xp.empty(len(queue), np.int64)
    found[queue] = order[ledger.nearest[n:]]
    if metric in ANGULAR:
        narrow = queue[ledger.cost[n:] < math.ldexp(2 * NARROW, 2 * shift)]
        if len(narrow := narrow[(block.X[narrow] != leaves[found[narrow]]).any(axis=1)]):
            found[narrow] = nearest_directions(backend, block.X[narrow], leaves, metric)
    return found
