"""Tell a file's format from its name, and open it."""

import re
from pathlib import Path
from typing import Literal

from gpu_unsup.io.binary import NpyTable, ParquetTable
from gpu_unsup.io.delimited import DelimitedTable
from gpu_unsup.io.table import Table, TextOptions

_UNSUPPORTED = re.compile(
    r"\.(xls[xmb]?|ods|jsonl?|ndjson|npz|pkl|h5|hdf5|feather|arrow|mat|rds|sav|dta|zip|tar|7z|bz2|xz|zst)$"
    r"|\.(parquet|pq|npy)$"
)


def format_of(path: Path) -> Literal["parquet", "npy", "text"]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return "parquet"
    if suffix == ".npy":
        return "npy"
    if _UNSUPPORTED.search(path.name.lower().removesuffix(".gz")):
        raise ValueError(f"{path} is not a supported table. Use CSV or TSV (also as .gz), Parquet or .npy.")
    return "text"


def open_table(path: Path, options: TextOptions) -> Table:
    """Read no more of a file than tells its columns."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_file():
        raise ValueError(
            f"{path} is a folder, pipe or device. The input must be a file, as it is read twice."
        )
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    match format_of(path):
        case "parquet":
            return ParquetTable(path, options.decimal)
        case "npy":
            return NpyTable(path)
        case "text":
            try:
                "a".encode(options.encoding)
            except LookupError as error:
                raise ValueError(f"--encoding {options.encoding} is not a known text encoding.") from error
            return DelimitedTable(path, options)
