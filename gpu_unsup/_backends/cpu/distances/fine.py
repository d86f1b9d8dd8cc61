"""Unit rows to twice the precision of a float64, and the distances between them.

A *fine* row is ``[high, low]``. Each step keeps what it rounds away in ``low``, so the sum is within about
1e-30 of the true unit row. A row is first divided by its largest value. Exact multiples of one row have the
same quotients and remainders, so they get the same bits and are exactly 0 apart.
"""

import math
from typing import Any

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.twofold import two_product, two_sum

_STEP = 8


@inline
def _divide(high: Any, low: Any, d: int, by: float, by_low: float) -> None:
    for column in range(d):
        quotient = high[column] / by
        back, lost = two_product(quotient, by)
        low[column] = (high[column] - back - lost + (low[column] - quotient * by_low)) / by
        high[column] = quotient


@inline
def _center(high: Any, low: Any, d: int) -> None:
    total = rest = 0.0
    for column in range(d):
        total, lost = two_sum(total, high[column])
        rest += lost + low[column]
    mean = total / d
    back, lost = two_product(mean, float(d))
    rest = (total - back - lost + rest) / d
    for column in range(d):
        gap, lost = two_sum(high[column], -mean)
        high[column], low[column] = two_sum(gap, lost + low[column] - rest)


@inline
def _normalize(high: Any, low: Any, d: int) -> None:
    total = rest = 0.0
    for column in range(d):
        square, small = two_product(high[column], high[column])
        total, lost = two_sum(total, square)
        rest += lost + small + 2 * high[column] * low[column]
    total, rest = two_sum(total, rest)
    length = math.sqrt(total)
    back, lost = two_product(length, length)
    _divide(high, low, d, length, (total - back - lost + rest) / (2 * length))


@kernel
def write_fine_rows(rows: Any, centered: bool, start: int, stop: int) -> None:
    """Turn rows that are ``[values, zeros]`` into fine unit rows. Values are at most 1, with a direction."""
    d = rows.shape[2]
    for row in range(start, stop):
        high = simd.tail(rows, 2 * row * d)
        low = simd.tail(high, d)
        first, peak, peak_low = high[0] if centered else 0.0, 0.0, 0.0
        for column in range(d):
            high[column], low[column] = two_sum(high[column], -first)
            if abs(high[column]) > peak:
                peak, peak_low = abs(high[column]), low[column] if high[column] > 0 else -low[column]
        _divide(high, low, d, peak, peak_low)
        if centered:
            _center(high, low, d)
        _normalize(high, low, d)


@kernel
def write_close(X: Any, Y: Any, below: float, start: int, stop: int, out: Any) -> None:
    """Replace each value under ``below`` in some rows of ``out`` with half its fine rows' squared gap."""
    d, cells = X.shape[2], simd.raw(out)
    for row in range(start, stop):
        for other in range(len(Y)):
            if cells[row * len(Y) + other] < below:
                squares = simd.splat(0.0, _STEP)
                for column in range(0, d, _STEP):
                    a, b, left = 2 * row * d + column, 2 * other * d + column, d - column
                    gap = simd.load_some(X, a, left, _STEP) - simd.load_some(Y, b, left, _STEP)
                    gap += simd.load_some(X, a + d, left, _STEP) - simd.load_some(Y, b + d, left, _STEP)
                    squares = simd.fma(gap, gap, squares)
                cells[row * len(Y) + other] = simd.total(squares) / 2
