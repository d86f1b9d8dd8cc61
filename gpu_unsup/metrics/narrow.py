"""Cosine and correlation distances at angles too narrow for float64 unit rows.

Such pairs are rare, so they are measured again on the host for either backend, from *fine* unit rows:
arrays of n x 2 x d whose two halves add up to the row.
"""

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Array, Backend, HostArray
from gpu_unsup._backends.protocol.distances import SQEUCLIDEAN

NARROW = 2.0**-37
"""Rounding moves the distance r between unit rows by under 2^-50, and so r²/2 by a relative 2^-49 / r.
That is under 5e-10 from this value of r²/2 on. Between rows no longer than s, the bar is s² times this."""

# The cells, or the values of rows, that come to the host at a time.
_BAND_VALUES = 1 << 22


def fine_rows(backend: Backend, X: Array, metric: str) -> HostArray:
    """Return the fine unit rows of finite rows that have a direction."""
    return CPU.distances.fine_rows(backend.to_host(X), metric == "correlation")


def fine_gaps(rows: HostArray, origins: HostArray) -> HostArray:
    """Return the differences of fine rows as plain ones, which keep all their digits however small."""
    return np.asarray((rows[:, 0] - origins[:, 0]) + (rows[:, 1] - origins[:, 1]))


def fine_distances(X: HostArray, Y: HostArray) -> HostArray:
    """Return half the squared distances between two sets of fine rows."""
    out = np.empty((len(X), len(Y)))
    CPU.distances.pairwise(SQEUCLIDEAN, X.sum(axis=1), Y.sum(axis=1), out)
    out /= 2
    CPU.distances.remeasure(X, Y, NARROW, out)
    return out


def sharpen(backend: Backend, X: Array, Y: Array, metric: str, out: Array) -> None:
    """Measure again, in place, the narrow ones among the float64 distances from rows ``X`` to rows ``Y``."""
    xp = backend.xp
    if not len(rows := xp.flatnonzero(out.min(axis=1) < NARROW)):
        return
    columns = xp.flatnonzero(out.min(axis=0) < NARROW)
    others, height = fine_rows(backend, Y[columns], metric), max(1, _BAND_VALUES // max(Y.shape))
    for top in range(0, len(rows), height):
        which = rows[top : top + height]
        whole = out[which]
        cells = backend.to_host(whole if len(columns) == len(Y) else whole.take(columns, axis=1))
        CPU.distances.remeasure(fine_rows(backend, X[which], metric), others, NARROW, cells)
        if len(columns) == len(Y):
            out[which] = backend.asarray(cells)
        else:
            out[which[:, None], columns] = backend.asarray(cells)
