"""The ``MiniBatchKMeans`` estimator."""

import math
import operator
from functools import partial
from typing import Any, Self

import numpy as np

from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.kmeans import Centers
from gpu_unsup._data import checks
from gpu_unsup._data.progress import progress
from gpu_unsup.cluster import batches, seeding, steps
from gpu_unsup.cluster.centroids import CentroidClusterer
from gpu_unsup.cluster.lloyd import Problem, mean_variance
from gpu_unsup.cluster.refine import refine
from gpu_unsup.cluster.trials import hastened

# Our own start is a short, refined k-means on this many rows for each centre.
_START_ROWS_PER_CENTER, _START_ITERATIONS = 100, 10
# A mean of m rows adds about 1/m to its cluster's inertia, so noise may not end a fit before this many.
_LEAST_ROWS_PER_CENTER = 1000
# Starved centres are looked for each time there have been this many rows for each centre.
_ROWS_BETWEEN_REASSIGNMENTS = 10
# Squared moves below this share of a row's mean cost are rounding.
_STILL = 1e-12


class MiniBatchKMeans(CentroidClusterer):
    """K-means from small random batches: an approximate optimum, with exact labels and inertia.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, device
        As in :class:`KMeans`.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        Set ``labels_`` and ``inertia_``, which takes a pass over all rows.
    tol : float, default=0.0
        If positive, stop when a batch's squared moves sum to at most this share of the mean column variance.
    max_no_improvement : int or None, default=10
        Stop after this many batches in a row that do not lower the smoothed inertia. They count only after
        1,000 rows for each centre, or one pass if that is fewer. A batch of all rows that moves nothing
        stops the fit at once.
    init_size : int, optional
        Rows in the sample from which the start is found. By default 100 for each centre, or three batches.
    n_init : int or "auto", default="auto"
        Starts to compare on that sample. "auto" is 3 for random or callable starts, and otherwise 1.
    reassignment_ratio : float, default=0.01
        A centre with under this share of the largest count moves to a far row, if that lowers the inertia.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, device_
        As in :class:`KMeans`. After ``partial_fit``, the labels and the inertia are of its rows.
    n_steps_, n_iter_ : int
        Batches so far, and the passes that those of ``fit`` amount to.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [10.0]])
    >>> model.partial_fit([[1.0], [9.0]]).partial_fit([[3.0], [13.0]]).cluster_centers_.tolist()
    [[2.0], [11.0]]
    """

    n_steps_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device

    def _check_parameters(self) -> None:
        for name in ("n_clusters", "max_iter", "batch_size"):
            checks.check_count(getattr(self, name), name)
        for name in ("tol", "reassignment_ratio"):
            checks.check_non_negative(getattr(self, name), name)
        for name, least in (("max_no_improvement", 0), ("init_size", 1)):
            if getattr(self, name) is not None:
                checks.check_count(getattr(self, name), name, least)

    def _work(self, n_rows: int, n_columns: int) -> float:
        return 2 * self.n_clusters

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``."""
        self._check_parameters()
        with self._fitting(X, self._work, sample_weight=sample_weight) as rows:
            problem, rng = self._problem(rows), checks.check_generator(self.random_state)
            if not self.compute_labels:
                rows.require_finite()  # No batch may meet a bad value, and no later pass will.
            tolerance = self.tol * mean_variance(problem) if self.tol > 0 else 0.0
            centers = self._descend(problem, self._first_centers(problem, rng, reused=True), tolerance, rng)
            self._keep(problem, centers, rows.dtype)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from ``X`` as one batch. The first finds the start, so it needs a row for each centre."""
        self._check_parameters()
        first = not self.__sklearn_is_fitted__()
        with (self._fitting if first else self._applying)(X, self._work, sample_weight=sample_weight) as rows:
            if first:
                problem, dtype = self._problem(rows), rows.dtype
                rng = checks.check_generator(self.random_state)
                centers = self._first_centers(problem, rng, reused=False)
            else:
                problem, dtype = Problem(self._in_metric(rows), self._unit), self.cluster_centers_.dtype
                centers = batches.with_counts(rows.backend, self._means, self._counts, self._unit)
            centers, _, _ = batches.learn(problem, centers, rows)
            if not rows.lean:
                centers = batches.reassign(problem, centers, self.reassignment_ratio)
            self._keep(problem, centers, dtype)
            self.n_steps_, self.device_ = 1 if first else self.n_steps_ + 1, rows.backend.name
        return self

    def _first_centers(self, problem: Problem, rng: np.random.Generator, reused: bool) -> Centers:
        """Find the start. With ``reused``, the rows that settled it count as its first batch."""
        rows, k, n_starts = problem.rows, self.n_clusters, self._n_starts(auto_for_random=3)
        if not (isinstance(self.init, str) or callable(self.init)):
            return rows.backend.kmeans.prepare(self._start(problem, rng), problem.unit)
        size = max(3 * k, self.init_size or max(3 * self.batch_size, _START_ROWS_PER_CENTER * k))
        starts = [self._start(problem, rng) for _ in range(n_starts)]
        few = problem if rows.n_rows <= size else seeding.sample(problem, size, rng, around=starts[0])
        polish = partial(hastened, few, max_iter=_START_ITERATIONS, tolerance=0.0)
        best = refine(few, min(map(polish, starts), key=lambda solution: solution.cost), polish, rng)
        counts = best.sizes * (min(1, size / rows.n_rows) if reused else 0)
        return batches.with_counts(rows.backend, best.values, counts, problem.unit)

    def _descend(
        self, problem: Problem, centers: Centers, tolerance: float, rng: np.random.Generator
    ) -> Centers:
        n, k = problem.rows.n_rows, self.n_clusters
        size = min(n, self.batch_size)
        n_steps, patient_until = self.max_iter * n // size, min(n, _LEAST_ROWS_PER_CENTER * k) // size
        between = math.ceil(_ROWS_BETWEEN_REASSIGNMENTS * k / size)
        smooth, least, stale = 0.0, np.inf, 0
        with progress("mini-batch k-means", n_steps, self.verbose) as report:
            for step, batch in zip(range(1, n_steps + 1), batches.batches(problem, size, rng), strict=False):
                learnt, cost, shift = batches.learn(batch, centers, problem.rows)
                # A batch of all rows that moves nothing would only be repeated.
                centers, settled = learnt, size == n and shift <= _STILL * cost
                if step % between == 0 or settled:
                    centers = batches.reassign(batch, centers, self.reassignment_ratio)
                report(step)
                # The plain mean at first, and later a moving one that spans about half a pass.
                smooth += (cost - smooth) * min(1, max(1 / step, 2 * size / (n + 1)))
                least, stale = (smooth, 0) if smooth < least or step <= patient_until else (least, stale + 1)
                stalled = (settled and centers is learnt) or stale >= max(1, self.max_no_improvement or 0)
                if (stalled and self.max_no_improvement is not None) or 0 < tolerance >= shift:
                    break
        self.n_steps_, self.n_iter_ = step, math.ceil(step * size / n)
        return centers

    def _keep(self, problem: Problem, centers: Centers, dtype: Any) -> None:
        rows, to_host = problem.rows, problem.rows.backend.to_host
        means: HostArray = to_host(centers.values)
        rounded = means.astype(dtype)
        if self.compute_labels:
            final = rows.backend.kmeans.prepare(rounded.astype(np.float64), problem.unit)
            cost, labels = rows.run(steps.label_and_cost, operator.add, (final, rows.naming))
            self.labels_ = rows.collect(steps.kept_labels, None, labels)
            self.inertia_ = cost * problem.unit * problem.unit
        self.cluster_centers_ = rounded
        self._means, self._counts, self._unit = means, to_host(centers.sizes), problem.unit
