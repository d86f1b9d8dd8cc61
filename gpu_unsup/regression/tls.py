"""Total least squares."""

import math
from typing import Any, Self

import numpy as np

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup.decomposition import root
from gpu_unsup.decomposition.spectrum import EPS
from gpu_unsup.decomposition.thin import thin_svd
from gpu_unsup.regression.base import LinearRegressor
from gpu_unsup.regression.components import principal_components
from gpu_unsup.regression.problem import Problem

# A normal that leans less than this from X's own space is lost in rounding: its slope would pass 1e13.
_VERTICAL = 1e-13
# Down to this share of the largest singular value, one SVD of X and y together keeps the slopes' digits.
_CLEAR = 1e-6


class TotalLeastSquares(LinearRegressor):
    """The linear fit that minimises the rows' orthogonal distances, for noise in X as well as in y.

    With one column and one target it is the first principal axis. Distances are in the columns' own
    units, so give the columns comparable noise. Where columns are constant or repeated, or outnumber the
    rows, it gives the coefficients of least norm.

    Parameters
    ----------
    verbose : bool, default=False
        Show a progress bar during a fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Attributes
    ----------
    coef_, intercept_
        The fit, shaped as in ``LinearRegression``.
    residual_ : float
        The sum of the training rows' squared orthogonal distances from the fit.
    device_ : str

    Examples
    --------
    >>> from gpu_unsup import TotalLeastSquares
    >>> TotalLeastSquares().fit([[0], [1], [2], [3]], [0, 2, 1, 3]).coef_
    array([1.])
    """

    def __init__(self, *, verbose: bool | int = False, device: str = "auto") -> None:
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Fit one target, or a column for each of several."""
        with self._fitting_targets(X, y) as (rows, targets):
            whole, d = root.root_of(rows.beside(y=targets)), rows.n_columns
            x, y = whole.mean.columns(slice(d)), whole.mean.columns(slice(d, None))
            coef, distance = _full_rank_fit(whole, d, rows.dtype) or _fit_within_rank(whole, d, rows.dtype)
            self._set_line(x, y, coef)
            self.residual_ = distance * distance
        return self


def _full_rank_fit(whole: root.Root, d: int, dtype: np.dtype[Any]) -> tuple[HostArray, float] | None:
    """Fit by one SVD, if that shows that no direction of X is near the rounding of its values.

    None of X's singular values is below the last of X and y together. With a direction of X for each row
    but one, least squares is exact, and is the answer.
    """
    n, mean, matrix = whole
    exact = n <= d + 1
    if not exact and n <= matrix.shape[1]:
        return None
    U, values, axes = thin_svd(matrix[:, :d] if exact else matrix, matrix.dtype, exact)
    top, level, values = float(values[0]), n**0.5 * math.hypot(*mean.origin[:d].tolist()), values[: n - 1]
    if not values[-1] > _CLEAR * top + EPS[dtype.itemsize] * (4 * top + level):
        return None
    if exact:
        return move(matrix[:, d:].T @ U[:, : n - 1], CPU) / values @ axes[: n - 1], 0.0
    return _orthogonal_fit(values[d:], axes[d:], 0.0)


def _fit_within_rank(whole: root.Root, d: int, dtype: np.dtype[Any]) -> tuple[HostArray, float]:
    """Leave out the directions in which X does not vary, which would fit perfectly and say nothing of y."""
    problem = Problem.of(whole, d, dtype, False, False)
    found = principal_components(problem, d)
    live = found.squares > 0
    sizes, ratio = np.sqrt(found.squares[live]), problem.x.unit / problem.y.unit
    rest = root.compress(problem.Y - problem.Z.times(found.rotations.T @ found.y_loadings))
    # A root of X and y, with X on its live axes.
    rank, joint = len(sizes), np.diag(np.append(sizes, np.zeros(rest.shape[1])))
    joint[: rank + len(rest), rank:] = np.vstack([found.y_loadings[live] * sizes[:, None], rest]) * ratio
    _, values, axes = thin_svd(joint, joint.dtype, False)
    slopes, distance = _orthogonal_fit(values[rank:], axes[rank:], sizes.min(initial=np.inf) / 2)
    return problem.coefficients(slopes @ found.rotations[live] / ratio), distance / problem.x.unit


def _orthogonal_fit(values: HostArray, normals: HostArray, clearance: float) -> tuple[HostArray, float]:
    """Return the slopes and the norm of the distances, from one last singular pair for each target.

    Golub and Van Loan: the fit is normal to those axes, if they reach every target. It is steep and not
    vertical while the values are below ``clearance``.
    """
    q = len(normals)
    along, across = normals[:, :-q], normals[:, -q:]
    lean = float(across[0, 0] if q == 1 else thin_svd(across, across.dtype, False)[1][-1])
    if lean == 0 or (abs(lean) < _VERTICAL and values[0] > clearance):
        raise ValueError(
            "Total least squares has no solution here: the closest fit is vertical, because a direction of X "
            "is unrelated to y and varies less than the residuals do. Drop or rescale columns, or use PCR."
        )
    return along / -lean if q == 1 else -np.linalg.solve(across, along), math.hypot(*values.tolist())
