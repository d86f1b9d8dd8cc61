"""Flat clusters from a linkage matrix."""

from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, choose_backend, home_of, move
from gpu_unsup._backends.protocol import Array, HostArray
from gpu_unsup._data import checks


def cut_tree(Z: Any, n_clusters: Any = None, height: Any = None, *, device: str = "auto") -> Any:
    """Cut a linkage matrix into flat clusters, by their number or at a height.

    Parameters
    ----------
    Z : array-like of shape (n - 1, 4)
        A linkage matrix.
    n_clusters : int or sequence of int, optional
        A cut into ``k`` clusters makes the first ``n - k`` merges. It has exactly ``k`` clusters, even
        where heights tie or invert.
    height : float or sequence of float, optional
        A cut at ``h`` makes the merges that come before the first whose height is ``h`` or more.
        With neither argument, there is one cut for each count from ``n`` down to 1.
    device : {"auto", "cpu", "cuda", "cuda:N"}

    Returns
    -------
    array of shape (n, number of cuts)
        Each column numbers the clusters from 0, in the order of their first rows. It lives where ``Z`` does.

    Examples
    --------
    >>> from gpu_unsup import cut_tree, linkage
    >>> Z = linkage([[0], [1], [5], [7]], "average")
    >>> cut_tree(Z, n_clusters=[2, 3]).T
    array([[0, 0, 1, 1],
           [0, 0, 1, 2]])
    """
    if n_clusters is not None and height is not None:
        raise ValueError("Pass n_clusters or height, not both.")
    home, matrix = home_of(Z), _check_tree(Z)
    n = len(matrix) + 1
    if height is not None:
        counts = [count_at(matrix[:, 2], value, "height") for value in _several(height)]
    elif n_clusters is not None:
        counts = [check_cluster_count(value, n) for value in _several(n_clusters)]
    else:
        counts = list(range(n, 0, -1))
    backend = choose_backend(device, home, 0, 0)
    way_out = "Ask for fewer cuts, with n_clusters or height."
    checks.require_memory(backend, 8 * n * len(counts), f"{len(counts):,} cuts of {n:,} rows", way_out)
    with backend.activate():
        return move(_cuts(backend.xp, backend.asarray(matrix[:, :2].astype(np.int64)), counts).T, home)


def _cuts(xp: Any, children: Array, counts: list[int]) -> Array:
    """Return a row of labels for each count."""
    n, pairs = len(children) + 1, None
    labels, leaves = xp.empty((len(counts), n), np.int64), xp.arange(n, dtype=np.float64)
    for at, count in enumerate(counts):
        if at and count == counts[at - 1] - 1:
            # After one more merge, the later cluster takes the earlier's number, and those after it move up.
            pairs = row_pairs(xp, children) if pairs is None else pairs
            low, high = sorted(labels[at - 1, pairs[n - count - 1]].tolist())
            numbers = xp.arange(count + 1)
            numbers[high:] -= 1
            numbers[high] = low
            labels[at] = numbers[labels[at - 1]]
            continue
        tops, firsts = top_nodes(xp, children, count), xp.full(2 * n, np.inf)
        xp.minimum.at(firsts, tops, leaves)
        first = firsts[tops]
        labels[at] = (xp.cumsum(first == leaves) - 1)[first.astype(np.int64)]
    return labels


def _several(values: Any) -> list[Any]:
    return list(np.ravel(move(values, CPU)).tolist())


def _check_tree(Z: Any) -> HostArray:
    matrix = checks.check_finite(Z, "Z")
    if matrix.ndim != 2 or matrix.shape[1] != 4 or not len(matrix):
        raise ValueError(f"Z must be a linkage matrix, of shape (n - 1, 4), but its shape is {matrix.shape}.")
    n, children = len(matrix) + 1, matrix[:, :2]
    wrong = (children < 0) | (children >= np.arange(n, 2 * n - 1)[:, None]) | (children != np.floor(children))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"Row {row} of Z merges cluster {children[row, column]:g}, which does not exist by then."
        )
    uses = np.bincount(children.astype(np.int64).ravel())
    if uses.max() > 1:
        raise ValueError(f"Z is not a tree: it merges cluster {uses.argmax()} more than once.")
    return matrix


def check_cluster_count(n_clusters: Any, n_rows: int) -> int:
    count = checks.check_count(n_clusters, "n_clusters")
    if count > n_rows:
        raise ValueError(
            f"Cannot cut {n_rows} rows into n_clusters={count}: there are more clusters than samples."
        )
    return count


def count_at(heights: HostArray, height: Any, name: str) -> int:
    """Return the clusters that are left just before the first merge at ``height`` or above."""
    reached = heights >= checks.check_non_negative(height, name)
    return len(heights) + 1 - int(reached.argmax()) if reached.any() else 1


def follow_to_roots(parents: Array) -> Array:
    """Return each node's root, given its parent. A root is its own. Each pass halves every path."""
    while bool(((further := parents[parents]) != parents).any()):
        parents = further
    return parents


def row_pairs(xp: Any, children: Array) -> Array:
    """Return a row from each side of each merge."""
    return follow_to_roots(xp.concatenate([xp.arange(len(children) + 1), children[:, 0]]))[children]


def top_nodes(xp: Any, children: Array, n_clusters: int) -> Array:
    """Return the node of the tree that holds each row when ``n_clusters`` are left."""
    n = len(children) + 1
    parents = xp.arange(2 * n - n_clusters)
    parents[children[: n - n_clusters]] = xp.arange(n, 2 * n - n_clusters)[:, None]
    return follow_to_roots(parents)[:n]
