"""Parquet and ``.npy`` files, whose columns come with types."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_unsup.io.table import Table, position_name

# Batches of this many cells hide the cost of calls, and take little memory.
_BATCH_CELLS = 1 << 20


def _batch_rows(n_columns: int) -> int:
    # Each column of a batch costs some calls, so even the widest tables take many rows at once.
    return max(_BATCH_CELLS // max(n_columns, 1), 2048)


class ParquetTable(Table):
    def __init__(self, path: Path, decimal: str | None) -> None:
        try:
            schema = pq.read_schema(path)
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{path} is not a complete Parquet file: {error}") from error
        super().__init__(path, schema.names, schema)
        self.decimal = decimal

    def batches(self, columns: Sequence[int], *, verbatim: bool = False) -> Iterator[list[Any]]:
        # Arrow selects by name, and takes "a.b" for a field of a struct, so odd names are read with the rest.
        names = [self.schema.names[at] for at in columns]
        by_name = len(set(self.schema.names)) == len(self.names) and not any("." in name for name in names)
        with pq.ParquetFile(self.path) as file:
            for batch in file.iter_batches(_batch_rows(len(columns)), columns=names if by_name else None):
                if batch.num_rows:
                    yield [batch.column(key) for key in (names if by_name else columns)]


class NpyTable(Table):
    """A memory map of rows by columns. A 1-D array is one column."""

    def __init__(self, path: Path) -> None:
        try:
            matrix: Any = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a complete .npy file of numbers: {error}") from error
        if matrix.dtype.kind not in "biuf" or matrix.ndim not in (1, 2):
            raise ValueError(
                f"{path} must hold rows by columns of real numbers, but has shape {matrix.shape} "
                f"and dtype {matrix.dtype}."
            )
        if not matrix.size:
            raise ValueError(f"{path} has no data: its shape is {matrix.shape}.")
        self.matrix = matrix.reshape(len(matrix), -1)
        # Arrow has no long double, writes no float16 as text, and knows one byte order.
        self._dtype = matrix.dtype.newbyteorder("=")
        if self._dtype.kind == "f":
            self._dtype = np.dtype(np.float32 if self._dtype.itemsize <= 4 else np.float64)
        names = [position_name(at) for at in range(self.matrix.shape[1])]
        super().__init__(path, names, pa.schema((name, pa.from_numpy_dtype(self._dtype)) for name in names))

    def batches(self, columns: Sequence[int], *, verbatim: bool = False) -> Iterator[list[Any]]:
        height = _batch_rows(len(self.names))
        for top in range(0, len(self.matrix), height):
            block = self.matrix[top : top + height]
            yield [pa.array(np.ascontiguousarray(block[:, at], self._dtype)) for at in columns]
