"""Merges one at a time. The device decides each, and the host only queues launches."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import Array
from gpu_unsup._backends.protocol.linkage import Ledger

TAKE_TURNS = Kernel("linkage_turns.cu", "take_turns")

THREADS = 256
# One block reads this many values in about the time of a launch, so it takes all the turns itself.
_ONE_BLOCK_VALUES = 1 << 16
# The host looks at the count of merges, and hears Ctrl-C, after this many turns.
_TURNS_PER_LOOK = 512
# As many as the launch bounds keep resident, so that a turn is one wave.
_BLOCKS_PER_MULTIPROCESSOR = 2


def merge_in_turn(
    runtime: Runtime,
    cloud: tuple[Any, ...],
    costs: Array | None,
    ledger: Ledger,
    done: int,
    stop: int,
    limit: float,
) -> int | None:
    """``cloud`` holds the arguments of a ``Cloud``, whose arrays are None beside a matrix of ``costs``."""
    xp, n, d = runtime.xp, len(ledger.size), cloud[2]
    most = _BLOCKS_PER_MULTIPROCESSOR * runtime.card.multiprocessors
    grid = 1 if n * d <= _ONE_BLOCK_VALUES else min(blocks(n, THREADS), most)
    state, scratch = xp.asarray(np.array([done, -1, -1, 0], np.int32)), xp.empty(3 + 4 * grid)
    arguments, now, query = (*cloud, costs, n, *ledger, stop, limit), done, 0
    while query >= 0:
        # A merge takes a turn or a few. Turns after the last do nothing.
        turns = min(_TURNS_PER_LOOK, 2 * (stop - now) + 2)
        launches, each = (1, turns) if grid == 1 else (turns, 1)
        for _ in range(launches):
            runtime.launch(TAKE_TURNS, grid, THREADS, *arguments, each, state, scratch)
        now, query = state.get()[:2].tolist()
    return now if now > done else None
