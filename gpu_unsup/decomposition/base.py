"""What the estimators that project onto components have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpu_unsup._backends.blas import quiet_blas
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.estimator import Estimator
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition.products import Product, affine
from gpu_unsup.decomposition.watch import watched

# scikit-learn's two approximate solvers both name our iteration, which runs to the accuracy contract.
_SOLVERS = {name: name for name in ("auto", "covariance_eigh", "dual", "iterative", "full")} | {
    "arpack": "iterative",
    "randomized": "iterative",
}


def fit_work(n_rows: int, n_columns: int) -> float:
    """Estimate a fit's operations for each value: direct products, or an iteration if that is cheaper."""
    return min(n_rows, n_columns, 2000)


def check_solver(value: Any, name: str) -> str:
    return _SOLVERS[checks.check_option(value, name, _SOLVERS)]


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_components(value: Any, rows: Rows, name: str = "n_components", least: int = 1) -> int:
    count, limit = checks.check_count(value, name, least), min(rows.n_rows, rows.n_columns)
    if count > limit:
        raise ValueError(
            f"{name}={count} is too many: with n_samples={rows.n_rows} and n_features={rows.n_columns}, "
            f"X has at most {limit} components."
        )
    return count


def require_rows(rows: Rows, estimator: Any) -> None:
    if rows.n_rows < 2:
        raise ValueError(f"{type(estimator).__name__} needs at least 2 rows, but X has only 1 sample.")


def seed_from(random_state: Any) -> int:
    """Return the seed of the iteration's start. Results barely depend on it, so the default is fixed."""
    return 0 if random_state is None else int(checks.check_generator(random_state).integers(2**63))


def centring(mean: HostArray, scale: HostArray | None = None) -> Frame:
    return Frame(mean, np.zeros(len(mean)), np.ones(len(mean)) if scale is None else 1 / scale)


class Factoring(Estimator):
    """An estimator that is fitted by products and factorisations."""

    verbose: bool | int

    @contextmanager
    def _decomposing(self, X: Any) -> Iterator[Rows]:
        with (
            self._fitting(X, fit_work) as rows,
            quiet_blas(rows.X.shape),
            watched(type(self).__name__, self.verbose),
        ):
            yield rows


class Projector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Factoring):  # type: ignore[misc]
    """An estimator whose ``transform`` gives ``n_components_`` scores for each row."""

    n_components_: int

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _apply_work(self, n_rows: int, n_columns: int) -> float:
        return 2 * self.n_components_

    @contextmanager
    def _opening_scores(self, scores: Any, name: str = "X") -> Iterator[Rows]:
        self._require_fitted()
        with open_rows(scores, self.device, lambda n, d: 2 * self.n_features_in_, name=name) as rows:
            if rows.n_columns != self.n_components_:
                raise ValueError(
                    f"{name} has {rows.n_columns} columns, but inverse_transform takes one score for each of "
                    f"the {self.n_components_} components."
                )
            yield rows

    @staticmethod
    def _combine(rows: Rows, loadings: HostArray, mean: HostArray | None, dtype: Any) -> Any:
        """Return ``scores @ loadings + mean``."""
        return affine(rows, Product(Frame.identity(rows.n_columns), loadings, dtype), dtype, mean)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Decomposition(Projector, ABC):
    """A projector that learns from X alone."""

    _takes_sparse = True

    @abstractmethod
    def _fit(self, rows: Rows) -> None: ...

    @abstractmethod
    def _transform(self, rows: Rows) -> Any: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of dense, sparse, on-disk or Dask rows."""
        with self._decomposing(X) as rows:
            self._fit(rows)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the rows' scores."""
        with self._decomposing(X) as rows:
            self._fit(rows)
            return self._transform(rows)

    def transform(self, X: Any) -> Any:
        """Return the rows' scores: their coordinates along the components."""
        with self._applying(X, self._apply_work) as rows:
            return self._transform(rows)
