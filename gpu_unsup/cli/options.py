"""The options that several commands share, and the small grammars of their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gpu_unsup.io.table import TextOptions

File = Annotated[Path, Argument(metavar="FILE", help="CSV or TSV (also .gz), Parquet or .npy.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Use these columns, by name or number. Default: all numeric."),
]
Exclude = Annotated[list[str] | None, Option(metavar="A,B", help="Leave these columns out.")]
Scale = Annotated[bool, Option("--scale", help="Give each column mean 0 and standard deviation 1.")]
Pca = Annotated[
    str | None,
    Option(metavar="N|SHARE", help="Work on N principal components, or on enough for a SHARE of variance."),
]
Metric = Annotated[str, Option(metavar="NAME", help="euclidean, cosine, or another that the method takes.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same result.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Out = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write every row with its result. A .npy file gets the results alone."),
]
LabelColumn = Annotated[str, Option(metavar="NAME", help="The name of the added column.")]
Model = Annotated[Path | None, Option(metavar="FILE", help="Save the model, for 'predict'.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write a report as one HTML file.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The encoding of a text file.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="The separator, or 'tab'. Default: from the file.")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark. Default: from the file.")]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether the table starts with names. Default: from the file."),
]
Skip = Annotated[int | None, Option(min=0, metavar="N", help="Pass over the first N lines.")]


@dataclass(frozen=True)
class Source:
    """The input file, and what the user said about it."""

    path: Path
    columns: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    text: TextOptions = field(default_factory=TextOptions)


@dataclass(frozen=True)
class Outputs:
    out: Path | None = None
    model: Path | None = None
    report: Path | None = None
    label_column: str = "cluster"

    def paths(self) -> dict[str, Path]:
        given = {"out": self.out, "model": self.model, "report": self.report}
        return {option: path for option, path in given.items() if path is not None}


@dataclass(frozen=True)
class Recipe:
    """What to compute. ``components`` is a count or a share of variance, and None for no PCA."""

    scale: bool = False
    components: float | None = None
    ks: Sequence[int] = ()
    method: str = "kmeans"
    metric: str = "euclidean"
    seed: int = 0
    device: str = "auto"


def parse_ks(text: str) -> Sequence[int]:
    ks: Sequence[int] = ()
    if re.fullmatch(r"\d+:\d+(:[1-9]\d*)?", text):
        first, last, *step = map(int, text.split(":"))
        ks = range(first, last + 1, *step)
    elif re.fullmatch(r"\d+(,\d+)*", text):
        ks = sorted(set(map(int, text.split(","))))
    if not ks or ks[0] < 1:
        raise ValueError(
            f"--k must be a count from 1 (8), a rising range (2:10) or a list (4,8,16), not {text!r}."
        )
    return ks


def parse_components(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    if re.fullmatch(r"[1-9]\d*", text):
        return int(text)
    if re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        return float(text)
    raise ValueError(f"{option} must be a count (5) or a share of variance below 1 (0.9), not {text!r}.")


def parse_text(
    encoding: str, separator: str | None, decimal: str | None, header: bool | None, skip: int | None
) -> TextOptions:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and not re.fullmatch(r"[\t !#-/:-@\[-`{-~]", separator):
        raise ValueError(f"--separator must be one punctuation mark, a space or 'tab', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {decimal!r}.")
    return TextOptions(encoding, separator, decimal, header, skip)
