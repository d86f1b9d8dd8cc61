"""Clusters held as points: the exact cost of a pair, and the merge of a pair.

A cluster's centre is ``high + low``, to twice the precision of a float64. Far from the origin ``high`` alone
would round away the gap between two near centres. Every method's cost is at least the distance between
the centres, by convexity, so screens look at centres alone and leave the rest to ``exact_cost``.
"""

import math
from typing import Any, NamedTuple

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline
from gpu_unsup._backends.cpu.twofold import two_sum
from gpu_unsup._backends.protocol.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from gpu_unsup._backends.protocol.linkage import COMPLETE, MEDIAN, SINGLE, WARD, WEIGHTED

_STEP = 8


class Cloud(NamedTuple):
    """Rows of ``d`` values and single values, for each slot."""

    method: int
    form: int
    d: int
    rows: Any
    high: Any
    low: Any
    weight: Any
    """One over the size for Ward's method, and otherwise 1. Costs are over the mean of two weights."""
    group: Any
    share: Any
    """A point's part in its cluster's mean distance."""
    next: Any
    """The next point of the same cluster, or -1. The list starts at the cluster's slot."""


@inline
def add_gap(form: int, total: Any, gap: Any) -> Any:
    if form < MANHATTAN:
        return simd.fma(gap, gap, total)
    return simd.maximum(simd.absolute(gap), total) if form == CHEBYSHEV else total + simd.absolute(gap)


@inline
def _gaps(values: Any, d: int, a: int, b: int, column: int) -> Any:
    first = simd.load_some(values, a * d + column, d - column, _STEP)
    return first - simd.load_some(values, b * d + column, d - column, _STEP)


@inline
def _finish(form: int, total: Any) -> Any:
    return 0.0 - simd.least(0.0 - total) if form == CHEBYSHEV else simd.total(total)


@inline
def _apart(form: int, rows: Any, d: int, a: int, b: int) -> Any:
    total = simd.splat(0.0, _STEP)
    for column in range(0, d, _STEP):
        total = add_gap(form, total, _gaps(rows, d, a, b, column))
    return _finish(form, total)


@inline
def _centre_gap(cloud: Cloud, form: int, a: int, b: int) -> Any:
    """Return the distance between two centres, squared if the form's costs are."""
    total = simd.splat(0.0, _STEP)
    for column in range(0, cloud.d, _STEP):
        gap = _gaps(cloud.high, cloud.d, a, b, column) + _gaps(cloud.low, cloud.d, a, b, column)
        total = add_gap(form, total, gap)
    return _finish(form, total)


@inline
def exact_cost(cloud: Cloud, a: int, b: int, best: float) -> tuple[float, int]:
    """Return the cost of a pair, or any cost that is not below ``best``, and the distances that took."""
    if cloud.method >= WARD:
        weight = simd.raw(cloud.weight)
        return 2 * _centre_gap(cloud, EUCLIDEAN, a, b) / (weight[a] + weight[b]), 1
    if cloud.method == SINGLE:
        return _apart(cloud.form, cloud.rows, cloud.d, a, b), 1
    total, count = add_members(cloud, a, b, -1, 0.0, best)
    return as_cost(cloud, total), count


@inline
def add_members(cloud: Cloud, a: int, b: int, end: int, total: float, best: float) -> tuple[float, int]:
    """Take the pairs of cluster ``a`` and the listed points from ``b`` to before ``end`` into a total.

    Return that and their count. A greatest distance is not taken further once it reaches ``best``.
    """
    share, following, count = simd.raw(cloud.share), simd.raw(cloud.next), 0
    while a >= 0:
        other = b
        while other != end:
            distance = _apart(cloud.form, cloud.rows, cloud.d, a, other)
            if cloud.method == COMPLETE:
                total = max(total, distance)
            else:
                distance = math.sqrt(distance) if cloud.form == EUCLIDEAN else distance
                total += share[a] * share[other] * distance
            other, count = following[other], count + 1
        a = -1 if cloud.method == COMPLETE and total >= best else following[a]
    return total, count


@inline
def as_cost(cloud: Cloud, total: float) -> float:
    return total * total if cloud.form == EUCLIDEAN and cloud.method != COMPLETE else total


@inline
def join_points(cloud: Cloud, size: Any, a: int, b: int) -> None:
    """Merge cluster ``b`` into ``a``."""
    d, high, low = cloud.d, simd.raw(cloud.high), simd.raw(cloud.low)
    both = size[a] + size[b]
    even = cloud.method == WEIGHTED or cloud.method == MEDIAN
    part_a, part_b = (0.5, 0.5) if even else (size[a] / both, size[b] / both)
    for column in range(d):
        p, q = a * d + column, b * d + column
        step = low[p] + part_b * ((high[q] - high[p]) + (low[q] - low[p]))
        high[p], low[p] = two_sum(high[p], step)
    if cloud.method == WARD:
        simd.raw(cloud.weight)[a] = 1 / both
    elif cloud.method < WARD:
        share, following = simd.raw(cloud.share), simd.raw(cloud.next)
        last = a
        while a >= 0:
            share[a] *= part_a
            last, a = a, following[a]
        following[last] = b
        while b >= 0:
            share[b] *= part_b
            b = following[b]
