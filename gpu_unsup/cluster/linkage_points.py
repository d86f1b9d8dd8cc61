"""Turn rows into the points that linkage searches: float64, at the top of the range, and distinct."""

import math
from typing import Any

import numpy as np

from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.distances import SQEUCLIDEAN
from gpu_unsup._backends.protocol.linkage import TOP_EXPONENT
from gpu_unsup._data.rows import PIECE_VALUES, require_finite
from gpu_unsup.metrics.points import FORMS, Magnitudes, require_squares_fit, scaled
from gpu_unsup.metrics.spaces import ANGULAR, unit_rows

# The most that the points, their centres, the index, the screen and the ledger take together.
_BYTES_PER_VALUE, _BYTES_PER_ROW = 48, 240


def bytes_needed(n_rows: int, n_columns: int) -> int:
    return n_rows * (n_columns * _BYTES_PER_VALUE + _BYTES_PER_ROW)


def metric_points(block: Block, metric: str, naming: tuple[str, Any]) -> tuple[Array, float]:
    """Return a float64 copy of the rows as the metric sees them, and their greatest magnitude."""
    angular = metric in ANGULAR
    points = unit_rows(block, metric, naming[0]) if angular else block.backend.cast(block.X, np.float64)
    # An argument is found several times sooner than a reduction starts, and a NaN wins both. A unit row has
    # a NaN if the row was not finite.
    values = points.ravel()
    most = float(values[values.argmax()])
    least = -1.0 if angular else float(values[values.argmin()])
    if not math.isfinite(least) or not math.isfinite(most):
        require_finite(block, naming)
    return points, 1.0 if angular else max(-least, most)


def rescale(backend: Backend, magnitude: float, squared: bool, *arrays: Array) -> int:
    """Bring values to the top of the kernels' range, in place, and return the power of two that does so."""
    shift = TOP_EXPONENT - math.frexp(magnitude)[1]
    for values in arrays:
        # Scaling up loses nothing that float64 had. Scaling down can make the squares of small gaps vanish.
        if squared and shift < 0:
            least = backend.distances.magnitudes(values.reshape(len(values), -1))[0]
            require_squares_fit(Magnitudes(least, magnitude), shift)
        scaled(values, shift)
    return shift


def form_of(metric: str) -> int:
    return SQEUCLIDEAN if metric in ANGULAR else FORMS[metric]


def _first_copies(xp: Any, points: Array) -> Array | None:
    """Return the first row equal to each row, or None if all differ. A clash of hashes may hide a copy."""
    n, d = points.shape
    keys, height = xp.empty(n, np.uint64), max(1, PIECE_VALUES // (d * (16 if xp is np else 1)))
    odd = (2 * xp.arange(d, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for top in range(0, n, height):
        # Adding 0 turns -0 into 0. The shifts bring down the high bits, where round numbers differ.
        bits = (points[top : top + height] + 0.0).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= odd
        bits ^= bits >> np.uint64(29)
        bits *= odd
        keys[top : top + height] = xp.einsum("ij->i", bits)
    ranked = xp.sort(keys)
    repeats = xp.flatnonzero(ranked[1:] == ranked[:-1]) + 1
    if not len(repeats):
        return None
    order, starts = xp.argsort(keys, kind="stable"), xp.ones(n, bool)
    for top in range(0, len(repeats), height):
        at = repeats[top : top + height]
        starts[at] = (points[order[at]] != points[order[at - 1]]).any(axis=1)
    firsts = xp.empty(n, np.int64)
    firsts[order] = order[starts][xp.cumsum(starts) - 1]
    return firsts


def distinct_points(backend: Backend, points: Array) -> tuple[Array, HostArray, Array, HostArray]:
    """Return the distinct points in spatial order, their rows and counts, and each copy beside its first.

    Copies merge first, at height 0, under every method. Searches would only stumble over their ties.
    """
    xp, firsts = backend.xp, _first_copies(backend.xp, points)
    if firsts is None:
        copies, distinct = xp.empty((0, 2), np.int64), backend.linkage.spatial_order(points)
        sizes = xp.ones(len(points))
    else:
        every = xp.arange(len(points))
        copies, distinct = xp.stack([firsts, every], axis=1)[firsts != every], every[firsts == every]
        distinct = distinct[backend.linkage.spatial_order(points[distinct])]
        sizes = xp.bincount(firsts)[distinct].astype(np.float64)
    return points.take(distinct, axis=0), backend.to_host(distinct), sizes, backend.to_host(copies)
