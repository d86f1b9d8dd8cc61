"""The top of a linkage tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_unsup.plot.curves import fitted
from gpu_unsup.plot.data import finite, on_host
from gpu_unsup.plot.style import GREY, PLAIN, colour, labelled, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 100


def _leaves_in_order(Z: Any, first_merge: int) -> list[int]:
    """Return, left to right, the nodes that are left when the merges from ``first_merge`` on are undone."""
    n = len(Z) + 1
    leaves, stack = [], [2 * n - 2]
    while stack:
        node = stack.pop()
        if node < n + first_merge:
            leaves.append(node)
        else:
            stack += [int(Z[node - n, 1]), int(Z[node - n, 0])]
    return leaves


def _some_row(Z: Any, node: int) -> int:
    """Return a row under ``node``. Its smaller child comes earlier, which keeps the walk short in a chain."""
    n = len(Z) + 1
    while node >= n:
        node = int(Z[node - n, :2].min())
    return node


def dendrogram(
    tree: Any, *, leaves: int = 30, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the last merges of a tree. A leaf that holds several rows shows their number in brackets.

    Parameters
    ----------
    tree : fitted AgglomerativeClustering, or a linkage matrix
        A model's clusters are coloured as in the other plots, and named at their tops.
    leaves : int
        The most leaves to draw.
    names : sequence of n str, optional
        Names for the rows.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from gpu_unsup import linkage, plot
    >>> ax = plot.dendrogram(linkage([[0], [1], [5], [20]], "ward"), leaves=3)
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['3', '2', '(2)']
    """
    from matplotlib.collections import LineCollection

    is_model = hasattr(tree, "fit")
    given = fitted(tree, "linkage_matrix_", "a fitted AgglomerativeClustering") if is_model else tree
    Z = finite(given, "tree")
    shaped = Z.ndim == 2 and Z.shape[1] == 4 and len(Z)
    if not shaped or Z[:, :2].min() < 0 or (Z[:, :2].max(axis=1) > np.arange(len(Z), 2 * len(Z))).any():
        raise ValueError("tree must be a fitted AgglomerativeClustering, or a matrix from linkage.")
    n = len(Z) + 1
    if leaves < 2:
        raise ValueError(f"leaves must be at least 2, not {leaves!r}.")
    if names is not None and len(names) != n:
        raise ValueError(f"There are {len(names)} names for {n} rows.")
    first_merge = max(n - leaves, 0)
    shown = _leaves_in_order(Z, first_merge)
    ax = labelled(ax, "Row, or (number of rows)", "Height of merge")

    # Nodes from this one on lie above the model's cut.
    above_cut, labels = (2 * n - tree.n_clusters_, on_host(tree.labels_)) if is_model else (0, None)
    cluster = {
        node: int(labels[_some_row(Z, node)]) for node in shown if labels is not None and node < above_cut
    }
    places = {node: (float(x), 0.0) for x, node in enumerate(shown)}
    lines, colours = [], []
    for node in range(n + first_merge, 2 * n - 1):
        children, height = Z[node - n, :2].astype(int).tolist(), Z[node - n, 2]
        middle = (places[children[0]][0] + places[children[1]][0]) / 2
        places[node] = middle, height
        if node < above_cut:
            cluster[node] = cluster[children[0]]
        for child in children:
            x, y = places[child]
            ink = colour(cluster[child]) if child in cluster else GREY
            lines += [[(x, y), (x, height)], [(x, height), (middle, height)]]
            colours += [ink, ink if node in cluster else GREY]
            if child in cluster and node not in cluster:
                box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": ink}
                ax.text(
                    x, (y + height) / 2, str(cluster[child]), ha="center", va="center", size="small", bbox=box
                )
    ax.add_collection(LineCollection(lines, colors=colours, capstyle="projecting"))
    ax.set(xlim=(-1, len(shown)), ylim=(0, 1.05 * Z[first_merge:, 2].max() or 1))

    ticks = shown if len(shown) <= _MOST_TICKS else []
    rows = range(n) if names is None else list(names)
    texts = [short(rows[node]) if node < n else f"({Z[node - n, 3]:,.0f})" for node in ticks]
    ax.set_xticks(
        range(len(ticks)), texts, rotation=90, size="small" if len(ticks) <= 40 else "xx-small", **PLAIN
    )
    return ax
