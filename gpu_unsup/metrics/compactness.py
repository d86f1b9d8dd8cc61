"""How tightly clusters hold their rows: inertia and distortion."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers, Sums
from gpu_unsup._data import checks
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.rows import Rows
from gpu_unsup.cluster import steps


class Spread(NamedTuple):
    """Weighted totals for each cluster. Distances are in ``unit``, so that their squares stay in range."""

    centers: HostArray
    sizes: HostArray
    squares: HostArray
    distances: HostArray
    unit: float

    @property
    def inertia(self) -> float:
        return float(sum(self.squares.tolist())) * self.unit * self.unit

    @property
    def distortion(self) -> float:
        pairs = zip(self.squares.tolist(), self.sizes.tolist(), strict=True)
        return float(sum(square / size for square, size in pairs if size)) * self.unit * self.unit


def _sums(block: Block, centers: Centers) -> Sums:
    return block.backend.kmeans.cluster_sums(block, block.aside["labels"], centers)


def _totals(block: Block, centers: Centers) -> HostArray:
    return block.backend.kmeans.spreads(block, block.aside["labels"], centers)


def cluster_spread(rows: Rows, codes: Any, k: int, centers: HostArray | None = None) -> Spread:
    """Measure the clusters that int32 ``codes`` below ``k`` give, about ``centers`` or their own means."""
    ops, rows = rows.backend.kmeans, rows.beside(labels=codes)
    unit = steps.unit_of_rows(rows)
    packed = ops.prepare(np.zeros((k, rows.n_columns)) if centers is None else centers, unit)
    if centers is None:
        packed, _ = ops.update(packed, rows.reduce(_sums, ops.merge, packed), spherical=False)
    totals = rows.reduce(_totals, operator.add, packed)
    if not math.isfinite(sum(totals[1].tolist())):
        steps.refuse_values(rows)
    return Spread(rows.backend.to_host(packed.values), totals[0], totals[1], totals[2], unit)


def _spread(X: Any, labels: Any, centers: Any, sample_weight: Any, device: str) -> Spread:
    with open_rows(X, device, lambda n, d: 10, sample_weight=sample_weight, sparse=True) as rows:
        classes, codes = rows.encode_labels(labels)
        if centers is not None:
            centers = checks.check_finite(centers, "centers")
            if centers.ndim != 2 or centers.shape[1] != rows.n_columns:
                raise ValueError(f"centers has shape {centers.shape}, but X has {rows.n_columns} columns.")
            stray = classes[~np.isin(classes, np.arange(len(centers)))]
            if len(stray):
                raise ValueError(
                    f"With centers, each label is a row of it, from 0 to {len(centers) - 1}, "
                    f"but labels holds {stray.tolist()[0]!r}."
                )
            centers = centers[classes.astype(np.intp)]
        return cluster_spread(rows, codes, len(classes), centers)


def inertia(
    X: Any, labels: Any, centers: Any = None, *, sample_weight: Any = None, device: str = "auto"
) -> float:
    """Return the total squared distance from each row to its centre, which k-means minimises.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    labels : array-like of shape (n_rows,)
        Of any type, or row numbers of ``centers`` if that is given.
    centers : array-like of shape (n_clusters, n_columns), optional
        By default, each cluster's mean.
    sample_weight : array-like of shape (n_rows,), optional
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Examples
    --------
    >>> inertia([[0.0], [2.0], [10.0]], ["a", "a", "b"])
    2.0
    """
    return _spread(X, labels, centers, sample_weight, device).inertia


def distortion(
    X: Any, labels: Any, centers: Any = None, *, sample_weight: Any = None, device: str = "auto"
) -> float:
    """Return the sum over clusters of each cluster's *mean* squared distance to its centre.

    Every cluster counts alike, whatever its size, so this is not what k-means minimises: that is
    :func:`inertia`, which takes the same parameters.

    Examples
    --------
    >>> distortion([[0.0], [2.0], [10.0]], ["a", "a", "b"])
    1.0
    """
    return _spread(X, labels, centers, sample_weight, device).distortion
