"""Clusters' means and spreads, with the digits that a float64 mean loses far from the origin."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._data.rows import PIECE_VALUES, Rows
from gpu_unsup.cluster.steps import weighted
from gpu_unsup.metrics.compactness import Spread
from gpu_unsup.metrics.partition import require_clusters

# A mean's rounding is under 2e-10 of any length whose square is at least the mean's over this.
_FAR = 2.0**40


class Means(NamedTuple):
    """The clusters that have weight, in one unit. A mean is ``high + low``."""

    high: HostArray
    low: HostArray
    sizes: HostArray
    squares: HostArray
    distances: HostArray


def _gaps(block: Block, high: HostArray, unit: float) -> Iterator[tuple[Block, Array]]:
    """Yield pieces of a block, each with its rows less their centres."""
    centers = block.backend.asarray(high)
    for _, piece in block.pieces(PIECE_VALUES // high.shape[1]):
        values = block.backend.cast(piece.X.toarray() if piece.sparse else piece.X, np.float64)
        yield piece, values / unit - centers[piece.aside["labels"]]


def _sums(piece: Block, values: Array, k: int) -> HostArray:
    backend = piece.backend
    weights = weighted(piece, backend.xp.ones(len(values)))
    values = backend.xp.where(weights[:, None] > 0, values, 0.0)
    return backend.to_host(backend.distances.row_sums(values, weights, piece.aside["labels"], k))


def _gap_sums(block: Block, model: tuple[HostArray, float]) -> Any:
    return sum(_sums(piece, gaps, len(model[0])) for piece, gaps in _gaps(block, *model))


def _spreads(block: Block, model: tuple[HostArray, HostArray, float]) -> HostArray:
    (high, low, unit), xp = model, block.backend.xp
    total, lows = np.zeros((len(high), 2)), block.backend.asarray(low)
    for piece, gaps in _gaps(block, high, unit):
        gaps -= lows[piece.aside["labels"]]
        squares = (gaps * gaps).sum(axis=1)
        total += _sums(piece, xp.stack([squares, xp.sqrt(squares)], axis=1), len(high))
    return total


def true_means(rows: Rows, codes: Any, spread: Spread) -> Means:
    """Take a spread about the means, and measure it again if their rounding shows beside some radius."""
    _, sizes, squares, distances, unit = spread
    high, low, kept = spread.centers / unit, np.zeros(spread.centers.shape), sizes > 0
    require_clusters(int(kept.sum()), np.inf)
    if ((squares > 0) & (np.einsum("ij,ij->i", high, high) / _FAR * sizes > squares)).any():
        rows = rows.beside(labels=codes)
        low = rows.reduce(_gap_sums, operator.add, (high, unit)) / np.where(kept, sizes, 1)[:, None]
        squares, distances = rows.reduce(_spreads, operator.add, (high, low, unit)).T
    return Means(high[kept], low[kept], sizes[kept], squares[kept], distances[kept])
