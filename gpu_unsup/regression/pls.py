"""Partial least squares regression."""

from typing import Any, Self

import numpy as np

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._data import checks
from gpu_unsup.decomposition.base import centring
from gpu_unsup.decomposition.products import Product, affine, as_rows
from gpu_unsup.decomposition.thin import thin_svd
from gpu_unsup.regression.base import ComponentRegressor
from gpu_unsup.regression.components import partial_least_squares

# PLS takes the directions that matter to y first, so its best count is usually well below this.
_FIRST_SEARCH = 20
# The training rows' scores are kept up to 8 MB a side, so that a model does not grow with tall data.
_KEPT_SCORES = 1 << 20


class PLSRegression(ComponentRegressor):
    """Least squares on components of X, each of the greatest covariance with what is left of y.

    Parameters
    ----------
    n_components : int or "cv", default=2
        A count, or the count of least cross-validated error.
    scale : bool, default=True
        Divide each centred column of X and y by its standard deviation.
    cv : int, splitter or list of (train, test), default=10
        The folds for "cv". A number cuts the rows, in order, into that many runs.
    max_components : int, optional
        The largest count that "cv" tries. By default it tries 20, and more while the error still falls.
    max_iter, tol, copy
        Accepted as in scikit-learn. They change nothing: weights are exact, and input is never modified.
    verbose : bool, default=False
        Show a progress bar during a fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
    intercept_ : ndarray of shape (n_targets,)
        In the original units: predictions are ``X @ coef_.T + intercept_``.
    x_weights_, x_loadings_, x_rotations_ : ndarray of shape (n_features, n_components)
    y_weights_, y_loadings_, y_rotations_ : ndarray of shape (n_targets, n_components)
    x_scores_, y_scores_ : array of shape (n_samples, n_components)
        The training rows' scores. Past 2²⁰ values, or for rows on disk or on Dask, call ``transform``.
    x_variance_explained_, y_variance_explained_ : ndarray of shape (n_components,)
        The shares of X's and y's variance that 1, 2, ... components explain.
    cv_errors_ : ndarray or None
        With "cv", the mean squared error of 1, 2, ... components on the rows left out.
    n_components_, n_active_components_ : int
        The count, and how many were found before X or y had nothing left. The others are zero.
    device_ : str

    Examples
    --------
    >>> from gpu_unsup import PLSRegression
    >>> model = PLSRegression(2).fit([[0, 1], [1, 0], [2, 2], [3, 5]], [4, 3, 11, 22])
    >>> model.coef_, model.intercept_
    (array([[2., 3.]]), array([1.]))
    """

    _flat_coef = False

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        scale: bool = True,
        cv: Any = 10,
        max_components: int | None = None,
        max_iter: int = 500,
        tol: float = 1e-6,
        copy: bool = True,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.cv = cv
        self.max_components = max_components
        self.max_iter = max_iter
        self.tol = tol
        self.copy = copy
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Fit one target, or a column for each of several."""
        with self._fitting_targets(X, y) as (rows, targets):
            problem, found = self._fit_components(rows, targets, partial_least_squares, True, _FIRST_SEARCH)
            self._y_scale = np.ones(targets.shape[1]) if problem.y.scale is None else problem.y.scale
            self.x_weights_, self.x_loadings_ = found.weights.T, found.x_loadings.T
            self.x_rotations_: HostArray = found.rotations.T
            slopes = found.y_loadings.T
            self.y_weights_ = self.y_loadings_ = slopes * (problem.x.unit / problem.y.unit)
            # The pseudo-inverse is of the loadings themselves, whose products would square its condition.
            self.y_rotations_: HostArray = _pseudo_inverse(self.y_loadings_).T
            self.n_iter_ = [1] * self.n_active_components_
            self._x_scores = self._y_scores = None
            if not checks.is_on_disk(rows.X) and rows.n_rows * self.n_components_ <= _KEPT_SCORES:
                self._x_scores = self._scores(rows, self.x_rotations_, np.float64)
                y_scores = self._residual_scores(targets, slopes, problem.y.unit / problem.x.unit)
                self._y_scores = rows.deliver(y_scores)
        return self

    @property
    def x_scores_(self) -> Any:
        return _kept(self._x_scores)

    @property
    def y_scores_(self) -> Any:
        return _kept(self._y_scores)

    def _residual_scores(self, targets: HostArray, slopes: HostArray, ratio: float) -> HostArray:
        """Score, for each component, what the earlier ones left of y."""
        squares = np.square(slopes).sum(axis=0)
        directions = slopes / np.where(squares > 0, squares, 1)
        earlier = move(self._x_scores, CPU) @ np.triu(slopes.T @ directions, 1)
        return np.asarray((targets - self._y_mean) / self._y_scale @ (directions * ratio) - earlier)

    def transform(self, X: Any, y: Any = None, copy: bool = True) -> Any:
        """Return the rows' scores, or with ``y`` the pair of X's and y's scores."""
        with self._applying(X, self._apply_work) as rows:
            x_scores = self._scores(rows, self.x_rotations_, rows.dtype)
            if y is None:
                return x_scores
            targets = self._new_targets(y, rows.n_rows)
            product = Product(centring(self._y_mean, self._y_scale), self.y_rotations_, np.float64)
            return x_scores, rows.deliver(affine(as_rows(targets), product, rows.dtype))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the pair of X's and y's scores."""
        return self.fit(X, y).transform(X, y)

    def inverse_transform(self, X: Any, y: Any = None) -> Any:
        """Return the rows that have the scores ``X``, or with ``y`` also the targets that have its scores."""
        with self._opening_scores(X) as rows:
            loadings = self.x_loadings_.T * self._x_scale
            restored = self._combine(rows, loadings, self._x_mean + self._x_rest, rows.dtype)
        if y is None:
            return restored
        with self._opening_scores(y, "y") as rows:
            return restored, self._combine(rows, self.y_loadings_.T * self._y_scale, self._y_mean, rows.dtype)

    def predict(self, X: Any, copy: bool = True) -> Any:
        """Return ``X @ coef_.T + intercept_`` as float64, shaped as the training targets were."""
        return super().predict(X)


def _pseudo_inverse(matrix: HostArray) -> HostArray:
    U, s, Vt = thin_svd(matrix, matrix.dtype)
    s[s <= 1e-15 * s[0]] = np.inf
    return np.asarray((Vt.T / s) @ U.T)


def _kept(scores: Any) -> Any:
    if scores is None:
        raise AttributeError(
            f"The training scores are kept only for rows in memory, and up to {_KEPT_SCORES:,} values. "
            "Call transform(X, y)."
        )
    return scores
