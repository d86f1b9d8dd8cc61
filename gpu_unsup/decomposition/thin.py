"""The thin SVD of a resident matrix.

A tall matrix is kept as ``Y @ B`` while Y is made orthonormal from its own column products (by Cholesky,
or else the SVQB of Stathopoulos and Wu), usually in two rounds. The SVD of the small B finishes the job.
Only products touch the tall side, so it is fast, and free of the 32-bit limits of LAPACK and cuSOLVER.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpu_unsup._backends import slabs
from gpu_unsup._backends.blas import quiet_blas
from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.local import ResidentRows
from gpu_unsup.decomposition.moments import measure, norm, unit_factor
from gpu_unsup.decomposition.products import as_rows
from gpu_unsup.decomposition.spectrum import EPS

# Below this ratio of sides, or this many operations, a direct SVD is as quick.
_DIRECT_ON_CPU, _DIRECT_ON_GPU = (6, 1.5e6), (4, 1e6)
# Copying a value takes as long as this many operations.
_COPYING = 11
# One more round makes columns orthonormal to rounding when their products' condition is below this.
_CONDITION = 4.0
# Cholesky's factor serves a round if its inverse magnifies the rounding of a column by less than this.
_GROWTH = 8
# Each round gains half the dtype's digits, so a few are enough for any finite matrix.
_MAX_ROUNDS = 12
_TOO_LARGE = "The largest singular value of X is beyond float64. Scale X down."


def thin_svd(
    matrix: Array, dtype: np.dtype[Any], left: bool = True, columns: Any = None
) -> tuple[Array, HostArray, HostArray]:
    """Return U as ``dtype`` on the matrix's backend, and s and Vᵀ as float64.

    Without ``left``, U may be empty. ``columns`` are the labels by which a bad cell is named.
    """
    backend, (n, d) = home_of(matrix), matrix.shape
    short, (tall, few) = min(n, d), _DIRECT_ON_CPU if backend is CPU else _DIRECT_ON_GPU
    direct = n * d < tall * short**2 or n * d * (short + _COPYING) < few
    size = n * d * dtype.itemsize * (7 if direct else 1)
    checks.require_memory(backend, size, "A thin SVD", "Ask for fewer components.")
    if direct and (found := backend.linalg.svd(matrix, dtype, left)):
        return found
    rows = as_rows(matrix, columns)
    with quiet_blas((n, d)):
        if n >= d:
            return _by_rounds(rows, dtype)
        rows.require_finite()  # Here, while a bad cell can be named by its own row and column.
        V, s, Ut = _by_rounds(as_rows(matrix.T), dtype)
    return backend.asarray(np.ascontiguousarray(Ut.T, dtype)), s, np.asarray(move(V, CPU).T, np.float64)


def _by_rounds(rows: ResidentRows, dtype: np.dtype[Any]) -> tuple[Array, HostArray, HostArray]:
    backend, (n, d) = rows.backend, rows.X.shape
    Y, B, eps = backend.xp.empty((n, d), dtype), np.empty((0, d)), EPS[dtype.itemsize]
    for finished in range(_MAX_ROUNDS):
        with np.errstate(all="ignore"):
            moments = measure(rows, dtype, each_column=True).about_zero()
            lengths = np.sqrt(moments.scatter.diagonal())
            sizes = lengths / moments.frame.factor
        if not np.isfinite(sizes).all():
            raise OverflowError(_TOO_LARGE)
        inverse = 1 / np.where(lengths > 0, lengths, 1)
        frame = Frame.identity(d)._replace(factor=moments.frame.factor * inverse)
        factor, weights, values = _whitening(moments.scatter * inverse * inverse[:, None], backend, eps)
        factor = factor * sizes
        B = factor @ B if finished else factor
        if values[-1] * _CONDITION > values[0]:
            unit = unit_factor(np.abs(B).max())
            if not (found := backend.linalg.svd(backend.asarray(B * unit), dtype)):
                raise OverflowError(_TOO_LARGE)
            backend.linalg.project(rows.resident(), frame, weights @ backend.to_host(found[0]), dtype, Y)
            return Y, found[1] / unit, found[2]
        backend.linalg.project(rows.resident(), frame, weights, dtype, Y)
        rows = as_rows(Y)
        # Faint directions get one round to show themselves. Columns of zeros have nothing to show.
        if values[-1] == 0 and (finished or not lengths.all()):
            _fill_null(Y, B, int(np.count_nonzero(values)), eps, np.random.default_rng(finished))
    raise np.linalg.LinAlgError("The SVD did not converge.")


def _whitening(products: HostArray, backend: Backend, eps: float) -> tuple[HostArray, HostArray, HostArray]:
    """Return a root of unit columns' products, its inverse, and their eigenvalues or two bounds on them.

    An eigenvalue that rounding hides is given as 0.
    """
    upper, failed = lapack.dpotrf(products)
    if not failed:
        inverse, gap = lapack.dtrtri(upper)[0], norm((products - np.eye(len(products))).ravel())
        squares = np.einsum("ij,ij->j", inverse, inverse)
        least = max(1 - gap, 1 / squares.sum())
        if least > 8 * eps * (1 + gap) and (squares @ np.square(upper)).max() < _GROWTH**2:
            return upper, inverse, np.array([1 + gap, least])
    values, vectors = backend.linalg.eigh(products, len(products))
    floor = 8 * eps * max(values[0], 1)
    roots = np.sqrt(np.maximum(values, floor))
    return (vectors * roots).T, vectors / roots, np.where(values < floor, 0, values)


def _fill_null(Y: Array, B: HostArray, rank: int, eps: float, rng: np.random.Generator) -> None:
    """Give the columns after ``rank`` directions of their own, with noise that ``Y @ B`` cannot see."""
    backend, weights = home_of(Y), CPU.linalg.norms(B.T)
    allowed = max(eps * float(weights.max()), float(np.finfo(float).tiny))
    size = allowed / np.maximum(weights[rank:], allowed) * np.sqrt(3 / len(Y))
    for span, piece in slabs.pieces(Block(backend, Y), len(size)):
        noise = (rng.random((len(piece.X), len(size))) - 0.5) * size
        Y[span, rank:] += backend.asarray(noise.astype(Y.dtype))
