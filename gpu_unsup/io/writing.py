"""Write a table again, row for row, with columns added."""

import gzip
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gpu_unsup.io.blocks import ahead, spans
from gpu_unsup.io.delimited import DelimitedTable
from gpu_unsup.io.features import Features
from gpu_unsup.io.formats import format_of
from gpu_unsup.io.numbers import Column, text_bytes
from gpu_unsup.io.table import Table

# Level 6, the usual one, takes three times as long to save another tenth.
_GZIP_LEVEL = 3
# Parquet builds a dictionary of values for each group of rows, which in small groups takes most of the time.
_GROUP_BYTES = 64 << 20
_EXACT_INTEGERS = 2**53


class _Added:
    """Hands out results in the table's row order, with a gap for each row that was not complete."""

    def __init__(self, table: Table, values: NDArray[Any], complete: NDArray[np.bool_]) -> None:
        self.path, self.values, self.complete = table.path, values.reshape(len(values), -1), complete
        self.row = self.used = 0

    def take(self, n_rows: int) -> list[Any]:
        present = self.complete[self.row : self.row + n_rows]
        self.row += n_rows
        if len(present) < n_rows:
            self.finish()
        count = int(present.sum())
        block = np.zeros((self.values.shape[1], n_rows), self.values.dtype)
        block[:, present] = self.values[self.used : self.used + count].T
        self.used += count
        return [pa.array(column, mask=~present) for column in block]

    def finish(self) -> None:
        if self.row != len(self.complete):
            raise ValueError(f"{self.path} changed while it was in use. Run the command again.")


def _not_text(column: Any) -> ValueError:
    return ValueError(f"Column {column.name!r} holds {column.type}, which text cannot. Write Parquet.")


def check_output(table: Table, path: Path, names: Sequence[str], way_out: str) -> None:
    """Refuse an output that cannot hold the table with the columns ``names`` added."""
    kind = format_of(path)
    for name in names if kind != "npy" else ():
        if not name.strip():
            raise ValueError("The new column needs a name.")
        if name.strip() in table.names:
            raise ValueError(f"{table.path} already has a column {name!r}. {way_out}")
    for column in table.schema if kind == "text" else ():
        if pa.types.is_nested(column.type):
            raise _not_text(column)


def write_table(
    file: IO[bytes], path: Path, table: Table, features: Features, names: Sequence[str], values: NDArray[Any]
) -> None:
    """Write ``table`` in the format that ``path`` names, with ``values`` beside its complete rows.

    A ``.npy`` file gets the values alone, with -1 or NaN in the gaps.
    """
    kind = format_of(path)
    if kind == "npy":
        if not features.complete.all():
            gap = np.nan if values.dtype.kind == "f" else -1
            whole = np.full((len(features.complete), *values.shape[1:]), gap, values.dtype)
            whole[features.complete] = values
            values = whole
        np.save(file, values)
        return
    added = _Added(table, values, features.complete)
    if kind == "parquet":
        _write_parquet(file, table, features, names, added)
    else:
        _write_text(file, path, table, features, names, added)
    added.finish()


def _write_parquet(
    file: IO[bytes], table: Table, features: Features, names: Sequence[str], added: _Added
) -> None:
    schema, marks = table.schema, {}
    if isinstance(table, DelimitedTable):
        # Text has no types. The columns that were used are known to be numbers; the rest stay as they are.
        sizes = np.max([np.abs(features.X[span]).max(axis=0) for span in spans(features.X)], axis=0)
        exact = sizes < _EXACT_INTEGERS
        marks = dict(itertools.compress(features.marks.items(), exact))
        schema = pa.schema(f.with_type(pa.float64()) if at in marks else f for at, f in enumerate(schema))
    for name in names:
        schema = schema.append(pa.field(name, pa.from_numpy_dtype(added.values.dtype)))
    group: list[Any] = []
    with pq.ParquetWriter(file, schema) as writer:
        for batch in ahead(table.batches(range(len(table.names)), verbatim=True)):
            for at, mark in marks.items():
                column = Column()
                column.add(batch[at])
                batch[at] = pa.array(column.finish(mark).astype(np.float64), from_pandas=True)
            if sum(part.nbytes for part in group) >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group.clear()
            group.append(pa.record_batch(batch + added.take(len(batch[0])), schema=schema))
        writer.write_table(pa.Table.from_batches(group, schema))


def _as_cells(values: Any, separator: str, mark: str = ".") -> Any:
    """Return an array as text, in quotes where a cell needs them."""
    cells = values.cast(pa.string()).fill_null("")
    if mark != "." and pa.types.is_floating(values.type):
        cells = pc.replace_substring(cells, ".", mark)
    special = f'"\r\n{separator}'
    if not np.isin(text_bytes(cells)[1], list(special.encode())).any():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, rf'["\r\n\x{ord(separator):02x}]'), quoted, cells)


def _rows_as_text(table: Table, separator: str) -> Iterator[Any]:
    if isinstance(table, DelimitedTable):
        for records in table.records():
            yield pc.ascii_rtrim(records.text, "\r\n")
    else:
        for batch in table.batches(range(len(table.names))):
            cells = []
            for column, values in zip(table.schema, batch, strict=True):
                try:
                    cells.append(_as_cells(values, separator))
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise _not_text(column) from error
            yield pc.binary_join_element_wise(*cells, separator)


def _write_text(
    file: IO[bytes], path: Path, table: Table, features: Features, names: Sequence[str], added: _Added
) -> None:
    separator = (
        table.separator if isinstance(table, DelimitedTable) or ".tsv" not in path.name.lower() else "\t"
    )

    def joined(cells: Sequence[str]) -> str:
        return separator.join(_as_cells(pa.array(cells, pa.string()), separator).to_pylist())

    if isinstance(table, DelimitedTable):
        encoding, newline = table.encoding, table.layout.newline
        own = table.header() if table.layout.has_header else joined(table.names)
        header = table.layout.byte_order_mark + own
    else:
        encoding, newline, header = "utf-8", "\n", joined(table.schema.names)
    mark = "," if "," in features.marks.values() else "."
    zipped = path.suffix.lower() == ".gz"
    stream: Any
    with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        text.write(header + separator + joined(names) + newline)
        for rows in ahead(_rows_as_text(table, separator)):
            *cells, last = (_as_cells(values, separator, mark) for values in added.take(len(rows)))
            lines = pc.binary_join_element_wise(
                rows, *cells, pc.binary_join_element_wise(last, newline, ""), separator
            )
            text.write(str(text_bytes(lines)[1].data, "utf-8"))
        text.detach()
