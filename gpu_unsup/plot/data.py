"""Bring what users pass to the host, and summarise it by cluster."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_DLPACK_CPU = 1
# Temporary arrays of this many values stay in cache.
_BLOCK_VALUES = 1 << 17


def on_host(values: Any) -> NDArray[Any]:
    values = values.toarray() if hasattr(values, "tocsr") else values
    if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] != _DLPACK_CPU:
        return np.asarray(values.get() if hasattr(values, "get") else np.from_dlpack(values, device="cpu"))
    return np.asarray(values)


def finite(values: Any, name: str) -> NDArray[np.float64]:
    try:
        array = on_host(values).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity. Drop or fill such values first.")
    return array


def matrix(X: Any) -> Any:
    """Return something whose rows and columns can be sliced, leaving data on a disk or a GPU where it is."""
    if hasattr(X, "columns") or not hasattr(X, "shape"):
        X = np.asarray(X)
    elif hasattr(X, "tocsr"):
        X = X.tocsr()
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must be 2-D, rows by columns, and not empty, but its shape is {tuple(X.shape)}.")
    return X


def column_names(given: Any, n_columns: int, default: str) -> list[str]:
    names = [f"{default} {at + 1}" for at in range(n_columns)] if given is None else list(map(str, given))
    if len(names) != n_columns:
        raise ValueError(f"There are {len(names)} names for {n_columns} columns.")
    return names


class Clusters(NamedTuple):
    """The distinct labels in order, each row's index into them, and how many rows each has."""

    names: list[Any]
    codes: NDArray[np.intp]
    sizes: NDArray[np.intp]

    def largest(self, count: int) -> NDArray[np.intp]:
        return np.sort(np.argsort(-self.sizes, kind="stable")[:count])


def clusters_of(labels: Any, n_rows: int) -> Clusters:
    labels = on_host(labels)
    if labels.shape != (n_rows,):
        raise ValueError(f"labels has shape {labels.shape}, but there are {n_rows} rows.")
    names, codes, sizes = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True, return_counts=True
    )
    return Clusters(names.tolist(), codes, sizes)


class Profiles(NamedTuple):
    """Each cluster's means, and their distance from the overall means in standard deviations."""

    means: NDArray[np.float64]
    overall: NDArray[np.float64]
    scores: NDArray[np.float64]

    def telling(self, sizes: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """Return the ``count`` columns whose variance the clusters explain best, in their own order."""
        return np.sort(np.argsort(-(sizes @ self.scores**2), kind="stable")[:count])


def profiles_of(X: Any, clusters: Clusters) -> Profiles:
    from scipy.sparse import csc_array

    (n, d), k = X.shape, len(clusters.sizes)
    # Sums about a row of the data keep the spread of columns that lie far from 0.
    origin, sums, lengths = finite(X[:1], "X")[0], np.zeros((k, d)), np.zeros(d)
    height = max(k, _BLOCK_VALUES // d)
    for top in range(0, n, height):
        block = finite(X[top : top + height], "X") - origin
        m = len(block)
        sums += csc_array((np.ones(m), clusters.codes[top : top + m], np.arange(m + 1)), (k, m)) @ block
        # Squares are taken in units of each column's largest value, where they neither overflow nor vanish.
        unit = np.maximum(np.abs(block).max(axis=0), np.finfo(float).tiny)
        block /= unit
        lengths = np.hypot(lengths, unit * np.sqrt(np.einsum("ij,ij->j", block, block)))
    means, overall = sums / clusters.sizes[:, None], sums.sum(axis=0) / n
    typical, shift = lengths / np.sqrt(n), np.abs(overall)
    spread = np.sqrt(np.maximum(typical - shift, 0)) * np.sqrt(typical + shift)
    return Profiles(means + origin, overall + origin, (means - overall) / np.where(spread > 0, spread, 1))


def figure_text(value: float, step: float) -> str:
    """Write ``value`` with three digits, or with more where it takes them to show a ``step``."""
    size = abs(value)
    if size == 0:
        return "0"
    digits = int(np.clip(np.ceil(np.log10(size / step)) + 1, 3, 12)) if step > 0 else 3
    return f"{value:,.0f}" if 10 ** (digits - 1) <= size < 1e12 else f"{value:,.{digits}g}"
