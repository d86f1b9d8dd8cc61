"""Find the separator and the header of a delimited file from its first lines."""

import csv
import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_unsup.io.numbers import read_cells
from gpu_unsup.io.records import open_text
from gpu_unsup.io.table import TextOptions

# Where two fit equally the earlier wins: a comma may be a decimal mark, and a semicolon may not.
_SEPARATORS = "\t;|,"
# Enough for a long preamble and for rows that outvote it.
_SAMPLE_LINES, _MOST_COMMENTS = 100, 10_000
_YEARS = (1800, 2200)
PADDING = (r'("[^"]*")|^ +| +([\r\n]*)$|( ) +', r"\1\2\3")
"""A pattern and its replacement, which leave one space between the cells of an aligned line."""


@dataclass(frozen=True)
class Layout:
    """``skip`` counts the lines above the table. A table with no header has empty ``names``.

    ``aligned`` cells stand apart by any number of spaces. ``header_end`` completes a header that lacks the
    separator with which the rows end.
    """

    separator: str
    skip: int
    has_header: bool
    names: list[str]
    newline: str
    byte_order_mark: str
    aligned: bool
    header_end: str


@dataclass(frozen=True)
class _Grid:
    """The sampled rows that have one number of cells under one separator."""

    separator: str
    lines: list[int]
    cells: list[list[str]]
    values: NDArray[np.float64]
    numbers: NDArray[np.bool_]
    words: NDArray[np.bool_]
    aligned: bool = False

    @property
    def merit(self) -> tuple[int, ...]:
        named = (self.words.any(axis=1) & ~self.numbers.any(axis=1)).any()
        return (
            bool(self.numbers.any()),
            bool(named),
            int(self.numbers.sum()),
            len(self.cells),
            len(self.cells[0]) > 1,
        )


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Return the cells of each row that is not blank, by the index of its first line."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, start = {}, 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows[start] = cells
        start = reader.line_num
    return rows


def _grids(lines: list[str], separator: str, least_width: int) -> list[_Grid]:
    rows = _rows(lines, separator)
    grids = []
    for width in sorted({len(cells) for cells in rows.values() if len(cells) >= least_width}):
        alike = {line: cells for line, cells in rows.items() if len(cells) == width}
        reading = read_cells(pa.array(itertools.chain(*alike.values()), pa.string()))
        values = np.where(np.isnan(reading.values["."]), reading.values[","], reading.values["."])
        masks = (reading.numeric, ~reading.numeric & ~reading.missing)
        arrays: Any = (array.reshape(-1, width) for array in (values, *masks))
        grids.append(_Grid(separator, list(alike), list(alike.values()), *arrays))
    return grids


def _best_grid(lines: list[str], separator: str | None, usual: str) -> _Grid | None:
    """Return the cut that finds a row of names and the most numbers."""
    grids = [
        grid
        for candidate in separator or _SEPARATORS
        for grid in _grids(lines, candidate, 1 if candidate == (separator or usual) else 2)
    ]
    if separator == " " or (separator is None and not any(grid.numbers.any() for grid in grids)):
        squeezed = [re.sub(*PADDING, line) for line in lines]
        aligned = _grids(squeezed, " ", 2) if squeezed != lines else []
        spaced = [*(replace(grid, aligned=True) for grid in aligned), *_grids(lines, " ", 2)]
        grids[:0] = [grid for grid in spaced if grid.numbers[-1].sum() > grid.words[-1].sum()]
    return max(grids, key=lambda grid: grid.merit, default=None)


def _short_header(grid: _Grid, lines: list[str]) -> tuple[int, list[str]] | None:
    """Return the line and the names of a header that leaves out R's row labels, or an empty last cell."""
    above = lines[: grid.lines[0]]
    rows = _rows([re.sub(*PADDING, line) for line in above] if grid.aligned else above, grid.separator)
    # Below a header, the first row is like the last. Otherwise it holds the names, under a title.
    if not rows or not grid.numbers[0].any() or (grid.words[0] & grid.numbers[-1]).any():
        return None
    line, names = rows.popitem()
    if len(names) != len(grid.cells[0]) - 1 or names[0].startswith("#") or len(names) < 2:
        return None
    if read_cells(pa.array(names, pa.string())).numeric.any() or _numbers_are_names(grid, 0):
        return None
    if not any(cells[-1].strip() for cells in grid.cells):
        return line, [*names, ""]
    # With commas, the extra cell may as well come from a decimal comma that lacks its quotes.
    if grid.separator == ",":
        return None
    distinct = len({cells[0] for cells in grid.cells}) == len(grid.cells)
    counted = grid.values[0, 0] in (0, 1) and (np.diff(grid.values[:, 0]) == 1).all()
    return (line, ["", *names]) if distinct and (grid.words[:, 0].all() or counted) else None


