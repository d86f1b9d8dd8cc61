"""The operations of ``LinalgOps`` as array calls on float64 slabs of rows, for any backend.

The GPU runs these through cuBLAS, where float64 is also out of the reach of ``CUPY_TF32``. The CPU runs
them on jobs too small to be worth a kernel.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame

# A slab fits the CPU's last cache, and is long enough on a GPU to hide its launches.
_CPU_VALUES, _GPU_VALUES = 1 << 19, 1 << 24
# Past this share of the eigenvalues, divide and conquer finds them all sooner than bisection finds some.
_SUBSET_SHARE = 0.15
# Singular values between these many roundings of the largest may be false by more than the contract allows.
_FAINT = 4, 2000


def pieces(block: Block, width: int) -> Iterator[tuple[slice, Block]]:
    """Cut a block into runs of rows whose ``width`` float64 columns make a small temporary."""
    values = _CPU_VALUES
    if block.backend.name != "cpu":
        values = min(_GPU_VALUES, block.backend.free_memory() // 64)
    return block.pieces(values // max(1, width))


def slabs(block: Block, frame: Frame, width: int = 0) -> Iterator[tuple[slice, Array]]:
    """Yield runs of rows, standardised, as float64 arrays that the caller may overwrite."""
    backend = block.backend
    origin, offset, factor = map(backend.asarray, frame)
    shifted, scaled = np.count_nonzero(frame.offset), np.count_nonzero(frame.factor != 1)
    targets = len(frame.origin) > block.X.shape[1]
    for span, piece in pieces(block, max(width, len(frame.origin))):
        Z = backend.cast(piece.X.toarray() if piece.sparse else piece.X, np.float64, copy=not targets)
        if targets:
            Z = backend.xp.concatenate([Z, piece.aside["y"]], axis=1)
        Z -= origin
        if shifted:
            Z -= offset
        if scaled:
            Z *= factor
        yield span, Z


def _column_totals(block: Block, Z: Array) -> Array:
    """A product is several times quicker than a reduction down the columns, in NumPy and in CuPy."""
    return block.backend.xp.ones(Z.shape[0]) @ Z


def about_mean(sums: Array, products: Array, n: int) -> Array:
    """Turn products about any origin into products about the mean, in place."""
    scaled = sums * n**-0.5
    products -= scaled[:, None] * scaled
    return products


def gram(block: Block, frame: Frame) -> tuple[HostArray, HostArray]:
    backend, width = block.backend, len(frame.origin)
    sums, products = backend.xp.zeros(width), backend.xp.zeros((width, width))
    for _, Z in slabs(block, frame):
        sums += _column_totals(block, Z)
        products += Z.T @ Z
    return backend.to_host(sums), backend.to_host(about_mean(sums, products, block.X.shape[0]))


def column_sums(block: Block, frame: Frame) -> tuple[HostArray, HostArray]:
    sums, squares = (block.backend.xp.zeros(len(frame.origin)) for _ in range(2))
    for _, Z in slabs(block, frame):
        sums += _column_totals(block, Z)
        Z *= Z
        squares += _column_totals(block, Z)
    return block.backend.to_host(sums), block.backend.to_host(squares)


def with_zeros(stored: HostArray, frame: Frame, n: int) -> tuple[HostArray, HostArray]:
    """Finish ``column_sums`` for sparse rows, from the count, sum and squares of the stored values."""
    zero = -(frame.origin + frame.offset) * frame.factor
    absent = (n - stored[:, 0]) * zero
    return stored[:, 1] + absent, stored[:, 2] + absent * zero


def is_finite(block: Block, scores: Array) -> bool:
    """A NaN or an infinity in a row reaches every one of its scores, so the first is enough."""
    xp = block.backend.xp
    return int(xp.count_nonzero(xp.isfinite(scores[:, 0]))) == len(scores)


def project(
    block: Block, frame: Frame, weights: HostArray, out: Array, bias: HostArray | None = None
) -> bool:
    there = block.backend.asarray(np.asarray(weights, np.float64))
    shift = None if bias is None else block.backend.asarray(bias)
    for span, Z in slabs(block, frame, weights.shape[1]):
        out[span] = Z @ there if shift is None else Z @ there + shift
    return is_finite(block, out)


def distances(block: Block, frame: Frame, axes: HostArray, weights: HostArray) -> Array:
    backend = block.backend
    there, scaling = backend.asarray(axes), backend.asarray(weights[:-1])
    out, last = backend.xp.empty(block.X.shape[0]), backend.xp.full(axes.shape[1], weights[-1])
    for span, Z in slabs(block, frame):
        T = Z @ there.T
        Z -= T @ there
        Z *= Z
        out[span] = Z @ last + (T * T) @ scaling
    return out


def cross(block: Block, frame: Frame, scores: Array) -> HostArray:
    total = block.backend.xp.zeros((len(frame.origin), scores.shape[1]))
    for span, Z in slabs(block, frame):
        total += Z.T @ scores[span].astype(np.float64, copy=False)
    return block.backend.to_host(total)


def standardize(block: Block, frame: Frame, dtype: Any) -> Array:
    out = block.backend.xp.empty((block.X.shape[0], len(frame.origin)), dtype)
    for span, Z in slabs(block, frame):
        out[span] = Z
    return out


def host_eigh(matrix: HostArray, k: int) -> tuple[HostArray, HostArray]:
    size = len(matrix)
    if 0 < k <= _SUBSET_SHARE * size:
        subset = (size - k, size - 1)
        values, vectors = scipy.linalg.eigh(matrix.T, subset_by_index=subset, check_finite=False)
        # Bisection can come back short when the cut falls among equal eigenvalues.
        if len(values) == k:
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def host_svd(matrix: HostArray, dtype: Any) -> tuple[HostArray, HostArray, HostArray] | None:
    # LAPACK is quickest on a tall matrix in its own order. SciPy keeps float32, where NumPy would widen it.
    wide = matrix.shape[0] < matrix.shape[1]
    tall = np.array(matrix.T if wide else matrix, dtype, order="F")
    if not np.isfinite(tall).all():
        return None
    U, s, Vt = scipy.linalg.svd(tall, full_matrices=False, overwrite_a=True, check_finite=False)
    U, Vt = (Vt.T, U.T) if wide else (U, Vt)
    return remeasured(np, matrix, U, s.astype(np.float64), Vt.astype(np.float64, copy=False))


def remeasured(xp: Any, matrix: Array, U: Array, s: Array, Vt: Array) -> tuple[Array, Array, Array]:
    """Correct the faint values of a library's SVD, whose s and Vᵀ are float64.

    Repeated rows or columns make its roundings add up, to false values of a hundred roundings of the largest.
    ``u @ matrix @ v`` errs only by the product of the two vectors' errors.
    """
    rounding = float(np.finfo(U.dtype).eps) * float(s[0])
    faint = xp.nonzero((s > _FAINT[0] * rounding) & (s < _FAINT[1] * rounding))[0]
    if not len(faint):
        return U, s, Vt
    values = (matrix @ Vt[faint].T * U[:, faint]).sum(axis=0)
    Vt[faint] *= xp.where(values < 0, -1.0, 1.0)[:, None]
    s[faint] = xp.abs(values)
    order = xp.argsort(-s)
    return U[:, order], s[order], Vt[order]
