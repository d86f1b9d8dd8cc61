"""``LinkageOps`` on CUDA."""

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.linkage.points import CudaPoints
from gpu_unsup._backends.cuda.linkage.turns import THREADS, merge_in_turn
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import Array
from gpu_unsup._backends.protocol.linkage import Clusters, Ledger, Points, Rounds

SEARCH_MATRIX = Kernel("linkage_matrix.cu", "search_matrix")
JOIN_MATRIX = Kernel("linkage_matrix.cu", "join_matrix")
FOLD_BLOCK = Kernel("linkage_matrix.cu", "fold_block")

# The share of free memory that a matrix may take.
_MATRIX_SHARE = 0.5
# The narrowest tile of a search. Order inside it does not matter.
_LEAF = 64
# Enough points to tell a wide column from a narrow one.
_SAMPLE = 16


class _CudaMatrix:
    def __init__(self, runtime: Runtime, method: int, costs: Array, ledger: Ledger) -> None:
        self._runtime, self._method, self._costs, self._ledger = runtime, method, costs, ledger

    def rounds(self, n_left: int) -> Rounds:
        return self

    def search(self, slots: Array) -> None:
        ledger, live = self._ledger, self._runtime.xp.flatnonzero(self._ledger.size)
        arguments = self._costs, len(ledger.size), live, len(live), slots, ledger.nearest, ledger.cost
        self._runtime.launch(SEARCH_MATRIX, len(slots), THREADS, *arguments)

    def join(self, kept: Array, emptied: Array) -> None:
        xp, size = self._runtime.xp, self._ledger.size
        mate, survives = xp.full(len(size), -1), size > 0
        mate[kept], survives[emptied] = emptied, False
        survivors = xp.flatnonzero(survives)
        arguments = self._method, self._costs, len(size), size, survivors, len(survivors), mate, kept
        self._runtime.launch(JOIN_MATRIX, len(kept), THREADS, *arguments)

    def merge_in_turn(self, done: int, stop: int, limit: float) -> int | None:
        # An entry of a column takes as long to read as this many values side by side.
        no_cloud = self._method, 0, 8, *[None] * 6
        return merge_in_turn(self._runtime, no_cloud, self._costs, self._ledger, done, stop, limit)


class CudaLinkage:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def block_side(self) -> int:
        """A block takes about a millisecond, or a thirtieth of the free memory."""
        return max(_LEAF, min(8192, int((self._runtime.free_memory() / 256) ** 0.5)))

    def matrix_budget(self) -> int:
        return int(self._runtime.free_memory() * _MATRIX_SHARE)

    def spatial_order(self, points: Array) -> Array:
        """Order the points as the leaves of a k-d tree, sorting all the runs of one level at once."""
        xp, n = self._runtime.xp, len(points)
        size = 1 << (n - 1).bit_length()
        # Indices from n on are padding, and stay at the end.
        order = xp.arange(size)
        while size > _LEAF:
            runs = order.reshape(-1, size)
            rows = xp.minimum(runs, n - 1)
            columns = points[rows[:, :: size // _SAMPLE]].var(axis=1).argmax(axis=1)
            keys = xp.where(runs < n, points[rows, columns[:, None]], np.inf)
            order, size = xp.take_along_axis(runs, xp.argsort(keys, axis=1), 1).ravel(), size // 2
        return order[:n]

    def points(self, method: int, form: int, points: Array, ledger: Ledger) -> Points:
        return CudaPoints(self._runtime, method, form, points, ledger)

    def matrix(self, method: int, costs: Array, ledger: Ledger) -> Clusters:
        return _CudaMatrix(self._runtime, method, costs, ledger)

    def measure_few(self, form: int, points: Array) -> None:
        return None

    def link_few(self, method: int, costs: Array, n: int) -> None:
        return None

    def fold(
        self, method: int, block: Array, top: int, left: int, bounds: Array, shares: Array, costs: Array
    ) -> None:
        xp, (height, width) = self._runtime.xp, block.shape
        owners = [
            xp.searchsorted(bounds, xp.arange(first, first + count), side="right") - 1
            for first, count in ((top, height), (left, width))
        ]
        arguments = method, block, height, width, *owners, shares[top:], shares[left:], len(bounds) - 1, costs
        self._runtime.launch(FOLD_BLOCK, (blocks(width, THREADS), height), THREADS, *arguments)
