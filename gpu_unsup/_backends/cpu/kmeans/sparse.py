"""K-means kernels for CSR rows, whose work follows the stored values.

Products with all centres come from a table with one row for each column of X. They give
``|x|² + |c|² − 2x·c``, which cancels for close pairs. The exact form is the sum of ``(x − c)²`` over the
stored columns, plus the centre's squares in the others: its whole norm less its stored part, both in
double-double arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import entry, points_aside
from gpu_unsup._backends.cpu.kmeans.screen import TINY
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.cpu.twofold import two_product, two_sum
from gpu_unsup._backends.protocol import Block, HostArray

# Centres that one pass over a row's values serves.
_RUN = 2 * LANES
# Table rows are asked for this many values ahead.
_LOOK_AHEAD = 12
# The expanded form is trusted while it keeps this share of the norms, which leaves it about 11 digits.
_CANCELLED = 1e-3


class Csr(NamedTuple):
    data: Any
    indices: Any
    indptr: Any
    factor: int
    weight: int


class Table(NamedTuple):
    """Centres, with their transpose and the high and low parts of their squared norms in the unit."""

    values: Any
    per_unit: float
    by_column: Any
    norms: Any


def csr_of(block: Block) -> Csr:
    data, indices, indptr = map(np.ascontiguousarray, (block.X.data, block.X.indices, block.X.indptr))
    return Csr(data, indices, indptr, *points_aside(block))


@kernel
def _fill(table: Table, first: int, last: int) -> None:
    values, by_column = table.values, table.by_column
    for column in range(values.shape[1]):
        for center in range(first, last):
            c = values[center, column] * table.per_unit
            if len(by_column):
                by_column[column, center] = c
            table.norms[center, 0], error = two_sum(table.norms[center, 0], c * c)
            table.norms[center, 1] += error


def table_of(values: HostArray, unit: float, dtype: Any, products: bool = True) -> Table:
    k, d = values.shape
    by_column = aligned((d if products else 0, -(-k // _RUN) * _RUN), dtype)
    table = Table(values, 1 / unit, by_column, np.zeros((k, 2)))
    run_spans(lambda first, last: _fill(table, first, last), k, 100 * d, 16)
    return table


@inline
def _products(X: Csr, row: int, table: Table, out: Any) -> float:
    """Write a row's products with all centres, and return its squared norm."""
    data, indices, width = simd.raw(X.data), simd.raw(X.indices), table.by_column.shape[1]
    factor, last, norm = entry(X.factor, row), len(X.indices) - 1, 0.0
    for first in range(0, width, _RUN):
        sums, norm = simd.convert(simd.splat(0.0, _RUN), out), 0.0
        for at in range(X.indptr[row], X.indptr[row + 1]):
            ahead = indices[min(at + _LOOK_AHEAD, last)] * width
            for line in range(first, first + _RUN, 64 // out.itemsize):
                simd.prefetch(simd.address_of(table.by_column, ahead + line))
            x = data[at] * factor * table.per_unit
            sums = simd.fma(simd.load(table.by_column, indices[at] * width + first, _RUN), x, sums)
            norm += x * x
        simd.store(out, first, sums)
    return norm


@helper
def _exact(X: Csr, row: int, table: Table, center: int) -> float:
    data, indices, values = simd.raw(X.data), simd.raw(X.indices), simd.raw(table.values[center])
    factor, stored, high, low = entry(X.factor, row), 0.0, 0.0, 0.0
    for at in range(X.indptr[row], X.indptr[row + 1]):
        c = values[indices[at]]
        gap = (data[at] * factor - c) * table.per_unit
        stored += gap * gap
        c *= table.per_unit
        high, error = two_sum(high, c * c)
        low += error
    return stored + max(0.0, (table.norms[center, 0] - high) + (table.norms[center, 1] - low))


@kernel
def assign(
    X: Csr, start: int, stop: int, table: Table, lengths: Any, dots: Any, lower: Any, labels: Any
) -> int:
    """Label rows by a float32 screen and exact distances to what it leaves. Count those that are not finite.

    A product of m values is off by under ``(m + 4)·2**-24·|x|·|c|``, or by what underflow loses.
    """
    invalid = 0
    for row in range(start, stop):
        norm = _products(X, row, table, dots)
        rate = (X.indptr[row + 1] - X.indptr[row] + 4) * 2.0**-22
        blur, upper, likeliest = rate * np.sqrt(norm), np.inf, 0
        for center in range(len(lengths)):
            both = norm + table.norms[center, 0]
            square = both - 2.0 * dots[center]
            error = blur * lengths[center] + both * 2.0**-36 + TINY
            lower[center] = square - error if abs(square) < np.inf else 0.0
            if abs(square) < np.inf and square + error < upper:
                upper, likeliest = square + error, center
        rivals = 0
        for center in range(len(lengths)):
            rivals += lower[center] <= upper
        if rivals > 1 or upper == np.inf:
            best, likeliest = np.inf, -1
            for center in range(len(lengths)):
                square = _exact(X, row, table, center) if lower[center] <= upper else np.inf
                if square < best:
                    best, likeliest = square, center
        labels[row] = likeliest
        invalid += likeliest < 0
    return invalid


@kernel
def assigned(X: Csr, start: int, stop: int, labels: Any, table: Table, out: Any) -> None:
    for row in range(start, stop):
        out[row] = _exact(X, row, table, labels[row])


@kernel
def squares(X: Csr, start: int, stop: int, table: Table, dots: Any, out: Any) -> None:
    """Write the squared distances of rows ``start`` to ``stop``, from the top of ``out``."""
    for row in range(start, stop):
        norm = _products(X, row, table, dots)
        for center in range(out.shape[1]):
            both = norm + table.norms[center, 0]
            square = both - 2 * dots[center]
            out[row - start, center] = square if square > _CANCELLED * both else _exact(X, row, table, center)


@inline
def _add(sums: Any, at: int, width: int, high: float, low: float) -> None:
    sums[at], error = two_sum(sums[at], high)
    sums[at + width] += error + low


@kernel
def add_moves(
    X: Csr,
    start: int,
    stop: int,
    rows: Any,
    left: Any,
    labels: Any,
    low: int,
    high: int,
    per_unit: float,
    _: Any,
    sums: Any,
) -> int:
    """The sparse twin of ``sums.add_moves``."""
    data, indices, flat, width = simd.raw(X.data), simd.raw(X.indices), simd.raw(sums), sums.shape[2]
    entered = 0
    for move in range(start, stop):
        row = rows[move] if rows.size else move
        for leaving in range(2 if rows.size else 1):
            label, sign = (left[move], -1.0) if leaving else (labels[row], 1.0)
            weight, base = sign * entry(X.weight, row), label * 2 * width
            if weight == 0 or not low <= label < high:
                continue
            for at in range(X.indptr[row], X.indptr[row + 1]):
                term, error = two_product(data[at] * entry(X.factor, row) * per_unit, weight)
                _add(flat, base + indices[at], width, term, error)
            _add(flat, base + width - DOUBLE_LANES, width, weight, 0.0)
            _add(flat, base + width - DOUBLE_LANES + 1, width, sign, 0.0)
            entered += 1 - leaving
    return entered


def work_per_row(X: Csr, k: int) -> float:
    return float(20 * (len(X.data) / (len(X.indptr) - 1) + 4) * (k + 16))


def label_rows(block: Block, values: HostArray, unit: float) -> tuple[HostArray, int]:
    """Return the labels, and how many rows are not finite."""
    X, table, k = csr_of(block), table_of(values, unit, np.float32), len(values)
    labels, lengths, counts = np.empty(block.X.shape[0], np.int32), np.sqrt(table.norms[:, 0]), []

    def task(start: int, stop: int) -> None:
        scratch = np.empty(table.by_column.shape[1], np.float32), np.empty(k)
        counts.append(assign(X, start, stop, table, lengths, *scratch, labels))

    run_spans(task, len(labels), work_per_row(X, k))
    return labels, sum(counts)


def assigned_distances(block: Block, labels: HostArray, values: HostArray, unit: float) -> HostArray:
    X, table, out = csr_of(block), table_of(values, unit, np.float64, products=False), np.empty(len(labels))
    run_spans(lambda a, b: assigned(X, a, b, labels, table, out), len(labels), work_per_row(X, 1))
    return out


def each_band(block: Block, values: HostArray, unit: float, use: Any) -> None:
    """Call ``use(rows, squares)`` with the squared distances from each band of rows to all centres."""
    X, table, k = csr_of(block), table_of(values, unit, np.float64), len(values)
    height = max(1, (1 << 16) // k)

    def task(start: int, stop: int) -> None:
        for top in range(start, stop, height):
            band = np.empty((min(height, stop - top), k))
            squares(X, top, top + len(band), table, np.empty(table.by_column.shape[1]), band)
            use(slice(top, top + len(band)), band)

    run_spans(task, block.X.shape[0], work_per_row(X, k))
