"""Principal component regression."""

from typing import Any, Self

from gpu_unsup.regression.base import ComponentRegressor
from gpu_unsup.regression.components import principal_components


class PCR(ComponentRegressor):
    """Least squares on the first principal components of X.

    Parameters
    ----------
    n_components : int or "cv", default=2
        A count, or the count of least cross-validated error.
    scale : bool, default=True
        Divide each centred column of X by its standard deviation.
    cv : int, splitter or list of (train, test), default=10
        The folds for "cv". A number cuts the rows, in order, into that many runs.
    max_components : int, optional
        The largest count that "cv" tries. By default all.
    verbose : bool, default=False
        Show a progress bar during a fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Attributes
    ----------
    coef_, intercept_
        The fit in the original units, shaped as in ``LinearRegression``.
    components_ : ndarray of shape (n_components, n_features)
        The principal axes of the centred and scaled columns.
    x_variance_explained_, y_variance_explained_ : ndarray of shape (n_components,)
        The shares of X's and y's variance that 1, 2, ... components explain.
    cv_errors_ : ndarray or None
        With "cv", the mean squared error of 1, 2, ... components on the rows left out.
    n_components_, n_active_components_ : int
        The count, and how many of them lie within the rank of X. The others have no effect.
    device_ : str

    Examples
    --------
    >>> from gpu_unsup import PCR
    >>> PCR(1).fit([[0, 0], [1, 1], [2, 2]], [1, 5, 9]).coef_
    array([2., 2.])
    """

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        scale: bool = True,
        cv: Any = 10,
        max_components: int | None = None,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.cv = cv
        self.max_components = max_components
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Fit one target, or a column for each of several."""
        with self._fitting_targets(X, y) as (rows, targets):
            _, found = self._fit_components(rows, targets, principal_components, scale_y=False)
            self.components_ = found.rotations
        return self

    def transform(self, X: Any) -> Any:
        """Return the rows' scores on the components."""
        with self._applying(X, self._apply_work) as rows:
            return self._scores(rows, self.components_.T, rows.dtype)
