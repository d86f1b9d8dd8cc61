"""Set up the float32 screen for a set of centres."""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import padded
from gpu_unsup._backends.cpu.kmeans.screen import Screen, error_rate
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.protocol import HostArray

# The median of this many centres is near enough to their middle, and ignores outliers.
_MIDDLE_OF = 15
# An origin this many radii away widens the bounds about a hundredfold.
_LEFT = 10


def screen_for(values: HostArray, unit: float, grouped: bool) -> Screen:
    """Make a screen, still to be packed, whose origin, scale and order suit these centres as they move.

    Only ``grouped`` bounds need neighbours in neighbouring slots.
    """
    (k, d), (shift, radius) = values.shape, _middle(values, unit)
    scale = math.ldexp(1.0, min(1000, -math.frexp(radius)[1]))
    order = np.arange(padded(k), dtype=np.int32)
    order[k:] = 0
    slot = order[:k].copy()
    if grouped:
        points = aligned((k, padded(d)), np.float32)
        with np.errstate(over="ignore"):
            points[:, :d] = (values - shift[:d]) * scale
        _spanning_order(points, np.full(k, np.inf, np.float32), order)
        slot[order[:k]] = np.arange(k)
    size = padded(k) * d
    memory = aligned(size + ((d + 1) // 2 * LANES if 2 * k <= LANES else 0), np.float32)
    panels = memory[:size].reshape(-1, d, LANES), memory[size:].reshape(-1, LANES)
    return Screen(shift, scale, error_rate(d), order, slot, *panels, np.empty((2, padded(k)), np.float32))


def has_been_left(screen: Screen, values: HostArray, unit: float) -> bool:
    """Tell whether the centres are now so far from the screen's origin that it blurs them."""
    shift, radius = _middle(values, unit)
    return bool(np.abs(shift / 2 - screen.shift / 2).max() > _LEFT * radius)


def _middle(values: HostArray, unit: float) -> tuple[HostArray, float]:
    """Return a padded point amid the centres, and half a typical centre's greatest offset from it."""
    shift, scratch = np.empty(padded(values.shape[1])), np.empty((_MIDDLE_OF, LANES))
    return shift, _find_middle(values, -(-len(values) // _MIDDLE_OF), scratch, shift) or unit


@inline
def _median(scratch: Any, count: int) -> Any:
    """Sort each lane of the first rows, and return their middle."""
    width = scratch.shape[1]
    for done in range(1, count):
        carried = simd.load(scratch, done * width, LANES)
        for row in range(done):
            other = simd.load(scratch, row * width, LANES)
            simd.store(scratch, row * width, simd.minimum(other, carried))
            carried = simd.maximum(other, carried)
        simd.store(scratch, done * width, carried)
    return simd.load(scratch, count // 2 * width, LANES)


@kernel
def _find_middle(values: Any, step: int, scratch: Any, shift: Any) -> Any:
    (k, d), width = values.shape, scratch.shape[1]
    count = -(-k // step)
    for column in range(0, d, LANES):
        for row in range(count):
            simd.store(
                scratch, row * width, simd.load_some(values, row * step * d + column, d - column, LANES)
            )
        simd.store(shift, column, _median(scratch, count))
    for row in range(count):
        reach = simd.splat(0.0, LANES)
        for column in range(0, d, LANES):
            c = simd.load_some(values, row * step * d + column, d - column, LANES)
            reach = simd.maximum(simd.absolute(c * 0.5 - simd.load(shift, column, LANES) * 0.5), reach)
        simd.store(scratch, row * width, simd.splat(simd.greatest(reach), LANES))
    return _median(scratch, count)[0]


@kernel
def _spanning_order(points: Any, reach: Any, order: Any) -> None:
    """Sort ``order`` as Prim's algorithm visits the points, which finishes a clump before it leaves."""
    k, width = points.shape
    for done in range(1, k):
        last, nearest = order[done - 1] * width, done
        for at in range(done, k):
            squares, other = simd.splat(np.float32(0), LANES), order[at] * width
            for column in range(0, width, LANES):
                gap = simd.load(points, other + column, LANES) - simd.load(points, last + column, LANES)
                squares = simd.fma(gap, gap, squares)
            reach[at] = min(reach[at], simd.total(squares))
            if reach[at] < reach[nearest]:
                nearest = at
        order[done], order[nearest] = order[nearest], order[done]
        reach[nearest] = reach[done]
