"""A few eigenpairs of a symmetric matrix: LAPACK's steps, with a bisection that finds many values at once."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.protocol import HostArray

_EPS = float(np.finfo(np.float64).eps)
# Narrow panels reduce a matrix that fits the cache sooner than LAPACK's own 32 columns do.
_PANEL = 8
# Pairs are kept if their residuals and their products err by no more than this many roundings.
_ROUNDINGS = 32


@kernel
def _bisect(diagonal: Any, squares: Any, out: Any) -> None:
    """Write a tridiagonal's largest eigenvalues, ascending. All lie within -1 to 1.

    Each lane halves the bracket of one value, by counting the negative pivots of the shifted matrix. The
    count is exact for entries within a few roundings. ``squares`` has a 0 and then those beside the diagonal.
    """
    n, k = len(diagonal), len(out)
    zero, one = simd.splat(0.0, LANES), simd.splat(1.0, LANES)
    for first in range(0, k, LANES):
        rank, middle, step = simd.convert(simd.iota(LANES), np.float64) + (n - k + first), zero, 1.0
        while (step := step / 2) > _EPS / 64:
            below, pivot = zero, one
            for i in range(n):
                pivot = (diagonal[i] - middle) - squares[i] / pivot
                pivot = simd.where(simd.absolute(pivot) < 1e-100, -1e-100, pivot)
                below += simd.where(pivot < 0.0, one, zero)
            middle = simd.where(below > rank, middle - step, middle + step)
        simd.store_some(out, first, middle, k - first)


def leading(matrix: HostArray, k: int) -> tuple[HostArray, HostArray] | None:
    """Return the k largest pairs, or None if inverse iteration fails, as it can among equal values."""
    n = len(matrix)
    packed, diagonal, beside, weights, _ = lapack.dsytrd(matrix.T, lower=1, lwork=_PANEL * n)
    bound = float(np.abs(diagonal).max() + 2 * np.abs(beside).max())
    if not 0 < bound < np.inf:
        return None
    unit = 2.0 ** -int(np.frexp(bound)[1])
    diagonal, beside, values = diagonal * unit, beside * unit, np.empty(k)
    _bisect(diagonal, np.concatenate([[0], beside * beside]), values)
    vectors, failed = lapack.dstein(diagonal, beside, values, np.ones(n, np.int32), np.full(n, n, np.int32))
    residuals = (diagonal[:, None] - values) * vectors
    residuals[1:] += beside[:, None] * vectors[:-1]
    residuals[:-1] += beside[:, None] * vectors[1:]
    errors = np.abs(residuals).max(), np.abs(vectors.T @ vectors - np.eye(k)).max()
    if failed or not sum(errors) < _ROUNDINGS * _EPS:
        return None
    vectors[1:] = lapack.dormqr("L", "N", packed[1:, :-1], weights, vectors[1:], 64 * (k + 65))[0]
    return values[::-1] / unit, vectors[:, ::-1]
