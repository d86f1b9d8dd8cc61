"""Wide rows times a few vectors, with the lanes along the columns, so that nothing is packed or padded."""

from typing import Any

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import Source, fetch, locate, some_columns

MOST_VECTORS = 3
# This many rows share each visit to this many columns of the frame and the vectors.
HEIGHT, DEPTH = 32, 2048


@inline
def _add_row(handle: Any, first: int, depth: int, frame: Any, vectors: Any, sums: Any) -> None:
    k, d = vectors.shape
    a = b = c = simd.splat(0.0, LANES)
    for column in range(0, depth, LANES):
        at, count = first + column, depth - column
        z = fetch(handle, column, depth) - simd.load_some(frame[0], at, count, LANES)
        z = (z - simd.load_some(frame[1], at, count, LANES)) * simd.load_some(frame[2], at, count, LANES)
        a = simd.fma(z, simd.load_some(vectors, at, count, LANES), a)
        if k > 1:
            b = simd.fma(z, simd.load_some(vectors, at + d, count, LANES), b)
        if k > 2:
            c = simd.fma(z, simd.load_some(vectors, at + 2 * d, count, LANES), c)
    for vector in range(k):
        sums[vector] += simd.total(a)
        a, b = b, c


@kernel
def add_along(source: Source, start: int, stop: int, frame: Any, vectors: Any, spare: Any, out: Any) -> None:
    """Add rows of ``Z @ vectors.T`` to float64 ``out``. ``frame`` is the origin, offset and factor."""
    d = source[4]
    for top in range(start, stop, HEIGHT):
        for first in range(0, d, DEPTH):
            depth = min(DEPTH, d - first)
            window = some_columns(source, first, depth)
            for row in range(top, min(top + HEIGHT, stop)):
                sums = simd.tail(out, row * len(vectors))
                _add_row(locate(window, row, spare), first, depth, frame, vectors, sums)