def _numbers_are_names(grid: _Grid, row: int) -> bool:
    """Tell whether a row's numbers are years, positions or the steps of a scale, such as wavelengths."""
    values, below = grid.values[row][grid.numbers[row]], grid.values[row + 1 :, grid.numbers[row]]
    if len(values) < 2 or not np.isfinite(values).all() or (np.diff(values) <= 0).any():
        return False
    steps = np.diff(values)
    if _YEARS[0] <= values[0] and values[-1] <= _YEARS[1] and (values % 1 == 0).all():
        return not ((below >= _YEARS[0]) & (below <= _YEARS[1])).all()
    if not np.allclose(steps, steps[0]) or (len(below) and np.allclose(np.diff(below), steps[0])):
        return False
    counts_from_zero = values[0] == 0 and steps[0] == 1
    if counts_from_zero and (below != np.round(below)).any():
        return True
    # A few even steps are common enough in small whole numbers.
    return len(values) >= (4 if counts_from_zero or grid.words[row].any() else 8)


def _find_header(grid: _Grid, path: Path, line_offset: int, said: bool | None) -> tuple[int, bool]:
    """Return the first row of the table, and whether it holds names."""
    lower = slice(len(grid.cells) // 2, None)
    numeric = grid.numbers[lower].sum(axis=0) > grid.words[lower].sum(axis=0)
    if not numeric.any():
        return 0, said is not False
    first_data = int((2 * grid.numbers[:, numeric].sum(axis=1) > numeric.sum()).argmax())
    named = grid.words[:, numeric].sum(axis=1) > 0
    distinct = [len({cell.strip() for cell in cells} - {""}) for cells in grid.cells]
    filled = (grid.words | grid.numbers).mean(axis=1)
    candidates = [row for row in range(first_data) if named[row] and filled[row] >= 0.5]
    if candidates and said is not False:
        return max(candidates, key=lambda row: (not grid.numbers[row].any(), distinct[row])), True
    if said is not False and (named[first_data] or _numbers_are_names(grid, first_data)):
        return first_data, True
    row = int(grid.numbers.any(axis=1).argmax())
    if said is not None:
        return (0 if said else row), said
    labels = np.flatnonzero(grid.words[row])
    recurs = any(cells[at] == grid.cells[row][at] for cells in grid.cells[row + 1 :] for at in labels)
    if labels.size and not recurs:
        raise ValueError(
            f"Line {line_offset + grid.lines[row] + 1} of {path} could hold names or data. "
            "Pass --header or --no-header."
        )
    # Rows above the first number are rows of missing values, unless they have words.
    return (row if grid.words[:row].any() else 0), False


def _sample(path: Path, encoding: str, skip: int) -> tuple[str, list[str]]:
    """Return the byte order mark, and the lines from ``skip`` on until there are enough besides comments."""
    with open_text(path, encoding) as file:
        first = file.readline()
        if "\0" in first:
            raise UnicodeError
        mark = "\ufeff" if first.startswith("\ufeff") else ""
        rest, lines = itertools.islice(itertools.chain([first[len(mark) :]], file), skip, None), []
        for line in rest:
            lines.append(line)
            if not line.startswith("#") or len(lines) == _MOST_COMMENTS:
                break
        return mark, [*lines, *itertools.islice(rest, _SAMPLE_LINES)]


def find_layout(path: Path, options: TextOptions) -> Layout:
    skip, separator = options.skip or 0, options.separator
    mark, lines = _sample(path, options.encoding, skip)
    if lines and (told := re.fullmatch(r"sep=([\t -~])\s*", lines[0])):
        lines[0], separator = "\n", separator or told[1]
    grid = _best_grid(lines, separator, "\t" if ".tsv" in path.name.lower() else ",")
    if grid is None:
        raise ValueError(f"{path} is empty" + (f" after the {skip:,} line(s) of --skip." if skip else "."))
    short = None if options.header is False else _short_header(grid, lines)
    if short:
        (top, names), has_header = short, True
    else:
        if options.skip is not None and options.header is not None:
            row, has_header = 0, options.header
        else:
            row, has_header = _find_header(grid, path, skip, options.header)
        top, names = grid.lines[row], grid.cells[row] if has_header else [""] * len(grid.cells[row])
    above = [at for at, cells in _rows(lines[:top], grid.separator).items() if cells[0][:1] != "#"]
    # What stands above bare data may be no title, but a header that does not fit it.
    if above and options.header is None and not has_header:
        raise ValueError(
            f"Line {skip + above[-1] + 1} of {path} is not a header for the cells of line "
            f"{skip + top + 1}. Correct it, name the --separator, or pass --no-header to skip it."
        )
    newline = lines[top][len(lines[top].rstrip("\r\n")) :] or "\n"
    header_end = grid.separator if short and not names[-1] else ""
    return Layout(grid.separator, skip + top, has_header, names, newline, mark, grid.aligned, header_end)
