"""Fill a condensed matrix of costs: from blocks of distances, or straight from a few points."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES as LANES
from gpu_unsup._backends.cpu.tile import CHEBYSHEV, MANHATTAN, ROWS, SQUARE, tile
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol import distances as forms

_STEP = 32


@inline
def row_of(n: int, a: int) -> int:
    """Return the offset at which the pair of ``a`` and a later slot ``b`` is ``b`` further on."""
    return (a * (2 * n - a - 3) >> 1) - 1


@kernel
def _measure(form: int, points: Any, scratch: Any, costs: Any) -> None:
    """``scratch`` takes the points as a panel, and then a tile with two registers to spare."""
    (n, d), rows, panel = points.shape, simd.raw(points), simd.raw(scratch)
    spare = len(scratch) - (ROWS + 2) * LANES
    for a in range(n):
        for column in range(d):
            panel[(a // LANES * d + column) * LANES + a % LANES] = rows[a * d + column]
    for top in range(0, n - 1, ROWS):
        starts = simd.convert(simd.minimum(simd.iota(ROWS) + top, n - 1), np.int64) * d
        for left in range((top + 1) // LANES * LANES, n, LANES):
            if form == forms.MANHATTAN:
                (values,) = tile(MANHATTAN, points, starts, scratch, left * d, 0, d, 1)
            elif form == forms.CHEBYSHEV:
                (values,) = tile(CHEBYSHEV, points, starts, scratch, left * d, 0, d, 1)
            else:
                (values,) = tile(SQUARE, points, starts, scratch, left * d, 0, d, 1)
            simd.store(scratch, spare, simd.sqrt(values) if form == forms.EUCLIDEAN else values)
            for a in range(top, min(top + ROWS, n - 1)):
                first = max(left, a + 1)
                line = simd.load(scratch, spare + (a - top) * LANES + first - left, LANES)
                simd.store_some(costs, row_of(n, a) + first, line, min(left + LANES, n) - first)


def measure_pairs(form: int, points: HostArray) -> HostArray:
    n, d = points.shape
    costs, scratch = np.empty(n * (n - 1) // 2), np.zeros((-(-n // LANES) * d + ROWS + 2) * LANES)
    _measure(form, points, scratch, costs)
    return costs


@kernel
def fold_rows(
    most: bool,
    block: Any,
    top: int,
    left: int,
    span: tuple[int, int],
    bounds: Any,
    owners: Any,
    shares: Any,
    costs: Any,
) -> None:
    """Fold a block's rows for a span of clusters. ``owners`` has the cluster of each of its columns."""
    values, owner, share, out = simd.raw(block), simd.raw(owners), simd.raw(shares), simd.raw(costs)
    (height, width), n = block.shape, len(bounds) - 1
    for a in range(span[0], span[1]):
        start, stop = max(simd.raw(bounds)[a] - top, 0), min(simd.raw(bounds)[a + 1] - top, height)
        row, later = row_of(n, a), max(simd.raw(bounds)[a + 1] - left, 0)
        # Rows join the cluster's first in whole vectors, which leaves one row to spread among the owners.
        line, part = start * width, share[top + start]
        for point in range(start + 1, stop):
            for column in range(later, width, _STEP):
                old = simd.load_some(values, line + column, width - column, _STEP)
                new = simd.load_some(values, point * width + column, width - column, _STEP)
                new = simd.maximum(old, new) if most else simd.fma(new, share[top + point], old * part)
                simd.store_some(values, line + column, new, width - column)
            part = 1.0
        if n == len(shares):  # Every cluster is one point.
            for column in range(later, width):
                out[row + left + column] = values[line + column]
        elif most:
            for column in range(later, width):
                out[row + owner[column]] = max(out[row + owner[column]], values[line + column])
        else:
            for column in range(later, width):
                out[row + owner[column]] += part * share[left + column] * values[line + column]
