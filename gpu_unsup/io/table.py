"""What every kind of input file offers: named columns, read a batch of rows at a time."""

import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TextOptions:
    """What the user said about a file. None leaves it to the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def position_name(at: int) -> str:
    return f"column {at + 1}"


def _distinct_names(given: Sequence[str]) -> list[str]:
    """Name blank columns by position. All copies of a repeated name get one too, so none passes for it."""
    names = [tidy_name(name) or position_name(at) for at, name in enumerate(given)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({position_name(at)})" for at, name in enumerate(names)]


class Table(ABC):
    """An input file.

    Attributes
    ----------
    names
        A distinct, trimmed name for each column.
    schema
        The Arrow schema of the batches.
    """

    decimal: str | None = None
    separator = ","

    def __init__(self, path: Path, names: Sequence[str], schema: Any) -> None:
        self.path, self.schema = path, schema
        self.names = _distinct_names(names)
        self._positions = {name: at for at, name in enumerate(self.names)}

    @abstractmethod
    def batches(self, columns: Sequence[int], *, verbatim: bool = False) -> Iterator[list[Any]]:
        """Yield Arrow arrays for ``columns``. Unless ``verbatim``, markers such as ``n/a`` may be null."""

    def place(self, row: int) -> str:
        """Say where a data row, counted from 0, is in the file."""
        return f"row {row + 1:,}"

    def notes(self) -> list[str]:
        """Say what reading the file assumed or passed over."""
        return []

    def find(self, name: str, *, by_number: bool = False) -> int:
        """Return the position of a column. Letter case counts only where it tells two columns apart."""
        if (at := self._positions.get(tidy_name(name))) is not None:
            return at
        alike = [at for at, own in enumerate(self.names) if own.casefold() == tidy_name(name).casefold()]
        if len(alike) == 1:
            return alike[0]
        if by_number and name.strip().isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        close = difflib.get_close_matches(name, self.names)
        hint = f"Did you mean {_listing(close)}?" if close else f"It has {_listing(self.names)}."
        raise ValueError(f"{self.path} has no column {name!r}. {hint}")

    def find_listed(self, lists: Sequence[str]) -> list[int]:
        """Return the positions of columns given as names or numbers, singly or separated by commas."""
        split = ([entry] if tidy_name(entry) in self._positions else entry.split(",") for entry in lists)
        return list(dict.fromkeys(self.find(name, by_number=True) for names in split for name in names))


def _listing(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
