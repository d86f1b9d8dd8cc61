"""Runs of Lloyd's algorithm that need only be ranked: on a sketch of the rows where one will do."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers
from gpu_unsup._data.progress import Report, silent
from gpu_unsup.cluster import steps
from gpu_unsup.cluster.lloyd import Problem, Solution, lloyd

# A trial stops when a step gains less than this share of the inertia.
_GAIN, _ITERATIONS = 3e-4, 30
# Past this many rows times centres times (columns + 4), the exact steps' bounds and threads are quicker.
_SKETCH_WORK = 4e7
# With up to this many rows for each centre, their upkeep of the centres puts that off this many times.
_SMALL_CLUSTERS, _SMALL_CLUSTERS_REACH = 16, 4
# The most rows that a fit may hold whole, however they were given.
_FEW_ROWS = 1 << 14


class Trial(NamedTuple):
    values: HostArray
    sizes: HostArray
    cost: float
    n_iter: int
    utilities: Callable[[], HostArray]
    """Returns what the inertia would grow by without each centre, if nothing else moved."""

    @property
    def largest_first(self) -> HostArray:
        """The centres in the order in which a fit numbers them, which may spare it a pass."""
        return self.values[(-self.sizes).argsort(kind="stable")]


def _utilities(block: Block, labels: Array, centers: Centers) -> tuple[HostArray, None]:
    ops = block.backend.kmeans
    extra = ops.runner_up_distances(block, labels, centers) - ops.assigned_distances(block, labels, centers)
    return ops.label_totals(labels, steps.weighted(block, extra), len(centers.values)), None


def _work(problem: Problem, k: int) -> int:
    return problem.rows.n_rows * k * (problem.rows.n_columns + 4)


def is_small(problem: Problem, k: int) -> bool:
    """Tell whether a fit of k centres may hold all its rows, and has no use for a sample."""
    return problem.rows.n_rows <= _FEW_ROWS and _work(problem, k) <= _SKETCH_WORK


def sketches(problem: Problem, k: int) -> bool:
    """Tell whether trials of k centres on resident rows are run on a sketch."""
    reach = _SMALL_CLUSTERS_REACH if problem.rows.n_rows <= _SMALL_CLUSTERS * k else 1
    return _work(problem, k) <= reach * _SKETCH_WORK and not problem.rows.sparse


def trial(problem: Problem, start: HostArray, max_iter: int, tolerance: float = 0.0) -> Trial:
    """Iterate as ``lloyd`` does, on resident rows."""
    if sketches(problem, len(start)) and (found := problem.sketch.lloyd(start, max_iter, tolerance)):
        return Trial(found.values, found.sizes, found.cost, found.n_moves, lambda: found.utilities)
    return as_trial(problem, lloyd(problem, start, max_iter, tolerance))


def as_trial(problem: Problem, exact: Solution) -> Trial:
    def utilities() -> HostArray:
        totals: HostArray = problem.rows.run(_utilities, operator.add, exact.centers, exact.labels)[0]
        return totals

    return Trial(exact.values, exact.sizes, exact.cost, exact.n_iter, utilities)


def challenge(problem: Problem, start: HostArray, cost: float, weight: float) -> Trial:
    """Iterate for long enough to compare with a ``cost``, for rows of the given total weight."""
    # A step gains about the mean size of a cluster times the centres' squared moves.
    return trial(problem, start, _ITERATIONS, _GAIN * cost * len(start) / weight)


def hastened(
    problem: Problem,
    start: HostArray,
    max_iter: int,
    tolerance: float,
    dtype: Any = np.float64,
    report: Report = silent,
) -> Solution:
    """Run ``lloyd`` in any order of the centres. On a small problem, only the last steps are exact."""
    if max_iter == 1 or problem.subspaces or not is_small(problem, len(start)):
        return lloyd(problem, start, max_iter, tolerance, dtype, report)
    head = trial(problem.whole, start, max_iter - 1, tolerance)
    found = lloyd(problem, head.largest_first, max_iter - head.n_iter, tolerance, dtype)
    return found._replace(n_iter=head.n_iter + found.n_iter)
