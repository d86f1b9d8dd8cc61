"""The matrix of distances between two sets of rows."""

from functools import cached_property
from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.distances import HALF_SQUARE
from gpu_unsup._data import checks
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.rows import Rows, require_finite
from gpu_unsup.metrics.narrow import NARROW, fine_rows, sharpen
from gpu_unsup.metrics.points import (
    DOUBLE,
    FORMS,
    Arithmetic,
    Magnitudes,
    as_points,
    choose_arithmetic,
    finite_magnitudes,
    scaled,
)
from gpu_unsup.metrics.spaces import ANGULAR, check_metric, refuse_options, unit_rows

# Rows that need converting, and results that need moving, go through in bands of about this many values.
_BAND_VALUES = 1 << 23
# Each band repacks Y, which this many rows repay.
_LEAST_BAND = 1024
# So few rows against many go faster as columns: the many then need no packing.
_FEW_ROWS = 16
# Rounding unit rows to float32 moves their distance r by at most 2^-23, and so r²/2 by a relative 2^-22 / r.
# That is under 5e-5 from this value of r²/2 on. Closer pairs are measured again in float64.
_CLOSE_ANGLES = 2.0**-16
# In so few columns most rows have a close pair, so the CPU measures those in place, with no search for rows.
_FEW_COLUMNS = 16
# Distances among values of these sizes neither overflow float32 nor lose digits to underflow.
_SINGLE_RANGE = (1e-24, 8e37)


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    n_jobs: int | None = None,
    device: str = "auto",
    **kwds: Any,
) -> Any:
    """Compute the distance from each row of ``X`` to each row of ``Y``.

    Distances come from direct differences, so close pairs are as accurate as far ones, whatever the
    data's offset or scale. Equal rows are exactly 0 apart, and ``X`` against itself is exactly symmetric.

    Parameters
    ----------
    X : array-like of shape (n, d)
    Y : array-like of shape (m, d), optional
        ``X`` itself by default.
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"cosine"`` or
        ``"correlation"``. ``"l1"``, ``"l2"`` and ``"cityblock"`` are understood too.
    n_jobs : int, optional
        Accepted for scikit-learn's sake. ``OMP_NUM_THREADS`` limits the threads.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    **kwds
        ``squared=True`` squares Euclidean distances.

    Returns
    -------
    array of shape (n, m)
        Where ``X`` lives. It is float32 if both inputs are and the distances fit that range, else float64.

    Examples
    --------
    >>> from gpu_unsup import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    metric = check_metric(metric)
    if metric == "euclidean" and kwds.pop("squared", False):
        metric = "sqeuclidean"
    refuse_options(kwds)
    if Y is None or Y is X:
        with open_rows(X, device, _work) as rows:
            return _distances(rows, rows, metric)
    if device == "auto" and home_of(Y) is not CPU:
        device = home_of(Y).name
    with (
        open_rows(Y, device, lambda m, d: 0, name="Y") as others,
        open_rows(X, device, lambda n, d: _work(others.n_rows, d)) as rows,
    ):
        if rows.n_columns != others.n_columns:
            raise ValueError(f"X has {rows.n_columns} columns, but Y has {others.n_columns}.")
        return _distances(rows, others, metric)


def _work(n_others: int, n_columns: int) -> float:
    """Narrow rows never repay a GPU: their distances take longer to bring back than to compute."""
    return 3 * n_others if n_columns >= 64 else 0


def _distances(rows: Rows, others: Rows, metric: str) -> Array:
    n, m, d = rows.n_rows, others.n_rows, rows.n_columns
    dtype = np.promote_types(rows.dtype, others.dtype)
    _require_room(rows.home, n, m, dtype)
    magnitudes = finite_magnitudes(rows)
    if others is not rows:
        magnitudes = magnitudes.merge(finite_magnitudes(others))
    arithmetic = choose_arithmetic(magnitudes, metric, d, dtype)
    if dtype == np.float32 and metric not in ANGULAR:
        size = magnitudes.most ** (2 if metric == "sqeuclidean" else 1)
        if size and not _SINGLE_RANGE[0] < size < _SINGLE_RANGE[1] / d:
            dtype = DOUBLE.dtype
            _require_room(rows.home, n, m, dtype)

    backend, X = rows.backend, rows.resident("pairwise_distances").X
    Y = X if others is rows else move(others.resident("pairwise_distances").X, backend)
    turned, names = n <= _FEW_ROWS < m, (rows.name, others.name)
    if turned:
        X, Y, names = Y, X, names[::-1]
    if metric in ANGULAR:
        out = _Angles(backend, Y, names, metric, dtype).matrix(X, dtype, rows.home)
    else:
        out = _Measure(backend, Y, metric, arithmetic).matrix(X, dtype, rows.home)
    with rows.home.activate():
        return rows.home.xp.ascontiguousarray(out.T) if turned else out


def _require_room(backend: Backend, n: int, m: int, dtype: Any) -> None:
    way_out = "Pass fewer rows of X at a time. silhouette_score and linkage need no such matrix."
    checks.require_memory(backend, n * m * dtype.itemsize, f"A matrix of {n:,} x {m:,} distances", way_out)


def euclidean_step(block: Block, model: tuple[HostArray, tuple[str, Any]]) -> Array:
    """Return a dense block's distances to some finite host rows, given those and the input's naming."""
    (Y, naming), backend, X = model, block.backend, block.X
    dtype = checks.float_dtype(X.dtype)
    _require_room(backend, len(X), len(Y), dtype)
    magnitudes = Magnitudes(*backend.distances.magnitudes(X))
    if not np.isfinite(magnitudes.most):
        require_finite(block, naming)
    magnitudes = magnitudes.merge(Magnitudes(*CPU.distances.magnitudes(Y)))
    with np.errstate(over="ignore"):
        exact = dtype if np.array_equal(Y.astype(dtype), Y) else DOUBLE.dtype
    arithmetic = choose_arithmetic(magnitudes, "euclidean", X.shape[1], exact)
    return _Measure(backend, backend.asarray(Y), "euclidean", arithmetic).matrix(X, dtype, backend)


class _Measure:
    """Distances from any rows to those of Y."""

    def __init__(self, backend: Backend, Y: Array, metric: str, arithmetic: Arithmetic) -> None:
        self.backend, self.Y, self.metric, self.arithmetic = backend, Y, metric, arithmetic
        self.points = as_points(backend, Y, arithmetic)

    def matrix(self, X: Array, dtype: Any, home: Backend) -> Array:
        """Return the distances on ``home``, working a band of rows at a time."""
        backend, (n, d), m = self.backend, X.shape, len(self.Y)
        shift = self.arithmetic.shift * (2 if self.metric == "sqeuclidean" else 1)
        with home.activate():
            out = home.xp.empty((n, m), dtype)
        in_place = home.name == backend.name and self.points.dtype == dtype and not shift
        if in_place:
            height = n if X is self.Y else max(_LEAST_BAND, _BAND_VALUES // d)
        else:
            height = _BAND_VALUES // max(m, d)
        for span, band in Block(backend, X).pieces(height):
            part = out[span] if in_place else backend.xp.empty((len(band.X), m), self.points.dtype)
            self.write(band, part)
            if not in_place:
                part = scaled(part.astype(np.float64), -shift) if shift else part
                part = move(backend.cast(part, dtype, copy=False), home)
                with home.activate():
                    out[span] = part
        return out

    def write(self, band: Block, out: Array) -> None:
        points = self.points if band.X is self.Y else as_points(self.backend, band.X, self.arithmetic)
        self.backend.distances.pairwise(FORMS[self.metric], points, self.points, out)


class _Angles(_Measure):
    """Distances between unit rows. The few that rounding may have spoilt are measured again."""

    def __init__(self, backend: Backend, Y: Array, names: tuple[str, str], metric: str, dtype: Any) -> None:
        points = unit_rows(Block(backend, Y), metric, names[1], dtype)
        super().__init__(backend, points, metric, Arithmetic(dtype, 0))
        self.Y, self.name = Y, names[0]

    @cached_property
    def exact_points(self) -> Array:
        return unit_rows(Block(self.backend, self.Y), self.metric)

    def write(self, band: Block, out: Array) -> None:
        backend, itself = self.backend, band.X is self.Y
        points = self.points if itself else unit_rows(band, self.metric, self.name, out.dtype)
        backend.distances.pairwise(HALF_SQUARE, points, self.points, out)
        if itself:
            backend.xp.fill_diagonal(out, np.inf)
        if float(out.min()) < (close := NARROW if out.dtype == np.float64 else _CLOSE_ANGLES):
            self.measure_again(band.X, close, out)
        if itself:
            backend.xp.fill_diagonal(out, 0)

    def measure_again(self, X: Array, close: float, out: Array) -> None:
        backend, xp = self.backend, self.backend.xp
        if backend is CPU and X.shape[1] <= min(_FEW_COLUMNS, min(out.shape) // _FEW_COLUMNS):
            others = fine_rows(CPU, self.Y, self.metric)
            CPU.distances.remeasure(
                others if X is self.Y else fine_rows(CPU, X, self.metric), others, close, out
            )
        elif out.dtype == np.float64:
            sharpen(backend, X, self.Y, self.metric, out)
        else:
            doubtful = xp.flatnonzero(out.min(axis=1) < close)
            height = max(1, _BAND_VALUES // max(self.Y.shape))
            for top in range(0, len(doubtful), height):
                which = doubtful[top : top + height]
                rough = out[which]
                out[which] = xp.where(rough < close, self.in_float64(X[which]), rough)

    def in_float64(self, X: Array) -> Array:
        backend, out = self.backend, self.backend.xp.empty((len(X), len(self.Y)), np.float64)
        points = unit_rows(Block(backend, X), self.metric)
        backend.distances.pairwise(HALF_SQUARE, points, self.exact_points, out)
        sharpen(backend, X, self.Y, self.metric, out)
        return out
