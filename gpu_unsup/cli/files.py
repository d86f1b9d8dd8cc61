"""A job's files: read the input, refuse bad outputs before any long work, and write them together."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gpu_unsup.cli.options import Outputs, Source
from gpu_unsup.cli.summary import Summary
from gpu_unsup.cli.terminal import working
from gpu_unsup.io.atomic import replacing, require_writable
from gpu_unsup.io.features import Features, read_features
from gpu_unsup.io.table import Table


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def check_outputs(outputs: Outputs, *inputs: Path) -> None:
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.paths().items():
        for other, role in taken.items():
            if _same_file(path, other):
                raise ValueError(f"--{option} {path} would overwrite {role}. Give --{option} another name.")
        require_writable(path)
        taken[path] = f"--{option}"


def read(
    table: Table, source: Source, barred: dict[int, str], chosen: Sequence[int] | None = None
) -> Features:
    """Read the ``chosen`` columns, or those that the user's options select."""
    if source.columns:
        chosen = table.find_listed(source.columns)
    elif chosen is None:
        earlier = (at for at, name in enumerate(table.names) if name.casefold() == "cluster")
        barred = dict.fromkeys(earlier, "earlier labels") | barred
    barred = dict.fromkeys(table.find_listed(source.exclude or ()), "excluded") | barred
    with working(f"Reading {source.path.name}") as advance:
        return read_features(table, chosen, barred, advance)


def describe(table: Table, features: Features) -> Summary:
    """Start a summary with an account of every row and column."""
    total, used = len(features.complete), len(features.X)
    counts = {"total": total, "used": used, "incomplete": total - used - features.has_totals}
    return {
        "file": str(table.path),
        "rows": counts | {"missing_by_column": features.missing},
        "columns": {"used": features.names, "left_out": features.left_out},
        "notes": table.notes() + features.notes,
    }


@contextmanager
def naming_rows(table: Table, features: Features, rows: Any = slice(None)) -> Iterator[None]:
    """Reword an error about a row of ``features.X[rows]``, so that it names the row's place in the file."""
    try:
        yield
    except ValueError as error:
        if not (found := re.match(r"Row (\d+) of X", str(error))):
            raise
        row = int(features.complete.nonzero()[0][rows][int(found[1])])
        raise ValueError(f"In {table.path}, {table.place(row)}{str(error)[found.end() :]}") from error


def write(outputs: Outputs, **writers: Callable[[IO[bytes], Path], object]) -> dict[str, str]:
    """Write each output that was asked for. None replaces an earlier file until all are whole."""
    with ExitStack() as stack:
        for option, path in outputs.paths().items():
            with working(f"Writing {path.name}"):
                file = stack.enter_context(replacing(path))
                writers[option](file, path)
                file.flush()
    return {option: str(path) for option, path in outputs.paths().items()}
