"""The ``KMeans`` estimator."""

from typing import Any, Self

import numpy as np

from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.progress import progress
from gpu_unsup.cluster import steps
from gpu_unsup.cluster.centroids import CentroidClusterer
from gpu_unsup.cluster.lloyd import Problem, Solution, lloyd, mean_variance
from gpu_unsup.cluster.refine import refine
from gpu_unsup.cluster.trials import hastened

# For choosing a device: a fit that converges does about this many full passes' worth of work.
_TYPICAL_PASSES = 30


class KMeans(CentroidClusterer):
    """K-means clustering, with the answers of float64 arithmetic.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_columns) or callable
        From a given start, the fit is plain Lloyd and clusters keep the start's order. From our own, they
        are numbered by size, largest first.
    n_init : int or "auto", default="auto"
        Starts to try; the least inertia wins. "auto" is 10 for random or callable starts, and otherwise 1.
    max_iter : int, default=300
        The most iterations in one run of Lloyd's algorithm.
    tol : float, default=1e-4
        A run stops when its centres' squared moves sum to at most this share of the mean column variance.
        With 0, it stops when no label changes.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, Generator, RandomState or None
    copy_x, algorithm
        Accepted as in scikit-learn. ``X`` is never modified, and both algorithms give the same answer.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: rows and centres count as vectors of length 1, so a squared
        distance is twice the cosine distance.
    refine : bool or "auto", default="auto"
        Search for a better optimum after Lloyd's algorithm has found one. It never raises the inertia.
        "auto" refines our own starts and leaves given ones alone.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_columns)
        float32 for float32 and float16 input, and otherwise float64.
    labels_ : array of shape (n_rows,)
        Each row's nearest centre, where the input lived.
    inertia_ : float
        The weighted total of the squared distances from rows to their centres.
    n_iter_ : int
        Iterations of the run that gave the result.
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]])
    >>> model.labels_.tolist(), model.inertia_
    ([0, 0, 0, 1, 1], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        refine: bool | str = "auto",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of ``X``. A row of weight 0 gets a label, and has no other effect."""
        k = checks.check_count(self.n_clusters, "n_clusters")
        max_iter = checks.check_count(self.max_iter, "max_iter")
        checks.check_non_negative(self.tol, "tol")
        checks.check_option(self.algorithm, "algorithm", ("lloyd", "elkan"))
        if self.refine not in ("auto", True, False):
            raise ValueError(f"refine must be 'auto', True or False, not {self.refine!r}.")
        n_starts = self._n_starts(auto_for_random=10)
        work = 2 * k * n_starts * min(max_iter, _TYPICAL_PASSES)
        with self._fitting(X, lambda n, d: work, sample_weight=sample_weight) as rows:
            problem = self._problem(rows)
            best = self._search(problem, n_starts)
            self.inertia_, self.n_iter_ = best.cost * problem.unit * problem.unit, best.n_iter
            values, sizes = best.values, best.sizes
            if isinstance(self.init, str) and np.count_nonzero(sizes[1:] > sizes[:-1]):
                del best
                # Labelled afresh, since a tie goes to the lowest of the new numbers.
                values = values[np.argsort(-sizes, kind="stable")]
                centers = rows.backend.kmeans.prepare(values, problem.unit)
                self.labels_ = problem.rows.map(steps.label_block, (centers, rows.naming))
            else:
                self.labels_ = problem.rows.collect(steps.kept_labels, None, best.labels)
            self.cluster_centers_ = values.astype(rows.dtype)
        self._warn_of_empty(sizes)
        return self

    def _search(self, problem: Problem, n_starts: int) -> Solution:
        own_start = isinstance(self.init, str)
        refining = own_start if self.refine == "auto" else self.refine
        tolerance = self.tol * mean_variance(problem) if self.tol > 0 else 0.0
        random = own_start or refining or callable(self.init)
        seeds = checks.check_generator(self.random_state).integers(2**63, size=n_starts) if random else [None]
        run, limits = hastened if own_start else lloyd, (self.max_iter, tolerance, problem.rows.dtype)
        with progress("k-means", n_starts * self.max_iter, self.verbose) as report:

            def solve(attempt: int) -> Solution:
                def polish(start: HostArray) -> Solution:
                    return run(problem, start, *limits, lambda n: report(attempt * self.max_iter + n))

                # Each start has a generator of its own, so that refining one does not change the next.
                rng: Any = np.random.default_rng(seeds[attempt]) if random else None
                solution = polish(self._start(problem, rng))
                return refine(problem, solution, polish, rng) if refining else solution

            return min(map(solve, range(n_starts)), key=lambda solution: solution.cost)
