"""Lay a block's rows across the lanes, for the kernels that measure many rows against a few."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.kmeans.points import Points, padded, read_row
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.cpu.vector import REGISTER_BYTES
from gpu_unsup._backends.protocol import HostArray


@kernel
def _fill(
    points: Points,
    first: int,
    last: int,
    n: int,
    origin: Any,
    per_unit: float,
    spare: Any,
    band: Any,
    panel: Any,
) -> None:
    d, lanes, width = panel.shape[1], simd.lanes_of(panel), band.shape[1]
    starts = simd.iota(simd.lanes_of(panel)) * width
    for block in range(first, last):
        for lane in range(lanes):
            row = min(block * lanes + lane, n - 1)
            read_row(points, row, origin, per_unit, spare, simd.tail(band, lane * width))
        for column in range(d):
            values = simd.gather(simd.tail(band, column), starts)
            simd.store(panel, (block * d + column) * lanes, values)


def panel_of(points: Points, n: int, size: int, origin: HostArray, unit: float, dtype: Any) -> HostArray:
    """Return n rows, less a padded ``origin`` and in the unit, with the last repeated up to ``size``."""
    d, lanes = points.source[4], REGISTER_BYTES // np.dtype(dtype).itemsize
    panel = aligned((size // lanes, d, lanes), dtype, np.empty)

    def task(first: int, last: int) -> None:
        # An odd number of registers in a row keeps a column's values in different cache sets.
        band = np.empty((lanes, padded(d) | LANES), dtype)
        _fill(points, first, last, n, origin, 1 / unit, np.empty(d), band, panel)

    run_spans(task, len(panel), 120 * lanes * d)
    return panel
