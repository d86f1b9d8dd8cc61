"""Rows as k-means sees them, and their exact distances to centres, by float64 direct differences."""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES
from gpu_unsup._backends.cpu.source import Source, describe, fetch, locate, prefetch_row
from gpu_unsup._backends.cpu.tile import ROWS, SQUARE, tile
from gpu_unsup._backends.protocol import Block

# Rows are asked for this far ahead, which covers the latency of memory.
LOOK_AHEAD = 40
_TILE = ROWS * DOUBLE_LANES


class Points(NamedTuple):
    """A block's rows, with the addresses of their factors and weights, or 0 where there are none."""

    source: Source
    factor: int
    weight: int


def points_aside(block: Block) -> tuple[int, int]:
    factor, weight = block.aside.get("factor"), block.aside.get("weight")
    return 0 if factor is None else factor.ctypes.data, 0 if weight is None else weight.ctypes.data


def points_of(block: Block) -> Points:
    return Points(describe(block.X), *points_aside(block))


def padded(d: int) -> int:
    """Return the length of a row that is stored in whole registers."""
    return -(-d // LANES) * LANES


@inline
def entry(address: int, row: int) -> Any:
    """Return a row's factor or weight."""
    return simd.pointer(address, np.float64)[row] if address else 1.0


@inline
def read_row(points: Points, row: int, origin: Any, per_unit: float, spare: Any, out: Any) -> None:
    """Write a row, less a padded ``origin`` and in the unit, in whole registers of ``out``'s dtype."""
    handle, factor, d = locate(points.source, row, spare), entry(points.factor, row), points.source[4]
    for column in range(0, d, LANES):
        x = fetch(handle, column, d) * factor - simd.load(origin, column, LANES)
        simd.store(out, column, simd.convert(x * per_unit, out))


@inline
def squared_distance(handle: Any, factor: float, d: int, values: Any, center: int, per_unit: float) -> Any:
    total = simd.splat(0.0, LANES)
    for column in range(0, d, LANES):
        c = simd.load_some(values, center * d + column, d - column, LANES)
        gap = (fetch(handle, column, d) * factor - c) * per_unit
        total = simd.fma(gap, gap, total)
    return simd.total(total)


@kernel
def assigned(
    points: Points, start: int, stop: int, labels: Any, values: Any, per_unit: float, spare: Any, out: Any
) -> None:
    """Write the squared distances of rows ``start`` to ``stop`` to their centres, from the top of ``out``."""
    source, own, result = points.source, simd.raw(labels), simd.raw(out)
    for row in range(start, stop):
        prefetch_row(source, row + LOOK_AHEAD)
        handle, factor = locate(source, row, spare), entry(points.factor, row)
        result[row - start] = squared_distance(handle, factor, source[4], values, own[row], per_unit)


@kernel
def label_rows(
    points: Points, start: int, stop: int, values: Any, per_unit: float, spare: Any, labels: Any
) -> None:
    """Write each row's nearest centre, or -1 if no distance is finite."""
    k, d = values.shape
    for row in range(start, stop):
        handle, factor = locate(points.source, row, spare), entry(points.factor, row)
        best, label = np.inf, -1
        for center in range(k):
            square = squared_distance(handle, factor, d, values, center, per_unit)
            best, label = (square, center) if square < best else (best, label)
        simd.raw(labels)[row] = label


@kernel
def add_spreads(squares: Any, labels: Any, weights: int, start: int, stop: int, totals: Any) -> None:
    """Add rows' weights, and their weighted squares and roots, to their labels' columns of ``totals``."""
    k, own, flat = totals.shape[1], simd.raw(labels), simd.raw(totals)
    for row in range(start, stop):
        weight, square = entry(weights, row), simd.raw(squares)[row - start]
        flat[own[row]] += weight
        flat[k + own[row]] += weight * square
        flat[2 * k + own[row]] += weight * np.sqrt(square)


@kernel
def typical_size(source: Source, n: int, step: int, spare: Any, sizes: Any) -> Any:
    d, count = source[4], 0
    for row in range(0, n, step):
        handle, most = locate(source, row, spare), simd.splat(0.0, LANES)
        for column in range(0, d, LANES):
            most = simd.maximum(simd.absolute(fetch(handle, column, d)), most)
        size, at = simd.greatest(most), count
        if 0 < size < np.inf:
            while at and sizes[at - 1] > size:
                sizes[at] = sizes[at - 1]
                at -= 1
            sizes[at] = size
            count += 1
    return sizes[count // 2] if count else 0.0


@kernel
def runner_up(
    points: Points,
    start: int,
    stop: int,
    labels: Any,
    panel: Any,
    k: int,
    per_unit: float,
    rows: Any,
    out: Any,
) -> None:
    """Write each row's least squared distance to a centre other than its own.

    ``panel`` holds the centres in the unit, in an even number of blocks. ``rows`` has ``ROWS + 1`` rows,
    each at least a tile long.
    """
    source = points.source
    d, width = source[4], rows.shape[1]
    spare = simd.tail(rows, ROWS * width)
    columns = simd.convert(simd.cycle(simd.iota(DOUBLE_LANES), ROWS), np.float64)
    for top in range(start, stop, ROWS):
        height = min(ROWS, stop - top)
        for r in range(height):
            handle, factor = locate(source, top + r, spare), entry(points.factor, top + r)
            for column in range(0, d, LANES):
                simd.store(rows, r * width + column, fetch(handle, column, d) * factor * per_unit)
        own = simd.repeat(simd.convert(simd.load_some(labels, top, height, ROWS), np.float64), DOUBLE_LANES)
        least = simd.splat(np.inf, _TILE)
        for first in range(0, k, 2 * DOUBLE_LANES):
            pair = tile(SQUARE, rows, simd.iota(ROWS) * width, panel, first * d, d * DOUBLE_LANES, d, 2)
            for half in range(2):
                center = columns + (first + half * DOUBLE_LANES)
                least = simd.where((center != own) & (center < k), simd.minimum(pair[half], least), least)
        simd.store(spare, 0, least)
        for r in range(height):
            out[top + r] = simd.least(simd.load(spare, r * DOUBLE_LANES, DOUBLE_LANES))
