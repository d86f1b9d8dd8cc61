"""What ``KMeans`` and ``MiniBatchKMeans`` share: their starts, and everything that fitted centres can do."""

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers
from gpu_unsup._data import checks
from gpu_unsup._data.estimator import Estimator
from gpu_unsup._data.rows import PIECE_VALUES, Rows, require_finite
from gpu_unsup.cluster import seeding, steps
from gpu_unsup.cluster.lloyd import Problem, as_centers
from gpu_unsup.metrics.pairwise import euclidean_step

_SEEDINGS = {"k-means++": seeding.plus_plus, "random": seeding.random_rows}


class CentroidClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    n_clusters: int
    init: Any
    n_init: int | str
    metric: str
    random_state: Any
    cluster_centers_: HostArray
    labels_: Any

    _takes_sparse = True

    def _in_metric(self, rows: Rows) -> Rows:
        cosine = checks.check_option(self.metric, "metric", ("euclidean", "cosine")) == "cosine"
        return steps.as_directions(rows) if cosine else rows

    def _problem(self, rows: Rows) -> Problem:
        if rows.n_rows < self.n_clusters:
            raise ValueError(
                f"n_samples={rows.n_rows} should be >= n_clusters={self.n_clusters}: each needs a row."
            )
        rows.hold()
        rows = self._in_metric(rows)
        return Problem(rows, 1.0 if "factor" in rows.aside else steps.unit_of_rows(rows))

    def _n_starts(self, auto_for_random: int) -> int:
        if isinstance(self.init, str):
            checks.check_option(self.init, "init", _SEEDINGS)
        random = callable(self.init) or (isinstance(self.init, str) and self.init == "random")
        if self.n_init == "auto":
            return auto_for_random if random else 1
        count = checks.check_count(self.n_init, "n_init")
        if count > 1 and not (random or isinstance(self.init, str)):
            warnings.warn(
                f"Explicit initial center position passed: running once, not n_init={count} times.",
                RuntimeWarning,
                stacklevel=3,
            )
            return 1
        return count

    def _start(self, problem: Problem, rng: Any) -> HostArray:
        if isinstance(self.init, str):
            return _SEEDINGS[self.init](problem, self.n_clusters, rng)
        given = self.init
        if callable(given):
            state = check_random_state(rng.integers(2**31))
            given = given(problem.rows.X, self.n_clusters, random_state=state)
        start, shape = checks.check_finite(given, "init"), (self.n_clusters, problem.rows.n_columns)
        if start.shape != shape:
            raise ValueError(
                f"init has shape {start.shape}, but n_clusters and the columns of X ask for {shape}."
            )
        if problem.spherical and not start.any(axis=1).all():
            raise ValueError(
                f"Row {start.any(axis=1).argmin()} of init is all zeros, so it has no direction."
            )
        return as_centers(problem, start)

    @contextmanager
    def _against_centers(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Rows, Centers, float]]:
        with self._applying(X, lambda n, d: 2 * self._n_features_out, sample_weight=sample_weight) as rows:
            values = self.cluster_centers_.astype(np.float64)
            # Centres at the origin say nothing of the data's size.
            unit = steps.unit_of(values) or steps.unit_of_rows(rows)
            yield self._in_metric(rows), rows.backend.kmeans.prepare(values, unit), unit

    def predict(self, X: Any) -> Any:
        """Return the int32 index of each row's nearest centre, the lowest under ties."""
        with self._against_centers(X) as (rows, centers, _):
            return rows.map(steps.label_block, (centers, rows.naming))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of ``X`` about the fitted centres, so that greater is better."""
        with self._against_centers(X, sample_weight) as (rows, centers, unit):
            cost, _ = rows.run(steps.label_and_cost, operator.add, (centers, rows.naming))
        return -float(cost) * unit * unit

    def transform(self, X: Any) -> Any:
        """Return the Euclidean distance from each row, of length 1 under cosine, to each centre."""
        with self._against_centers(X) as (rows, centers, _):
            return rows.map(_distances, (centers, self.cluster_centers_, rows.naming))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def _warn_of_empty(self, sizes: HostArray) -> None:
        if np.count_nonzero(sizes) < len(sizes):
            warnings.warn(
                f"Number of distinct clusters ({np.count_nonzero(sizes)}) found smaller than n_clusters "
                f"({self.n_clusters}). X has fewer distinct rows than that, or max_iter is too low.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _distances(block: Block, model: tuple[Centers, HostArray, tuple[str, Any]]) -> Array:
    centers, values, naming = model
    backend, dtype = block.backend, checks.float_dtype(block.X.dtype)
    if block.sparse:
        require_finite(block, naming)
        return backend.kmeans.center_distances(block, centers, dtype)
    if "factor" not in block.aside:
        return euclidean_step(block, (values, naming))
    out = backend.xp.empty((len(block.X), len(values)), dtype)
    for span, piece in block.pieces(4 * PIECE_VALUES // max(values.shape)):
        unit_rows = backend.cast(piece.X, np.float64, copy=False) * piece.aside["factor"][:, None]
        out[span] = euclidean_step(Block(backend, unit_rows), (values, naming))
    return out
