"""Clusters held as points on the device."""

import math
from functools import cached_property

import numpy as np

from gpu_unsup._backends.cuda import tiles
from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.linkage.turns import THREADS, merge_in_turn
from gpu_unsup._backends.cuda.runtime import WARP, Runtime, blocks
from gpu_unsup._backends.protocol import Array
from gpu_unsup._backends.protocol.distances import MANHATTAN
from gpu_unsup._backends.protocol.linkage import SINGLE, WARD, Ledger, Rounds

_FILE = "linkage_search.cu"
_TERMS = "Product", *tiles.TERMS.values()
PACK_CENTRES = Kernel(_FILE, "pack_centres")
BOUND_TILES = Kernel(_FILE, "bound_tiles")
JOIN_POINTS = Kernel(_FILE, "join_points")
JOIN_IN_ORDER = Kernel(_FILE, "join_in_order")
TENSOR_SEARCH = Kernel(_FILE, "search_points", ["TensorScreen"], least_capability=80)
PLAIN_SEARCH = Kernel(_FILE, "search_points", [f"PlainScreen<{term}>" for term in _TERMS])

# A typical centre's largest value is scaled to about this power of two: float16 then holds values a
# thousand times larger and a hundred thousand times smaller.
_TYPICAL_EXPONENT = 4
# Rows whose median is the screen's origin. One far row would drag a mean away from all the others.
_ORIGIN_SAMPLE = 255
# Looking this far past a limit costs little, and leaves a lower bound that spares later searches.
_OVERREACH = 4
# The products in one launch, about 0.2 s on a large card, after which Ctrl-C is heard.
_LAUNCH_WORK = 1.6e13
# A launch has at least this many blocks for each multiprocessor, so that its tail is short.
_WAVES = 8


def _choose_screen(runtime: Runtime, form: int) -> tuple[Kernel, tiles.Tile]:
    if form < MANHATTAN and runtime.tensor_cores:
        return TENSOR_SEARCH["TensorScreen"], tiles.NARROW
    # This screen keeps its stage in static shared memory.
    term = tiles.TERMS.get(form, "Product")
    return PLAIN_SEARCH[f"PlainScreen<{term}>"], tiles.PLAIN._replace(shared_bytes=0)


class CudaPoints:
    def __init__(self, runtime: Runtime, method: int, form: int, points: Array, ledger: Ledger) -> None:
        xp, (n, d) = runtime.xp, points.shape
        self._runtime, self._ledger, self._method, self._form, self._d = runtime, ledger, method, form, d
        # In single linkage no centre moves.
        self._high, self._low = points if method == SINGLE else points.copy(), xp.zeros((n, d))
        self._weight = 1 / ledger.size if method == WARD else xp.ones(n)
        self._group, self.shares = xp.arange(n), xp.ones(n)
        centres = self._high, self._low, self._weight
        self._cloud = method, form, d, points, *centres, self.shares, xp.full(n, -1)
        self._depth = tiles.padded_depth(d)

    def rounds(self, n_left: int) -> Rounds:
        return self

    def regroup(self, groups: Array) -> None:
        self._group = groups

    def join(self, kept: Array, emptied: Array) -> None:
        grid = blocks(len(kept) * WARP, THREADS)
        self._runtime.launch(
            JOIN_POINTS, grid, THREADS, *self._cloud, self._ledger.size, kept, emptied, len(kept)
        )

    def join_in_order(self, kept: Array, emptied: Array) -> None:
        self._runtime.launch(
            JOIN_IN_ORDER, 1, WARP, *self._cloud, self._ledger.size, kept, emptied, len(kept)
        )

    def merge_in_turn(self, done: int, stop: int, limit: float) -> int | None:
        if self._method < WARD:
            # One thread would measure all the pairs of two clusters' members.
            return None
        return merge_in_turn(self._runtime, self._cloud, None, self._ledger, done, stop, limit)

    @cached_property
    def _frame(self) -> tuple[Array, float]:
        """The screen's origin and scale."""
        xp = self._runtime.xp
        sample = self._high[:: len(self._high) // _ORIGIN_SAMPLE + 1]
        shift = xp.sort(sample, axis=0)[len(sample) // 2].copy()
        typical = float(xp.sort(xp.abs(sample - shift).max(axis=1))[len(sample) // 2])
        return shift, 2.0 ** min(_TYPICAL_EXPONENT - math.frexp(typical)[1], 1000)

    def _pack(self, slots: Array, height: int, factor: float) -> tuple[Array, Array, Array]:
        """Return the screen's rows for these slots, their records, and the box of each tile of them."""
        runtime, xp, d, count = self._runtime, self._runtime.xp, self._d, len(slots)
        n_tiles = blocks(count, height)
        padded = n_tiles * height
        values, records = xp.empty((padded, self._depth), np.float16), xp.empty((padded, 4), np.float32)
        boxes = xp.empty((2, d + 1, n_tiles))
        centres = self._form, d, self._high, self._low, self._weight, self._group, *self._frame
        out = padded, factor, self._depth, values, records
        runtime.launch(PACK_CENTRES, blocks(padded * WARP, THREADS), THREADS, *centres, slots, count, *out)
        grid = blocks(n_tiles * (d + 1), THREADS)
        runtime.launch(
            BOUND_TILES, grid, THREADS, d, self._high, self._group, slots, count, height, n_tiles, boxes
        )
        return values, records, boxes

    def search(self, slots: Array, limits: Array | None = None) -> None:
        if not len(slots):
            return
        runtime, xp, ledger = self._runtime, self._runtime.xp, self._ledger
        (kernel, tile), live = _choose_screen(runtime, self._form), xp.flatnonzero(ledger.size)
        ledger.cost[slots] = np.inf if limits is None else _OVERREACH * limits
        queries = *self._pack(slots, tile.rows, -2 if self._form < MANHATTAN else 1), len(slots)
        candidates = *self._pack(live, tile.columns, 1), blocks(len(live), tile.columns)
        homes = xp.searchsorted(live, slots)
        arguments = *self._cloud, self._frame[1], self._depth, *queries, *candidates, homes
        n_blocks, block_work = blocks(len(slots), tile.rows), tile.rows * len(live) * self._depth
        size = max(_WAVES * runtime.card.multiprocessors, int(_LAUNCH_WORK / block_work))
        for first in range(0, n_blocks, size):
            if first:
                ledger.cost[:1].get()
            grid, results = min(size, n_blocks - first), (ledger.nearest, ledger.cost)
            runtime.launch(kernel, grid, tile.threads, *arguments, first, *results, shared=tile.shared_bytes)
