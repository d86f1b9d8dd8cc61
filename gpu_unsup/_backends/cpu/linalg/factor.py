"""Kernels for the QR and SVD of a matrix that fits the cache, where LAPACK spends its time on calls.

The methods are Householder's QR and the SVD of Golub and Reinsch, on one thread and in float64. Each step
is orthogonal and long sums are compensated, so the factors are exact for a matrix within a few roundings
of the input, however tall it is.

A matrix comes as its transpose, ``columns``, and is overwritten. Helpers take addresses in bytes.
"""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES

_EPS = float(np.finfo(np.float64).eps)
# Terms between compensations of a sum: eight in each lane.
_RUN = 8 * LANES
# In a matrix scaled to about 1, a sum of squares below this is far under rounding, and near underflow.
_NOTHING = 1e-200
# A singular value takes two or three sweeps. After this many, it settles for the largest one's rounding.
_PATIENCE = 30
# The mean of about this many rows is the origin from which the exact mean is summed.
_SAMPLE = 16

NOT_FINITE, STALLED = 1, 2


@inline
def _at(address: int) -> Any:
    return simd.pointer(address, np.float64)


@helper
def dot(first: int, second: int, count: int) -> float:
    """Return the product of two vectors. Runs of terms are joined with Kahan's compensation."""
    x, y = _at(first), _at(second)
    total = lost = zero = simd.splat(0.0, LANES)
    whole, at = count - count % LANES, 0
    while at < whole:
        run, end = zero, min(at + _RUN, whole)
        while at < end:
            run = simd.fma(simd.load(x, at, LANES), simd.load(y, at, LANES), run)
            at += LANES
        after = total + run
        lost += run - (after - total)
        total = after
    lost = simd.fma(simd.load_some(x, at, count - at, LANES), simd.load_some(y, at, count - at, LANES), lost)
    return simd.total(total + lost)  # type: ignore[no-any-return]


@inline
def _add(source: int, times: float, target: int, count: int) -> None:
    x, y, at = _at(source), _at(target), 0
    while at + LANES <= count:
        simd.store(y, at, simd.fma(simd.load(x, at, LANES), times, simd.load(y, at, LANES)))
        at += LANES
    left = count - at
    last = simd.fma(simd.load_some(x, at, left, LANES), times, simd.load_some(y, at, left, LANES))
    simd.store_some(y, at, last, left)


@helper
def _shift_and_sum(address: int, count: int, shift: float, factor: float) -> tuple[float, float]:
    """Write ``(x - shift) * factor`` over x. Return its sum, and its largest size or else a NaN."""
    x, lane = _at(address), simd.convert(simd.iota(LANES), np.float64)
    total = top = poison = zero = simd.splat(0.0, LANES)
    for at in range(0, count, LANES):
        z = simd.where(lane < count - at, (simd.load_some(x, at, count - at, LANES) - shift) * factor, zero)
        simd.store_some(x, at, z, count - at)
        total, top, poison = total + z, simd.maximum(top, simd.absolute(z)), simd.fma(z, zero, poison)
    return simd.total(total), simd.total(poison) + simd.greatest(top)


@inline
def unit_factor(size: float) -> float:
    """Return a power of two that brings ``size`` near 1. From the bits, since ``ldexp`` is a slow call."""
    exponent = min(max(int(np.float64(size).view(np.int64)) >> 52, 23), 2023)
    return np.int64((2046 - exponent) << 52).view(np.float64)


@helper
def _reflector(address: int, count: int) -> tuple[float, float]:
    """Turn x into v, so that ``I + weight * v vᵀ`` maps x to its first axis. Return its image and weight."""
    x, rest = _at(address), dot(address + 8, address + 8, count - 1)
    if rest < _NOTHING:
        return x[0], 0.0
    image = -math.copysign(math.sqrt(x[0] * x[0] + rest), x[0])
    x[0] -= image
    return image, 1 / (image * x[0])


@helper
def _reflect_rows(v: int, count: int, weight: float, first: int, stride: int, n_rows: int) -> None:
    """Reflect each of ``n_rows`` rows of ``count`` values."""
    if weight != 0:
        for row in range(first, first + n_rows * stride, stride):
            _add(v, weight * dot(v, row, count), row, count)


