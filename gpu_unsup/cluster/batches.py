"""Mini-batch k-means (Sculley, "Web-scale k-means clustering"), on Lloyd's own steps.

Each batch's rows are added to the centres' totals and never taken out, so a centre is the running mean of
all the rows that it was ever nearest to.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat

import numpy as np

from gpu_unsup._backends.protocol import Backend, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers, Sums
from gpu_unsup._data.local import ResidentRows
from gpu_unsup._data.rows import Rows
from gpu_unsup.cluster import seeding, steps
from gpu_unsup.cluster.lloyd import Problem, as_centers

# Batches are cut from samples of about this many values, since drawing one may take a pass over a file.
_POOL_VALUES = 1 << 22


def with_counts(backend: Backend, values: HostArray, counts: HostArray, unit: float) -> Centers:
    """Pack centres as if each were the mean of rows of the given total weight."""
    ops, centers = backend.kmeans, backend.kmeans.prepare(values, unit)
    block = Block(backend, backend.asarray(values), 0, {"weight": backend.asarray(counts)})
    labels = backend.xp.arange(len(values), dtype=np.int32)
    return ops.update(centers, ops.cluster_sums(block, labels, centers), spherical=False)[0]


def batches(problem: Problem, size: int, rng: np.random.Generator) -> Iterator[Problem]:
    """Yield resident batches of random rows, without end."""
    rows = problem.rows
    pool_size = max(size, _POOL_VALUES // (1000 if rows.sparse else rows.n_columns))
    if size == rows.n_rows:
        yield from repeat(problem.whole)
    while True:
        if rows.n_rows <= pool_size:
            pool, order = problem.whole.rows.resident("A batch"), rng.permutation(rows.n_rows)
        elif isinstance(rows, ResidentRows) and "weight" not in rows.aside:
            pool, order = rows.resident(), rng.integers(rows.n_rows, size=size)
        else:
            pool = seeding.sample(problem, pool_size, rng).rows.resident("A batch")
            # A sample's weights stand for all rows, and a batch's for its own.
            pool.aside["weight"][:] *= pool_size / rows.n_rows
            order = rng.permutation(pool.X.shape[0])
        order = rows.backend.asarray(order)
        for top in range(0, max(1, len(order) - size + 1), size):
            yield problem.on(pool.rows(order[top : top + size]))


def _step(block: Block, centers: Centers) -> tuple[Sums, float, float]:
    sums, state = block.backend.kmeans.lloyd_step(block, None, centers, True)
    # A row that is not finite has label -1, and is reported by the update.
    cost = steps.costs(block, block.backend.xp.maximum(state.labels, 0), centers).sum()
    return sums, float(cost), steps.total_weight(block)


def _merge(
    first: tuple[Sums, float, float], second: tuple[Sums, float, float], merge: Callable[[Sums, Sums], Sums]
) -> tuple[Sums, float, float]:
    return merge(first[0], second[0]), first[1] + second[1], first[2] + second[2]


def learn(batch: Problem, centers: Centers, source: Rows) -> tuple[Centers, float, float]:
    """Add a batch to the centres. Also return its mean cost before that, and the centres' squared moves.

    A bad value is named by its place in the rows that the batch came from.
    """
    ops = batch.rows.backend.kmeans
    sums, cost, weight = batch.rows.reduce(_step, partial(_merge, merge=ops.merge), centers)
    centers, movement = ops.update(centers, sums, batch.spherical)
    if movement.invalid:
        steps.refuse_values(source)
    return centers, cost / weight if weight else 0.0, movement.shift


def reassign(batch: Problem, centers: Centers, ratio: float) -> Centers:
    """Move starved centres onto the batch's costliest rows, wherever that gains more than it loses.

    The test keeps a small cluster that is far from the rest, which a rule on size alone would give up.
    """
    backend, ops = batch.rows.backend, batch.rows.backend.kmeans
    counts = backend.to_host(centers.sizes).copy()
    starved = np.flatnonzero(counts < ratio * counts.max())
    if not len(starved):
        return centers
    block, values = batch.rows.resident("A batch"), backend.to_host(centers.values).copy()
    gains = backend.to_host(steps.costs(block, ops.nearest(block, centers), centers))
    gains, picks = (found[::-1][: len(starved)] for found in np.unique(gains, return_index=True))
    own = Block(backend, backend.asarray(values[starved]))
    gaps = backend.to_host(ops.runner_up_distances(own, backend.asarray(starved.astype(np.int32)), centers))
    losses = counts[starved] * gaps * steps.total_weight(block) / counts.sum()
    cheapest = np.argsort(losses, kind="stable")[: len(gains)]
    worth = losses[cheapest] < gains
    if not worth.any():
        return centers
    moved = starved[cheapest[worth]]
    values[moved], counts[moved] = as_centers(batch, batch.rows.take(picks[worth])), 0
    return with_counts(backend, values, counts, batch.unit)
