"""Read cells of text as numbers, under both decimal marks, and keep track of those that are not."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]

MARKS = (".", ",")
_MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none")
_MISSING = (*_MISSING_WORDS, "", "\\n", "?", ".", "-", "--", "–", "—")
MISSING_SPELLINGS = sorted({spell(word) for word in _MISSING for spell in (str, str.upper, str.title)})

_SPACES = " \u00a0\u202f\u2009"
_GROUPS = {".": f"[,'\u2019{_SPACES}]", ",": f"[.'\u2019{_SPACES}]"}
_CURRENCY = "[$€£¥₹]"
_COULD_BE_NUMBER = rf"^(?:[-+−(). ,'\x{{2019}}{_SPACES}%0-9eE]|{_CURRENCY})+$|^[-+]?(?i:inf|infinity)$"
_TIDYING = (
    (f"[{_SPACES}]*{_CURRENCY}[{_SPACES}]*|[{_SPACES}]*%$", ""),
    ("−", "-"),
    (r"^\((.+)\)$|^(.*\d)-$", r"-\1\2"),
)
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# A conversion that fails costs as much as one that works, or more, so it is tried on a few cells first.
_PROBE = 32


def _number_pattern(mark: str) -> str:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{_GROUPS[mark]}\d{{3}})+{lakhs})"
    return rf"^[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


class Reading(NamedTuple):
    """What some cells say: their values under each decimal mark, NaN where they have none."""

    values: dict[str, Floats]
    missing: NDArray[np.bool_]
    zero_padded: bool

    @property
    def numeric(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.values["."]) & np.isnan(self.values[","]))


def to_numpy(array: Any) -> NDArray[Any]:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def text_bytes(cells: Any) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return where each cell of a string array starts and the last ends, and the bytes of all cells."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]


def _zero_padded(cells: Any) -> bool:
    bounds, data = text_bytes(cells)
    starts = bounds[:-1][np.diff(bounds) > 1]
    second = data[starts[data[starts] == ord("0")] + 1]
    return bool(((second >= ord("0")) & (second <= ord("9"))).any())


def _compact(values: Floats) -> NDArray[Any]:
    """Copy values out of Arrow's memory, in a narrower type if that changes none, as with most counts."""

    def fits(some: Floats, dtype: Any) -> bool:
        narrow = some.astype(dtype)
        return bool(((narrow == some) | np.isnan(narrow)).all())

    with np.errstate(over="ignore", invalid="ignore"):
        exact = (t for t in (np.int16, np.float32) if fits(values[:_PROBE], t) and fits(values, t))
        return values.astype(next(exact, np.float64))


def read_cells(cells: Any) -> Reading:
    """Read strings as people and spreadsheets write numbers. Each distinct string is read once."""
    encoded = pc.dictionary_encode(cells.fill_null(""))
    words, codes = pc.utf8_trim_whitespace(encoded.dictionary), to_numpy(encoded.indices)
    missing = to_numpy(pc.is_in(pc.ascii_lower(words), pa.array(_MISSING)))
    hopeful = np.flatnonzero(to_numpy(pc.match_substring_regex(words, _COULD_BE_NUMBER)) & ~missing)
    if not hopeful.size:
        return Reading(dict.fromkeys(MARKS, np.broadcast_to(np.nan, len(cells))), missing[codes], False)
    text = words.take(hopeful)
    divisor = np.where(to_numpy(pc.ends_with(text, "%")), 100, 1)
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    values = {}
    for mark in MARKS:
        valid = pc.if_else(pc.match_substring_regex(text, _number_pattern(mark)), text, None)
        plain = pc.replace_substring(pc.replace_substring_regex(valid, _GROUPS[mark], ""), mark, ".")
        distinct = np.full(len(words), np.nan)
        distinct[hopeful] = to_numpy(plain.cast(pa.float64())) / divisor
        values[mark] = distinct[codes]
    return Reading(values, missing[codes], _zero_padded(text))


@dataclass(frozen=True)
class Cell:
    row: int
    text: str


class Column:
    """One column, gathered a batch at a time. Its decimal mark is settled when all of it has been seen.

    Attributes
    ----------
    proof
        For each mark, how many cells were found to be numbers under it alone.
    stray
        For each mark, the first cell that is neither missing nor a number under it.
    ambiguous, n_ambiguous
        The first cell, such as ``1,234``, that is a different number under each mark, and their count.
    """

    def __init__(self) -> None:
        self.parts: dict[str, list[Floats]] = {mark: [] for mark in MARKS}
        self.n_rows = self.n_numbers = self.n_words = self.n_ambiguous = 0
        self.proof: Counter[str] = Counter()
        self.stray: dict[str, Cell] = {}
        self.ambiguous: Cell | None = None
        self.zero_padded = False

    @property
    def mostly_numeric(self) -> bool:
        return self.n_numbers >= self.n_words

    @property
    def proven(self) -> str | None:
        """The mark that the column's own cells call for, if any does."""
        return self.proof.most_common(1)[0][0] if self.proof.total() else None

    def add(self, cells: Any) -> None:
        """Take the next cells, as an Arrow array of numbers or of strings."""
        values = (
            self._plain(cells) if pa.types.is_string(cells.type) else cells.cast(pa.float64(), safe=False)
        )
        if values is None:
            self._add_reading(cells, read_cells(cells))
        else:
            self.n_numbers += len(values) - values.null_count
            numbers = _compact(to_numpy(values))
            for parts in self.parts.values():
                parts.append(numbers)
        self.n_rows += len(cells)

    def _plain(self, cells: Any) -> Any:
        """Return the cells as floats if they are all written as programs write them, or else None."""
        try:
            cells[:_PROBE].cast(pa.float64())
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if (text_bytes(cells)[1] == ord(".")).any():
            first = cells[:_PROBE].drop_null().to_pylist()
            if not self.proof["."] and all("." not in c or _COULD_BE_THOUSANDS.fullmatch(c) for c in first):
                return None
            self.proof["."] += len(cells)
            if "," not in self.stray:
                row = pc.index(pc.match_substring(cells, "."), True).as_py()
                self.stray[","] = Cell(self.n_rows + row, cells[row].as_py())
        else:
            self.zero_padded = self.zero_padded or _zero_padded(cells)
        return values

    def _add_reading(self, cells: Any, reading: Reading) -> None:
        def first(where: NDArray[np.bool_]) -> Cell:
            row = int(where.argmax())
            return Cell(self.n_rows + row, cells[row].as_py())

        numeric = reading.numeric
        self.n_numbers += int(numeric.sum())
        self.n_words += int((~numeric & ~reading.missing).sum())
        self.zero_padded |= reading.zero_padded
        unread = {mark: np.isnan(reading.values[mark]) for mark in MARKS}
        for mark, other in (MARKS, MARKS[::-1]):
            self.parts[mark].append(reading.values[mark])
            self.proof[mark] += int((numeric & unread[other]).sum())
            if mark not in self.stray and (strays := unread[mark] & ~reading.missing).any():
                self.stray[mark] = first(strays)
        differs = (reading.values["."] != reading.values[","]) & ~unread["."] & ~unread[","]
        self.n_ambiguous += int(differs.sum())
        if self.ambiguous is None and differs.any():
            self.ambiguous = first(differs)

    def finish(self, mark: str) -> Floats:
        """Return the values under ``mark``, and let go of the batches."""
        values = np.concatenate(self.parts[mark])
        self.parts.clear()
        return values
