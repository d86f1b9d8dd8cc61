"""Whole runs of Lloyd's algorithm on a small float32 copy of the rows, for trials that need only be ranked.

A run is one call on one thread, with no bounds: at this size their upkeep costs more than they save.
Distances are direct differences about one of the rows, and means are float64. Rounding the copy moves the
root of a run's cost by under ``2**-23`` of the root of the cost about that row, which tells when to trust it.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.kmeans.panel import panel_of
from gpu_unsup._backends.cpu.kmeans.points import Points, entry, padded, points_of
from gpu_unsup._backends.cpu.kmeans.seed import choose, padded_weights, panel_trials
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES
from gpu_unsup._backends.cpu.source import fetch, locate
from gpu_unsup._backends.cpu.tile import ROWS, SQUARE, tile
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Sketched

# A tile's centres and registers of rows. Few centres, since k is small and the last tile is padded.
_CENTERS, _BLOCKS = ROWS // 2, 4
BAND = _BLOCKS * LANES
# Down to this share of the cost about the origin, a cost is right to 1e-4 at worst.
_RESOLVED = 5e-6
# Mean squared distances below this have lost digits to underflow.
_LEAST_SQUARE = 2.0**-100
# A cluster with less than this share of the weight may be only what rounding left of rows that have gone.
_OCCUPIED = 1e-10


def new_squares(k: int) -> HostArray:
    return np.empty((k + _CENTERS) * BAND, np.float32)


@inline
def band_run(k: int) -> int:
    """Return how far apart a band's registers of rows lie in its squares."""
    return (k + _CENTERS) * LANES


@helper
def measure_band(panel: Any, top: int, centers: Any, k: int, squares: Any) -> None:
    """Write the squared distances of the band of rows from ``top``, as ``[block, centre, lane]``."""
    d, width, run = panel.shape[1], centers.shape[1], band_run(k)
    for first in range(0, k, _CENTERS):
        starts = simd.minimum(simd.iota(_CENTERS) + first, k - 1) * width
        found = tile(SQUARE, centers, starts, panel, top * d, d * LANES, d, _BLOCKS)
        simd.store(squares, first * LANES, found[0])
        simd.store(squares, first * LANES + run, found[1])
        simd.store(squares, first * LANES + 2 * run, found[2])
        simd.store(squares, first * LANES + 3 * run, found[3])


@helper
def label(panel: Any, centers: Any, k: int, squares: Any, labels: Any, least: Any, second: Any) -> None:
    """Write each row's nearest centre, and its squared distances to that and to the next."""
    run = band_run(k)
    for top in range(0, len(labels), BAND):
        measure_band(panel, top, centers, k, squares)
        for block in range(_BLOCKS):
            best = other = simd.splat(np.float32(np.inf), LANES)
            where = simd.splat(np.int32(0), LANES)
            for center in range(k):
                square = simd.load(squares, block * run + center * LANES, LANES)
                where = simd.where(square < best, center, where)
                best, other = simd.minimum(square, best), simd.minimum(simd.maximum(square, best), other)
            simd.store(labels, top + block * LANES, where)
            simd.store(least, top + block * LANES, best)
            simd.store(second, top + block * LANES, other)


@inline
def _add_row(sums: Any, center: int, handle: Any, d: int, factor: float, origin: Any, weight: float) -> None:
    """Add a row to a cluster's sums, whose last column is its weight."""
    at = center * sums.shape[1]
    for column in range(0, d, LANES):
        x = fetch(handle, column, d) * factor - simd.load(origin, column, LANES)
        simd.store(sums, at + column, simd.fma(x, weight, simd.load(sums, at + column, LANES)))
    simd.raw(sums)[at + sums.shape[1] - 1] += weight


@helper
def _post(points: Points, n: int, origin: Any, labels: Any, summed: Any, spare: Any, sums: Any) -> int:
    """Bring the sums from the ``summed`` labels, which start as -1, to ``labels``. Count the moves."""
    d, moves = points.source[4], 0
    for top in range(0, n, LANES):
        changed = simd.load(labels, top, LANES) != simd.load(summed, top, LANES)
        left = simd.bits(changed & (simd.iota(LANES) < n - top))
        while left:
            row = top + simd.lowest_bit(left)
            left &= left - 1
            handle, factor = locate(points.source, row, spare), entry(points.factor, row)
            weight, old, new = entry(points.weight, row), simd.raw(summed)[row], simd.raw(labels)[row]
            _add_row(sums, new, handle, d, factor, origin, weight)
            if old >= 0:
                _add_row(sums, old, handle, d, factor, origin, -weight)
            simd.raw(summed)[row] = new
            moves += weight > 0
    return moves


