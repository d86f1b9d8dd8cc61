"""The silhouette: how much nearer each row is to its own cluster than to the next."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.local import local_rows
from gpu_unsup._data.progress import progress
from gpu_unsup._data.rows import Rows
from gpu_unsup.metrics import cluster_distances
from gpu_unsup.metrics.angular import angular_silhouettes
from gpu_unsup.metrics.blockwise import block_pair_silhouettes
from gpu_unsup.metrics.partition import Partition, gathered, partition, silhouettes
from gpu_unsup.metrics.points import FORMS, choose_arithmetic, finite_magnitudes
from gpu_unsup.metrics.spaces import ANGULAR, check_metric, check_precomputed, refuse_options


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    n_jobs: int | None = None,
    device: str = "auto",
    verbose: bool | int = False,
    **kwds: Any,
) -> Any:
    """Compute each row's silhouette, exactly and with no matrix of distances.

    With A the row's mean distance to the rest of its cluster, and B its least mean distance to another
    cluster, the silhouette is (B − A) / max(A, B). A row alone in its cluster gets 0.

    Parameters
    ----------
    X : array-like of shape (n, d), or (n, n) with ``metric="precomputed"``
    labels : array-like of shape (n,)
        Of any type. There must be from 2 to n − 1 distinct ones.
    metric : str
        One that :func:`pairwise_distances` takes, or ``"precomputed"``. Cosine and correlation take time
        linear in n, and the others quadratic.
    sample_weight : array-like of shape (n,), optional
        A row of weight 3 counts as three equal rows, and one of weight 0 as absent for all the others.
    n_jobs : int, optional
        Accepted for scikit-learn's sake. ``OMP_NUM_THREADS`` limits the threads.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    verbose : bool
        Show a progress bar.

    Returns
    -------
    array of shape (n,)
        From −1 to 1, where ``X`` lives. For a Dask array it is a lazy Dask array.

    Examples
    --------
    >>> from gpu_unsup import silhouette_samples
    >>> silhouette_samples([[0], [1], [5], [20]], ["a", "a", "b", "c"])
    array([0.8 , 0.75, 0.  , 0.  ])
    """
    metric = check_metric(metric, precomputed=True)
    refuse_options(kwds)
    with open_rows(X, device, lambda n, d: _work(metric, n)) as rows:
        codes, weights = _check_clusters(rows, labels, sample_weight)
        values = row_silhouettes(rows, partition(codes, weights), metric, verbose)
        return values.astype(rows.dtype, copy=False)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    device: str = "auto",
    verbose: bool | int = False,
    **kwds: Any,
) -> float:
    """Compute the mean silhouette: near 1 for clusters that stand apart, near 0 for ones that overlap.

    Parameters
    ----------
    X, labels, metric, sample_weight, n_jobs, device, verbose
        As for :func:`silhouette_samples`. Weights also weigh the mean.
    sample_size : int, optional
        Use only this many random rows: those that scikit-learn draws from the same seed.
    random_state : int, Generator or RandomState, optional

    Examples
    --------
    >>> from gpu_unsup import silhouette_score
    >>> silhouette_score([[0], [1], [5], [20]], [0, 0, 4, 9])
    0.3875
    """
    metric = check_metric(metric, precomputed=True)
    refuse_options(kwds)
    size = np.inf if sample_size is None else checks.check_count(sample_size, "sample_size")
    with open_rows(X, device, lambda n, d: _work(metric, min(size, n) ** 2 / n)) as rows:
        codes, weights = _check_clusters(rows, labels, sample_weight)
        parts = partition(codes, weights)
        if size < rows.n_rows:
            is_generator = isinstance(random_state, np.random.Generator)
            draw = random_state if is_generator else check_random_state(random_state)
            picks = draw.permutation(rows.n_rows)[:sample_size]
            try:
                parts = partition(codes[picks], None if weights is None else weights[picks])
            except ValueError as error:
                raise ValueError(f"{error} That is in a sample of {size} rows: raise sample_size.") from None
            rows = _sample(rows, picks, metric)
        values = row_silhouettes(rows, parts, metric, verbose)
        return float(np.average(move(gathered(values), CPU), weights=parts.weights))


def _work(metric: str, n_others: float) -> float:
    return 10 if metric in (*ANGULAR, "precomputed") else 1.5 * n_others


def _check_clusters(rows: Rows, labels: Any, sample_weight: Any) -> tuple[HostArray, HostArray | None]:
    _, codes = checks.encode_labels(gathered(labels), rows.n_rows)
    return codes, checks.check_weights(gathered(sample_weight), rows.n_rows)


def _sample(rows: Rows, picks: HostArray, metric: str) -> Rows:
    """Check all the rows, so that a fault is found whatever the seed, and return those picked."""
    if metric == "precomputed":
        block = rows.resident("A precomputed silhouette")
        check_precomputed(block)
        which = rows.backend.asarray(picks)
        return local_rows(block.X[which[:, None], which], rows.backend)
    finite_magnitudes(rows)
    return local_rows(rows.take(picks), rows.backend).beside(origin=picks)


def row_silhouettes(rows: Rows, parts: Partition, metric: str, verbose: bool | int = False) -> Any:
    """Return each row's float64 silhouette, where the input lived."""
    backend = rows.backend
    with progress("silhouette", 1, verbose) as report:
        if metric == "precomputed":
            block = rows.resident("A precomputed silhouette")
            check_precomputed(block)
            own, nearest = cluster_distances.from_matrix(block, parts, report)
        else:
            magnitudes = finite_magnitudes(rows)
            if metric in ANGULAR:
                return angular_silhouettes(rows, parts, metric)
            arithmetic = choose_arithmetic(magnitudes, metric, rows.n_columns, rows.dtype, parts.least_weight)
            if checks.is_dask(rows.X):
                return block_pair_silhouettes(rows, parts, FORMS[metric], arithmetic)
            block = rows.resident("The silhouette")
            own, nearest = cluster_distances.from_points(block, parts, FORMS[metric], arithmetic, report)
        return rows.deliver(silhouettes(backend.xp, own, nearest, backend.asarray(parts.peers)))
