"""``LinkageOps`` on the CPU."""

import numpy as np

from gpu_unsup._backends.cpu.linkage.boruvka import span_matrix as span_matrix
from gpu_unsup._backends.cpu.linkage.condensed import fold_rows, measure_pairs
from gpu_unsup._backends.cpu.linkage.few import link_at_once
from gpu_unsup._backends.cpu.linkage.leaf_order import order_leaves as order_leaves
from gpu_unsup._backends.cpu.linkage.matrix import merge_matrix, new_matrix
from gpu_unsup._backends.cpu.linkage.numbering import lift as lift
from gpu_unsup._backends.cpu.linkage.numbering import number as number
from gpu_unsup._backends.cpu.linkage.numbering import only_copies as only_copies
from gpu_unsup._backends.cpu.linkage.ordering import arrange
from gpu_unsup._backends.cpu.linkage.points import CpuPoints
from gpu_unsup._backends.cpu.memory import available_bytes
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linkage import COMPLETE, Clusters, Ledger, Points

# A block stays in the last-level cache until it is folded.
block_side = 1024

_MATRIX_BYTES = 10**9
# Folding one distance, as a count of arithmetic operations.
_FOLD_WORK = 60
# Up to this many pairs times columns, one thread has measured them before blocks would be shared out,
_FEW_VALUES = 1e7
# where writing a pair counts as this many columns more.
_PAIR_COLUMNS = 8
# Up to this many clusters, merging is too brief to report on or to interrupt.
_FEW_CLUSTERS = 1000


def matrix_budget() -> int:
    return min(_MATRIX_BYTES, available_bytes() // 2)


def spatial_order(points: HostArray) -> HostArray:
    return arrange(points, np.arange(len(points)))


def points(method: int, form: int, points: HostArray, ledger: Ledger) -> Points:
    return CpuPoints(method, form, points, ledger)


class _CpuMatrix:
    def __init__(self, method: int, costs: HostArray, ledger: Ledger) -> None:
        self._matrix, self._ledger = new_matrix(method, costs, len(ledger.size)), ledger

    def rounds(self, n_left: int) -> None:
        return None

    def merge_in_turn(self, done: int, stop: int, limit: float) -> int | None:
        if self._ledger.cost.min() > limit:
            return None
        matches = np.empty(2 * len(self._ledger.size), np.int64)
        return merge_matrix(self._matrix, self._ledger, matches, done, stop, limit)


def matrix(method: int, costs: HostArray, ledger: Ledger) -> Clusters:
    return _CpuMatrix(method, costs, ledger)


def measure_few(form: int, points: HostArray) -> HostArray | None:
    n, d = points.shape
    return measure_pairs(form, points) if n * n / 2 * (d + _PAIR_COLUMNS) <= _FEW_VALUES else None


def link_few(method: int, costs: HostArray, n: int) -> HostArray | None:
    return link_at_once(method, costs, n) if n <= _FEW_CLUSTERS else None


def fold(
    method: int, block: HostArray, top: int, left: int, bounds: HostArray, shares: HostArray, costs: HostArray
) -> None:
    height, width = block.shape
    first, last = (int(edge) for edge in bounds.searchsorted((top, top + height - 1), side="right") - 1)
    owners = bounds.searchsorted(np.arange(left, left + width), side="right") - 1

    def fold_span(start: int, stop: int) -> None:
        fold_rows(
            method == COMPLETE, block, top, left, (first + start, first + stop), bounds, owners, shares, costs
        )

    run_spans(fold_span, last + 1 - first, _FOLD_WORK * block.size / (last + 1 - first))
