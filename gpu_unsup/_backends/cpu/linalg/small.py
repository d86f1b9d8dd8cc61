"""Factorisations on the CPU, and the measures of factors. Small ones take one call of a kernel."""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.linalg import eigen, factor
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linalg import Frame

# LAPACK's blocked methods catch up at about this order, or once the matrix leaves the second-level cache.
_ORDER, _VALUES = 80, 1 << 17
# Up to this order, and this share of the pairs, bisection is a large part of the time that LAPACK takes.
_CACHED_ORDER, _FEW = 1000, 0.2


def svd(matrix: HostArray, dtype: Any, left: bool = True) -> tuple[Any, HostArray, HostArray] | None:
    n, d = matrix.shape
    short, long = (n, d) if n < d else (d, n)
    if short > _ORDER or n * d > _VALUES:
        return slabs.host_svd(matrix, dtype)
    columns = np.array(matrix if n < d else matrix.T, np.float64, order="C")
    outer = np.zeros((short if left or n < d else 0, long))
    values, inner = np.empty(short), np.empty((short, short))
    fault = factor.decompose(columns, np.zeros(factor.scratch_size(short)), outer, values, inner)
    if fault == factor.NOT_FINITE:
        return None
    if fault == factor.STALLED:
        return slabs.host_svd(matrix, dtype)
    Ut, Vt = (inner, outer) if n < d else (outer, inner)
    return Ut.T.astype(dtype, copy=False), values, Vt


def eigh(matrix: HostArray, k: int) -> tuple[HostArray, HostArray]:
    size = len(matrix)
    if size <= _ORDER and (found := svd(matrix, np.float64, False)):
        return found[1][:k], found[2][:k].T
    few = size <= _CACHED_ORDER and 0 < k <= _FEW * size
    return (few and eigen.leading(matrix, k)) or slabs.host_eigh(matrix, k)


def root(X: HostArray, y: HostArray | None, centre: bool) -> tuple[Frame, HostArray] | None:
    n, d = X.shape
    width = d if y is None else d + y.shape[1]
    columns, frame, out = np.empty((width, n)), np.empty((5, width)), np.zeros((min(n, width), width))
    columns[:d] = X.T
    if y is not None:
        columns[d:] = y.T
    finite = factor.reduce_columns(columns, centre, frame, out)
    return (Frame(frame[0], frame[1], frame[2]), out) if finite else None


@kernel
def _measure_columns(matrix: Any, out: Any) -> None:
    """Write each column's norm to ``out[0]``, by way of the inverse of its largest entry in ``out[1]``."""
    (n, d), first = matrix.shape, simd.address_of(matrix, 0)
    squares = factor.dot(first, first, n) if d == 1 else 0.0
    if 1e-200 < squares < 1e200:
        out[0, 0] = math.sqrt(squares)
        return
    for i in range(n):
        for j in range(d):
            out[1, j] = max(out[1, j], abs(matrix[i, j]))
    for j in range(d):
        out[1, j] = factor.unit_factor(out[1, j])
    for i in range(n):
        for j in range(d):
            z = matrix[i, j] * out[1, j]
            out[0, j] += z * z
    for j in range(d):
        out[0, j] = math.sqrt(out[0, j]) / out[1, j]


def norms(matrix: HostArray) -> HostArray:
    out = np.zeros((2, matrix.shape[1]))
    _measure_columns(np.ascontiguousarray(matrix, np.float64), out)
    return out[0]  # type: ignore[no-any-return]


@kernel
def _flip_rows(axes: Any, tie: float, signs: Any) -> None:
    for i in range(len(axes)):
        top, first = 0.0, 0
        for j in range(axes.shape[1]):
            top = max(top, abs(axes[i, j]))
        while abs(axes[i, first]) < top * (1 - tie):
            first += 1
        signs[i] = sign = -1.0 if axes[i, first] < 0 else 1.0
        for j in range(axes.shape[1]):
            axes[i, j] *= sign


def oriented(axes: HostArray, tie: float) -> tuple[HostArray, HostArray]:
    out, signs = np.array(axes, np.float64, order="C"), np.empty(len(axes))
    _flip_rows(out, tie, signs)
    return out, signs