@helper
def _move(sums: Any, origin: Any, light: float, per_unit: float, spherical: bool, values: Any) -> Any:
    """Move the centres to their means, and return the sum of their squared moves in the unit."""
    (k, d), width, shift = values.shape, sums.shape[1], simd.splat(0.0, LANES)
    for center in range(k):
        size, scale = sums[center, width - 1], 1.0
        if size <= light:
            continue
        for turn in range(0 if spherical else 1, 2):
            squares = simd.splat(0.0, LANES)
            for column in range(0, d, LANES):
                mean = simd.load(sums, center * width + column, LANES) * (1 / size)
                mean = (mean + simd.load(origin, column, LANES)) * scale
                squares = simd.fma(mean, mean, squares)
                if turn:
                    gap = (mean - simd.load_some(values, center * d + column, d - column, LANES)) * per_unit
                    shift = simd.fma(gap, gap, shift)
                    simd.store_some(values, center * d + column, mean, d - column)
            if spherical and simd.total(squares) == 0:
                break
            scale = 1 / np.sqrt(simd.total(squares))
    return simd.total(shift)


@kernel
def _run(
    points: Points,
    n: int,
    panel: Any,
    origin: Any,
    per_unit: float,
    spherical: bool,
    weight: float,
    max_iter: int,
    tolerance: float,
    values: Any,
    sums: Any,
    centers: Any,
    squares: Any,
    lists: Any,
    distances: Any,
    spare: Any,
    utilities: Any,
) -> tuple[float, int]:
    """Iterate on ``values`` in place. Return their cost, and how often they moved.

    ``sums`` and ``utilities`` start as zeros.
    """
    (k, d), labels, summed = values.shape, lists[0], lists[1]
    for row in range(len(summed)):
        summed[row] = -1
    for step in range(max_iter + 1):
        for center in range(k):
            for column in range(0, d, LANES):
                c = simd.load_some(values, center * d + column, d - column, LANES)
                c = (c - simd.load(origin, column, LANES)) * per_unit
                simd.store(centers, center * centers.shape[1] + column, simd.convert(c, centers))
        label(panel, centers, k, squares, labels, distances[0], distances[1])
        if _post(points, n, origin, labels, summed, spare, sums) == 0 or step >= max_iter:
            break
        if _move(sums, origin, _OCCUPIED * weight, per_unit, spherical, values) <= tolerance:
            max_iter = step + 1
    cost, own, least, second = 0.0, simd.raw(labels), simd.raw(distances[0]), simd.raw(distances[1])
    for row in range(n):
        share = entry(points.weight, row)
        cost += share * least[row]
        simd.raw(utilities)[own[row]] += share * (second[row] - least[row])
    return cost, step


class Sketch:
    def __init__(self, block: Block, unit: float) -> None:
        n, d = block.X.shape
        size, factor = -(-n // BAND) * BAND, block.aside.get("factor")
        # The block keeps alive what the points describe.
        self.block, self.points, self.unit, self.spherical = block, points_of(block), unit, factor is not None
        self.origin = np.zeros(padded(d))
        self.origin[:d] = block.X[n // 2]
        if factor is not None:
            self.origin *= factor[n // 2]
        self.panel = panel_of(self.points, n, size, self.origin, unit, np.float32)
        self.weight = float(n if block.weight is None else block.weight.sum())
        self.scratch = np.empty((2, size), np.int32), np.empty((2, size), np.float32), np.empty(d)
        self.floor = _RESOLVED * self._run(self.origin[None, :d], 0, 0.0).cost + _LEAST_SQUARE * self.weight

    def seed(self, draws: HostArray) -> HostArray | None:
        weight = padded_weights(self.block, len(self.panel) * LANES)
        picks, cost = choose(panel_trials(self.panel, weight), weight, draws, np.float32)
        return picks if self.floor < cost < np.inf else None

    def lloyd(self, start: HostArray, max_iter: int, tolerance: float) -> Sketched | None:
        found = self._run(start, max_iter, tolerance)
        return found if self.floor < found.cost < np.inf else None

    def _run(self, start: HostArray, max_iter: int, tolerance: float) -> Sketched:
        values, k, width = np.array(start, np.float64, order="C"), len(start), len(self.origin)
        sums, utilities = np.zeros((k, width + DOUBLE_LANES)), np.zeros(k)
        rows = self.points, len(self.block.X), self.panel, self.origin, 1 / self.unit, self.spherical
        model = values, sums, np.empty((k, width), np.float32), new_squares(k)
        cost, n_moves = _run(*rows, self.weight, max_iter, float(tolerance), *model, *self.scratch, utilities)
        return Sketched(values, np.maximum(sums[:, -1], 0), cost, n_moves, utilities)
