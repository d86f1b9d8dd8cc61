"""What the linear regressors have in common."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Array, Block, HostArray, is_sparse
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition import root
from gpu_unsup.decomposition.base import (
    Factoring,
    Projector,
    centring,
    check_components,
    check_flag,
    require_rows,
)
from gpu_unsup.decomposition.moments import norm, unit_factor
from gpu_unsup.decomposition.products import Product, affine, affine_step
from gpu_unsup.regression import validation
from gpu_unsup.regression.components import Components, Method
from gpu_unsup.regression.problem import Problem

# A fit works on a centred copy up to this many rows for each column, where products would save nothing.
_SHORT = 4
# Fewer values than this are copied sooner than passes over them are set up.
_WORTH_PASSES = 1 << 20
# Errors this close, as a share of the largest, are a tie that the fewest components win.
_TIE = 1e-12
# The search widens while its later half lowers the error by this share.
_STILL_FALLING = 1e-3


def as_targets(y: Any, n_rows: int) -> tuple[HostArray, bool]:
    """Return finite float64 targets as columns, and whether they came as one vector."""
    if is_sparse(y):
        raise TypeError("y is sparse, and targets must be dense. Pass y.toarray().")
    y = checks.check_finite(y, "y")
    checks.check_length(y, n_rows, "y")
    if y.ndim > 2 or y.size == 0:
        raise ValueError(f"y must be a vector, or have a column for each target, but its shape is {y.shape}.")
    return y.reshape(n_rows, -1), y.ndim == 1


def _lazy_targets(y: Any, n_rows: int) -> tuple[Any, bool]:
    """Check Dask targets on the workers, and fetch them only to explain a fault."""
    from gpu_unsup._data import distributed

    y = distributed.as_array(y)
    sound = y.ndim in (1, 2) and len(y) == n_rows and y.size and y.dtype.kind in "biuf"
    if not (sound and bool(np.isfinite(y).all().compute())):
        return as_targets(y.compute(), n_rows)
    return (y[:, None] if y.ndim == 1 else y).astype(np.float64), y.ndim == 1


class LinearRegressor(MultiOutputMixin, RegressorMixin, Factoring):  # type: ignore[misc]
    """Predicts from centred rows, so that a large mean costs no digits."""

    coef_: HostArray
    intercept_: Any
    # Whether one target gets a vector of coefficients and a number, as in ``LinearRegression``.
    _flat_coef = True

    @contextmanager
    def _fitting_targets(self, X: Any, y: Any) -> Iterator[tuple[Rows, HostArray]]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        with self._decomposing(X) as rows:
            require_rows(rows, self)
            lazy = checks.is_dask(y) and checks.is_dask(rows.X)
            targets, self._one_target = (_lazy_targets if lazy else as_targets)(y, rows.n_rows)
            yield rows, targets

    def _set_line(self, x: Frame, y: Frame, coef: HostArray) -> None:
        """Store the fit through the means of ``x`` and ``y``, for ``coef`` as targets x columns."""
        self._x_mean, self._x_rest, self._y_mean = x.origin, x.offset, y.origin + y.offset
        intercept = self._y_mean - coef.dot(x.origin + x.offset)
        flatten = self._one_target and self._flat_coef
        self.coef_, self.intercept_ = (coef[0], float(intercept[0])) if flatten else (coef, intercept)

    def _centred(self, weights: HostArray) -> Product:
        return Product(centring(self._x_mean)._replace(offset=self._x_rest), weights, np.float64)

    def predict(self, X: Any) -> Any:
        """Return ``X @ coef_.T + intercept_`` as float64, shaped as the training targets were."""
        with self._applying(X, lambda n, d: 2 * len(self._y_mean)) as rows:
            product = self._centred(np.atleast_2d(self.coef_).T)
            step = _one_target_step if self._one_target else affine_step
            return rows.map(step, (product, self._y_mean, np.float64, rows.naming))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the targets."""
        predicted = np.asarray(move(self.predict(X), CPU))
        n = len(predicted)
        targets, weight = self._new_targets(y, n), checks.check_weights(sample_weight, n)
        return _r_squared(targets, predicted.reshape(n, -1), weight)

    def _new_targets(self, y: Any, n_rows: int) -> HostArray:
        targets = as_targets(y, n_rows)[0]
        if targets.shape[1] != len(self._y_mean):
            raise ValueError(f"y has {targets.shape[1]} columns, but the fit had {len(self._y_mean)}.")
        return targets


