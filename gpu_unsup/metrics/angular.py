"""Exact silhouettes under the cosine and correlation metrics, in time linear in the rows.

Those distances are half the squared distance between unit rows, and the mean squared distance from a point
to a cluster is its squared distance to the cluster's mean plus the cluster's variance. No pair is measured.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.distances import SQEUCLIDEAN
from gpu_unsup._data.local import local_rows
from gpu_unsup._data.rows import Rows
from gpu_unsup.metrics.cluster_distances import bands
from gpu_unsup.metrics.compactness import cluster_spread
from gpu_unsup.metrics.narrow import NARROW, fine_distances, fine_gaps, fine_rows
from gpu_unsup.metrics.partition import Partition, own_and_nearest, silhouettes
from gpu_unsup.metrics.spaces import unit_rows

# Unit rows are float64, so they are made this many values at a time.
_PIECE_VALUES = 1 << 22
# From this many columns, transposing a table of distances costs less than repacking the rows.
_WIDE = 256


class _Moments(NamedTuple):
    """Each cluster's weight, the mean of its unit rows, and their weighted squared distances to it."""

    totals: HostArray
    means: HostArray
    squares: HostArray

    def merge(self, other: "_Moments") -> "_Moments":
        """Join two sets of rows (Chan, Golub and LeVeque, 1979). No term is negative, so none cancels."""
        totals, gaps = self.totals + other.totals, other.means - self.means
        shares = other.totals / np.where(totals > 0, totals, 1)
        between = np.einsum("ij,ij->i", gaps, gaps) * self.totals * shares
        return _Moments(totals, self.means + gaps * shares[:, None], self.squares + other.squares + between)


class _Model(NamedTuple):
    metric: str
    n_clusters: int
    origins: HostArray | None = None
    """A fine unit row for each cluster to take its moments about, if float64 cannot tell some apart."""


def _pieces(block: Block) -> Iterator[Block]:
    return (piece for _, piece in block.pieces(_PIECE_VALUES // block.X.shape[1]))


def _unit(piece: Block, metric: str) -> Array:
    return piece.aside["unit"] if "unit" in piece.aside else unit_rows(piece, metric)


def _squares(backend: Backend, means: Array, points: Array) -> Array:
    """Return squared distances, means x points. The second set is repacked, which wide rows make dear."""
    turned = points.shape[1] >= _WIDE and len(means) < len(points)
    first, second = (points, means) if turned else (means, points)
    out = backend.xp.empty((len(first), len(second)), np.float64)
    backend.distances.pairwise(SQEUCLIDEAN, first, second, out)
    return backend.xp.ascontiguousarray(out.T) if turned else out


def _moments(block: Block, model: _Model) -> _Moments:
    backend, (metric, k, origins) = block.backend, model

    def measure(piece: Block) -> _Moments:
        labels = piece.aside["labels"]
        if origins is None:
            points = _unit(piece, metric)
        else:
            fine = fine_rows(backend, piece.X, metric)
            points = backend.asarray(fine_gaps(fine, origins[backend.to_host(labels)]))
        spread = cluster_spread(local_rows(points, backend).beside(weight=piece.weight), labels, k)
        return _Moments(spread.sizes, spread.centers, spread.squares * spread.unit**2)

    return reduce(_Moments.merge, map(measure, _pieces(block)))


def _silhouettes(block: Block, known: tuple[_Model, _Moments]) -> Array:
    backend, xp, ((metric, k, origins), moments) = block.backend, block.backend.xp, known
    totals, means, squares = map(backend.asarray, moments)
    if origins is not None:
        fine_means = np.stack([origins[:, 0], origins[:, 1] + moments.means], axis=1)
    found = []
    for piece in _pieces(block):
        points = _unit(piece, metric) if origins is None else fine_rows(backend, piece.X, metric)
        for band in bands(backend, 0, len(points), k):
            if origins is None:
                sums = _squares(backend, means, points[band])
            else:
                sums = backend.asarray(2 * fine_distances(fine_means, points[band]))
            sums *= totals[:, None]
            sums += squares[:, None]
            own, nearest = own_and_nearest(xp, sums, piece.aside["labels"][band], totals)
            found.append(silhouettes(xp, own, nearest, piece.aside["peers"][band]))
    return xp.concatenate(found)


def _crowded(moments: _Moments, parts: Partition) -> bool:
    """Tell whether some row's A and B can both be narrow, which takes two tight clusters close together."""
    tight = moments.squares < 2 * NARROW * moments.totals
    if tight.sum() < 2:
        return False
    scored = np.bincount(parts.codes, parts.peers > 0)[tight] > 0
    means = moments.means[tight]
    queries = means[scored]
    for band in bands(CPU, 0, len(queries), len(means)):
        gaps = _squares(CPU, queries[band], means)
        if np.count_nonzero(gaps < 8 * NARROW) > len(gaps):
            return True
    return False


def angular_silhouettes(rows: Rows, parts: Partition, metric: str) -> Any:
    """Return each finite row's silhouette, where the input lived."""
    rows = rows.beside(labels=parts.codes, weight=parts.weights, peers=parts.peers)
    if isinstance(rows.X, np.ndarray) and rows.backend is CPU and rows.X.size <= _PIECE_VALUES:
        # One piece, whose unit rows serve both passes.
        rows = rows.beside(unit=unit_rows(rows.resident("The silhouette"), metric))
    model = _Model(metric, len(parts.totals))
    moments = rows.reduce(_moments, _Moments.merge, model)
    if _crowded(moments, parts):
        heaviest = np.lexsort((parts.weights, parts.codes))[np.bincount(parts.codes).cumsum() - 1]
        model = model._replace(origins=fine_rows(CPU, rows.take(heaviest), metric))
        moments = rows.reduce(_moments, _Moments.merge, model)
    return rows.map(_silhouettes, (model, moments))
