"""Read rows of any dtype and any strides from inside a kernel, with one compilation for them all.

A kernel takes ``describe(X)`` in place of ``X``. It calls ``locate`` for a row and then ``fetch`` for each
run of its columns. Contiguous float rows are read in place; others are widened into a spare row first.
"""

from typing import Any

import numpy as np
from numba import types

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.protocol import HostArray

Source = tuple[int, int, int, int, int]
"""The address, row stride and column stride in bytes, the kind of value, and the number of columns."""

_CODES = ("f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")
_KINDS = {np.dtype(code): kind for kind, code in enumerate(_CODES)} | {np.dtype(bool): _CODES.index("u1")}
_SINGLES, _DOUBLES = -1, -2
# Longer rows are left to the hardware's prefetcher, once it has seen them start.
_PREFETCH_BYTES = 512


def describe(X: HostArray) -> Source:
    """Describe a 2-D array. The caller keeps it alive while kernels use the description."""
    kind, (row_stride, column_stride), d = _KINDS[X.dtype], X.strides, X.shape[1]
    if kind < 2 and (column_stride == X.itemsize or d == 1):
        kind = (_SINGLES, _DOUBLES)[kind]
    return X.ctypes.data, row_stride, column_stride, kind, d


@simd.primitive
def _out_of_line(_: Any) -> Any:
    """Keep the calling function small and apart, so that it does not crowd its callers' registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for attribute in ("noinline", "optsize"):
            builder.function.attributes.add(attribute)

    return types.void(), emit


@inline
def _widen_as(at: int, stride: int, d: int, dtype: Any, out: Any) -> None:
    values = simd.pointer(at, dtype)
    done = 0
    if stride == simd.address_of(values, 1) - at:
        while done + LANES <= d:
            simd.store(out, done, simd.convert(simd.load(values, done, LANES), out))
            done += LANES
    while done < d:
        out[done] = simd.pointer(at + done * stride, dtype)[0]
        done += 1


@helper
def _widen(at: int, stride: int, kind: int, d: int, spare: int) -> None:
    _out_of_line()
    out = simd.pointer(spare, np.float64)
    if kind == 0:
        _widen_as(at, stride, d, np.float32, out)
    elif kind == 1:
        _widen_as(at, stride, d, np.float64, out)
    elif kind == 2:
        # Numba has no float16, so its bits move into a float64's place and the exponent is rebiased.
        bits = simd.pointer(spare, np.int64)
        for column in range(d):
            half = np.int64(simd.pointer(at + column * stride, np.uint16)[0])
            size = half & 0x7FFF
            bias = 2016 if size >= 0x7C00 else 1008 if size >= 0x400 else 1009
            bits[column] = (size << 42) + (bias << 52)
            value = out[column] - (2.0**-14 if size < 0x400 else 0.0)
            out[column] = -value if half > 0x7FFF else value
    elif kind == 3:
        _widen_as(at, stride, d, np.uint8, out)
    elif kind == 4:
        _widen_as(at, stride, d, np.int8, out)
    elif kind == 5:
        _widen_as(at, stride, d, np.uint16, out)
    elif kind == 6:
        _widen_as(at, stride, d, np.int16, out)
    elif kind == 7:
        _widen_as(at, stride, d, np.uint32, out)
    elif kind == 8:
        _widen_as(at, stride, d, np.int32, out)
    elif kind == 9:
        _widen_as(at, stride, d, np.uint64, out)
    else:
        _widen_as(at, stride, d, np.int64, out)


@inline
def some_columns(source: Source, first: int, count: int) -> Source:
    address, row_stride, column_stride, kind, _ = source
    return address + first * column_stride, row_stride, column_stride, kind, count


@inline
def locate(source: Source, row: int, spare: Any) -> tuple[int, bool]:
    """Return a handle on one row for ``fetch``. ``spare`` has room for a row of float64."""
    address, row_stride, column_stride, kind, d = source
    at = address + row * row_stride
    if kind >= 0:
        _widen(at, column_stride, kind, d, simd.address_of(spare, 0))
        at = simd.address_of(spare, 0)
    return at, kind == _SINGLES


@inline
def fetch(handle: tuple[int, bool], column: int, d: int) -> Any:
    """Return ``LANES`` of a located row's values from ``column`` on, as float64, with zeros past ``d``."""
    at, single = handle
    singles, doubles = simd.pointer(at, np.float32), simd.pointer(at, np.float64)
    if column + LANES <= d:
        if single:
            return simd.convert(simd.load(singles, column, LANES), np.float64)
        return simd.load(doubles, column, LANES)
    if single:
        return simd.convert(simd.load_some(singles, column, d - column, LANES), np.float64)
    return simd.load_some(doubles, column, d - column, LANES)


@inline
def prefetch_row(source: Source, row: int) -> None:
    """Ask for a row that will be read soon. One past the end does no harm."""
    address, row_stride, column_stride, _, d = source
    at, size = address + row * row_stride, min(d * column_stride, _PREFETCH_BYTES)
    if column_stride > 64:
        return
    # The count of lines does not depend on the row's alignment, so these branches are predictable.
    simd.prefetch(at)
    simd.prefetch(at + size - 1)
    if size > 64:
        simd.prefetch(at + 64)
        for line in range(128, size, 64):
            simd.prefetch(at + line)


@kernel
def read_rows(source: Source, start: int, stop: int, shift: Any, scale: Any, spare: Any, out: Any) -> None:
    """Write ``(X[start:stop] - shift) * scale`` to the top left of ``out``, rounding once from float64.

    ``shift``, ``scale`` and ``spare`` hold one float64 for each column.
    """
    d, width = source[4], out.shape[1]
    for row in range(start, stop):
        handle = locate(source, row, spare)
        for column in range(0, d, LANES):
            left = d - column
            x = fetch(handle, column, d) - simd.load_some(shift, column, left, LANES)
            x *= simd.load_some(scale, column, left, LANES)
            simd.store_some(out, (row - start) * width + column, simd.convert(x, out), left)


def converted(X: HostArray, shift: Any, scale: Any, dtype: Any) -> HostArray:
    """Return ``(X - shift) * scale`` as a C-contiguous float array, with no float64 copy on the way."""
    n, d = X.shape
    out, source = np.empty((n, d), dtype), describe(X)
    shift, scale = np.full(d, shift, np.float64), np.full(d, scale, np.float64)
    run_spans(lambda a, b: read_rows(source, a, b, shift, scale, np.empty(d), out[a:b]), n, 50 * d)
    return out
