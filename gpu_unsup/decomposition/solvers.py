"""The routes to principal axes, and the choice among them. Each meets the accuracy contract or hands on."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np

from gpu_unsup._backends.blas import quiet_blas
from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition import lanczos, root
from gpu_unsup.decomposition.moments import measure
from gpu_unsup.decomposition.products import Product, as_rows, gram_times, scores
from gpu_unsup.decomposition.spectrum import EPS, RELATIVE_ERROR, Columns, Request, Spectrum, rounding_floor
from gpu_unsup.decomposition.thin import thin_svd
from gpu_unsup.decomposition.watch import REPORT

_DOUBLE = np.dtype(np.float64)
WHOLE_SPECTRUM = 128
"""Up to this many columns, the covariance route returns every component: it costs next to nothing."""
# Below this many operations, a whole SVD is over before the other routes are set up.
_DIRECT = 6e5
# Up to this side, so is the SVD of a root when most of its components are wanted.
_MODEST = 300
# With fewer columns or values than these, float32 products save no time.
_NARROW, _FEW_VALUES = 12, 1 << 16
# Asking for over this share of the components counts as asking for the last ones.
_MOST = 0.75
# An eigendecomposition of order m takes as long as this many times m³ operations of a product.
_EIGH_COST = 25
# From this order on, iterating on the covariance matrix finds a few components sooner than LAPACK, by the
# size in bytes of the results: float64's tolerance takes more steps.
_ITERATE_FROM = {4: 600, 8: 1200}
# Components in the first try at a share of the variance.
_FIRST_TRY = 24
# A guard against a stall. Flat spectra need a few hundred passes.
_MAX_PASSES = 20_000
# A sparse product with one column spends this many dense operations' time on each stored value.
_SPARSE_COST = 60
# Sparse products sum long runs in float32, which blurs singular values below this share of the first.
_SPARSE_REACH = 1e-4


def principal_axes(rows: Rows, request: Request) -> Spectrum:
    """Decompose the rows by the cheapest route, or the one that the request names."""
    n, d, solver = rows.n_rows, rows.n_columns, request.solver
    if rows.sparse and solver in ("dual", "full"):
        raise TypeError(f"The {solver!r} solver would make sparse X dense. Use 'auto' or 'iterative'.")
    if solver == "auto" and _is_direct(n, d) and (small := root.small_root(rows)):
        return from_root(small, CPU, request)
    if solver in ("auto", "iterative"):
        with suppress(lanczos.OverBudget):
            if found := _iterate_if_cheaper(rows, request):
                return found
        solver = "covariance_eigh" if n - request.center >= d or d <= WHOLE_SPECTRUM else "dual"
    if solver == "covariance_eigh":
        return _covariance(rows, request)
    if solver == "dual":
        return _dual(rows, request)
    return from_root(root.root_of(rows), rows.backend, request)


def _is_direct(n: int, d: int) -> bool:
    return n * d * min(n, d) < _DIRECT


def _iterate_if_cheaper(rows: Rows, request: Request) -> Spectrum | None:
    """For a share of the variance, ask for more components until they reach it."""
    limit, share = min(rows.n_rows, rows.n_columns), request.wanted
    k = min(_FIRST_TRY, limit) if isinstance(share, float) else request.computed(limit)
    while lanczos.fits(rows.n_columns, k, block := _block_width(rows, k)):
        passes = _MAX_PASSES if request.solver == "iterative" else _affordable_passes(rows, k, block)
        expected = (8 + 3 * k / block) * (1 + rows.dtype.itemsize / 8)
        # A try at a share may well fall short, so it must be much cheaper than the sure route.
        if passes <= expected * (4 if isinstance(share, float) else 1):
            break
        with quiet_blas():
            found = _iterative(rows, request._replace(wanted=k), block, min(passes, _MAX_PASSES))
        squares = np.square(found.values)
        missing = share * found.columns.total - squares.sum() if isinstance(share, float) else 0
        if missing <= 0 or k == limit or squares[-1] == 0:
            return found
        k = int(min(limit, max(2 * k, k + missing / squares[-1])))
    return None


def _block_width(rows: Rows, k: int) -> int:
    """Dense passes are bound by memory, so they take wide blocks. Narrow ones need fewer operations."""
    return 64 // rows.dtype.itemsize if rows.sparse else 16 if k <= 10 else 32 if k <= 64 else 48


def _affordable_passes(rows: Rows, k: int, block: int) -> float:
    """Return how many passes of the iteration cost as much as a direct route."""
    n, d, ops = rows.n_rows, rows.n_columns, rows.backend.linalg
    short, width = min(n, d), rows.dtype.itemsize / 4
    copy = 0 if n > d else n * d
    needed = 40 * short**2 + 16 * copy
    # The dual solver makes sparse rows dense, which is fair only if the components are about as large.
    if (copy and rows.sparse and 4 * k <= n) or (needed > 2**28 and needed > CPU.free_memory()):
        return _MAX_PASSES
    direct = n * d * (short + ops.PASS_COST) * width + 1000 * copy + _EIGH_COST * short**3
    if rows.sparse:
        reading = getattr(rows.X, "nnz", n * d / 100) * block * _SPARSE_COST
    else:
        reading = n * d * (4 * block + ops.PASS_COST * (8 if checks.is_on_disk(rows.X) else 2))
    # Then come orthogonalising against about ten blocks, and the interpreter's share.
    return float(direct / ((reading + 300 * d * block**2) * width + 5e8))


def _iterative(rows: Rows, request: Request, block: int, passes: float) -> Spectrum:
    rows.hold()
    moments = measure(rows, None, request.scale)
    columns = Columns.of(moments.n, moments.frame, moments.spread, request)
    frame, dtype = columns.frame, rows.dtype
    far = columns.far if request.center else None
    if rows.sparse and not 1e-15 < frame.factor.min() <= frame.factor.max() < 1e15:
        dtype = _DOUBLE  # Sparse values are multiplied before they are scaled.

    def times(weights: HostArray) -> HostArray:
        return np.asarray(rows.reduce(gram_times, operator.add, Product(frame, weights, dtype, far)))

    def iterate() -> tuple[HostArray, HostArray]:
        tolerance, rng = RELATIVE_ERROR[rows.dtype.itemsize], np.random.default_rng(request.seed)
        budget, k = passes * block, request.computed(min(rows.n_rows, rows.n_columns))
        iteration = lanczos.Lanczos(times, rows.n_columns, dtype, tolerance, rng, budget, REPORT.get())
        return iteration.leading(k, block)

    squares, axes = iterate()
    if rows.sparse and dtype == np.float32 and squares[-1] < _SPARSE_REACH**2 * squares[0]:
        dtype = _DOUBLE
        squares, axes = iterate()
    values, eps = np.sqrt(squares), float(np.finfo(dtype).eps)
    return Spectrum(columns, values, axes.astype(np.float64), rounding_floor(values, eps), eps, "iterative")


def _eigenpairs(rows: Rows, matrix: HostArray, k: int, seed: int) -> tuple[HostArray, HostArray]:
    """Return at least k eigenvalues, and their vectors as rows."""
    size = len(matrix)
    # On a modest matrix LAPACK is not far behind, so a flat spectrum must hand on to it early.
    block, budget = (16, 0.35 * size) if size < _ITERATE_FROM[8] else (32, size)
    if size >= _ITERATE_FROM[rows.dtype.itemsize] and 15 * k <= size:
        tolerance, rng = RELATIVE_ERROR[rows.dtype.itemsize] / 2, np.random.default_rng(seed)
        matrix_rows, frame = Block(CPU, matrix), Frame.identity(size)

        def times(weights: HostArray) -> HostArray:
            return np.asarray(scores(matrix_rows, Product(frame, weights, np.float64), np.float64))

        with suppress(lanczos.OverBudget), quiet_blas():
            return lanczos.Lanczos(times, size, np.float64, tolerance, rng, budget).leading(k, block)
    values, vectors = rows.backend.linalg.eigh(matrix, size if size <= WHOLE_SPECTRUM else k)
    return np.maximum(values, 0), np.ascontiguousarray(vectors.T)


def _covariance(rows: Rows, request: Request) -> Spectrum:
    """Try the products in float32, then in float64, and then go through their root."""
    n, d = rows.n_rows, rows.n_columns
    checks.require_memory(CPU, 40 * d**2, f"The covariance of {d:,} columns", "Ask for fewer components.")
    # The last components of real data are seldom within float32's reach.
    most = isinstance(request.wanted, int) and request.wanted > _MOST * d
    single = rows.dtype == np.float32 and d >= _NARROW and n * d >= _FEW_VALUES and not most
    for dtype in (np.float32, np.float64) if single else (np.float64,):
        centred = measure(rows, dtype, request.scale)
        # No eigenvalue can show that a constant column's component is 0 to float64's precision.
        wants_constants = most and request.center and request.computed(d) > np.count_nonzero(centred.summed)
        if wants_constants and rows.dtype == _DOUBLE:
            break
        columns = Columns.of(n, centred.frame, centred.spread, request)
        moments = centred if request.center else centred.about_zero()
        change = np.where(moments.summed > 0, columns.frame.factor / moments.frame.factor, 1)
        matrix = moments.scatter if (change == 1).all() else moments.scatter * change * change[:, None]
        squares, axes = _eigenpairs(rows, matrix, request.computed(min(n, d)), request.seed)
        squares, axes = squares[:n], axes[:n]
        # Entries round independently, each by at most its columns' norms times the worst case, which
        # is far above the usual. So an eigenvalue moves by about that share of its own columns' squares.
        rounding = rows.backend.linalg.GRAM_ROUNDING if dtype is np.float32 else 64 * EPS[8]
        growth = columns.frame.factor * (centred.summed > 0) / centred.frame.factor
        error = rounding * (np.square(axes) @ (centred.summed * growth**2)) + 8 * EPS[8] * squares[0]
        kept = len(squares) if request.wanted == "mle" else request.kept(squares, columns.total, n)
        if _within_contract(squares, error, rows.dtype)[:kept].all():
            eps = float(np.finfo(dtype).eps)
            return Spectrum(columns, np.sqrt(squares), axes, np.sqrt(error), eps, "covariance_eigh")
    return from_root(root.from_moments(rows, [centred])[0], rows.backend, request)


def _within_contract(squares: HostArray, error: HostArray, dtype: np.dtype[Any]) -> HostArray:
    values = np.sqrt(squares)
    allowed = np.maximum(RELATIVE_ERROR[dtype.itemsize] * values, 10 * EPS[dtype.itemsize] * values[0])
    return np.asarray(error <= allowed * np.maximum(values, allowed))


def from_root(found: root.Root, backend: Backend, request: Request, every: bool = True) -> Spectrum:
    """Decompose the rows that a root stands for: into ``every`` component, or at least those requested."""
    columns = Columns.of(found.n, found.mean, root.column_norms(found.matrix), request)
    matrix = move(found.matrix if request.center else root.shifted(found, columns.frame), backend)
    matrix, limit = matrix * backend.asarray(columns.frame.factor), min(found.n, matrix.shape[1])
    values, axes, floor, solver = leading_axes(matrix, None if every else request.computed(limit))
    return Spectrum(columns, values[:limit], axes[:limit], floor[:limit], EPS[8], solver)


def leading_axes(matrix: Array, k: int | None) -> tuple[HostArray, HostArray, HostArray, str]:
    """Return k or more singular values of a float64 matrix, their axes and floors, and the route."""
    n, d = matrix.shape
    if k is None or _is_direct(n, d) or (2 * k > min(n, d) and max(n, d) <= _MODEST):
        _, values, axes = thin_svd(matrix, _DOUBLE, False)
        return values, axes, rounding_floor(values, EPS[8]), "full"
    found = principal_axes(as_rows(matrix), Request(k))
    return found.values / found.columns.unit, found.axes, found.floor / found.columns.unit, found.solver


def _dual(rows: Rows, request: Request) -> Spectrum:
    """Work from the products of rows with rows."""
    moments = measure(rows, None, request.scale)
    columns = Columns.of(moments.n, moments.frame, moments.spread, request)
    Z = root.dense_copy(rows, rows.resident("The dual solver"), columns.frame, rows.dtype)
    k = request.computed(min(Z.shape))
    if 2 * k > min(Z.shape):
        _, values, axes = thin_svd(Z, rows.dtype, False)
    else:
        transposed = as_rows(Z.T)
        V, values, _ = singular_triplets(transposed, _covariance(transposed, Request(k)).axes[:k])
        axes = np.ascontiguousarray(move(V, CPU).T, np.float64)
    eps = EPS[rows.dtype.itemsize]
    return Spectrum(columns, values, axes, rounding_floor(values, eps), eps, "dual")


def singular_triplets(rows: Rows, axes: HostArray) -> tuple[Array, HostArray, HostArray]:
    """Return U, s and Vᵀ of the uncentred rows, within the span of orthonormal ``axes``."""
    product = Product(Frame.identity(rows.n_columns), axes.T, rows.dtype)
    U, values, rotation = thin_svd(scores(rows.resident("An SVD"), product, rows.dtype), rows.dtype)
    return U, values, rotation @ axes
