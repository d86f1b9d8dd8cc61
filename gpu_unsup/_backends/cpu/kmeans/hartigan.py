"""Hartigan's method: move one row at a time, counting how the move itself shifts both centres.

Taking a row of weight w out of a cluster of weight W saves ``w·W/(W − w)`` times its squared distance, and
putting it in another costs ``w·W/(W + w)`` times that one. So a row may gain by leaving its nearest centre,
and many of Lloyd's fixed points are not fixed here (Telgarsky and Vattani).

The sketch proposes moves for a band of rows at a time, and float64 decides each. Means are about the
sketch's origin and in its unit, and weights are shares of the total.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import Points, read_row, squared_distance
from gpu_unsup._backends.cpu.kmeans.seed import padded_weights
from gpu_unsup._backends.cpu.kmeans.sketch import BAND, band_run, label, measure_band, new_squares
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.protocol import HostArray

_MAX_SWEEPS = 50
# A move must gain more than rounding could feign.
_MARGIN = 1e-9
# A move is proposed unless it loses more than float32 could feign.
_DOUBT = 1 + 1e-4


@helper
def _join(x: Any, weight: float, center: int, sizes: Any, means: Any, centers: Any) -> None:
    """Add a row to a cluster, or with a negative weight take it out. ``centers`` are the rounded means."""
    sizes[center] += weight
    for column in range(0, len(x), LANES):
        at = center * len(x) + column
        mean = simd.load(means, at, LANES)
        mean = simd.fma(simd.load(x, column, LANES) - mean, weight / sizes[center], mean)
        simd.store(means, at, mean)
        simd.store(centers, at, simd.convert(mean, centers))


@inline
def _price(x: Any, weight: float, center: int, sizes: Any, means: Any) -> Any:
    """Return what a unit of weight costs to join a cluster, or with a negative weight, saves by leaving."""
    square = squared_distance((simd.address_of(x, 0), False), 1.0, len(x), means, center, 1.0)
    return square * sizes[center] / (sizes[center] + weight)


@helper
def _propose(squares: Any, sizes: Any, weights: Any, labels: Any, targets: Any) -> Any:
    """Write the cheapest other cluster for each of a register of rows, and return as bits who may gain."""
    own, weight = simd.load(labels, 0, LANES), simd.convert(simd.load(weights, 0, LANES), np.float32)
    saved = least = simd.splat(np.float32(np.inf), LANES)
    target = own
    for center in range(len(sizes)):
        size, home = np.float32(sizes[center]), own == center
        price = (
            simd.load(squares, center * LANES, LANES) * size / (simd.where(home, 0 - weight, weight) + size)
        )
        saved, price = simd.where(home, price, saved), simd.where(home, np.inf, price)
        target, least = simd.where(price < least, center, target), simd.minimum(price, least)
    simd.store(targets, 0, target)
    return simd.bits((least < saved * _DOUBT) & (weight > 0))


@kernel
def _improve(
    points: Points,
    panel: Any,
    origin: Any,
    per_unit: float,
    weights: Any,
    labels: Any,
    sizes: Any,
    means: Any,
    centers: Any,
    squares: Any,
    distances: Any,
    targets: Any,
    rows: Any,
) -> bool:
    """Tell whether any row moved. ``sizes`` start as zeros."""
    k, n_bands, spare, x, latest = len(sizes), len(labels) // BAND, rows[0], rows[1], -1
    label(panel, centers, k, squares, labels, distances[0], distances[1])
    for row in range(len(labels)):
        if weights[row] > 0:
            read_row(points, row, origin, per_unit, spare, x)
            _join(x, weights[row], labels[row], sizes, means, centers)
    for visit in range(_MAX_SWEEPS * n_bands):
        if visit > latest + n_bands:
            break
        top = visit % n_bands * BAND
        measure_band(panel, top, centers, k, squares)
        for block in range(BAND // LANES):
            first, own_squares = top + block * LANES, simd.tail(squares, block * band_run(k))
            left = _propose(own_squares, sizes, simd.tail(weights, first), simd.tail(labels, first), targets)
            while left:
                row = first + simd.lowest_bit(left)
                left &= left - 1
                own, target, w = labels[row], targets[row - first], weights[row]
                if sizes[own] - w <= _MARGIN * sizes[own]:
                    continue
                read_row(points, row, origin, per_unit, spare, x)
                if _price(x, w, target, sizes, means) < _price(x, -w, own, sizes, means) * (1 - _MARGIN):
                    _join(x, -w, own, sizes, means, centers)
                    _join(x, w, target, sizes, means, centers)
                    labels[row], latest = target, visit
    return latest >= 0


def hartigan(sketch: Any, values: HostArray) -> HostArray | None:
    (k, d), origin, size = values.shape, sketch.origin, len(sketch.panel) * LANES
    means, weights = np.zeros((k, len(origin))), padded_weights(sketch.block, size) / sketch.weight
    means[:, :d] = (values - origin[:d]) / sketch.unit
    rows = sketch.points, sketch.panel, origin, 1 / sketch.unit, weights, np.empty(size, np.int32)
    lists = np.empty((2, size), np.float32), np.empty(LANES, np.int32)
    scratch = new_squares(k), *lists, np.empty((2, len(origin)))
    with np.errstate(over="ignore"):
        moved = _improve(*rows, np.zeros(k), means, means.astype(np.float32), *scratch)
    return means[:, :d] * sketch.unit + origin[:d] if moved else None
