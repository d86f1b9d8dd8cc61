"""Cluster sums in double-double arithmetic, updated only for the rows that changed cluster.

A cluster's sums are two rows, high and low, each holding the padded columns, then the weight and the count
of rows. About 106 bits keep a mean right to the last place under any offset, and let a row be taken out
again without a trace. Each sum is added to in row order, whatever the number of threads.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import LOOK_AHEAD, Points, entry, padded
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES
from gpu_unsup._backends.cpu.source import fetch, locate, prefetch_row
from gpu_unsup._backends.cpu.twofold import two_sum
from gpu_unsup._backends.protocol import HostArray


def no_sums(k: int, d: int, parts: int = 1) -> HostArray:
    return np.zeros((parts, k, 2, padded(d) + DOUBLE_LANES))


@inline
def _add(sums: Any, at: int, width: int, high: Any, low: Any) -> None:
    total, error = two_sum(simd.load(sums, at, DOUBLE_LANES), high)
    simd.store(sums, at, total)
    simd.store(sums, at + width, simd.load(sums, at + width, DOUBLE_LANES) + (error + low))


@inline
def _add_run(sums: Any, at: int, width: int, high: Any, low: Any, count: int) -> None:
    _add(sums, at, width, simd.part(high, 0, DOUBLE_LANES), simd.part(low, 0, DOUBLE_LANES))
    if count > DOUBLE_LANES:
        at += DOUBLE_LANES
        _add(sums, at, width, simd.part(high, 1, DOUBLE_LANES), simd.part(low, 1, DOUBLE_LANES))


@inline
def _add_row(
    sums: Any, at: int, width: int, handle: Any, d: int, factor: float, weight: float, per_unit: float
) -> None:
    """Add a row to the cluster at offset ``at``, or take it out if ``weight`` is negative."""
    # Adding minus zero changes nothing, so the compiler drops it.
    nothing, tally = simd.splat(-0.0, LANES), at + width - DOUBLE_LANES
    for column in range(0, d, LANES):
        x = fetch(handle, column, d) * factor * per_unit
        high = x * weight
        if abs(weight) == 1:
            _add_run(sums, at + column, width, high, nothing, d - column)
        else:
            _add_run(sums, at + column, width, high, simd.exact_fma(x, weight, 0 - high), d - column)
    sums[tally], error = two_sum(sums[tally], weight)
    sums[tally + width] += error
    sums[tally + 1] += 1.0 if weight > 0 else -1.0


@kernel
def add_moves(
    points: Points,
    start: int,
    stop: int,
    rows: Any,
    left: Any,
    labels: Any,
    low: int,
    high: int,
    per_unit: float,
    spare: Any,
    sums: Any,
) -> int:
    """Move ``rows[start:stop]`` from the clusters they ``left`` to those of their ``labels``.

    With no list of rows, it is the block's own rows ``start`` to ``stop``, which left nothing. Only clusters
    ``low`` to ``high`` are touched. Returns how many rows of positive weight entered those.
    """
    source, listed, flat, width = points.source, simd.raw(rows), simd.raw(sums), sums.shape[2]
    d, entered = source[4], 0
    for at in range(start, stop):
        ahead = min(at + LOOK_AHEAD, stop - 1)
        prefetch_row(source, listed[ahead] if rows.size else ahead)
        row = listed[at] if rows.size else at
        weight, new = entry(points.weight, row), simd.raw(labels)[row]
        old = simd.raw(left)[at] if rows.size else -1
        if weight == 0 or not (low <= new < high or low <= old < high):
            continue
        handle, factor = locate(source, row, spare), entry(points.factor, row)
        if low <= new < high:
            _add_row(flat, new * 2 * width, width, handle, d, factor, weight, per_unit)
            entered += 1
        if low <= old < high:
            _add_row(flat, old * 2 * width, width, handle, d, factor, -weight, per_unit)
    return entered


@kernel
def add_sums(first: Any, others: Any, start: int, stop: int, out: Any) -> None:
    """For some clusters, write ``first`` plus each of ``others`` to ``out``, which may be ``first``."""
    width = first.shape[2]
    for center in range(start, stop):
        for at in range(center * 2 * width, (center * 2 + 1) * width, DOUBLE_LANES):
            high, low = simd.load(first, at, DOUBLE_LANES), simd.load(first, at + width, DOUBLE_LANES)
            for other in range(at, others.size, first.size):
                high, error = two_sum(high, simd.load(others, other, DOUBLE_LANES))
                low += error + simd.load(others, other + width, DOUBLE_LANES)
            high, low = two_sum(high, low)
            simd.store(out, at, high)
            simd.store(out, at + width, low)


@kernel
def means(
    totals: Any,
    before: Any,
    start: int,
    stop: int,
    unit: float,
    spherical: bool,
    values: Any,
    sizes: Any,
    moved: Any,
) -> None:
    """Write some clusters' means and weights, and their moves in the unit. Clear the empty ones' totals."""
    d, width = values.shape[1], totals.shape[2]
    tally = width - DOUBLE_LANES
    for center in range(start, stop):
        at = center * 2 * width
        occupied = totals[center, 0, tally + 1] > 0
        weight, weight_low = totals[center, 0, tally], totals[center, 1, tally]
        sizes[center] = weight if occupied else 0.0
        squares = simd.splat(0.0, LANES)
        if occupied:
            for column in range(0, d, LANES):
                high = simd.load(totals, at + column, LANES)
                mean = high / weight
                left = simd.exact_fma(mean, -weight, high) + simd.load(totals, at + width + column, LANES)
                mean += (left - mean * weight_low) / weight
                squares = simd.fma(mean, mean, squares)
                simd.store_some(values, center * d + column, mean * unit, d - column)
        else:
            for column in range(2 * width):
                simd.raw(totals)[at + column] = 0.0
        length = np.sqrt(simd.total(squares)) * unit if spherical else 1.0
        squares = simd.splat(0.0, LANES)
        for column in range(0, d, LANES):
            old = new = simd.load_some(before, center * d + column, d - column, LANES)
            if occupied and length > 0:
                new = simd.load_some(values, center * d + column, d - column, LANES)
                if spherical:
                    new /= length
            simd.store_some(values, center * d + column, new, d - column)
            gap = (new - old) * (1 / unit)
            squares = simd.fma(gap, gap, squares)
        moved[center] = np.sqrt(simd.total(squares))


@kernel
def movement(moved: Any, sizes: Any) -> tuple[float, int]:
    """Return the sum of the squared moves, and the number of empty clusters."""
    shift, empty = 0.0, 0
    for center in range(len(moved)):
        shift += moved[center] * moved[center]
        empty += sizes[center] == 0
    return shift, empty


@kernel
def add_by_label(labels: Any, values: Any, totals: Any) -> None:
    """Add values to their label's total, in row ``i % 4`` of ``totals`` so that additions overlap."""
    own, flat, k = simd.raw(labels), simd.raw(totals), totals.shape[1]
    for row in range(len(values)):
        flat[(row & 3) * k + own[row]] += values[row]
