"""Scores that set the spread within clusters against the distances between their means."""

from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol.distances import EUCLIDEAN
from gpu_unsup._data.intake import open_rows
from gpu_unsup.metrics.cluster_distances import bands
from gpu_unsup.metrics.compactness import cluster_spread
from gpu_unsup.metrics.means import Means, true_means
from gpu_unsup.metrics.partition import require_clusters


def calinski_harabasz_score(X: Any, labels: Any, *, sample_weight: Any = None, device: str = "auto") -> float:
    """Return the variance between clusters over the variance within them. Higher is better.

    Clusters with no spread at all score 1, as in scikit-learn.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Dense or sparse, in memory, on disk or in a Dask array.
    labels : array-like of shape (n,)
        Of any type. There must be from 2 to n − 1 distinct ones.
    sample_weight : array-like of shape (n,), optional
        How many times each row counts.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Examples
    --------
    >>> from gpu_unsup import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    return calinski_harabasz(_means(X, labels, sample_weight, device))


def davies_bouldin_score(X: Any, labels: Any, *, sample_weight: Any = None, device: str = "auto") -> float:
    """Return the mean, over clusters, of each one's greatest likeness to another. Lower is better.

    Two clusters' likeness is the sum of their rows' mean distances to their own centres, over the distance
    between those centres. The parameters are those of :func:`calinski_harabasz_score`.

    Examples
    --------
    >>> from gpu_unsup import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    return davies_bouldin(_means(X, labels, sample_weight, device))


def _means(X: Any, labels: Any, sample_weight: Any, device: str) -> Means:
    with open_rows(X, device, lambda n, d: 10, sample_weight=sample_weight, sparse=True) as rows:
        classes, codes = rows.encode_labels(labels)
        require_clusters(len(classes), rows.n_rows if sample_weight is None else np.inf)
        return true_means(rows, codes, cluster_spread(rows, codes, len(classes)))


def calinski_harabasz(means: Means) -> float:
    high, low, sizes, squares, _ = means
    n, k = sizes.sum(), len(sizes)
    if n <= k:
        raise ValueError(
            f"sample_weight counts rows, so it must add up to more than the {k} clusters, not {n}."
        )
    gaps = high - high[sizes.argmax()] + low
    gaps -= np.average(gaps, axis=0, weights=sizes)
    between, within = (sizes * np.einsum("ij,ij->i", gaps, gaps)).sum(), squares.sum()
    if within == 0:
        return 1.0
    return float(between / within * (n - k) / (k - 1))


def davies_bouldin(means: Means) -> float:
    high, low, sizes, _, distances = means
    radii, worst = distances / sizes, np.empty(len(high))
    fine = np.stack([high, low], axis=1) if low.any() else None
    for band in bands(CPU, 0, len(high), len(high)):
        gaps = np.empty((band.stop - band.start, len(high)))
        CPU.distances.pairwise(EUCLIDEAN, high[band], high, gaps)
        if fine is not None:
            CPU.distances.remeasure(fine[band], fine, np.inf, gaps)
            gaps = np.sqrt(2 * gaps)
        # As in scikit-learn, a cluster is not compared with one that shares its centre.
        gaps[gaps == 0] = np.inf
        worst[band] = ((radii[band, None] + radii) / gaps).max(axis=1)
    return float(worst.mean())
