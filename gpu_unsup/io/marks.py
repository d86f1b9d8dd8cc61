"""Settle each column's decimal mark. Only a cell such as ``1,234`` is a different number under each."""

import numpy as np

from gpu_unsup.io.numbers import MARKS, Column
from gpu_unsup.io.table import Table

_WORDS = {".": "point", ",": "comma"}


def _looks_grouped(column: Column) -> bool:
    """Tell whether the column has cells like both ``12`` and ``2,500``, and none like ``2500``.

    What writes 12 without decimals does not pad 2.5 with zeros, so this is how thousands look.
    """
    point, comma = (np.abs(np.concatenate(column.parts[mark]), dtype=np.float64) for mark in MARKS)
    bare, thousands = point[point == comma], np.fmax(point, comma)[point != comma]
    return bool(0 < bare.max(initial=0) < 1000 and (thousands % 10 == 0).any())


def _mark_in_doubt(table: Table, at: int, column: Column, witnesses: dict[str, str]) -> str:
    """Return the mark of a column with an ambiguous cell. Other columns are ``witnesses`` for marks."""
    assert column.ambiguous is not None
    cell, own = column.ambiguous, column.proven
    written = "," if "," in cell.text else "."
    unanimous = next(iter(witnesses)) if len(witnesses) == 1 else None
    if own:
        # Against the rest of the file, a few cells such as 12,00 are more likely slips than proof.
        if unanimous in (None, own) or column.proof[own] >= column.n_ambiguous:
            return own
    elif unanimous or (not witnesses and written == "." and table.separator != ";"):
        mark = unanimous or "."
        if mark != written or not _looks_grouped(column):
            return mark
    question = (
        f"Column {table.names[at]!r} of {table.path} has {cell.text!r} at {table.place(cell.row)}, "
        "which could mark decimals or thousands."
    )
    if unanimous is None:
        raise ValueError(f"{question} Pass --decimal . or --decimal ,")
    raise ValueError(
        f"{question} Column {witnesses[unanimous]!r} has a decimal {_WORDS[unanimous]}, and this column's "
        f"other cells suggest otherwise. Write the file with one decimal mark, or pass --decimal {unanimous}"
    )


def choose_marks(table: Table, columns: dict[int, Column]) -> tuple[dict[int, str], list[str]]:
    """Return each column's mark, and a note for each whose values rest on another column's."""
    if table.decimal:
        return dict.fromkeys(columns, table.decimal), []
    proving = {mark: [at for at, column in columns.items() if column.proven == mark] for mark in MARKS}
    marks, notes = {}, []
    for at, column in columns.items():
        if column.ambiguous is None:
            marks[at] = column.proven or "."
            continue
        witnesses = {
            mark: table.names[other] for mark in MARKS for other in proving[mark][1::-1] if other != at
        }
        mark = marks[at] = _mark_in_doubt(table, at, column, witnesses)
        text = column.ambiguous.text
        if not column.proven and "," in mark + text:
            notes.append(
                f"In column {table.names[at]!r}, {text!r} is read with "
                f"{'decimals' if mark in text else 'thousands'}, "
                f"because column {witnesses[mark]!r} has a decimal {_WORDS[mark]}."
            )
    return marks, notes
