"""Single passes over rows of any dtype and strides."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import Source, fetch, locate


@kernel
def scan_magnitudes(source: Source, start: int, stop: int, spare: Any) -> tuple[float, float]:
    """Return the least absolute value above 0 and the greatest, which a NaN makes infinite."""
    d = source[4]
    least, most = simd.splat(np.inf, LANES), simd.splat(0.0, LANES)
    for row in range(start, stop):
        handle = locate(source, row, spare)
        for column in range(0, d, LANES):
            sizes = simd.minimum(simd.absolute(fetch(handle, column, d)), np.inf)
            least = simd.minimum(least, simd.where(sizes > 0, sizes, np.inf))
            most = simd.maximum(most, sizes)
    return simd.least(least), simd.greatest(most)


@kernel
def write_unit_rows(source: Source, start: int, stop: int, centered: bool, out: Any, spare: Any) -> int:
    """Scale rows to length 1, and return the first that has none, or ``stop``.

    ``spare`` has room for a row of float64 and ``LANES`` more.
    """
    d, zero = source[4], simd.splat(0.0, LANES)
    for row in range(start, stop):
        handle = locate(source, row, spare)
        peaks = zero
        for column in range(0, d, LANES):
            x = fetch(handle, column, d)
            peaks = simd.maximum(peaks, simd.absolute(x))
            simd.store(spare, column, x)
        # A power of two, which changes no digit, keeps the squares in range.
        scale = 2.0**-600 if simd.bits(peaks > 1e100) else 1.0 if simd.bits(peaks > 1e-100) else 2.0**600
        # Taking one of its own values first removes a row's offset with no rounding to speak of.
        first, mean = spare[0] * scale if centered else 0.0, 0.0
        if centered:
            sums = zero
            for column in range(0, d, LANES):
                x = simd.load(spare, column, LANES) * scale - first
                sums += simd.where(simd.iota(LANES) < d - column, x, 0)
            mean = simd.total(sums) / d
        squares = zero
        for column in range(0, d, LANES):
            x = simd.load(spare, column, LANES) * scale - first - mean
            x = simd.where(simd.iota(LANES) < d - column, x, 0)
            squares = simd.fma(x, x, squares)
            simd.store(spare, column, x)
        length = np.sqrt(simd.total(squares))
        if length == 0:
            return row
        for column in range(0, d, LANES):
            unit = simd.convert(simd.load(spare, column, LANES) / length, out)
            simd.store_some(out, row * d + column, unit, d - column)
    return stop


@kernel
def add_rows(source: Source, weights: Any, clusters: Any, left: int, out: Any, spare: Any) -> None:
    """Add each weighted row to its cluster's row of ``out``, from column ``left`` on."""
    d = source[4]
    for row in range(len(clusters)):
        handle = locate(source, row, spare)
        for column in range(0, d, LANES):
            at = clusters[row] * out.shape[1] + left + column
            total = simd.load_some(out, at, d - column, LANES)
            simd.store_some(out, at, simd.fma(fetch(handle, column, d), weights[row], total), d - column)
