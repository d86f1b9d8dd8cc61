"""Rows as points in a plane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpu_unsup.plot.curves import fitted
from gpu_unsup.plot.data import Clusters, clusters_of, column_names, finite, matrix
from gpu_unsup.plot.style import COLOURS, GREY, PLAIN, colour, labelled, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Seven shapes against ten colours give 70 clusters a look of their own.
_SHAPES = "os^DvPX"
# Beyond this many points, shapes are too small to tell apart and a vector file grows slow.
_MOST_SHAPED = 3_000
# Beyond this many points, most are hidden behind others.
_MOST_POINTS = 30_000
# Cells on each side of the thinning grid: about two pixels each in a figure of the usual size.
_CELLS = 256
_MOST_IN_LEGEND, _MOST_NAMED = len(COLOURS), 30


def _thin(points: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the rows to draw, shuffled so that no cluster hides another, and the opacity of each.

    Of many rows, one at random stands for each cell of a grid, and is darker where the cell is fuller.
    Unlike a sample, this keeps every outlier.
    """
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= _MOST_POINTS:
        return order, np.full(len(points), 0.85 if len(points) <= _MOST_SHAPED else 0.6)
    cells = np.zeros(len(points), np.intp)
    for values in points.T:
        low, high = values.min(), values.max()
        cells = cells * _CELLS + ((values - low) / ((high - low) or 1) * (_CELLS - 1)).astype(np.intp)
    counts = np.bincount(cells)
    standing = np.empty(len(counts), np.intp)
    standing[cells[order]] = order
    filled = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    return standing[filled], 0.35 + 0.65 * np.log(counts[filled]) / np.log(counts.max())


def _draw(ax: Axes, points: NDArray[np.float64], labels: Any, name_clusters: bool) -> None:
    from matplotlib.colors import to_rgba_array

    n = len(points)
    clusters = clusters_of(np.zeros(n, int) if labels is None else labels, n)
    rows, opacity = _thin(points)
    codes = clusters.codes[rows]
    colours = to_rgba_array(COLOURS)[codes % len(COLOURS)]
    colours[:, 3] = opacity
    shaped = len(rows) <= _MOST_SHAPED
    shapes = _SHAPES if shaped else "o"
    size = float(np.clip(12_000 / len(rows), 3, 30))
    for at, shape in enumerate(shapes[: len(clusters.names)]):
        own = codes % len(shapes) == at
        x, y = points[rows[own]].T
        ax.scatter(x, y, size, colours[own], marker=shape, linewidths=0, rasterized=not shaped)
    if labels is None:
        return
    if len(clusters.names) <= _MOST_IN_LEGEND:
        _add_legend(ax, clusters, shapes)
    if name_clusters and len(clusters.names) <= _MOST_NAMED:
        for at, name in enumerate(clusters.names):
            x, y = np.median(points[clusters.codes == at], axis=0)
            box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": colour(at), "alpha": 0.85}
            ax.text(x, y, short(name), ha="center", va="center", size="small", bbox=box, **PLAIN)


