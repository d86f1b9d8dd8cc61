"""What both labelling kernels do with a batch of rows: screen them in float32, and settle them in float64."""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline
from gpu_unsup._backends.cpu.kmeans.points import Points, entry, padded, squared_distance
from gpu_unsup._backends.cpu.kmeans.screen import FAR, RUN, Screen
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import locate
from gpu_unsup._backends.cpu.tile import DOT, aligned, tile

# Factors that round a float32 bound outwards.
UP, DOWN = 1 + 2.0**-22, 1 - 2.0**-22


class Plan(NamedTuple):
    batch: int
    n_groups: int
    blocks_per_group: int


class Scratch(NamedTuple):
    """One task's memory. ``numbers`` and ``indices`` are each several lists, a little longer than a batch."""

    rows: Any
    numbers: Any
    indices: Any
    spare: Any


def scratch_for(plan: Plan, d: int) -> Scratch:
    # A row shorter than a register spills into the next, which is written after it. Columns may be read
    # in pairs.
    width, length = d + d % 2 if d < LANES else padded(d), max(plan.batch, plan.n_groups) + RUN
    lists = np.empty((5, length), np.float32), np.empty((6, length), np.int32)
    return Scratch(aligned((plan.batch + RUN, width), np.float32, np.empty), *lists, np.empty(d))


@inline
def count_up(out: Any, first: int, count: int) -> None:
    for at in range(0, count, LANES):
        simd.store(out, at, simd.iota(LANES) + (first + at))


@helper
def settle(
    points: Points,
    row: int,
    values: Any,
    per_unit: float,
    screen: Screen,
    scratch: Scratch,
    place: int,
    upper: float,
    lower: Any,
    plan: Plan,
) -> int:
    """Find a row's nearest centre by exact distances to all not ruled out, or -1 if it is not finite.

    The row is at ``place`` in the scratch. ``lower`` has a bound for each group, a batch apart.
    """
    k, d = values.shape
    handle, factor = locate(points.source, row, scratch.spare), entry(points.factor, row)
    x, norm = simd.tail(scratch.rows, place * scratch.rows.shape[1]), scratch.numbers[0, place]
    limit = np.float32(upper * upper * UP - norm * (1 - screen.gamma) * DOWN if norm <= FAR else np.inf)
    best, label = np.inf, -1
    for block in range(screen.panel.shape[0]):
        if lower[block // plan.blocks_per_group * plan.batch] > upper:
            continue
        dots = tile(DOT, x, simd.iota(1), screen.panel, block * d * LANES, 0, d, 1)[0]
        too_far = simd.bits(dots + simd.load(screen.norms, block * LANES, LANES) > limit)
        candidates = ~too_far & ((1 << min(LANES, k - block * LANES)) - 1)
        while candidates:
            center = screen.order[block * LANES + simd.lowest_bit(candidates)]
            candidates &= candidates - 1
            square = squared_distance(handle, factor, d, values, center, per_unit)
            if square < best or (square == best and center < label):
                best, label = square, center
    return label
