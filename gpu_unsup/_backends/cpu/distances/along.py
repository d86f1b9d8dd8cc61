"""Distances among a few wide points, with the lanes along the columns, so that nothing is packed or padded.

Each lane sums at most ``_DEPTH / 4`` terms, and those sums are then added, so the error is within a strip's.
"""

from typing import Any

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.distances.strip import finished
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.protocol.distances import CHEBYSHEV, MANHATTAN

# This many columns of all the points stay in cache while their pairs are measured.
_DEPTH = 512


@inline
def _grown(form: int, total: Any, x: Any, point: Any, column: int, count: int) -> Any:
    gap = x - simd.load_some(point, column, count, simd.lanes_of(point))
    if form == MANHATTAN:
        return total + simd.absolute(gap)
    if form == CHEBYSHEV:
        return simd.maximum(simd.absolute(gap), total)
    return simd.fma(gap, gap, total)


@inline
def _add_four(form: int, points: Any, row: int, at: int, first: int, last: int, cells: Any) -> None:
    """Add some columns' terms to a row's cells for the points from ``at``, four at most."""
    (n, d), lanes = points.shape, simd.lanes_of(points)
    p, q = simd.tail(points, at * d), simd.tail(points, min(at + 1, n - 1) * d)
    r, s = simd.tail(points, min(at + 2, n - 1) * d), simd.tail(points, min(at + 3, n - 1) * d)
    a = b = c = e = simd.convert(simd.splat(0.0, lanes), points)
    for column in range(first, last, lanes):
        count = last - column
        x = simd.load_some(points, row * d + column, count, lanes)
        a, b = _grown(form, a, x, p, column, count), _grown(form, b, x, q, column, count)
        c, e = _grown(form, c, x, r, column, count), _grown(form, e, x, s, column, count)
    for place in range(at, min(at + 4, n)):
        before = cells[place] if first else 0
        cells[place] = max(before, simd.greatest(a)) if form == CHEBYSHEV else before + simd.total(a)
        a, b, c = b, c, e


@kernel
def write_along(form: int, points: Any, start: int, stop: int, out: Any) -> None:
    """Write the distances from some points to all later ones, on both sides of the diagonal."""
    (n, d), lanes = points.shape, simd.lanes_of(points)
    for first in range(0, d, _DEPTH):
        for row in range(start, stop):
            for at in range(row + 1, n, 4):
                _add_four(form, points, row, at, first, min(first + _DEPTH, d), simd.tail(out, row * n))
    for row in range(start, stop):
        out[row, row] = 0
        for at in range(row + 1, n, lanes):
            totals = simd.load_some(out, row * n + at, n - at, lanes)
            simd.store_some(out, row * n + at, finished(form, totals), n - at)
        for other in range(row + 1, n):
            out[other, row] = out[row, other]
