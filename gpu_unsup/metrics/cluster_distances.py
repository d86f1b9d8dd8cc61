"""Each row's distances to its own cluster and to the nearest other, in memory linear in the rows."""

from typing import NamedTuple

import numpy as np

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.distances import PAIR_OVERHEAD, Runs
from gpu_unsup._data.progress import Report
from gpu_unsup.metrics.partition import Partition, own_and_nearest
from gpu_unsup.metrics.points import Arithmetic, as_points

# A band of queries has at least this many, which fill a tile, however many clusters there are.
_LEAST_BAND = 64
# The table of sums holds this many clusters for the tallest band: 32 MB on the CPU.
_TABLE_CLUSTERS = 4096
# A cluster is measured both ways at once if one of its columns has this many bytes for each row of the
# tallest band, which fills most of a tile, and if its work on a later row outweighs collecting its sum.
_LEAST_MUTUAL_BYTES, _LEAST_MUTUAL_WORK = 0.08, 1000
# The most pairs in a band. It bounds a GPU's partial sums to 1 GB, and the wait for Ctrl-C.
_BAND_PAIRS = 1 << 33
# So few wide rows fill the CPU's tiles badly by cluster, and their matrix is smaller than a sorted copy.
_FEW_ROWS = 512


def bands(backend: Backend, start: int, stop: int, n_clusters: int, most: int | None = None) -> list[slice]:
    """Divide rows into about equal bands whose table of sums, clusters x rows, stays small."""
    tallest = backend.distances.band_height
    height = min(most or 16 * tallest, max(_LEAST_BAND, tallest * _TABLE_CLUSTERS // n_clusters))
    n_bands = max(1, -(-(stop - start) // height))
    height = min(height, -(-max(1, stop - start) // (n_bands * _LEAST_BAND)) * _LEAST_BAND)
    return [slice(top, min(top + height, stop)) for top in range(start, stop, height)]


def from_points(
    block: Block, parts: Partition, form: int, arithmetic: Arithmetic, report: Report
) -> tuple[Array, Array]:
    """Return ``own_and_nearest`` for all rows, measuring nearly every pair once.

    Rows are sorted by cluster, largest first. Each band of a large cluster is measured against itself and
    all later rows. That completes the band's sums over later clusters, and once the cluster's last band is
    done, every later row's sum over it. The small clusters left at the end meet each other both ways.
    """
    backend, xp, ops = block.backend, block.backend.xp, block.backend.distances
    (n, d), k = block.X.shape, len(parts.totals)
    if backend is CPU and n <= min(d, _FEW_ROWS):
        points, square = as_points(backend, block.X, arithmetic), np.empty((n, n), arithmetic.dtype)
        ops.pairwise(form, points, points, square)
        return from_matrix(Block(backend, square), parts, report)
    sizes = np.bincount(parts.codes)
    by_size = np.argsort(-sizes, kind="stable")
    ranks = np.argsort(by_size).astype(np.min_scalar_type(k))[parts.codes]
    order, sizes = np.argsort(ranks, kind="stable"), sizes[by_size]
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    points = as_points(backend, block.X, arithmetic, order)
    weights = backend.asarray(parts.weights[order].astype(arithmetic.dtype))
    totals = backend.asarray(parts.totals[by_size])
    own, nearest = xp.zeros(n, np.float64), xp.full(n, np.inf, np.float64)

    work = sizes * float(d + PAIR_OVERHEAD)
    fills_a_tile = sizes * arithmetic.dtype.itemsize >= _LEAST_MUTUAL_BYTES * ops.band_height
    repays_a_call = work * (n - bounds[:-1]) >= ops.band_work
    n_large = int(np.sum(fills_a_tile & (work >= _LEAST_MUTUAL_WORK) & repays_a_call))
    rest = int(bounds[n_large])
    all_pairs = (n * n + (n - rest) ** 2) / 2
    tallest = min(ops.band_height, max(1, _BAND_PAIRS // (n * _LEAST_BAND)) * _LEAST_BAND)
    for cluster in range(n_large):
        start, stop = int(bounds[cluster]), int(bounds[cluster + 1])
        from_cluster = xp.zeros(n - start, np.float64)
        for band in bands(backend, start, stop, k - cluster, tallest):
            top, height = band.start, band.stop - band.start
            later = np.maximum(bounds[cluster:] - top, 0)
            sums, back = ops.mutual_distance_sums(form, points[top:], weights[top:], height, later)
            own[band] = sums[0] + from_cluster[top - start : band.stop - start]
            from_cluster[band.stop - start :] += back[height:]
            if cluster + 1 < k:
                means = sums[1:] / totals[cluster + 1 :, None]
                nearest[band] = xp.minimum(nearest[band], means.min(axis=0))
            report((n * n - (n - band.stop) ** 2) / 2 / all_pairs)
        nearest[stop:] = xp.minimum(nearest[stop:], from_cluster[stop - start :] / totals[cluster])

    runs = Runs(bounds[n_large:] - rest, np.arange(k - n_large, dtype=np.int32)[:, None], k - n_large)
    for band in bands(backend, rest, n, max(1, k - n_large)):
        sums = ops.cluster_distance_sums(form, points[band], points[rest:], weights[rest:], runs)
        codes = backend.asarray(ranks[order[band]].astype(np.int32) - n_large)
        own[band], least = own_and_nearest(xp, sums, codes, totals[n_large:])
        nearest[band] = xp.minimum(nearest[band], least)
        report(1 - (n - band.stop) * (n - rest) / all_pairs)

    places = np.empty(n, np.intp)
    places[order] = np.arange(n)
    back_in_order = backend.asarray(places)
    return own[back_in_order], nearest[back_in_order]


def from_matrix(block: Block, parts: Partition, report: Report) -> tuple[Array, Array]:
    """Return ``own_and_nearest`` from a symmetric matrix, by summing its rows by cluster."""
    backend, n, k = block.backend, len(block.X), len(parts.totals)
    codes, weights, totals = map(backend.asarray, (parts.codes, parts.weights, parts.totals))
    own, nearest = backend.xp.empty((2, n), np.float64)
    for band in bands(backend, 0, n, k):
        sums = backend.distances.row_sums(block.X[:, band], weights, codes, k)
        own[band], nearest[band] = own_and_nearest(backend.xp, sums, codes[band], totals)
        report(band.stop / n)
    return own, nearest


class Queries(NamedTuple):
    """Rows to measure against blocks, and how."""

    X: Array
    form: int
    arithmetic: Arithmetic
    n_clusters: int


def block_sums(block: Block, queries: Queries) -> Array:
    """Sum the distances from each query to a block's rows, by cluster, for several clusterings at once.

    ``block.aside["clusters"]`` is rows x clusterings. Rows that agree in all of them form a run, whose
    distances are measured and summed once, and then added to one cluster of each clustering.
    """
    backend, arithmetic = block.backend, queries.arithmetic
    clusters: HostArray = backend.to_host(block.aside["clusters"])
    order = np.lexsort(clusters.T.astype(np.min_scalar_type(queries.n_clusters))[::-1])
    clusters = clusters[order]
    starts = np.flatnonzero(np.concatenate([[True], (clusters[1:] != clusters[:-1]).any(axis=1)]))
    runs = Runs(np.append(starts, len(order)), clusters[starts], queries.n_clusters)
    if block.weight is None:
        weights = backend.xp.ones(len(order), arithmetic.dtype)
    else:
        weights = block.weight[backend.asarray(order)].astype(arithmetic.dtype)
    return backend.distances.cluster_distance_sums(
        queries.form,
        as_points(backend, move(queries.X, backend), arithmetic),
        as_points(backend, block.X, arithmetic, order),
        weights,
        runs,
    )
