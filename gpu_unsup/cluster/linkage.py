"""Hierarchical clustering, with SciPy's signature and result."""

import math
import warnings
from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, choose_backend, home_of, move
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.progress import progress
from gpu_unsup.cluster import hierarchy
from gpu_unsup.cluster.hierarchy import METHODS as METHODS
from gpu_unsup.metrics.spaces import check_metric

CENTRE_METHODS = ("ward", "centroid", "median")
# Up to this many columns the CPU's tree makes searches cheap, and only matrices repay a GPU.
_FEW_COLUMNS = 4
# Centroid and median merges come one at a time. The CPU makes one among about this many values in the time
# that a GPU takes to launch it. This is an estimate from hardware limits.
_VALUES_PER_LAUNCH = 5e6


def linkage(
    y: Any,
    method: str = "single",
    metric: str = "euclidean",
    optimal_ordering: bool = False,
    *,
    device: str = "auto",
    verbose: bool = False,
) -> HostArray:
    """Cluster rows hierarchically, by merging the two nearest clusters until one is left.

    The result is SciPy's tree where no distances tie. Under ties, every merge is one of the cheapest.
    From rows, single, Ward, centroid and median linkage take memory linear in ``n``. The other methods
    use a matrix of at most 1 GB, or half of a GPU's free memory, and work from the rows until that fits.

    Parameters
    ----------
    y : array-like of shape (n, d) or (n * (n - 1) / 2,)
        Rows, or their condensed distances as ``scipy.spatial.distance.pdist`` returns them.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The last three are defined for Euclidean distances alone.
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"`` (or ``"cityblock"``), ``"chebyshev"``,
        ``"cosine"`` or ``"correlation"``. Condensed distances need none.
    optimal_ordering : bool
        Turn branches so that neighbouring leaves are near, as SciPy's ``optimal_leaf_ordering`` does.
        It takes quadratic memory and cubic time.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    verbose : bool
        Show a progress bar.

    Returns
    -------
    ndarray of shape (n - 1, 4)
        Row ``i`` holds the two clusters that form cluster ``n + i``, their distance and the new size.
        Clusters below ``n`` are the rows. It is a float64 NumPy array, wherever the input lives.

    Examples
    --------
    >>> from gpu_unsup import linkage
    >>> linkage([[0], [1], [5], [7]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 2. , 2. ],
           [4. , 5. , 5.5, 4. ]])
    """
    method = checks.check_option(method, "method", METHODS)
    y = y if hasattr(y, "shape") else checks.as_numbers(y, "y")
    if len(y.shape) == 1:
        n = _rows_of_condensed(y.shape[0])
        _require_room_to_order(n, optimal_ordering)
        matrix = _link_condensed(y, n, method, device, verbose)
        if optimal_ordering:
            hierarchy.order_leaves(matrix, move(checks.as_numbers(y, "y"), CPU), metric)
        return matrix
    metric = check_metric(metric)
    check_pairing(method, metric)
    with open_rows(y, device, lambda n, d: work(method, n, d), name="y") as rows:
        require_two_rows(rows.n_rows)
        _require_room_to_order(rows.n_rows, optimal_ordering)
        with progress("Merging", rows.n_rows - 1, verbose) as report:
            matrix, block = hierarchy.link_rows(rows, method, metric, report)
        X = block.X
        if X.shape[0] == X.shape[1] and not X.diagonal().any() and X.min() >= 0 and (X == X.T).all():
            _warn_of_square_distances()
        if optimal_ordering:
            hierarchy.order_leaves(matrix, rows.backend.to_host(X), metric)
    return matrix


def work(method: str, n_rows: int, n_columns: int) -> float:
    """Estimate the arithmetic for each input value that a GPU would take off the CPU."""
    indexed = n_columns <= _FEW_COLUMNS and method not in ("complete", "average", "weighted")
    waits = method in ("centroid", "median") and n_rows * n_columns < _VALUES_PER_LAUNCH
    return 0 if indexed or waits else 6 * n_rows


def check_pairing(method: str, metric: str) -> None:
    if method in CENTRE_METHODS and metric != "euclidean":
        raise ValueError(
            f"{method!r} linkage is defined for Euclidean distances between rows, but metric={metric!r}. "
            "Use metric='euclidean', or 'average', 'complete' or 'single' linkage."
        )


def require_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise ValueError(f"Linkage needs at least 2 rows, but the input has {n_rows} sample.")


def _rows_of_condensed(length: int) -> int:
    if math.isnan(length):
        raise ValueError("The length of y is unknown. Call y.compute_chunk_sizes() first.")
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    if length == 0:
        raise ValueError("y is empty. Linkage needs at least 2 rows, which have one distance.")
    if n * (n - 1) // 2 != length:
        raise ValueError(
            f"A 1-D y holds the n(n - 1)/2 distances between n rows, but its length is {length:,}: "
            f"{n:,} rows have {n * (n - 1) // 2:,}, and {n + 1:,} have {n * (n + 1) // 2:,}. "
            "To cluster single values, pass y.reshape(-1, 1)."
        )
    return n


def _link_condensed(y: Any, n: int, method: str, device: str, verbose: bool) -> HostArray:
    # Each distance is read a few times, which never repays an upload.
    backend = choose_backend(device, home_of(y), y.shape[0], 0)
    with backend.activate():
        loaded = home_of(y).name == backend.name and not checks.is_dask(y)
        hierarchy.require_room_for_matrix(backend, n, 0 if loaded else 8 * y.shape[0])
        costs = move(checks.as_numbers(y, "y"), backend)
        costs = backend.cast(costs, np.float64, copy=not hierarchy.only_reads(backend, method))
        if not 0 <= float(costs.min()) <= float(costs.max()) < np.inf:
            at = int((~((costs >= 0) & (costs < np.inf))).argmax())
            if math.isfinite(value := float(costs[at])):
                raise ValueError(f"Distances must not be negative, but y has {value} at position {at}.")
            raise checks.non_finite_error("y", value, f"position {at}")
        with progress("Merging", n - 1, verbose) as report:
            return hierarchy.link_condensed(backend, costs, n, method, report)


def _warn_of_square_distances() -> None:
    from scipy.cluster.hierarchy import ClusterWarning

    warnings.warn(
        "y looks like a square matrix of distances, but was clustered as rows. If it holds distances, "
        "pass scipy.spatial.distance.squareform(y).",
        ClusterWarning,
        stacklevel=3,
    )


def _require_room_to_order(n: int, optimal_ordering: bool) -> None:
    if optimal_ordering:
        # The condensed distances, and a square table.
        checks.require_memory(CPU, 12 * n * n, f"Optimal ordering of {n:,} leaves", "Leave it off.")
