"""Choose a table's numeric columns and complete rows, and account for all the others."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_unsup.io.binary import NpyTable
from gpu_unsup.io.blocks import LazyMatrix, ahead, spans
from gpu_unsup.io.marks import choose_marks
from gpu_unsup.io.numbers import Column, Floats, read_cells, to_numpy
from gpu_unsup.io.table import Table, position_name

_IDENTIFIER = re.compile(
    r"(?i:(^|[ _.-])id|^(index|row ?names|unnamed: \d+|__index_level_\d+__))$|[a-z]I[dD]$"
)
_DATE = re.compile(r"(?i:(^|[ _.-])(date|datum|fecha))|[a-z]Date")
# Spreadsheets count days from 1900. These are the years 1927 to 2091.
_SERIAL_DATES = (10_000, 70_000)
_STACKED_ROWS = 4096
_MEND_CELL = "Correct or empty the cell, or fit without the column (--exclude)."


@dataclass
class Features:
    """The numbers to work on.

    Attributes
    ----------
    X
        The complete rows of the columns ``names``: an array, or a matrix that is read by slicing.
    complete
        Which of the table's rows are in ``X``.
    left_out
        The reason for each column that is not used.
    missing
        The number of missing values in each used column that has any.
    has_totals
        Whether the table's last row is the sum of the others, and so is not in ``X``.
    marks
        The decimal mark of each used column, by its position in the table.
    notes
        What reading the numbers assumed.
    """

    X: Any
    names: list[str]
    complete: NDArray[np.bool_]
    left_out: dict[str, str]
    missing: dict[str, int]
    has_totals: bool = False
    marks: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_features(
    table: Table, chosen: Sequence[int] | None, barred: dict[int, str], advance: Callable[[int], None]
) -> Features:
    """Read the ``chosen`` columns, or else all that hold measurements, but none that is ``barred``.

    ``barred`` gives each column's reason. ``advance`` is told the number of rows in each batch read.
    """
    everything = range(len(table.names))
    reasons = dict.fromkeys(set(everything) - set(chosen), "not asked for") if chosen is not None else {}
    reasons |= barred
    wanted = [at for at in (everything if chosen is None else chosen) if at not in reasons]
    _require_columns(table, wanted, reasons)
    if isinstance(table, NpyTable):
        features = _map_array(table, wanted, advance)
    else:
        features = _read_columns(table, wanted, chosen is not None, reasons, advance)
    features.left_out = {table.names[at]: reasons[at] for at in sorted(reasons)}
    if not features.complete.any():
        name, count = Counter(features.missing).most_common(1)[0]
        raise ValueError(
            f"Every row of {table.path} has a missing value. Column {name!r} has the most, {count:,}: "
            "fill it, or fit without it (--exclude)."
        )
    return features


def _require_columns(table: Table, used: Sequence[int], reasons: dict[int, str]) -> None:
    if not used:
        account = ", ".join(f"{table.names[at]!r}: {reasons[at]}" for at in sorted(reasons)[:8])
        account += ", ..." if len(reasons) > 8 else ""
        raise ValueError(f"{table.path} has no numeric columns to use ({account}).")


def _infinity(table: Table, at: int, row: int) -> ValueError:
    return ValueError(
        f"Column {table.names[at]!r} of {table.path} has infinity at {table.place(row)}. " + _MEND_CELL
    )


def _map_array(table: NpyTable, used: list[int], advance: Callable[[int], None]) -> Features:
    """An array is taken as a matrix of features: all of its columns count, and it stays on disk."""
    whole = used == list(range(len(table.names)))

    def select(block: NDArray[Any]) -> NDArray[Any]:
        return block if whole else block[:, used]

    complete = np.ones(len(table.matrix), bool)
    missing = np.zeros(len(used), np.int64)
    for span in spans(table.matrix) if table.matrix.dtype.kind == "f" else ():
        block = select(table.matrix[span])
        if not np.isfinite(block).all():
            for row, column in np.argwhere(np.isinf(block))[:1]:
                raise _infinity(table, used[column], span.start + row)
            gaps = np.isnan(block)
            complete[span] = ~gaps.any(axis=1)
            missing += gaps.sum(axis=0)
        advance(len(block))
    rows = None if complete.all() else np.flatnonzero(complete)
    X = table.matrix if whole and rows is None else LazyMatrix(table.matrix, select, rows)
    names = [table.names[at] for at in used]
    counts = {name: int(count) for name, count in zip(names, missing, strict=True) if count}
    return Features(X, names, complete, {}, counts)


def _readable_type(kind: Any) -> Any:
    """Return the type as which cells of ``kind`` can be read as numbers, or None."""
    if pa.types.is_dictionary(kind):
        return _readable_type(kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return kind if any(test(kind) for test in numeric) else None


def _gather(table: Table, wanted: list[int], advance: Callable[[int], None]) -> dict[int, Column]:
    types = {at: _readable_type(table.schema.field(at).type) for at in wanted}
    columns = {at: Column() for at in wanted}
    for batch in ahead(table.batches(wanted)):
        for at, cells in zip(wanted, batch, strict=True):
            columns[at].add(cells if cells.type == types[at] else cells.cast(types[at]))
        advance(len(batch[0]))
    # Arrow would keep from NumPy the memory that reading has freed.
    pa.default_memory_pool().release_unused()
    if not columns[wanted[0]].n_rows:
        raise ValueError(f"{table.path} has a header and no data rows.")
    return columns


def _settle(table: Table, at: int, column: Column, mark: str) -> Floats:
    """Return a column's values, unless one of its cells is neither missing nor a finite number."""
    if stray := column.stray.get(mark):
        if stray.text.strip() == table.names[at]:
            raise ValueError(f"{table.path} repeats its header at {table.place(stray.row)}. Delete that row.")
        under = " with a decimal comma" if mark == "," else ""
        raise ValueError(
            f"Column {table.names[at]!r} of {table.path} has {stray.text[:60]!r} at "
            f"{table.place(stray.row)}, which is not a number{under}. {_MEND_CELL}"
        )
    values = column.finish(mark)
    if (infinite := np.isinf(values)).any():
        raise _infinity(table, at, int(infinite.argmax()))
    return values


