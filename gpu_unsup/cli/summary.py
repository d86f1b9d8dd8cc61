"""Put a job's summary into words and tables, once for both the terminal and the report.

A summary is a dict that JSON can hold. ``--json`` prints it as it is.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

Summary: TypeAlias = dict[str, Any]

_K_COLUMNS = {
    "k": ("k", "d"),
    "inertia": ("Inertia", ".6g"),
    "silhouette": ("Silhouette", ".4f"),
    "silhouette_error": ("Std. error", ".4f"),
    "calinski_harabasz": ("Calinski-Harabasz", ".5g"),
    "davies_bouldin": ("Davies-Bouldin", ".4f"),
}


class Grid(NamedTuple):
    """A table of text. ``marked`` is the row to stress."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: int | None = None


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _group_by_reason(left_out: dict[str, str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        groups.setdefault(reason, []).append(name)
    return groups


def facts(summary: Summary, most_names: int) -> list[tuple[str, str]]:
    """Return what was read and what was done, as pairs of a heading and a line."""
    rows, columns = summary["rows"], summary["columns"]
    lines = [("File", summary["file"]), ("Rows", f"{rows['used']:,} of {rows['total']:,} used")]
    if rows["incomplete"]:
        gaps = [f"{name} ({count:,})" for name, count in rows["missing_by_column"].items()]
        line = f"{rows['incomplete']:,} row(s) get no result. Missing: {_some(gaps, most_names)}"
        lines.append(("Incomplete", line))
    lines.append(("Columns used", f"{len(columns['used']):,}: {_some(columns['used'], most_names)}"))
    for reason, names in _group_by_reason(columns["left_out"]).items():
        lines.append(("Left out", f"{reason}: {_some(names, most_names)}"))
    lines.append(("Scaling", "to mean 0 and standard deviation 1" if summary["scaled"] else "none"))
    if pca := summary.get("pca"):
        share = sum(pca["variance_shares"])
        lines.append(("PCA", f"{pca['components']} component(s), with {share:.1%} of the variance"))
    if found := summary.get("clusters"):
        how = ", chosen by silhouette" if "k_scores" in summary else ""
        inertia = f", inertia {found['inertia']:.6g}" if found.get("inertia") is not None else ""
        lines.append(("Clusters", f"{found['k']:,} by {found['method']}{how}{inertia}"))
    if score := summary.get("silhouette"):
        lines.append(("Silhouette", f"{score['mean']:.4f}, over {score['rows']:,} rows"))
    return [*lines, ("Device", summary["device"])]


def k_grid(summary: Summary) -> Grid:
    scores = summary["k_scores"]
    shown = {name: v for name, v in _K_COLUMNS.items() if name != "silhouette_error" or any(scores[name])}
    columns = [
        ["-" if v is None else format(v, style) for v in scores[name]] for name, (_, style) in shown.items()
    ]
    headings = [heading for heading, _ in shown.values()]
    return Grid(headings, list(zip(*columns, strict=True)), scores["k"].index(summary["clusters"]["k"]))


def component_grid(summary: Summary) -> Grid:
    deviations, shares = summary["pca"]["standard_deviations"], summary["pca"]["variance_shares"]
    rows = [
        [f"PC{at + 1}", f"{deviations[at]:.5g}", f"{shares[at]:.1%}", f"{total:.1%}"]
        for at, total in enumerate(accumulate(shares))
    ]
    return Grid(["Component", "Std. deviation", "Variance", "Cumulative"], rows)


def size_grid(summary: Summary) -> Grid:
    sizes, n = summary["clusters"]["sizes"], summary["rows"]["used"]
    rows = [[str(at), f"{size:,}", f"{size / n:.1%}"] for at, size in enumerate(sizes)]
    return Grid(["Cluster", "Rows", "Share"], rows)


def grids(summary: Summary) -> list[Grid]:
    """Return the tables that a terminal shows."""
    if "timings" in summary:
        cells = "{job}", "{device}", "{seconds:.3f}", "{scikit_learn_seconds:.3f}", "{ratio:.1f}x"
        rows = [[cell.format_map(timing) for cell in cells] for timing in summary["timings"]]
        return [Grid(["Job", "Device", "gpu-unsup (s)", "scikit-learn (s)", "Ratio"], rows)]
    if "clusters" in summary:
        return [k_grid(summary), size_grid(summary)] if "k_scores" in summary else [size_grid(summary)]
    if "silhouette" in summary:
        rows = [[g["label"], f"{g['rows']:,}", f"{g['mean']:.4f}"] for g in summary["silhouette"]["groups"]]
        return [Grid(["Label", "Rows", "Silhouette"], rows)]
    return [component_grid(summary)] if "pca" in summary else []
