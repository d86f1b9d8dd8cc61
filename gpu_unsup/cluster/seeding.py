"""Starting centres, and the weighted samples that let them be found in a few passes."""

import math
import operator
from typing import Any

import numpy as np
import scipy.sparse

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers
from gpu_unsup.cluster import steps
from gpu_unsup.cluster.lloyd import Problem, as_centers
from gpu_unsup.cluster.subspace import Subspace, subspace
from gpu_unsup.cluster.trials import is_small, sketches, trial

# k-means++ runs on all rows up to twice this many, or this many for each centre; beyond, on a sample.
_SEED_ROWS, _SEED_ROWS_PER_CENTER = 4096, 16
_SAMPLE_ITERATIONS = 12
# Running sums of chances are integers, which add up alike in any order.
_CHANCE_BITS = 52


def _measure(block: Block, _: None, model: tuple[Centers | None, Any]) -> tuple[list[Any], Any]:
    """Summarise a block as its start, its weight in each cluster and its cost. Keep the labels and costs."""
    centers, naming = model
    if centers is None:
        return [(block.start, [steps.total_weight(block)], 0.0)], None
    labels = steps.label_block(block, (centers, naming))
    weight = block.backend.xp.ones(len(labels)) if block.weight is None else block.weight
    sizes = block.backend.kmeans.label_totals(labels, weight, len(centers.values))
    costs = steps.costs(block, labels, centers)
    return [(block.start, sizes, float(costs.sum()))], (labels, costs)


def _by_chance(block: Block, draws: HostArray, chance: Array) -> tuple[Array, HostArray]:
    """Return the rows that the draws land on, and how often."""
    backend, xp = block.backend, block.backend.xp
    running = xp.cumsum(xp.ceil(chance * 2.0**_CHANCE_BITS).astype(np.int64))
    targets = backend.asarray((draws * (int(running[-1]) - 1)).astype(np.int64))
    landed = backend.to_host(xp.searchsorted(running, targets, side="right"))
    picks, counts = np.unique(landed, return_counts=True)
    return backend.asarray(picks), counts


def _draw(
    block: Block, measured: Any, model: tuple[dict[int, HostArray], HostArray, float]
) -> tuple[list[Any], None]:
    """Gather the rows that this block's draws land on, with weights that keep every total unbiased."""
    draws, per_weight, per_cost, backend = model[0][block.start], model[1], model[2], block.backend
    if not len(draws):
        return [], None
    if measured is None and block.weight is None:
        picks, counts = np.unique((draws * block.X.shape[0]).astype(np.int64), return_counts=True)
        picks, weight = backend.asarray(picks), counts / per_weight[0]
    else:
        chance: Array = float(per_weight[0]) if measured is None else backend.asarray(per_weight)[measured[0]]
        chance = chance if block.weight is None else chance * block.weight
        if measured is not None:
            chance += measured[1] * per_cost
        picks, counts = _by_chance(block, draws, chance)
        own = 1 if block.weight is None else block.weight[picks]
        weight = counts * backend.to_host(own / chance[picks])
    aside = {name: backend.to_host(block.aside[name][picks]) for name in block.aside.keys() & {"factor"}}
    return [(backend.to_host(block.X[picks]), aside | {"weight": weight})], None


def sample(problem: Problem, size: int, rng: np.random.Generator, around: HostArray | None = None) -> Problem:
    """Draw a resident, weighted sample whose inertia estimates that of all rows, for any centres.

    Draws go by weight. With centres to sample ``around``, half go by squared distance to them and half go
    evenly to their clusters, so a small, far group is not missed whether or not it has a centre (Bachem et
    al., "Practical coreset constructions").
    """
    rows = problem.rows
    centers = None if around is None else rows.backend.kmeans.prepare(around, problem.unit)
    found, measured = rows.run(_measure, operator.add, (centers, rows.naming))
    starts, block_sizes, block_costs = (np.array(column) for column in zip(*found, strict=True))
    sizes = block_sizes.sum(axis=0)
    per_cost = float(0.5 / block_costs.sum()) if block_costs.any() else 0.0
    per_weight = (0.5 if per_cost else 1.0) / np.count_nonzero(sizes) / np.where(sizes > 0, sizes, np.inf)
    shares = (block_sizes * per_weight).sum(axis=1) + block_costs * per_cost
    counts = rng.multinomial(size, shares / shares.sum())
    draws = {int(start): np.sort(rng.random(count)) for start, count in zip(starts, counts, strict=True)}
    pieces, _ = rows.run(_draw, operator.add, (draws, per_weight, per_cost), measured)
    join = scipy.sparse.vstack if rows.sparse else np.concatenate
    X = pieces[0][0] if len(pieces) == 1 else join([piece[0] for piece in pieces])
    aside = {name: np.concatenate([piece[1][name] for piece in pieces]) for name in pieces[0][1]}
    aside["weight"] /= size
    return problem.on(Block(rows.backend, rows.backend.asarray(X), 0, aside))


def _greedy(problem: Problem, k: int, rng: np.random.Generator) -> HostArray:
    rows = problem.rows
    draws = rng.random((k, 2 + int(math.log(k))))
    picks = problem.sketch.seed(draws) if sketches(problem, k) else None
    if picks is None:
        picks = rows.backend.kmeans.seed(rows.resident("Seeding"), draws, problem.unit)
    return as_centers(problem, rows.take(picks))


def _settled(space: Subspace, k: int, rng: np.random.Generator) -> HostArray:
    """Seed a sample or a subspace. Iterations there cost little, and each saves about one on the rows."""
    found = trial(space.problem, _greedy(space.problem, k, rng), _SAMPLE_ITERATIONS)
    return space.restore(found.largest_first)


def plus_plus(problem: Problem, k: int, rng: np.random.Generator) -> HostArray:
    """Choose a start by greedy k-means++. Large data takes the same few passes, whatever k is."""
    size = max(_SEED_ROWS, _SEED_ROWS_PER_CENTER * k)
    if problem.rows.n_rows <= 2 * size or is_small(problem, k):
        problem.rows.require_finite()
        space = subspace(problem.whole, k)
        return _greedy(problem.whole, k, rng) if space.axes is None else _settled(space, k, rng)
    rough = sample(problem, size // 4, rng)
    try:
        rough.rows.require_finite()
    except ValueError:
        steps.refuse_values(problem.rows)
    few = sample(problem, size, rng, around=_greedy(rough, k, rng))
    return _settled(subspace(few, k), k, rng)


def random_rows(problem: Problem, k: int, rng: np.random.Generator) -> HostArray:
    """Choose k different rows, with chances in proportion to their weights."""
    rows = problem.rows
    if "weight" in rows.aside:
        weight = move(rows.aside["weight"], CPU)
        chances = weight / weight.sum()
        picks = rng.choice(rows.n_rows, k, replace=bool(np.count_nonzero(chances) < k), p=chances)
    else:
        picks = rng.choice(rows.n_rows, k, replace=False)
    values = rows.take(picks)
    if not np.isfinite(values).all():
        steps.refuse_values(rows)
    return as_centers(problem, values)
