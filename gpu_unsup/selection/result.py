"""What ``choose_k`` returns, and how it prints."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_unsup._backends.protocol import HostArray

_COLUMNS = {
    "k": ("k", "d"),
    "inertia": ("inertia", ".6g"),
    "distortion": ("distortion", ".5g"),
    "silhouette": ("silhouette", ".4f"),
    "silhouette_error": ("std. error", ".4f"),
    "calinski_harabasz": ("Calinski-Harabasz", ".5g"),
    "davies_bouldin": ("Davies-Bouldin", ".4f"),
}
_LINE_WIDTH = 88


@dataclass(frozen=True, repr=False, eq=False)
class KChoice:
    """The best number of clusters, its fitted model, and the scores of every k that was tried.

    Attributes
    ----------
    best_k : int
    model : KMeans or AgglomerativeClustering
        Fitted with ``best_k`` clusters.
    table : dict of arrays
        One entry for each k, ascending, in the columns ``k``, ``inertia``, ``distortion``, ``silhouette``,
        ``silhouette_error``, ``calinski_harabasz`` and ``davies_bouldin``. The error is the standard error
        from sampling, and 0 when every row was scored. The last four are NaN at k=1.
        ``pandas.DataFrame(table)`` makes a data frame of it.
    method, criterion : str
    n_rows : int
    scored_rows : array of int
        The rows whose silhouettes were computed, each against all rows.
    silhouettes : array of float
        Those rows' silhouettes at ``best_k``.
    weak : bool
        Whether the silhouette at ``best_k`` is 0.5 or less.
    notes : tuple of str
        What a reader should know before trusting ``best_k``.
    """

    best_k: int
    model: Any
    table: dict[str, HostArray]
    method: str
    criterion: str
    n_rows: int
    scored_rows: HostArray
    silhouettes: HostArray
    weak: bool
    notes: tuple[str, ...]

    @property
    def n_scored(self) -> int:
        return len(self.scored_rows)

    def _title(self) -> str:
        criterion = _COLUMNS[self.criterion][0]
        return f"Best k = {self.best_k} by {criterion} ({self.method}, {self.n_rows:,} rows)"

    def _cells(self) -> list[list[str]]:
        """Return the headings, and then a line for each k."""
        columns = [
            [heading, *("-" if np.isnan(value) else format(value, style) for value in self.table[name])]
            for name, (heading, style) in _COLUMNS.items()
            if name != "silhouette_error" or self.n_scored < self.n_rows
        ]
        return [list(line) for line in zip(*columns, strict=True)]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(map(str.rjust, line, widths)) + ("  <- best" if line[0] == str(self.best_k) else "")
            for line in cells
        ]
        notes = "\n".join(textwrap.fill(note, _LINE_WIDTH) for note in self.notes)
        return "\n\n".join(filter(None, [self._title(), "\n".join(lines), notes]))

    def _repr_html_(self) -> str:
        def row(line: list[str], tag: str) -> str:
            style = ' style="font-weight: bold"' if line[0] == str(self.best_k) else ""
            return f"<tr{style}>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) + "</tr>"

        headings, *lines = self._cells()
        body = "".join(row(line, "td") for line in lines)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return (
            f"<div><p><strong>{html.escape(self._title())}</strong></p>"
            f"<table><thead>{row(headings, 'th')}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )
