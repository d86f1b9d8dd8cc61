"""Cosine and correlation trees whose lowest merges are too narrow for float64 unit rows.

The rows under such merges form *bundles*. Taken about one of its own rows, a bundle has all its digits back.
One more column keeps the bundles apart, so a single new tree holds the merges of them all.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._data import checks
from gpu_unsup.cluster.cut import row_pairs, top_nodes
from gpu_unsup.metrics.narrow import NARROW, fine_gaps, fine_rows

# A bundle ends at the widest step in height below this, so that it stands apart from the rest.
_WIDEST = 2.0**-16
# Bundles are worth linking again if their squared lengths are at most this share of the points' before.
_GAIN = 1 / 16
# Fine rows, their gaps, and the linkage of those.
_BYTES_PER_VALUE = 96


def _counts(heights: HostArray, reach: float) -> Iterator[int]:
    """Suggest how many of the lowest merges to make again, given the squared length of the longest point.

    A chain of low merges can be as long as the whole, and is then broken into ever shorter ones.
    """
    narrow, most = map(int, heights.searchsorted([NARROW * reach, _WIDEST * reach]))
    if narrow and most == len(heights):
        yield most
    elif narrow:
        yield narrow + int((heights[narrow - 1 : most] / heights[narrow : most + 1]).argmin())
    while narrow:
        yield narrow
        narrow //= 2


def _children(tree: HostArray) -> HostArray:
    return tree[:, :2].astype(np.int64)


def relink(tree: HostArray, block: Block, metric: str, link: Callable[[HostArray], HostArray]) -> HostArray:
    """Return a tree with its narrow merges made again.

    ``link`` gives the tree of some host points under half their squared distance.
    """
    backend = block.backend
    if block.X.shape[1] == 1 + (metric == "correlation"):
        # There are only two directions, so any narrow angle is rounding.
        tree[: tree[:, 2].searchsorted(NARROW), 2] = 0
        return tree
    if CPU.linkage.only_copies(tree, NARROW, backend.to_host(block.X)):
        return tree
    rows, reach = np.arange(len(tree) + 1), 1.0
    pairs, heights = None, tree[:, 2].copy()
    counts = _counts(heights, reach)
    while count := next(counts, 0):
        tops = top_nodes(np, _children(tree), len(rows) - count)
        inside = np.flatnonzero(tops >= len(rows))
        size, what = len(inside) * block.X.shape[1] * _BYTES_PER_VALUE, "Linking nearly parallel rows"
        checks.require_memory(CPU, size, what, "Drop repeated rows, or use a sample.")
        _, firsts, bundles = np.unique(tops[inside], return_index=True, return_inverse=True)
        fine = fine_rows(backend, block.X[backend.asarray(rows[inside])], metric)
        gaps = fine_gaps(fine, fine[firsts[bundles]])
        if (longest := float(np.einsum("ij,ij->i", gaps, gaps).max())) > _GAIN * reach:
            continue
        pairs = row_pairs(np, _children(tree)) if pairs is None else pairs
        rows, reach = rows[inside], longest
        if reach == 0:
            heights[:count] = 0
            break
        # No two points of a bundle are more than twice the longest apart.
        tree = link(np.column_stack([gaps, bundles * (4 * reach**0.5)]))
        pairs[:count] = rows[row_pairs(np, _children(tree))[:count]]
        heights[:count] = np.minimum(tree[:count, 2], heights[count] if count < len(heights) else np.inf)
        counts = _counts(tree[:count, 2], reach)
    return tree if pairs is None else CPU.linkage.number(pairs, heights, np.arange(len(pairs)))