def _add_legend(ax: Axes, clusters: Clusters, shapes: str) -> None:
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], linestyle="", marker=shapes[at % len(shapes)], color=colour(at))
        for at in range(len(clusters.names))
    ]
    # Names go in afterwards, since a legend drops those that start with an underscore.
    legend = ax.legend(
        handles, [" "] * len(handles), title="Cluster", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, name in zip(legend.get_texts(), clusters.names, strict=True):
        text.set(text=short(name), **PLAIN)


def _pair(X: Any, components: Sequence[int]) -> NDArray[np.float64]:
    if len(components) != 2 or not all(0 <= at < X.shape[1] for at in components):
        raise ValueError(f"components must be two indices below {X.shape[1]}, not {components!r}.")
    return np.column_stack([finite(X[:, at : at + 1], "X") for at in components])


def scatter(
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot two columns of ``X`` against each other, coloured by cluster.

    Beyond 30,000 rows, one random row stands for each small cell of the plane, darker where it is fuller.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Usually the scores from ``PCA.transform``.
    labels : array-like of shape (n,), optional
    components : two ints
        The columns to plot, from 0.
    names : sequence of d str, optional
        Names for the columns, in place of a data frame's.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from gpu_unsup import plot
    >>> plot.scatter([[0, 0], [1, 0], [5, 5]], [0, 0, 1]).get_xlabel()
    'Component 1'
    """
    given, X = getattr(X, "columns", None) if names is None else names, matrix(X)
    points, titles = _pair(X, components), column_names(given, X.shape[1], "Component")
    ax = labelled(ax, short(titles[components[0]]), short(titles[components[1]]))
    _draw(ax, points, labels, name_clusters=True)
    return ax


def _spread_out(heights: NDArray[np.float64], gap: float) -> NDArray[np.float64]:
    """Move heights, in their order, until each is ``gap`` above the last."""
    order = np.argsort(heights)
    steps = gap * np.arange(len(heights))
    level = heights[order] - steps
    raised, lowered = np.maximum.accumulate(level), np.minimum.accumulate(level[::-1])[::-1]
    return np.asarray(((raised + lowered) / 2 + steps)[np.argsort(order)])


def biplot(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    arrows: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows' scores on two components, with an arrow for the loadings of each column.

    Parameters
    ----------
    model : fitted PCA or TruncatedSVD
    X : array-like of shape (n, d)
        The rows, as ``model.transform`` takes them.
    labels, components, ax
        As for :func:`scatter`.
    names : sequence of d str, optional
        Names for the columns, in place of those that the model was fitted with.
    arrows : int
        Only this many of the longest arrows are drawn. All are stretched alike, to the size of the cloud.

    Examples
    --------
    >>> from gpu_unsup import PCA, plot
    >>> X = [[-2, 0], [2, 0], [0, 1], [0, -1]]
    >>> plot.biplot(PCA().fit(X), X).get_xlabel()
    'Component 1 (80.0% of variance)'
    """
    axes = fitted(model, "components_", "a fitted PCA or TruncatedSVD")
    loadings = _pair(axes.T, components)
    given = getattr(model, "feature_names_in_", None) if names is None else names
    titles = column_names(given, len(loadings), "Column")
    points = _pair(matrix(model.transform(X)), components)
    shares = model.explained_variance_ratio_
    ax = labelled(ax, *(f"Component {at + 1} ({shares[at]:.1%} of variance)" for at in components))
    _draw(ax, points, labels, name_clusters=False)

    lengths = np.hypot(*loadings.T)
    longest = np.argsort(-lengths, kind="stable")[:arrows]
    reach = np.quantile(np.hypot(*points.T), 0.99) or 1
    tips = loadings[longest] * (reach / (lengths.max() or 1))
    # Equal scales keep the angles true. The wider margin is for the names.
    ax.update_datalim(np.r_[tips * [1.7, 1.15], [[0, 0]]])
    ax.autoscale_view()
    ax.set_aspect("equal", adjustable="datalim")
    heights, gap = tips[:, 1] * 1.05, 0.05 * max(np.ptp(ax.get_ylim()), 0.75 * np.ptp(ax.get_xlim()))
    for side in (tips[:, 0] >= 0, tips[:, 0] < 0):
        heights[side] = _spread_out(heights[side], gap)
    box = {"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.75}
    leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
    for at, (x, y), height in zip(longest, tips, heights, strict=True):
        ax.annotate(
            "", (x, y), (0, 0), arrowprops={"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0}
        )
        ax.annotate(
            short(titles[at]),
            (x, y),
            (x + (0.06 if x >= 0 else -0.06) * reach, height),
            ha="left" if x >= 0 else "right",
            va="center",
            size="small",
            bbox=box,
            arrowprops=leader | {"relpos": (int(x < 0), 0.5)},
            **PLAIN,
        )
    return ax
