"""What every estimator shares: scikit-learn's conventions, on our own input checks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpu_unsup._backends.dispatch import CPU, choose_backend, home_of, move
from gpu_unsup._data.checks import is_dask
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.rows import Rows


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Base class. Fitted state is attributes that hold arrays, numbers, strings or None."""

    device: str
    _takes_sparse = False

    @contextmanager
    def _fitting(self, X: Any, work: Callable[[int, int], float], **options: Any) -> Iterator[Rows]:
        """Open the training rows. If the body fails, the estimator is left as it was."""
        before = dict(vars(self))
        try:
            with open_rows(X, self.device, work, sparse=self._takes_sparse, **options) as rows:
                if rows.columns is not None or "feature_names_in_" in before:
                    validate_data(self, X, reset=True, skip_check_array=True)
                self.n_features_in_ = rows.n_columns
                self.device_ = rows.backend.name
                yield rows
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _applying(self, X: Any, work: Callable[[int, int], float], **options: Any) -> Iterator[Rows]:
        """Open new rows for the fitted model, and check their columns against the training rows'."""
        self._require_fitted()
        with open_rows(X, self.device, work, sparse=self._takes_sparse, **options) as rows:
            named = rows.columns is not None or hasattr(self, "feature_names_in_")
            if named or rows.n_columns != self.n_features_in_:
                validate_data(self, X, reset=False, skip_check_array=True)
            yield rows

    def _require_fitted(self) -> None:
        """scikit-learn's check, which takes longer than a small job, only words the error."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Bring device and Dask arrays to the host, so that the pickle opens on any machine."""
        return {name: _on_host(value) for name, value in super().__getstate__().items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release a fitted model from a GPU that this machine does not have."""
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            try:
                choose_backend(self.device, CPU, 0, 0)
            except RuntimeError:
                self.device = "auto"


def _on_host(value: Any) -> Any:
    value = value.compute() if is_dask(value) else value
    return value if home_of(value) is CPU else move(value, CPU)