def _r_squared(targets: HostArray, predicted: HostArray, weight: HostArray | None) -> float:
    """As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0."""
    if len(targets) < 2:
        warnings.warn("R^2 is not defined on fewer than two rows.", UndefinedMetricWarning, stacklevel=3)
        return float("nan")
    share = np.ones(len(targets)) if weight is None else weight / weight.max()
    # About one of its own values, a constant target is exactly 0.
    deviations, errors = targets - targets[share.argmax()], targets - predicted
    deviations -= np.einsum("i,ij", share, deviations) / share.sum()
    if weight is not None:
        deviations, errors = (part * np.sqrt(share)[:, None] for part in (deviations, errors))
    pairs = zip(map(norm, errors.T), map(norm, deviations.T), strict=True)
    each = [1 - (error / size) * (error / size) if size else float(error == 0) for error, size in pairs]
    return float(sum(each) / len(each))


def _one_target_step(block: Block, model: Any) -> Array:
    return affine_step(block, model)[:, 0]


class ComponentRegressor(Projector, LinearRegressor):
    """Regresses on the first few of a sequence of components."""

    n_components: int | str
    scale: bool
    cv: Any
    max_components: int | None

    def _fit_components(
        self, rows: Rows, targets: HostArray, method: Method, scale_y: bool, first_search: int | None = None
    ) -> tuple[Problem, Components]:
        """Set what both regressors share.

        Cross-validation tries ``first_search`` counts, and doubles them while the later half helps.
        """
        scale, self.cv_errors_ = check_flag(self.scale, "scale"), None
        if isinstance(self.n_components, str):
            checks.check_option(self.n_components, "n_components", ["cv"])
            plan = validation.plan_folds(self.cv, targets)
            limit = min(rows.n_columns, rows.n_rows - int(plan.sizes.max()) - 1)
            if self.max_components is not None:
                limit = first_search = min(limit, checks.check_count(self.max_components, "max_components"))
            whole, splits = validation.fold_problems(rows.beside(y=targets), plan, scale, scale and scale_y)
            problem = Problem.of(whole, rows.n_columns, rows.dtype, scale, scale and scale_y)
            unit, count = float(unit_factor(problem.y.spread.max())), min(limit, first_search or limit)
            while True:
                errors = validation.error_curve(splits, method, count, unit)
                k = int(np.argmax(errors <= errors.min() * (1 + _TIE) + _TIE**2 * errors.max())) + 1
                if count == limit or errors.min() >= errors[: count // 2].min() * (1 - _STILL_FALLING):
                    break
                count = min(limit, 2 * count)
            with np.errstate(over="ignore"):
                self.cv_errors_ = errors / targets.size / unit / unit
        else:
            k = check_components(self.n_components, rows)
            if _few_of_many(rows, k + targets.shape[1]):
                problem = Problem.reading(rows, np.asarray(targets), scale, scale and scale_y)
            else:
                whole = root.root_of(rows.beside(y=targets), _SHORT)
                problem = Problem.of(whole, rows.n_columns, rows.dtype, scale, scale and scale_y)
        found = method(problem, k).padded(k)
        self.n_components_, self.n_active_components_ = k, int(np.count_nonzero(found.squares))
        self.x_variance_explained_ = _shares(found.x_loadings, found.squares, problem.x.total)
        self.y_variance_explained_ = _shares(found.y_loadings, found.squares, problem.y.total)
        coef = problem.coefficients(found.y_loadings.T @ found.rotations)
        self._set_line(problem.x.frame, problem.y.frame, coef)
        self._x_scale = np.ones(rows.n_columns) if problem.x.scale is None else problem.x.scale
        return problem, found

    def _scores(self, rows: Rows, rotations: HostArray, dtype: Any) -> Any:
        return affine(rows, self._centred(rotations / self._x_scale[:, None]), dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # Two components need not explain much.
        return tags


def _few_of_many(rows: Rows, vectors: int) -> bool:
    """Tell whether two passes for each vector take less time and memory than the columns' products."""
    n, d = rows.n_rows, rows.n_columns
    return 2 * vectors * rows.backend.linalg.PASS_COST < d and n * vectors < d * d and n * d > _WORTH_PASSES


def _shares(loadings: HostArray, squares: HostArray, total: float) -> HostArray:
    return np.asarray(np.minimum(np.cumsum(squares * np.square(loadings).sum(axis=1)) / (total or 1), 1))