@helper
def _reflect_columns(v: int, count: int, weight: float, first: int, stride: int, width: int) -> None:
    """Reflect each column of ``count`` rows, whose ``width`` is padded to whole vectors."""
    x = _at(v)
    if weight != 0:
        for left in range(first, first + 8 * width, 8 * LANES):
            total = simd.splat(0.0, LANES)
            for i in range(count):
                total = simd.fma(simd.load(_at(left + i * stride), 0, LANES), x[i], total)
            total *= weight
            for i in range(count):
                row = _at(left + i * stride)
                simd.store(row, 0, simd.fma(total, x[i], simd.load(row, 0, LANES)))


@helper
def _triangulate(first: int, n: int, d: int, diagonal: int, weights: int) -> None:
    """Leave R above the diagonal and in ``diagonal``, and Q as reflectors in the rest."""
    for j in range(d):
        v = first + 8 * (j * n + j)
        _at(diagonal)[j], _at(weights)[j] = _reflector(v, n - j)
        _reflect_rows(v, n - j, _at(weights)[j], v + 8 * n, 8 * n, d - j - 1)


@kernel
def reduce_columns(columns: Any, centre: bool, frame: Any, out: Any) -> bool:
    """Write the columns' R to zeros ``out``, or the columns themselves if ``out`` is as large.

    With ``centre`` they are centred first. The first three of ``frame``'s five rows get the ``Frame`` of
    that. Return False if a value is not finite, or a norm may overflow.
    """
    d, n = columns.shape
    first, step = simd.address_of(columns, 0), 1 + n // _SAMPLE
    for j in range(d):
        origin = 0.0
        if centre:
            # This is exact in a constant column.
            for i in range(0, n, step):
                origin += columns[j, i] - columns[j, 0]
            origin = columns[j, 0] + origin / -(-n // step)
        total, top = _shift_and_sum(first + 8 * j * n, n, origin, 1.0)
        if not top * 2 * n < np.inf:
            return False
        frame[0, j], frame[1, j], frame[2, j] = origin, total / n if centre else 0.0, unit_factor(top)
        _shift_and_sum(first + 8 * j * n, n, frame[1, j], frame[2, j])
    if n > d:
        _triangulate(first, n, d, simd.address_of(frame, 3 * d), simd.address_of(frame, 4 * d))
    for j in range(d):
        unit, frame[2, j] = 1 / frame[2, j], 1.0
        for i in range(j if n > d else n):
            out[i, j] = columns[j, i] * unit
        if n > d:
            out[j, j] = frame[3, j] * unit
    return True


@inline
def _rotation(f: float, g: float) -> tuple[float, float, float]:
    """Return the cosine and sine that turn ``(f, g)`` to its first axis, and its image."""
    squares = f * f + g * g
    if squares < _NOTHING:
        return 1.0, 0.0, f
    size = math.sqrt(squares)
    return f / size, g / size, size


@inline
def _rotate(table: int, stride: int, width: int, i: int, j: int, c: float, s: float) -> None:
    x, y = _at(table + i * stride), _at(table + j * stride)
    for at in range(0, width, DOUBLE_LANES):
        a, b = simd.load(x, at, DOUBLE_LANES), simd.load(y, at, DOUBLE_LANES)
        simd.store(x, at, simd.fma(a, c, b * s))
        simd.store(y, at, simd.fma(b, c, a * -s))


@helper
def _diagonalize(values: int, above: int, d: int, Ut: int, left_width: int, Vt: int, stride: int) -> bool:
    """Rid an upper bidiagonal of ``above`` by shifted QR sweeps, rotating the rows of Uᵀ and Vᵀ along."""
    s, e, last, sweeps = _at(values), _at(above), d - 1, 0
    while last > 0:
        # Among equal values, rounding can keep an entry just above the usual share for ever.
        floor, share = (_EPS * _EPS, _EPS / 4) if sweeps < _PATIENCE else (_EPS / 2, 2 * _EPS)
        top = last
        while top > 0 and abs(e[top - 1]) > max(floor, share * (abs(s[top - 1]) + abs(s[top]))):
            top -= 1
        if top > 0:
            e[top - 1] = 0.0
        if top == last:
            last, sweeps = last - 1, 0
            continue
        sweeps += 1
        if sweeps > 10 * _PATIENCE + d:
            return False
        zero = last - 1
        while zero >= top and abs(s[zero]) > max(floor, _EPS * _EPS * abs(e[zero])):
            zero -= 1
        if zero >= top:
            # A zero on the diagonal would stop the sweep. Its row is rotated away, which splits the matrix.
            f, s[zero], e[zero] = e[zero], 0.0, 0.0
            for j in range(zero + 1, last + 1):
                c, sine, s[j] = _rotation(s[j], f)
                f, e[j] = -sine * e[j], c * e[j]
                _rotate(Ut, stride, left_width, j, zero, c, sine)
            continue
        # Wilkinson's shift: the eigenvalue of the last 2 x 2 block of BᵀB that is nearer its corner.
        before = e[last - 2] if last - top > 1 else 0.0
        corner, side = s[last] * s[last] + e[last - 1] * e[last - 1], s[last - 1] * e[last - 1]
        half = (s[last - 1] * s[last - 1] + before * before - corner) / 2
        shift = corner - side * side / (half + math.copysign(math.sqrt(half * half + side * side), half))
        f, g = s[top] * s[top] - shift, s[top] * e[top]
        for j in range(top, last):
            c, sine, image = _rotation(f, g)
            if j > top:
                e[j - 1] = image
            f, beside = c * s[j] + sine * e[j], c * e[j] - sine * s[j]
            g, below = sine * s[j + 1], c * s[j + 1]
            _rotate(Vt, stride, d, j, j + 1, c, sine)
            c, sine, s[j] = _rotation(f, g)
            f, s[j + 1] = c * beside + sine * below, c * below - sine * beside
            g, e[j + 1] = sine * e[j + 1], c * e[j + 1]
            _rotate(Ut, stride, left_width, j, j + 1, c, sine)
        e[last - 1] = f
    return True


def scratch_size(d: int) -> int:
    """Return the room for three padded d x d tables and four vectors, from the start of a cache line."""
    return (3 * d + 4) * (d + LANES) + 8


@kernel
def decompose(columns: Any, scratch: Any, left: Any, values: Any, right: Any) -> int:
    """Write Uᵀ, s and Vᵀ of a tall matrix: QR, then R to a bidiagonal B, then B to a diagonal.

    ``scratch`` and ``left`` come as zeros, and ``left`` may be empty. Return 0, or the fault.
    """
    d, n = columns.shape
    first, width, left_width = simd.address_of(columns, 0), -(-d // LANES) * LANES, len(left)
    top = _shift_and_sum(first, n * d, 0.0, 1.0)[1]
    if not top < np.inf:
        return NOT_FINITE
    factor, stride = unit_factor(top), 8 * width
    _shift_and_sum(first, n * d, 0.0, factor)
    B = (simd.address_of(scratch, 0) + 63) // 64 * 64
    Ut, Vt, s = B + d * stride, B + 2 * d * stride, B + 3 * d * stride
    e, weights, v = s + stride, s + 2 * stride, s + 3 * stride
    if n > d:
        _triangulate(first, n, d, s, weights)
    for j in range(d):
        for i in range(j if n > d else d):
            _at(B)[i * width + j] = columns[j, i]
        if n > d:
            _at(B)[j * width + j] = _at(s)[j]
        _at(Ut)[j * width + j] = _at(Vt)[j * width + j] = 1.0
    for j in range(d):
        for i in range(j, d):
            _at(v)[i - j] = _at(B)[i * width + j]
        _at(s)[j], weight = _reflector(v, d - j)
        done, row = (j + 1) // LANES * LANES, B + j * stride + 8 * (j + 1)
        _reflect_columns(v, d - j, weight, B + j * stride + 8 * done, stride, d - done)
        _reflect_columns(v, d - j, weight, Ut + j * stride, stride, left_width)
        if j + 1 < d:
            _at(e)[j], weight = _reflector(row, d - j - 1)
            _reflect_rows(row, d - j - 1, weight, row + stride, stride, d - j - 1)
            _reflect_columns(row, d - j - 1, weight, Vt + (j + 1) * stride, stride, d)
    if not _diagonalize(s, e, d, Ut, left_width, Vt, stride):
        return STALLED
    # Sort the triplets as they are written out, and then multiply the left vectors by Q.
    for j in range(d):
        size, rank, sign = abs(_at(s)[j]), 0, math.copysign(1.0, _at(s)[j])
        for i in range(d):
            rank += abs(_at(s)[i]) > size or (abs(_at(s)[i]) == size and i < j)
        values[rank] = size / factor
        for i in range(d):
            right[rank, i] = _at(Vt)[j * width + i]
        for i in range(left_width):
            left[rank, i] = sign * _at(Ut)[j * width + i]
    for j in range(d - 1, -1, -1):
        target = simd.address_of(left, j)
        _reflect_rows(first + 8 * (j * n + j), n - j, _at(weights)[j], target, 8 * n, left_width)
    return 0
