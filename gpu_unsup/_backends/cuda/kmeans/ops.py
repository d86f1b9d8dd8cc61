"""The k-means protocol on CUDA: chooses among the fused pass, the float16 screen and the sparse kernels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.kmeans import centers as moving
from gpu_unsup._backends.cuda.kmeans import fused, screen, sparse, sums
from gpu_unsup._backends.cuda.kmeans.centers import CudaCenters
from gpu_unsup._backends.cuda.kmeans.pieces import MAX_HEIGHT, Piece, cut, part, whole
from gpu_unsup._backends.cuda.kmeans.seed import seed
from gpu_unsup._backends.cuda.kmeans.sums import Sums, Window
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import Array, Block, HostArray, is_sparse
from gpu_unsup._backends.protocol.kmeans import Movement

OWN_DISTANCE = Kernel("kmeans_settle.cu", "own_distance")
RUNNER_UP = Kernel("kmeans_settle.cu", "runner_up")

# A piece with this much scratch memory fills the card for long enough to hide its launches.
_SCRATCH_BYTES = 1 << 30
# What the protocol allows a state beyond the block's size, less a label, a lead and a summed label.
_SPARE_ROW_BYTES = 48 - 12


@dataclass(frozen=True)
class State:
    labels: Array
    leads: Array
    """How much nearer each row is to its own centre than to any other, at least, in the frame."""
    summed: Array | None
    """The labels that the sums so far reflect. The fused pass sums as it labels, and needs none."""
    packed: screen.PackedRows | None
    window: Window
    height: int


def _is_fused(piece: Piece, centers: CudaCenters) -> bool:
    return not is_sparse(piece.rows.X) and fused.suits(centers.k, piece.d)


class CudaKMeans:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.xp = runtime, runtime.xp

    def prepare(self, values: HostArray, unit: float) -> CudaCenters:
        return moving.prepare(self.runtime, values, unit)

    def update(self, centers: Any, sums: Sums, spherical: bool) -> tuple[CudaCenters, Movement]:
        return moving.update(self.runtime, centers, sums, spherical)

    def replace(self, centers: Any, values: HostArray) -> CudaCenters:
        return moving.replace(self.runtime, centers, values)

    def merge(self, first: Sums, second: Sums) -> Sums:
        return sums.join(self.runtime, first, second)

    def label_totals(self, labels: Array, values: Array, k: int) -> HostArray:
        return sums.label_totals(self.runtime, labels, values, k)

    def seed(self, block: Block, draws: HostArray, unit: float) -> HostArray:
        return seed(self.runtime, whole(block), draws, unit)

    def _height(self, rows: Piece, centers: CudaCenters, packed: bool) -> int:
        """Return the rows to label at a time, whose scratch fits in a quarter of what is free."""
        if is_sparse(rows.rows.X) or _is_fused(rows, centers):
            return MAX_HEIGHT
        row_bytes = screen.SCRATCH_BYTES + (0 if packed else screen.packed_bytes(rows.d))
        return max(1, min(MAX_HEIGHT, min(_SCRATCH_BYTES, self.runtime.free_memory() // 4) // row_bytes))

    def _start(self, rows: Piece, centers: CudaCenters, lean: bool) -> State:
        xp, X = self.xp, rows.rows.X
        window = sums.find_window(self.runtime, rows, centers.k, centers.frame.anchor)
        labels, leads = xp.full(rows.n, -1, np.int32), xp.empty(rows.n, np.float32)
        summed = packed = None
        if not _is_fused(rows, centers):
            summed, size = labels.copy(), screen.packed_bytes(rows.d)
            allowed = not (lean or is_sparse(X)) and size <= rows.d * X.dtype.itemsize + _SPARE_ROW_BYTES
            if allowed and rows.n * size <= self.runtime.free_memory() // 2:
                packed = screen.pack(self.runtime, rows, centers.frame)
        return State(labels, leads, summed, packed, window, self._height(rows, centers, packed is not None))

    def _label(
        self,
        piece: Piece,
        centers: CudaCenters,
        labels: Array,
        leads: Array | None,
        kept: screen.PackedRows | None,
    ) -> None:
        if is_sparse(piece.rows.X):
            sparse.label(self.runtime, piece, centers, labels, leads)
        elif _is_fused(piece, centers):
            fused.step(self.runtime, piece, centers, labels, leads, None)
        elif kept is None:
            packed = screen.pack(self.runtime, piece, centers.frame)
            screen.label(self.runtime, piece, packed, centers, labels, leads)
        else:
            packed = screen.PackedRows(kept.values[piece.span], kept.measures[piece.span])
            screen.label(self.runtime, piece, packed, centers, labels, leads)

    def _post(
        self, rows: Piece, labels: Array, summed: Array | None, centers: CudaCenters, window: Window
    ) -> Sums:
        parts = (
            sums.post(self.runtime, piece, labels[piece.span], part(summed, piece.span), centers.k, window)
            for piece in cut(rows)
        )
        return reduce(self.merge, parts)

    def _fused_step(self, piece: Piece, state: State, centers: CudaCenters) -> Sums:
        moves = sums.new_sums(self.runtime, state.window, centers.k, piece.d)
        fused.step(self.runtime, piece, centers, state.labels[piece.span], state.leads[piece.span], moves)
        return moves

    def lloyd_step(self, block: Block, state: Any, centers: Any, lean: bool) -> tuple[Sums, State]:
        rows = whole(block)
        state = state or self._start(rows, centers, lean)
        if _is_fused(rows, centers):
            return reduce(self.merge, (self._fused_step(piece, state, centers) for piece in cut(rows))), state
        for piece in cut(rows, state.height):
            self._label(piece, centers, state.labels[piece.span], state.leads[piece.span], state.packed)
        return self._post(rows, state.labels, state.summed, centers, state.window), state

    def cluster_sums(self, block: Block, labels: Array, centers: Any) -> Sums:
        rows = whole(block)
        window = sums.find_window(self.runtime, rows, centers.k, centers.frame.anchor)
        return self._post(rows, labels, None, centers, window)

    def nearest(self, block: Block, centers: Any) -> Array:
        rows = whole(block)
        labels = self.xp.empty(rows.n, np.int32)
        for piece in cut(rows, self._height(rows, centers, packed=False)):
            self._label(piece, centers, labels[piece.span], None, None)
        return labels

    def assigned_distances(self, block: Block, labels: Array, centers: Any) -> Array:
        rows = whole(block)
        out = self.xp.empty(rows.n)
        if block.sparse:
            sparse.launch(self.runtime, sparse.OWN_DISTANCE, 1, rows, centers, labels, out)
        else:
            # Four loads in flight for each lane, and at least a 32-byte sector for each row.
            width = rows.width if rows.d > 64 else max(rows.width // 4, 1)
            arguments = rows.rows, centers.values, centers.frame.per_unit, labels, width, out
            self.runtime.launch(OWN_DISTANCE, blocks(rows.n * width, 256), 256, *arguments)
        return out

    def spreads(self, block: Block, labels: Array, centers: Any) -> HostArray:
        xp, squares = self.xp, self.assigned_distances(block, labels, centers)
        if not float(squares.max()) < np.inf:
            return np.full((3, centers.k), np.nan)
        weight = xp.ones_like(squares) if block.weight is None else block.weight
        terms = weight, weight * squares, weight * xp.sqrt(squares)
        return np.array([self.label_totals(labels, term, centers.k) for term in terms])

    def runner_up_distances(self, block: Block, labels: Array, centers: Any) -> Array:
        out = self.xp.empty(block.X.shape[0])
        for piece in cut(whole(block)):
            rest = labels[piece.span], out[piece.span]
            if block.sparse:
                sparse.launch(self.runtime, sparse.RUNNER_UP, 32, piece, centers, *rest)
            else:
                arguments = piece.rows, centers.values, centers.k, centers.frame.per_unit, *rest
                self.runtime.launch(RUNNER_UP, blocks(piece.n, 64), 256, *arguments)
        return out

    def center_distances(self, block: Block, centers: Any, dtype: Any) -> Array:
        out = self.xp.empty((block.X.shape[0], centers.k), dtype)
        sparse.launch(self.runtime, sparse.DISTANCES[dtype], centers.k, whole(block), centers, out)
        return out
