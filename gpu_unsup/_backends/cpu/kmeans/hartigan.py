"""Hartigan's method: move one row at a time, counting how the move itself shifts both centres.

Taking a row of weight w out of a cluster of weight W saves ``w·W/(W − w)`` times its squared distance, and
putting it in another costs ``w·W/(W + w)`` times that one. So a row may gain by leaving its nearest centre,
and many of Lloyd's fixed points are not fixed here (Telgarsky and Vattani).

A row that stayed put need only be compared with the clusters that have changed since, unless its own has.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import squared_distance
from gpu_unsup._backends.cpu.source import converted
from gpu_unsup._backends.protocol import Block, HostArray

_MAX_SWEEPS = 50
# A move must gain more than rounding could feign.
_MARGIN = 1e-9


@inline
def _pull(center: Any, x: Any, share: float) -> None:
    for column in range(len(x)):
        center[column] += share * (x[column] - center[column])


@inline
def _square(X: Any, row: int, values: Any, center: int) -> Any:
    d = X.shape[1]
    return squared_distance((simd.address_of(X, row * d), False), 1.0, d, values, center, 1.0)


@helper
def _to_means(X: Any, weight: Any, labels: Any, values: Any, sizes: Any) -> None:
    for row in range(len(X)):
        least = np.inf
        for center in range(len(values)):
            square = _square(X, row, values, center)
            if square < least:
                labels[row], least = center, square
    for row in range(len(X)):
        if weight[row] > 0:
            sizes[labels[row]] += weight[row]
            _pull(values[labels[row]], X[row], weight[row] / sizes[labels[row]])


@kernel
def _improve(X: Any, weight: Any, labels: Any, values: Any, sizes: Any, changed: Any) -> bool:
    """Tell whether any row moved. ``changed`` holds the visit at which each cluster last did."""
    _to_means(X, weight, labels, values, sizes)
    n, latest = len(X), -1
    for visit in range(_MAX_SWEEPS * n):
        if visit > latest + n:
            break
        row = visit % n
        own, w = labels[row], weight[row]
        if w == 0 or sizes[own] - w <= _MARGIN * sizes[own]:
            continue
        since = -1 if changed[own] >= visit - n else visit - n
        saved = _square(X, row, values, own) * sizes[own] / (sizes[own] - w)
        target, least = own, saved * (1 - _MARGIN)
        for other in range(len(sizes)):
            if other != own and changed[other] >= since:
                cost = _square(X, row, values, other) * sizes[other]
                if cost < least * (sizes[other] + w):
                    target, least = other, cost / (sizes[other] + w)
        if target != own:
            sizes[own] -= w
            sizes[target] += w
            _pull(values[own], X[row], -w / sizes[own])
            _pull(values[target], X[row], w / sizes[target])
            labels[row] = target
            changed[own] = changed[target] = latest = visit
    return latest >= 0


def hartigan(block: Block, values: HostArray, unit: float) -> HostArray | None:
    n, k, origin = len(block.X), len(values), values[0]
    X, values = converted(block.X, origin, 1 / unit, np.float64), (values - origin) / unit
    weight = np.ones(n) if block.weight is None else block.weight.copy()
    moved = _improve(X, weight, np.zeros(n, np.int32), values, np.zeros(k), np.zeros(k, np.int64))
    return values * unit + origin if moved else None
