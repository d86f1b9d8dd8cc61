"""Principal component analysis."""

import numbers
import operator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition import root
from gpu_unsup.decomposition.base import (
    Decomposition,
    centring,
    check_components,
    check_flag,
    check_solver,
    require_rows,
    seed_from,
)
from gpu_unsup.decomposition.products import Product, affine, as_rows, distances
from gpu_unsup.decomposition.solvers import WHOLE_SPECTRUM, from_root, principal_axes
from gpu_unsup.decomposition.spectrum import EPS, Request, Spectrum, oriented
from gpu_unsup.decomposition.table import Table

# Variance left over is measured from the rows when it is under this many roundings of the total.
_CANCELLED = 1e3
# float32 products blur the scores of a component that is this much smaller than the first.
_FAINT = 1e-3
# Reading the rows again for the faint components alone costs as much as this many more of them.
_SECOND_PASS = 64


class PCA(Decomposition):
    """Orthogonal axes, each of the greatest variance among those orthogonal to the earlier ones.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count; a share of the variance to exceed, between 0 and 1; Minka's estimate; or all.
    scale : bool, default=False
        Divide each centred column by its standard deviation, as R's ``prcomp(scale.=TRUE)`` does.
    whiten : bool, default=False
        Scale the scores to unit variance. A component with no variance scores 0.
    ddof : {0, 1}, default=1
        Variances divide by ``n - ddof``.
    svd_solver : {"auto", "covariance_eigh", "dual", "iterative", "full", "arpack", "randomized"}
        The route. Every route gives the exact answer, and "auto" takes the cheapest. "arpack" and
        "randomized" mean "iterative".
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted as in scikit-learn. They change nothing: input is never modified, nor approximated.
    random_state : int, RandomState or None, default=None
        Seeds the iteration's start. None is a fixed seed.
    verbose : bool, default=False
        Show a progress bar during a fit.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The axes, each with its largest entry positive: the first such entry, under a tie.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (n_components,)
    mean_ : ndarray of shape (n_features,)
    scale_ : ndarray of shape (n_features,) or None
        The standard deviations with ``scale=True``, and 1 for a constant column.
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_ : int
    solver_, device_ : str
        The route that ran, and where.

    Examples
    --------
    >>> from gpu_unsup import PCA
    >>> model = PCA(1).fit([[1e9, 0], [1e9 + 3, 4], [1e9 + 6, 8]])
    >>> model.components_, model.explained_variance_
    (array([[0.6, 0.8]]), array([25.]))
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        svd_solver: str = "auto",
        copy: bool = True,
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        verbose: bool | int = False,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.ddof = ddof
        self.svd_solver = svd_solver
        self.copy = copy
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The model is that of one ``fit`` on all rows so far, once there are enough of them."""
        earlier = self._earlier_rows()
        unnamed = type(X) is np.ndarray and "feature_names_in_" not in vars(self)
        if earlier and not (unnamed and X.shape[1:] == (self.n_features_in_,)):
            validate_data(self, X, reset=False, skip_check_array=True)
        with self._decomposing(X) as rows:
            whole = root.stack([*earlier, root.root_of(rows)])
            d = rows.n_columns
            if _is_count(self.n_components) and checks.check_count(self.n_components, "n_components", 0) > d:
                check_components(self.n_components, rows)
            request = self._request(min(whole.n, d))
            needed = d if request.wanted == "mle" else request.computed(0)
            if whole.n >= max(2, needed):
                found = from_root(whole, rows.backend, request, every=False)
                self._adopt(found, request, rows.dtype, whole)
            self._set_mean(whole.n, whole.mean)
            self._root: HostArray | None = whole.matrix
            self._dropped: HostArray | None = None
        return self

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows, in the original units, that have the scores ``X``."""
        with self._opening_scores(X) as rows:
            loadings = self.components_ * self._deviations[:, None] if self.whiten else self.components_
            loadings = loadings if self.scale_ is None else loadings * self.scale_
            return self._combine(rows, loadings, self.mean_, rows.dtype)

    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's squared distance from the subspace, in standardised units with ``scale``."""
        with self._applying(X, self._apply_work) as rows:
            return rows.map(distances, self._metric(rows, _last_only(self.n_components_)))

    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under the probabilistic PCA of Tipping and Bishop."""
        with self._applying(X, self._apply_work) as rows:
            return rows.map(_likelihood_step, self._density(rows))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log-likelihood."""
        with self._applying(X, self._apply_work) as rows:
            return float(rows.reduce(_total_likelihood_step, operator.add, self._density(rows))) / rows.n_rows

    def get_covariance(self) -> HostArray:
        """Return the model's covariance matrix, in the original units."""
        self._require_fitted()
        return self._spectral(self.explained_variance_, self.noise_variance_, 1)

    def get_precision(self) -> HostArray:
        """Return the inverse of the model's covariance matrix."""
        self._require_fitted()
        inverses = 1 / self._model_variances()
        return self._spectral(inverses[:-1], inverses[-1], -1)

    def summary(self) -> Table:
        """Return each component's standard deviation, and its own and cumulative share of the variance."""
        self._require_fitted()
        shares = self.explained_variance_ratio_
        values = np.column_stack([self._deviations, shares, np.cumsum(shares)])
        return Table(values, self._names(), ("standard deviation", "share of variance", "cumulative share"))

    def loadings(self) -> Table:
        """Return ``components_.T``, with a row for each column of the data, under that column's name."""
        self._require_fitted()
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)])
        return Table(self.components_.T.copy(), tuple(map(str, names)), self._names())

    def __sklearn_is_fitted__(self) -> bool:
        return "components_" in vars(self)

    def _request(self, limit: int) -> Request:
        given: Any = self.n_components
        wanted: int | float | str
        if given is None or _is_count(given):
            wanted = limit if given is None else checks.check_count(given, "n_components", 0)
        elif (isinstance(given, str) and given == "mle") or (
            isinstance(given, numbers.Real) and 0 < float(given) < 1
        ):
            wanted = "mle" if isinstance(given, str) else float(given)
        else:
            raise ValueError(
                f"n_components must be a count, a share between 0 and 1, 'mle' or None, not {given!r}."
            )
        if not _is_count(self.ddof) or self.ddof not in (0, 1):
            raise ValueError(f"ddof must be 0 or 1, not {self.ddof!r}.")
        check_flag(self.whiten, "whiten")
        scale, solver = check_flag(self.scale, "scale"), check_solver(self.svd_solver, "svd_solver")
        return Request(wanted, True, scale, int(self.ddof), solver, seed_from(self.random_state))

    def _fit(self, rows: Rows) -> None:
        require_rows(rows, self)
        request = self._request(min(rows.n_rows, rows.n_columns))
        if isinstance(request.wanted, int):
            check_components(request.wanted, rows, least=0)
        elif request.wanted == "mle" and rows.n_rows < rows.n_columns:
            raise ValueError(
                f"n_components='mle' needs at least as many rows as columns, but X has {rows.n_rows} rows "
                f"and {rows.n_columns} columns. Give a count or a share of the variance."
            )
        self._adopt(principal_axes(rows, request), request, rows.dtype, rows)

    def _adopt(self, found: Spectrum, request: Request, dtype: np.dtype[Any], rows: Rows | root.Root) -> None:
        columns, squares = found.columns, np.square(found.values)
        n, unit, limit = columns.n, columns.unit, min(columns.n, len(columns.spread))
        k = self.n_components_ = request.kept(squares, columns.total, n)
        self._set_mean(n, columns.mean)
        self.scale_, self.solver_ = columns.scale, found.solver
        self.components_: HostArray = oriented(found.axes[:k], dtype)[0]
        self.singular_values_: HostArray = found.values[:k] / unit
        self._deviations: HostArray = self.singular_values_ / (n - request.ddof) ** 0.5
        self._live = found.live(dtype)[:k]
        self.explained_variance_ratio_: HostArray = squares[:k] / (columns.total or 1)
        left = float(squares[k:].sum() if len(squares) == limit else columns.total - squares[:k].sum())
        exact = len(squares) == limit and found.solver in ("full", "dual")
        if k < limit and not exact and left < _CANCELLED * found.eps * columns.total:
            left = _left_over(rows, columns.frame, self.components_)
        with np.errstate(over="ignore"):
            self.explained_variance_: HostArray = np.square(self._deviations)
        self.noise_variance_ = left / max(limit - k, 1) / (n - request.ddof) / unit / unit
        # With these, partial_fit can go on exactly.
        whole = len(squares) == limit and (k == limit or len(columns.spread) <= WHOLE_SPECTRUM)
        self._dropped = found.axes[k:] * (found.values[k:, None] / unit) if whole else None
        self._root, self._varies, self._far = None, columns.spread > 0, columns.far

    def _set_mean(self, n: int, mean: Frame) -> None:
        self.n_samples_ = self.n_samples_seen_ = n
        self.mean_: HostArray = mean.origin + mean.offset
        self._mean_rest: HostArray = (mean.origin - self.mean_) + mean.offset

    def _earlier_rows(self) -> list[root.Root]:
        if "n_samples_" not in vars(self):
            return []
        matrix = self._root
        if matrix is None:
            if self._dropped is None:
                raise ValueError(
                    "partial_fit cannot go on from this fit, which kept only some components of over "
                    f"{WHOLE_SPECTRUM} columns. Give the first rows to partial_fit too, on a new estimator."
                )
            matrix = np.vstack([self.components_ * self.singular_values_[:, None], self._dropped])
            matrix *= self._column_scale * self._varies
        return [root.Root(self.n_samples_, centring(self.mean_)._replace(offset=self._mean_rest), matrix)]

    @property
    def _frame(self) -> Frame:
        return Frame(self.mean_, self._mean_rest, 1 / self._column_scale)

    @property
    def _column_scale(self) -> HostArray:
        return np.ones(len(self.mean_)) if self.scale_ is None else self.scale_

    def _names(self) -> tuple[str, ...]:
        return tuple(f"PC{at + 1}" for at in range(self.n_components_))

    def _transform(self, rows: Rows) -> Any:
        weights, k = self.components_.T, self.n_components_
        if self.whiten:
            weights = weights / np.where(self._live, self._deviations, np.inf)
        faint = 0
        if rows.dtype == np.float32 and k and self._deviations[-1] < _FAINT * self._deviations[0]:
            small = self._deviations < _FAINT * self._deviations[0]
            faint = int(small.sum()) if self._live[small].any() else 0
        # Sparse rows are centred after they are multiplied, which float32 cannot afford.
        if rows.sparse or (faint and k < 3 * faint + _SECOND_PASS):
            product = Product(self._frame, weights, np.float64, self._far)
        else:
            product = Product(self._frame, weights, rows.dtype, faint=faint)
        return affine(rows, product, rows.dtype)

    def _metric(self, rows: Rows, weights: HostArray) -> Any:
        return self._frame, self.components_, weights, rows.naming

    def _model_variances(self) -> HostArray:
        """Return the components' variances and then the noise's, with a floor where there is none."""
        variances = np.concatenate([self.explained_variance_, [self.noise_variance_]])
        noisy = self.noise_variance_ > 100 * EPS[8] ** 2 * variances[0] and self._live.all()
        live = np.concatenate([self._live, [noisy]])
        return np.where(live, variances, EPS[8] * (variances[0] or 1))

    def _density(self, rows: Rows) -> tuple[Any, float]:
        variances, d, k = self._model_variances(), self.n_features_in_, self.n_components_
        logs, weights = np.log(variances), -0.5 / variances
        log_volume = logs[:k].sum() + (d - k) * logs[k] + 2 * np.log(self._column_scale).sum()
        weights[k] *= k < d
        return self._metric(rows, weights), -0.5 * float(log_volume + d * np.log(2 * np.pi))

    def _spectral(self, values: HostArray, rest: float, power: int) -> HostArray:
        """Return the matrix with ``values`` along the components and ``rest`` elsewhere.

        Each side is multiplied by ``scale_`` to the ``power``.
        """
        d = self.n_features_in_
        rest = rest if self.n_components_ < d else 0
        scale: Any = 1 if self.scale_ is None else self.scale_**power
        axes = self.components_ if self.scale_ is None else self.components_ * scale
        matrix: HostArray = (axes.T * (values - rest)) @ axes
        matrix.ravel()[:: d + 1] += rest * scale * scale
        return matrix


def _is_count(value: Any) -> bool:
    return isinstance(value, int | numbers.Integral)


def _likelihood_step(block: Block, density: tuple[Any, float]) -> Array:
    out = distances(block, density[0])
    out += density[1]
    return out


def _total_likelihood_step(block: Block, density: tuple[Any, float]) -> Any:
    return float(_likelihood_step(block, density).sum())


def _left_over(rows: Rows | root.Root, frame: Frame, axes: HostArray) -> float:
    """Return the sum of the rows' squared distances from the axes."""
    if isinstance(rows, root.Root):
        rows, frame = as_rows(rows.matrix), Frame.identity(len(frame.factor))._replace(factor=frame.factor)
    metric = frame, axes, _last_only(len(axes)), rows.naming
    return float(rows.reduce(_total_distance_step, operator.add, metric))


def _last_only(k: int) -> HostArray:
    """Return the weights of ``distances`` that leave out the k scores."""
    return np.append(np.zeros(k), 1)


def _total_distance_step(block: Block, metric: Any) -> Any:
    return float(distances(block, metric).sum())
