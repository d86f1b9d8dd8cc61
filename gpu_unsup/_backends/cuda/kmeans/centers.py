"""Centres on the device, and how they move."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.kmeans.sums import Sums, join
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import Array, HostArray
from gpu_unsup._backends.protocol.kmeans import Movement

MOVE_TO_MEANS = Kernel("kmeans_sums.cu", "move_to_means")
MEASURE_TRAVEL = Kernel("kmeans_motion.cu", "measure_travel")
SUM_UP_MOTION = Kernel("kmeans_motion.cu", "sum_up_motion")

# The frame comes from this many values, of at least 5 and at most 64 centres: under a millisecond.
_FRAME_VALUES = 1 << 16


class Frame(NamedTuple):
    """Screens see ``(x - origin) * scale``. A poor frame costs time, never accuracy.

    A typical centre's largest coordinate comes out near 1, the middle of the range of float16.
    """

    origin: Array
    scale: float
    per_unit: float
    anchor: int


@dataclass(frozen=True)
class CudaCenters:
    values: Array
    sizes: Array
    frame: Frame
    totals: Sums | None
    travel: Array
    """How far each centre has come since the step that gave its sums, in the frame."""
    drift: Array
    forms: dict[str, Any] = field(default_factory=dict)
    """The centres in other layouts, made when first needed and shared by all blocks."""

    @property
    def k(self) -> int:
        return int(self.values.shape[0])


def _frame(runtime: Runtime, values: HostArray, unit: float) -> Frame:
    """Take medians, so that a few far centres do not cost the rest their precision."""
    k, d = values.shape
    sample = values[:: blocks(k, max(5, min(64, _FRAME_VALUES // d)))]
    middle = (len(sample) - 1) // 2
    origin = np.partition(sample, middle, axis=0)[middle]
    with np.errstate(over="ignore"):
        spreads = np.sort(np.abs(sample - origin).max(axis=1))
    spreads = spreads[(spreads > 0) & (spreads < np.inf)]
    exponent = math.frexp(spreads[(len(spreads) - 1) // 2] if len(spreads) else unit)[1]
    anchor = math.frexp(unit)[1] - 1
    # Within these limits both scales, and their ratio, are ordinary float64 numbers.
    exponent = max(-1000, anchor - 400, min(exponent, anchor + 400, 1000))
    return Frame(runtime.xp.asarray(origin), math.ldexp(1, -exponent), 1 / unit, anchor)


def prepare(runtime: Runtime, values: HostArray, unit: float) -> CudaCenters:
    xp, (k, d) = runtime.xp, values.shape
    if k * (d + 1) >= 2**31:
        raise ValueError(f"The GPU takes under 2**31 values of centres, not {k:,} x {d:,}. Use device='cpu'.")
    values, still = np.ascontiguousarray(values, np.float64), xp.zeros(k, np.float32)
    return CudaCenters(xp.asarray(values), xp.zeros(k), _frame(runtime, values, unit), None, still, still)


def _threads(d: int) -> int:
    return min(256, 32 * blocks(d, 32))


def _moved(
    runtime: Runtime, old: CudaCenters, values: Array, sizes: Array, totals: Sums | None, sums: Sums | None
) -> tuple[CudaCenters, Array]:
    """Return the centres at ``values``. With new ``sums`` their travel starts afresh, and is reported."""
    xp, (k, d), frame = runtime.xp, values.shape, old.frame
    travel, drift = xp.empty(k, np.float32), xp.empty(k, np.float32)
    squares, movement = xp.empty(k), xp.empty(4)
    travelled, words = (old.travel, None) if sums is None else (None, sums.words)
    arguments = old.values, values, d, frame.per_unit, frame.scale, travelled, travel, squares
    runtime.launch(MEASURE_TRAVEL, k, _threads(d), *arguments)
    runtime.launch(SUM_UP_MOTION, 1, _threads(k), travel, squares, sizes, k, words, drift, movement)
    return CudaCenters(values, sizes, frame, totals, travel, drift), movement


def update(runtime: Runtime, old: CudaCenters, sums: Sums, spherical: bool) -> tuple[CudaCenters, Movement]:
    xp, (k, d) = runtime.xp, old.values.shape
    totals, values, sizes = join(runtime, sums, old.totals), xp.empty((k, d)), xp.empty(k)
    anchor, base, limbs = totals.window
    arguments = totals.words, limbs, base, anchor, d, spherical, old.values, values, sizes
    runtime.launch(MOVE_TO_MEANS, k, _threads(d), *arguments)
    centers, movement = _moved(runtime, old, values, sizes, totals, sums)
    changed, shift, empty, invalid = movement.get().tolist()
    return centers, Movement(int(changed), shift, int(empty), int(invalid))


def replace(runtime: Runtime, old: CudaCenters, values: HostArray) -> CudaCenters:
    on_device = runtime.xp.asarray(np.ascontiguousarray(values, np.float64))
    return _moved(runtime, old, on_device, old.sizes, old.totals, None)[0]
