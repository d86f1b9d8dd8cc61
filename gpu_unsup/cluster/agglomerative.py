"""Hierarchical clustering as a scikit-learn estimator."""

import heapq
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.estimator import Estimator
from gpu_unsup._data.progress import Report, progress
from gpu_unsup._data.rows import Rows, require_finite
from gpu_unsup.cluster import hierarchy
from gpu_unsup.cluster.cut import check_cluster_count, count_at, top_nodes
from gpu_unsup.cluster.leaves import nearest_leaves
from gpu_unsup.cluster.linkage import METHODS, check_pairing, require_two_rows, work
from gpu_unsup.metrics.spaces import check_metric, check_precomputed


class AgglomerativeClustering(ClusterMixin, Estimator):  # type: ignore[misc]
    """Merge the two nearest clusters again and again, and cut the tree by count or by distance.

    The whole tree is always built, exactly and without a matrix of all the distances, so other cuts
    need no new fit.

    Parameters
    ----------
    n_clusters : int or None
        It must be None if ``distance_threshold`` is given.
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"cosine"``,
        ``"correlation"``, or ``"precomputed"`` for a square matrix of distances.
    memory, compute_full_tree, compute_distances
        Accepted for scikit-learn's sake. They change nothing.
    connectivity : None
        Constraints on which rows may merge are not supported.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
        Ward, centroid and median linkage need ``metric="euclidean"``.
    distance_threshold : float, optional
        Stop before the first merge at this distance or above.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Numbered as scikit-learn does, and living where the input did.
    n_clusters_, n_leaves_, n_connected_components_ : int
    linkage_matrix_ : ndarray of shape (n - 1, 4)
        The tree, as `linkage` returns it.
    children_ : ndarray of shape (n - 1, 2)
    distances_ : ndarray of shape (n - 1,)
        Its first two columns, and its third.
    rows_ : ndarray of shape (n, d), or None
        A copy of the training rows, for `predict`. None for precomputed distances.
    device_ : str

    Examples
    --------
    >>> from gpu_unsup import AgglomerativeClustering
    >>> model = AgglomerativeClustering(2).fit([[0], [1], [5], [7]])
    >>> model.labels_
    array([1, 1, 0, 0])
    >>> model.cut(3)
    array([0, 0, 2, 1])
    >>> model.predict([[6]])
    array([0])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of the rows of ``X``, and cut it. ``y`` is ignored."""
        method, metric = self._check_parameters()
        with self._fitting(X, lambda n, d: 0 if metric == "precomputed" else work(method, n, d)) as rows:
            require_two_rows(rows.n_rows)
            count = 0 if self.n_clusters is None else check_cluster_count(self.n_clusters, rows.n_rows)
            with progress("Merging", rows.n_rows - 1, self.verbose) as report:
                if metric == "precomputed":
                    matrix, self.rows_ = _link_square(rows, method, report), None
                else:
                    matrix, block = hierarchy.link_rows(rows, method, metric, report)
                    self.rows_ = np.array(rows.backend.to_host(block.X), order="C")
            self._metric, self.linkage_matrix_ = metric, matrix
            self.children_, self.distances_ = matrix[:, :2].astype(np.intp), matrix[:, 2].copy()
            self.n_leaves_, self.n_connected_components_ = rows.n_rows, 1
            threshold = self.distance_threshold
            self.n_clusters_ = count or count_at(self.distances_, threshold, "distance_threshold")
            self.labels_ = move(_labels(self.children_, self.n_clusters_), rows.home)
        return self

    def _check_parameters(self) -> tuple[str, str]:
        method = checks.check_option(self.linkage, "linkage", METHODS)
        metric = check_metric(self.metric, precomputed=True)
        check_pairing(method, metric)
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported: any two clusters may merge. Leave it as None.")
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold must be set, and the other None, but "
                f"n_clusters={self.n_clusters!r} and distance_threshold={self.distance_threshold!r}."
            )
        if self.distance_threshold is not None:
            checks.check_non_negative(self.distance_threshold, "distance_threshold")
        return method, metric

    def cut(self, n_clusters: int | None = None, *, height: float | None = None) -> HostArray:
        """Return the labels that a fit with this ``n_clusters``, or ``distance_threshold``, would give."""
        self._require_fitted()
        if (n_clusters is None) == (height is None):
            raise ValueError("Pass exactly one of n_clusters and height.")
        count = count_at(self.distances_, height, "height") if n_clusters is None else n_clusters
        return _labels(self.children_, check_cluster_count(count, self.n_leaves_))

    def recut(self, n_clusters: int) -> Self:
        """Make this the model that a fit with ``n_clusters`` would give, so that `predict` follows too."""
        self.labels_ = move(self.cut(n_clusters), home_of(self.labels_))
        self.n_clusters = self.n_clusters_ = int(n_clusters)
        self.distance_threshold = None
        return self

    def predict(self, X: Any) -> Any:
        """Give each row the label of its nearest training row, under the model's metric.

        On the training rows this returns ``labels_``, except where a cut splits identical rows. With
        ``metric="precomputed"``, ``X`` holds the distances from each new row to each training row.
        """
        with self._applying(X, self._search_work) as rows:
            return rows.map(_predict_step, (self.rows_, move(self.labels_, CPU), self._metric, rows.naming))

    def _search_work(self, n_rows: int, n_columns: int) -> float:
        return 0 if self.rows_ is None else work("single", self.n_leaves_, n_columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags


def _link_square(rows: Rows, method: str, report: Report) -> HostArray:
    n, backend = rows.n_rows, rows.backend
    if rows.n_columns == n:
        hierarchy.require_room_for_matrix(backend, n)
    block = rows.resident("Linkage")
    check_precomputed(block)
    costs, start = backend.xp.empty(n * (n - 1) // 2), 0
    for row in range(1, n):
        costs[start : start + n - row] = backend.cast(block.X[row - 1, row:], np.float64, copy=False)
        start += n - row
    return hierarchy.link_condensed(backend, costs, n, method, report)


def _labels(children: HostArray, n_clusters: int) -> HostArray:
    """Number the clusters as scikit-learn does: by their place in a heap, from which the newest is split."""
    n = len(children) + 1
    heap = [2 - 2 * n]
    for first, second in children[n - n_clusters :][::-1].tolist():
        heapq.heappush(heap, -first)
        heapq.heappushpop(heap, -second)
    numbers = np.empty(2 * n - 1, np.intp)
    numbers[np.negative(heap)] = np.arange(n_clusters)
    labels: HostArray = numbers[top_nodes(np, children, n_clusters)]
    return labels


def _predict_step(block: Block, model: tuple[HostArray | None, HostArray, str, tuple[str, Any]]) -> Array:
    leaves, labels, metric, naming = model
    if leaves is not None:
        return block.backend.asarray(labels)[nearest_leaves(block, leaves, metric, naming)]
    require_finite(block, naming)
    if (least := float(block.X.min())) < 0:
        raise ValueError(f"Negative values in data: precomputed distances must be at least 0, not {least}.")
    return block.backend.asarray(labels)[block.X.argmin(axis=1)]
