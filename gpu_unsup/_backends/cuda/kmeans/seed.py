"""Launch greedy k-means++. The host queues every step, and waits only for the result."""

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.kmeans.pieces import Piece
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import HostArray

TRY_SEEDS = Kernel("kmeans_seed.cu", "try_seeds")
DRAW_SEEDS = Kernel("kmeans_seed.cu", "draw_seeds")

_CHUNK, _SIDE_BY_SIDE = 32, 8


def seed(runtime: Runtime, piece: Piece, draws: HostArray, unit: float) -> HostArray:
    xp, (k, trials), chunks = runtime.xp, draws.shape, blocks(piece.n, _CHUNK)
    weight = xp.zeros(chunks * _CHUNK)
    weight[: piece.n] = 1.0 if piece.weight is None else piece.weight
    weight_subtotals = weight.reshape(chunks, _CHUNK).sum(axis=1)
    on_device = xp.asarray(np.ascontiguousarray(draws, np.float64))
    chosen, winner, subtotals = xp.empty(k, np.int64), xp.empty(1, np.int32), xp.empty((trials, chunks))
    panel = xp.empty((piece.d, trials)), xp.empty((trials, 3))
    # Each step reads the last one's costs and rows while it writes its own.
    buffers = [(xp.empty((trials, piece.n)), xp.empty(trials, np.int64)) for _ in range(2)]
    before = tried = None
    for step in range(k + 1):
        costs, drawn = buffers[step % 2]
        last_step = before, subtotals, tried, winner, chosen[max(step - 1, 0) :]
        this_step = on_device[step] if step < k else None, 1 / unit, drawn, *panel
        runtime.launch(DRAW_SEEDS, trials, 256, piece.rows, weight, weight_subtotals, *last_step, *this_step)
        if step < k:
            arguments = piece.rows, weight, *panel, trials, 1 / unit, before, winner, costs, subtotals
            runtime.launch(TRY_SEEDS, (chunks, blocks(trials, _SIDE_BY_SIDE)), 256, *arguments)
        before, tried = costs, drawn
    indices: HostArray = chosen.get()
    return indices
