"""The uncentred decomposition, as an estimator."""

import operator
from typing import Any

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition.base import Decomposition, check_components, check_solver, seed_from
from gpu_unsup.decomposition.products import Product, affine, scores
from gpu_unsup.decomposition.solvers import principal_axes
from gpu_unsup.decomposition.spectrum import Request, Spectrum, oriented

# Scores whose variance is below this share of their mean square have it measured, not subtracted.
_CANCELLED = 0.05


class TruncatedSVD(Decomposition):
    """The leading singular vectors of the rows as they are, without centring.

    Parameters
    ----------
    n_components : int, default=2
        How many to keep.
    algorithm : {"auto", "covariance_eigh", "dual", "iterative", "full", "arpack", "randomized"}
        The route, as ``svd_solver`` of :class:`PCA`. Every route gives the exact answer.
    n_iter, n_oversamples, power_iteration_normalizer, tol
        Accepted as in scikit-learn, where they tune an approximation. They change nothing here.
    random_state : int, RandomState or None, default=None
        Seeds the iteration's start. None is a fixed seed.
    verbose : bool, default=False
        Show a progress bar during a fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors, each with its largest entry positive.
    singular_values_ : ndarray of shape (n_components,)
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of each component's scores (``ddof=0``), and its share of the columns' variance.
    solver_, device_ : str
        The route that ran, and where.

    Examples
    --------
    >>> from gpu_unsup import TruncatedSVD
    >>> TruncatedSVD(1).fit([[3, 0], [0, 1], [4, 0]]).singular_values_
    array([5.])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "auto",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.device = device

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that have the scores ``X``."""
        with self._opening_scores(X) as rows:
            return self._combine(rows, self.components_, None, rows.dtype)

    def _fit(self, rows: Rows) -> None:
        k, solver = check_components(self.n_components, rows), check_solver(self.algorithm, "algorithm")
        found = principal_axes(rows, Request(k, solver=solver, seed=seed_from(self.random_state)))
        unit = found.columns.unit
        squares, total = _centred_squares(rows, found, k), np.square(found.columns.spread * unit).sum()
        self.n_components_, self.solver_ = k, found.solver
        self.components_: HostArray = oriented(found.axes[:k], rows.dtype)[0]
        self.singular_values_ = found.values[:k] / unit
        with np.errstate(over="ignore"):
            self.explained_variance_ = squares / rows.n_rows / unit / unit
        self.explained_variance_ratio_ = squares / total if total else np.zeros(k)

    def _transform(self, rows: Rows) -> Any:
        return affine(
            rows, Product(Frame.identity(rows.n_columns), self.components_.T, rows.dtype), rows.dtype
        )


def _centred_squares(rows: Rows, found: Spectrum, k: int) -> HostArray:
    """Return each component's sum of squared scores about their mean."""
    columns, axes, squares = found.columns, found.axes[:k], np.square(found.values[:k])
    frame = columns.mean._replace(factor=columns.frame.factor)
    centred = squares - columns.n * np.square(axes @ ((frame.origin + frame.offset) * frame.factor))
    lost = centred < _CANCELLED * squares
    if lost.any():
        product = Product(frame, axes[lost].T, np.float64, columns.far)
        centred[lost] = rows.reduce(_squares_step, operator.add, product)
    return np.asarray(centred)


def _squares_step(block: Block, product: Product) -> HostArray:
    k, total = product.weights.shape[1], np.zeros(product.weights.shape[1])
    for piece in [block] if block.sparse else (piece for _, piece in slabs.pieces(block, k)):
        T = Block(block.backend, scores(piece, product, np.float64))
        total += block.backend.linalg.column_sums(T, Frame.identity(k))[1]
    return total
