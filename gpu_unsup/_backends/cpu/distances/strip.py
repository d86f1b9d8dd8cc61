"""A strip of distances: up to ``STRIP`` rows against one group of a panel, left in the first-level cache.

The strip is laid out as ``[block, row, lane]``. Columns are summed ``_DEPTH`` at a time and those sums are
then added, so a distance's relative error is at most ``(_DEPTH + d / _DEPTH + 3)`` half-ulps: under 4e-5 in
float32 up to 100,000 columns. Every term is non-negative, so nothing cancels.
"""

from typing import Any

import numpy as np
from numba import types

from gpu_unsup._backends.cpu import simd, vector
from gpu_unsup._backends.cpu.jit import helper, inline
from gpu_unsup._backends.cpu.tile import CHEBYSHEV, MANHATTAN, ROWS, SQUARE, aligned, tile
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol import distances as forms

BLOCKS = 2
"""Registers of points in a group. A third would leave AVX2 no register for the differences."""
STRIP = 128
# This many columns of a group take 32 KB at most, and stay in the first-level cache for a whole strip.
_DEPTH = 256


def new_strip(panel: HostArray) -> HostArray:
    return aligned(BLOCKS * STRIP * panel.shape[2], panel.dtype)


@simd.primitive
def _load_like(_: Any, memory: Any, offset: Any, like: Any) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        return vector.read(b, vector.element_pointer(c, b, memory, a[0], a[1]), a[2].type.element, like.lanes)

    return like(memory, types.intp, like), emit


@inline
def finished(form: int, totals: Any) -> Any:
    """Turn totals over all columns into distances."""
    if form == forms.EUCLIDEAN:
        return simd.sqrt(totals)
    return simd.minimum(totals * 0.5, 2) if form == forms.HALF_SQUARE else totals


@helper
def fill(form: int, rows: Any, top: int, count: int, panel: Any, group: int, strip: Any) -> None:
    """Measure ``rows[top : top + count]`` against a group. The last row repeats to fill a tile."""
    d, lanes = rows.shape[1], simd.lanes_of(panel)
    step = d * lanes
    for first in range(0, d, _DEPTH):
        depth = min(_DEPTH, d - first)
        at = group * BLOCKS * step + first * lanes
        for row in range(0, count, ROWS):
            which = simd.convert(simd.minimum(simd.iota(ROWS) + row, count - 1), np.int64) + top
            starts = which * d + first
            if form == forms.MANHATTAN:
                a, b = tile(MANHATTAN, rows, starts, panel, at, step, depth, BLOCKS)
            elif form == forms.CHEBYSHEV:
                a, b = tile(CHEBYSHEV, rows, starts, panel, at, step, depth, BLOCKS)
            else:
                a, b = tile(SQUARE, rows, starts, panel, at, step, depth, BLOCKS)
            left, right = row * lanes, (STRIP + row) * lanes
            if first:
                p, q = _load_like(strip, left, a), _load_like(strip, right, b)
                a, b = (simd.maximum(a, p), simd.maximum(b, q)) if form == forms.CHEBYSHEV else (a + p, b + q)
            if first + depth == d:
                a, b = finished(form, a), finished(form, b)
            simd.store(strip, left, a)
            simd.store(strip, right, b)
