"""The whole linkage of a small matrix in one call, since Python's part would take longer than the merges."""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.linkage.matrix import AHEAD, Matrix, merge_matrix
from gpu_unsup._backends.cpu.linkage.numbering import number_merges
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linkage import WARD, Ledger


@kernel
def _link(method: int, costs: Any, reals: Any, wholes: Any, pairs: Any, matrix: Any) -> None:
    """``reals`` and ``wholes`` are zeros, from which the ledger and the other tables are cut."""
    n = len(matrix) + 1
    nearest, checked, changed = wholes[:n], wholes[n : 2 * n], wholes[2 * n : 3 * n]
    ledger = Ledger(reals[0], nearest, reals[1], checked, changed, pairs, reals[2])
    matches, live = wholes[3 * n : 5 * n], wholes[5 * n :]
    for slot in range(n):
        ledger.size[slot], nearest[slot], checked[slot], live[slot] = 1, slot, -1, slot
    # Numba would compile the loop once more for a literal 0.
    merge_matrix(Matrix(method, costs, live), ledger, matches, int(np.int64(0)), n - 1, np.inf)
    number_merges(pairs, matches, matrix)
    height = 0.0
    for at in range(n - 1):
        # The merges are in order, but rounding can leave a reducible method's below the one before.
        height = max(ledger.heights[at], height if method <= WARD else 0.0)
        matrix[at, 2] = math.sqrt(height) if method >= WARD else height


def link_at_once(method: int, costs: HostArray, n: int) -> HostArray:
    matrix, pairs = np.empty((n - 1, 4)), np.empty((n - 1, 2), np.int64)
    _link(method, costs, np.zeros((3, n)), np.zeros(6 * n + AHEAD, np.int64), pairs, matrix)
    return matrix