def _ends_in_totals(columns: Sequence[Floats]) -> bool:
    """Tell whether the last row is the sum of the others, in most of the columns that can show it."""
    with np.errstate(over="ignore", invalid="ignore"):
        summed = [np.isclose(np.nansum(v[:-1], dtype=np.float64), v[-1], rtol=1e-6, atol=0) for v in columns]
    if not any(summed):
        return False
    # With few terms or few columns, an ordinary row can be a sum by chance.
    telling = [abs(v[-1]) > 0 and np.count_nonzero(np.abs(v[:-1]) > 0) >= 3 for v in columns]
    sums = np.count_nonzero(np.logical_and(summed, telling))
    return bool(2 * sums > sum(telling) and (sums > 1 or len(columns[0]) > 20))


def _why_no_measurement(table: Table, at: int, values: Floats, zero_padded: bool) -> str | None:
    name = table.names[at]
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(least):
        return "empty"
    if least == most:
        return "constant"
    if len(values) > 2 and float(most) - float(least) == len(values) - 1 and (np.diff(values) == 1).all():
        return "a row number"
    if _DATE.search(name) and _SERIAL_DATES[0] <= least and most <= _SERIAL_DATES[1]:
        return "dates as serial numbers"
    # pandas and R write their row labels first, with no name. Filtering or sorting leaves them in any order.
    row_labels = name == position_name(0) and table.names[-1] != position_name(len(table.names) - 1)
    if (zero_padded or row_labels or _IDENTIFIER.search(name)) and not (values % 1 > 0).any():
        return "codes with leading zeros" if zero_padded else "an identifier"
    return None


def _read_columns(
    table: Table, wanted: list[int], insist: bool, reasons: dict[int, str], advance: Callable[[int], None]
) -> Features:
    """Read the ``wanted`` columns. Unless the user did ``insist`` on them, add the unfit to ``reasons``."""
    for at in wanted:
        if _readable_type(kind := table.schema.field(at).type) is None:
            if insist:
                raise ValueError(f"Column {table.names[at]!r} of {table.path} holds {kind}, not numbers.")
            reasons[at] = f"of type {kind}"
    wanted = [at for at in wanted if at not in reasons]
    _require_columns(table, wanted, reasons)
    columns = _gather(table, wanted, advance)
    reasons |= {at: "text" for at in wanted if not insist and not columns[at].mostly_numeric}
    columns = {at: column for at, column in columns.items() if at not in reasons}
    _require_columns(table, list(columns), reasons)

    marks, notes = choose_marks(table, columns)
    values = {at: _settle(table, at, column, marks[at]) for at, column in columns.items()}
    complete = np.ones(columns[next(iter(columns))].n_rows, bool)
    has_totals = _ends_in_totals(list(values.values()))
    complete[-1], body = not has_totals, slice(-1 if has_totals else None)
    for at in () if insist else columns:
        if reason := _why_no_measurement(table, at, values[at][body], columns[at].zero_padded):
            reasons[at] = reason
            del values[at]
    _require_columns(table, list(values), reasons)

    missing = {}
    for at, column in values.items():
        if (gaps := np.isnan(column[body])).any():
            missing[table.names[at]] = int(gaps.sum())
            complete[body] &= ~gaps
    names = [table.names[at] for at in values]
    X = _stack(list(values.values()), complete)
    if has_totals:
        notes.append("The last row holds the totals of the others, and is not used.")
    return Features(X, names, complete, {}, missing, has_totals, {at: marks[at] for at in values}, notes)


def _stack(columns: list[Floats], complete: NDArray[np.bool_]) -> Any:
    """Return the complete rows as float64. Where all columns are stored in less, so is the matrix."""
    rows = np.flatnonzero(complete)
    X = np.empty((len(rows), len(columns)), np.result_type(*{column.dtype for column in columns}))
    # A block of rows at a time, so that the scattered writes stay in cache.
    for top in range(0, len(X), _STACKED_ROWS):
        taken = rows[top : top + _STACKED_ROWS]
        X[top : top + _STACKED_ROWS] = np.array([column[taken] for column in columns]).T
    return X if X.dtype == np.float64 else LazyMatrix(X, partial(np.asarray, dtype=np.float64))


def read_labels(table: Table, at: int) -> tuple[list[str], NDArray[np.intp]]:
    """Return a column's distinct labels in order, and each row's index into them, or -1 where it has none."""
    chunks = [cells.cast(pa.string()) for (cells,) in table.batches([at], verbatim=True)]
    cells = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).combine_chunks().fill_null(""))
    encoded = pc.dictionary_encode(cells)
    reading, names = read_cells(encoded.dictionary), to_numpy(encoded.dictionary)
    if (reading.numeric | reading.missing).all():
        keys, absent = np.fmax(*reading.values.values()), reading.missing
    else:
        # Among words, "NA" or "none" may well be a group's name.
        keys, absent = names, names == ""
    order = np.argsort(keys, kind="stable")
    codes = np.where(absent, -1, np.argsort(order))
    return names[order].tolist(), codes[to_numpy(encoded.indices)]
