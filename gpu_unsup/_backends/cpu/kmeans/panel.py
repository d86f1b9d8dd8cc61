"""Lay a block's rows across the lanes, for the kernels that measure many rows against a few."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.kmeans.points import Points, entry, padded
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import fetch, locate
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.cpu.vector import REGISTER_BYTES
from gpu_unsup._backends.protocol import HostArray


@kernel
def _fill(
    points: Points, first: int, last: int, n: int, origin: Any, per_unit: float, spare: Any, panel: Any
) -> None:
    d, lanes, flat, values = panel.shape[1], simd.lanes_of(panel), simd.raw(panel), simd.raw(spare)
    for lane in range(first * lanes, last * lanes):
        row = min(lane, n - 1)
        handle, factor = locate(points.source, row, spare), entry(points.factor, row)
        for column in range(0, d, LANES):
            x = fetch(handle, column, d) * factor - simd.load(origin, column, LANES)
            simd.store(spare, column, x * per_unit)
        at = lane // lanes * d * lanes + lane % lanes
        for column in range(d):
            flat[at + column * lanes] = values[column]


def panel_of(points: Points, n: int, size: int, origin: HostArray, unit: float, dtype: Any) -> HostArray:
    """Return n rows, less a padded ``origin`` and in the unit, with the last repeated up to ``size``."""
    d, lanes = points.source[4], REGISTER_BYTES // np.dtype(dtype).itemsize
    panel = aligned((size // lanes, d, lanes), dtype, np.empty)

    def task(first: int, last: int) -> None:
        _fill(points, first, last, n, origin, 1 / unit, np.empty(padded(d)), panel)

    run_spans(task, len(panel), 120 * lanes * d)
    return panel
