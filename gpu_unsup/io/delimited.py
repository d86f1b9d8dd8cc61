"""CSV and TSV files, plain or gzipped."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpu_unsup.io.layout import PADDING, find_layout
from gpu_unsup.io.numbers import MISSING_SPELLINGS, text_bytes
from gpu_unsup.io.records import Records, read_records
from gpu_unsup.io.table import Table, TextOptions

# A batch costs some calls for each column, so wide files take longer batches.
_BATCH_CHARACTERS = 1 << 21
_CHARACTERS_PER_COLUMN = 1 << 13
_MOST_CHARACTERS = 1 << 26


class DelimitedTable(Table):
    """Every cell is read as text, so that no guess at a type can change or drop it."""

    def __init__(self, path: Path, options: TextOptions) -> None:
        self.layout = find_layout(path, options)
        self.encoding, self.decimal, self.separator = options.encoding, options.decimal, self.layout.separator
        super().__init__(path, self.layout.names, None)
        self.schema = pa.schema((name, pa.string()) for name in self.names)
        self._n_blank = 0

    def _all_records(self) -> Iterator[Records]:
        size = min(max(_BATCH_CHARACTERS, _CHARACTERS_PER_COLUMN * len(self.names)), _MOST_CHARACTERS)
        return read_records(self.path, self.encoding, self.separator, self.layout.skip, size)

    def header(self) -> str:
        """Return the header as the file has it, without its line end."""
        first = next(records.text[0] for records in self._all_records() if len(records.text))
        return str(first.as_py()).rstrip("\r\n") + self.layout.header_end

    def records(self) -> Iterator[Records]:
        """Yield the data rows as the file has them."""
        before_header, self._n_blank = self.layout.has_header, 0
        for text, lines, n_blank in self._all_records():
            self._n_blank += n_blank
            if before_header and len(text):
                text, lines, before_header = text[1:], lines[1:], False
            if len(text):
                yield Records(text, lines, n_blank)

    def batches(self, columns: Sequence[int], *, verbatim: bool = False) -> Iterator[list[Any]]:
        converting = csv.ConvertOptions(
            column_types=self.schema,
            include_columns=[self.names[at] for at in columns],
            null_values=[""] if verbatim else MISSING_SPELLINGS,
            strings_can_be_null=True,
            check_utf8=False,  # Decoding has done so.
        )
        for records in self.records():
            yield [column.chunk(0) for column in self._parse(records, converting).columns]

    def _parse(self, records: Records, converting: Any) -> Any:
        data = text_bytes(records.text)[1]
        if self.layout.aligned:
            data = text_bytes(pc.replace_substring_regex(records.text, *PADDING))[1]
        elif self.separator != " " and (data == ord('"')).any() and b' "' in data.tobytes():
            # Arrow would take a quote that follows a space for part of the cell.
            padded = rf'(^|\x{ord(self.separator):02x}) *("(?:[^"]|"")*")'
            data = text_bytes(pc.replace_substring_regex(records.text, padded, r"\1\2"))[1]
        ragged = []

        def refuse(row: Any) -> str:
            ragged.append(row)
            return "error"

        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=refuse
                ),
                converting,
            ).combine_chunks()
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            row = ragged[0]
            raise ValueError(
                f"Line {records.lines[row.number - 1]} of {self.path} has {row.actual_columns} cell(s) where "
                f"the table has {row.expected_columns}: {row.text[:60]!r}. Correct or delete the line."
            ) from error

    def place(self, row: int) -> str:
        top = 0
        for records in self.records():
            if row < top + len(records.lines):
                break
            top += len(records.lines)
        return f"{super().place(row)} (line {records.lines[row - top]:,})"

    def notes(self) -> list[str]:
        notes = []
        if not self.layout.has_header:
            notes.append("The first row is read as data. If it holds names, pass --header.")
        if self.layout.skip:
            notes.append(f"Skipped {self.layout.skip} line(s) above the table.")
        if self._n_blank:
            notes.append(f"Skipped {self._n_blank:,} blank row(s).")
        return notes
