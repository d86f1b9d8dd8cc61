"""Lloyd's algorithm, on any backend and any executor."""

import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers, LloydState, Sketch, Sums
from gpu_unsup._data.local import ResidentRows
from gpu_unsup._data.progress import Report, silent
from gpu_unsup._data.rows import Rows, States
from gpu_unsup.cluster import steps


@dataclass
class Problem:
    """Rows to cluster, and the unit in which their squared distances are measured."""

    rows: Rows
    unit: float
    subspaces: dict[int, Any] = field(default_factory=dict)
    """Those found so far, by the number of centres."""

    @property
    def spherical(self) -> bool:
        return "factor" in self.rows.aside

    def on(self, block: Block, unit: float | None = None) -> "Problem":
        """Return the same problem on a resident block, such as a sample of its rows."""
        rows = ResidentRows(block.X, block.backend, CPU, *self.rows.naming)
        return Problem(rows.beside(**block.aside), unit or self.unit)

    @property
    def whole(self) -> "Problem":
        """All of the rows, resident."""
        return self if isinstance(self.rows, ResidentRows) else self._loaded

    @cached_property
    def _loaded(self) -> "Problem":
        return replace(self.on(self.rows.resident("K-means on few rows")), subspaces=self.subspaces)

    @cached_property
    def sketch(self) -> Sketch:
        """All of a small problem's rows, dense and on the host."""
        block = self.rows.resident("Refinement")
        X = move(block.X.toarray() if block.sparse else block.X, CPU)
        aside = {name: move(values, CPU) for name, values in block.aside.items()}
        return CPU.kmeans.sketch(Block(CPU, X, 0, aside), self.unit)


class Solution(NamedTuple):
    """Centres, and each block's labels, which are those centres' exactly."""

    centers: Centers
    values: HostArray
    sizes: HostArray
    cost: float
    """The inertia, in the problem's unit."""
    n_iter: int
    labels: States


def _step(block: Block, state: LloydState | None, model: tuple[Centers, bool]) -> tuple[Sums, LloydState]:
    return block.backend.kmeans.lloyd_step(block, state, *model)


def _cost(block: Block, state: LloydState, centers: Centers) -> tuple[float, Array]:
    """Sum the costs, and let go of the bounds."""
    return float(steps.costs(block, state.labels, centers).sum()), state.labels


def _farthest(block: Block, state: LloydState, model: tuple[Centers, int]) -> tuple[list[Any], None]:
    """List the block's farthest rows as (squared distance, index), one for each distance.

    Copies of one row would refill only one cluster between them.
    """
    centers, count = model
    xp, to_host = block.backend.xp, block.backend.to_host
    squares = block.backend.kmeans.assigned_distances(block, state.labels, centers)
    if block.weight is not None:
        squares = xp.where(block.weight > 0, squares, 0.0)
    floor = float(squares.max())
    while True:
        floor /= 2
        far = xp.flatnonzero(squares > floor)
        distinct, first = np.unique(to_host(squares[far]), return_index=True)
        if len(distinct) >= count or not 0 < floor < np.inf:
            indices = to_host(far)[first] + block.start
            return list(zip(distinct[-count:].tolist(), indices[-count:].tolist(), strict=True)), None
        floor = floor / 4 if len(far) < 16 * count and floor > distinct[-1] * 1e-6 else 0.0


def _refill(problem: Problem, centers: Centers, states: States) -> HostArray | None:
    """Move empty centres onto the rows farthest from their own. Return None if every row is on its centre."""
    rows = problem.rows
    empty = np.flatnonzero(rows.backend.to_host(centers.sizes) == 0)
    found, _ = rows.run(_farthest, operator.add, (centers, len(empty)), states)
    # Parallel rows differ by rounding once they are scaled to length 1.
    noise = (4 * float(np.finfo(rows.dtype).eps)) ** 2 if problem.spherical else 0
    by_distance = dict(reversed(found))
    farthest = sorted(by_distance, reverse=True)[: len(empty)]
    picks = [by_distance[square] for square in farthest if square > noise]
    if not picks:
        return None
    values = rows.backend.to_host(centers.values).copy()
    values[empty[: len(picks)]] = as_centers(problem, rows.take(np.array(picks)))
    return values


def as_centers(problem: Problem, values: HostArray) -> HostArray:
    values = values.astype(np.float64, copy=False)
    return steps.directions(values) if problem.spherical else values


def lloyd(
    problem: Problem,
    start: HostArray,
    max_iter: int,
    tolerance: float,
    dtype: Any = np.float64,
    report: Report = silent,
) -> Solution:
    """Iterate until no label changes, or the centres' squared moves sum to at most a positive ``tolerance``.

    Centres are float64 on the way and are rounded to ``dtype`` at the end. Labels are always those of the
    rounded centres, and if rounding changes any at convergence, iteration goes on in ``dtype``.
    """
    rows = problem.rows
    ops, to_host = rows.backend.kmeans, rows.backend.to_host
    centers, states = ops.prepare(start, problem.unit), None
    n_iter, last, rounded = 0, False, dtype == np.float64
    while True:
        sums, states = rows.run(_step, ops.merge, (centers, rows.lean), states)
        updated, movement = ops.update(centers, sums, problem.spherical)
        if movement.invalid:
            steps.refuse_values(rows)
        values = _refill(problem, updated, states) if movement.empty and n_iter < max_iter else None
        if last and values is None:
            break
        converged = movement.changed == 0 and values is None
        n_iter += 1
        report(n_iter)
        if converged and rounded:
            break
        # After converging in float64, one more step checks the rounded centres, and is not counted.
        last = n_iter >= max_iter or (values is None and not converged and 0 < tolerance >= movement.shift)
        n_iter -= converged and not last
        rounded |= converged
        if (rounded or last) and dtype != np.float64:
            values = (to_host(updated.values) if values is None else values).astype(dtype).astype(np.float64)
        centers = updated if values is None else ops.replace(updated, values)
    cost, labels = rows.run(_cost, operator.add, centers, states)
    return Solution(centers, to_host(centers.values), to_host(updated.sizes), cost, n_iter, labels)


def _sum_all(block: Block, center: Centers) -> Sums:
    labels = block.backend.xp.zeros(block.X.shape[0], np.int32)
    return block.backend.kmeans.cluster_sums(block, labels, center)


def _squares(block: Block, center: Centers) -> float:
    return float(steps.weighted(block, steps.squares_about(block, center)).sum())


def mean_variance(problem: Problem) -> float:
    """Return the mean of the columns' weighted variances, in the problem's unit."""
    rows, ops = problem.rows, problem.rows.backend.kmeans
    origin = ops.prepare(np.zeros((1, rows.n_columns)), problem.unit)
    mean, _ = ops.update(origin, rows.reduce(_sum_all, ops.merge, origin), spherical=False)
    variance: float = rows.reduce(_squares, operator.add, mean) / float(mean.sizes[0]) / rows.n_columns
    if not np.isfinite(variance):
        steps.refuse_values(rows)
    return variance
