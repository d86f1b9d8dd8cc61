"""Escape k-means' local optima: move whole centres, and then, on small problems, single rows."""

import math
import sys
from collections.abc import Callable

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup.cluster import seeding
from gpu_unsup.cluster.lloyd import Problem, Solution, as_centers
from gpu_unsup.cluster.subspace import Subspace, subspace
from gpu_unsup.cluster.trials import Trial, as_trial, challenge, sketches, trial

# The search runs on all rows up to twice this many, or this many for each centre; beyond, on a sample.
_SEARCH_ROWS, _SEARCH_ROWS_PER_CENTER = 8192, 64
# Very many rows repay a larger sample: one in this many, up to this many values.
_SEARCH_SHARE, _SEARCH_VALUES = 32, 1 << 18
# A breath is a success if it gains the first share of the inertia, and no gain at all below the second.
_SUCCESS, _NOISE = 5e-4, 1e-6
# The first breath moves one centre in this many, and the last at least one in this many.
_FIRST_BREATH, _LEAST_BREATH = 8, 48
_MAX_BREATHS = 30
# Enough for two halves to find the long axis of their cluster.
_SPLIT_ITERATIONS = 3
# Single-row moves gain about 1/size of a cluster's inertia, so they pay only where clusters are small.
_HARTIGAN_CLUSTER_ROWS = 100
# Past this many rows times centres times columns, a breath is dear. Single-row moves then take over once one
# gains a share of the inertia below this number over the mean size of a cluster.
_DEAR_WORK, _HANDOVER = 2e7, 0.1


def _squares(rows: HostArray) -> HostArray:
    """Sum each row's squares without BLAS, whose bits depend on its threads."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _breathe_in(problem: Problem, current: Trial, count: int, rng: np.random.Generator) -> HostArray:
    """Try a split of every cluster, and keep those that gain most.

    A cluster's error is a poor guide: in many dimensions a large, round one has more than two small ones that
    share a centre, and gains less.
    """
    values, (k, d) = current.values, current.values.shape
    radius = math.sqrt(current.cost / current.sizes.sum()) * problem.unit
    offsets = rng.uniform(-1, 1, (k, d)) * (0.2 * radius / math.sqrt(d))
    halves = as_centers(problem, np.concatenate([values - offsets, values + offsets]))
    split = trial(problem, halves, _SPLIT_ITERATIONS)
    first, second, sizes = split.values[:k], split.values[k:], split.sizes
    shared = sizes[:k] * (sizes[k:] / (sizes[:k] + sizes[k:] + sys.float_info.min))
    gaps = (first - second) / problem.unit
    best = (-shared * _squares(gaps)).argsort(kind="stable")[:count]
    grown = np.concatenate([values, second[best]])
    grown[best] = first[best]
    return grown


def _breathe_out(problem: Problem, grown: Trial, count: int) -> HostArray:
    """Drop the least useful centres. Neighbours make each other look useless, so only one of them goes."""
    points = grown.values / problem.unit
    keep, spared = np.ones(len(points), bool), set()
    for center in grown.utilities().argsort(kind="stable").tolist():
        if center in spared:
            continue
        keep[center], count = False, count - 1
        if count == 0:
            break
        gaps = points - points[center]
        spared.add(int(np.where(keep, _squares(gaps), np.inf).argmin()))
    return np.asarray(grown.values[keep])


def _breathe(problem: Problem, best: Trial, enough: float, rng: np.random.Generator) -> Trial:
    """Add centres where they help most and drop them where they help least, while that gains.

    This follows Fritzke, "Breathing k-means", with a breath that starts in proportion to k and halves.
    A breath that succeeds, but gains less than the share ``enough``, is the last.
    """
    k, weight = len(best.values), float(best.sizes.sum())
    depth, current = min(k, max(2, math.ceil(k / _FIRST_BREATH))), best
    for _ in range(_MAX_BREATHS):
        if depth < max(1, k // _LEAST_BREATH) or best.cost == 0:
            break
        grown = challenge(problem, _breathe_in(problem, current, depth, rng), best.cost, weight)
        current = challenge(problem, _breathe_out(problem, grown, depth), best.cost, weight)
        gain = 1 - current.cost / best.cost
        if gain > _NOISE:
            best = current
        if gain < _SUCCESS:
            depth //= 2
        elif gain < enough:
            break
    return best


def _stands_apart(solution: Solution, unit: float) -> bool:
    """Tell whether joining any two clusters costs more than the whole inertia, which no split could repay."""
    points, sizes = solution.values / unit, solution.sizes
    # The lightest cluster is the likeliest to fail, and so ends the test early.
    for at in sizes.argsort(kind="stable")[:-1].tolist():
        gaps = points - points[at]
        costs = _squares(gaps) * sizes * (sizes[at] / (sizes + (sizes[at] or 1)))
        costs[at] = np.inf
        if costs[costs.argmin()] <= solution.cost:
            return False
    return True


def _move_single_rows(space: Subspace, values: HostArray) -> HostArray | None:
    """Run Hartigan's method. Each move depends on the last, so it runs on the host for every backend."""
    moved = CPU.kmeans.hartigan(space.problem.sketch, space.project(values))
    return None if moved is None else space.restore(as_centers(space.problem, moved))


def refine(
    problem: Problem, solution: Solution, polish: Callable[[HostArray], Solution], rng: np.random.Generator
) -> Solution:
    """Return a solution that is no worse. ``polish`` runs Lloyd's algorithm on all rows, as asked."""
    rows, k = problem.rows, len(solution.values)
    if k == 1 or solution.cost == 0 or _stands_apart(solution, problem.unit):
        return solution
    affordable = min(rows.n_rows // _SEARCH_SHARE, _SEARCH_VALUES // rows.n_columns)
    size = max(_SEARCH_ROWS, _SEARCH_ROWS_PER_CENTER * k, affordable)
    sampled = rows.n_rows > 2 * size
    few = seeding.sample(problem, size, rng, around=solution.values) if sampled else problem.whole
    space = subspace(few, k)
    if sampled or space.axes is not None:
        start = challenge(space.problem, space.project(solution.values), solution.cost, solution.sizes.sum())
    else:
        start = as_trial(problem, solution)
    dear, small = rows.n_rows * rows.n_columns * k > _DEAR_WORK, rows.n_rows <= _HARTIGAN_CLUSTER_ROWS * k
    by_rows = small and not sampled and (not dear or sketches(problem, k))
    found = _breathe(space.problem, start, _HANDOVER * k / rows.n_rows if by_rows and dear else 0, rng)
    better = None if found is start else space.restore(found.largest_first)
    if by_rows:
        values = solution.values if better is None else better
        moved = _move_single_rows(space if space.complete else Subspace(few), values)
        better = better if moved is None else moved
    return solution if better is None else min(solution, polish(better), key=lambda s: s.cost)
