"""Greedy k-means++ (Arthur and Vassilvitskii), with all of a step's trials in one pass over the rows.

Rows lie across the lanes of a panel. Totals are kept for fixed chunks of rows, which makes them
repeatable and lets a draw find its row without a running sum over all of them.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, kernel
from gpu_unsup._backends.cpu.kmeans import sparse
from gpu_unsup._backends.cpu.kmeans.panel import panel_of
from gpu_unsup._backends.cpu.kmeans.points import padded, points_of
from gpu_unsup._backends.cpu.pool import run_spans
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.tile import ROWS, SQUARE, aligned, tile
from gpu_unsup._backends.protocol import Block, HostArray

_CHUNK = 128

Trials: TypeAlias = Callable[[HostArray, HostArray, HostArray, HostArray], None]
"""Given picked rows and the squared distances so far, writes what those and their totals become with each."""


@kernel
def _try(
    panel: Any,
    weight: Any,
    closest: Any,
    picks: Any,
    first: int,
    last: int,
    trials: Any,
    spill: Any,
    after: Any,
    totals: Any,
) -> None:
    (n_trials, n), d, lanes = after.shape, trials.shape[1], simd.lanes_of(panel)
    for trial in range(n_trials):
        for column in range(d):
            trials[trial, column] = panel[picks[trial] // lanes, column, picks[trial] % lanes]
    for chunk in range(first, last):
        for top in range(0, n_trials, ROWS):
            starts, height = simd.minimum(simd.iota(ROWS) + top, n_trials - 1) * d, min(ROWS, n_trials - top)
            for at in range(chunk * _CHUNK, min(n, (chunk + 1) * _CHUNK), lanes):
                simd.store(spill, 0, tile(SQUARE, trials, starts, panel, at * d, 0, d, 1)[0])
                for r in range(height):
                    squares = simd.minimum(simd.load(spill, r * lanes, lanes), simd.load(closest, at, lanes))
                    simd.store(after, (top + r) * n + at, squares)
        for trial in range(n_trials):
            sums = simd.splat(0.0, LANES)
            for at in range(chunk * _CHUNK, min(n, (chunk + 1) * _CHUNK), LANES):
                squares = simd.convert(simd.load(after, trial * n + at, LANES), np.float64)
                sums = simd.fma(squares, simd.load(weight, at, LANES), sums)
            totals[trial, chunk] = simd.total(sums)


@helper
def _sum(values: Any) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@kernel
def _best(totals: Any) -> tuple[int, float]:
    best, least = 0, _sum(totals[0])
    for trial in range(1, len(totals)):
        total = _sum(totals[trial])
        if total < least:
            best, least = trial, total
    return best, least


@kernel
def _draw(draws: Any, weight: Any, closest: Any, totals: Any, picks: Any) -> None:
    """Find the row of each draw. Rounding never lands on a row of no mass."""
    whole = _sum(totals)
    for trial in range(len(draws)):
        left, chunk, passed = draws[trial] * whole, 0, 0.0
        for at in range(len(totals)):
            if totals[at] > 0:
                chunk, left, passed = at, left - passed, totals[at]
                if left < passed:
                    break
        for row in range(chunk * _CHUNK, min(len(weight), (chunk + 1) * _CHUNK)):
            mass = weight[row] * closest[row]
            if mass > 0:
                picks[trial], left = row, left - mass
                if left < 0:
                    break


def panel_trials(panel: HostArray, weight: HostArray) -> Trials:
    d, itemsize = panel.shape[1], panel.itemsize

    def try_rows(picks: HostArray, closest: HostArray, after: HostArray, totals: HostArray) -> None:
        def task(first: int, last: int) -> None:
            scratch = np.empty((len(picks), d), panel.dtype), np.empty(ROWS * LANES, panel.dtype)
            _try(panel, weight, closest, picks, first, last, *scratch, after, totals)

        run_spans(task, totals.shape[1], _CHUNK * (d + 4) * itemsize * max(ROWS, len(picks)))

    return try_rows


def _sparse_trials(block: Block, unit: float, weight: HostArray) -> Trials:
    n = block.X.shape[0]

    def try_rows(picks: HostArray, closest: HostArray, after: HostArray, totals: HostArray) -> None:
        trials = block.X[picks].toarray().astype(np.float64)
        if "factor" in block.aside:
            trials *= block.aside["factor"][picks, None]

        def keep(rows: slice, squares: HostArray) -> None:
            np.minimum(squares.T, closest[rows], out=after[:, rows])

        sparse.each_band(block, trials, unit, keep)
        totals[:] = np.add.reduceat(after[:, :n] * weight[:n], np.arange(0, n, _CHUNK), axis=1)

    return try_rows


def padded_weights(block: Block, size: int) -> HostArray:
    weight = np.zeros(size)
    weight[: block.X.shape[0]] = 1 if block.weight is None else block.weight
    return weight


def choose(try_rows: Trials, weight: HostArray, draws: HostArray, dtype: Any) -> tuple[HostArray, float]:
    """Return the chosen rows, and the total of the weighted squared distances to them."""
    size, (k, n_trials) = len(weight), draws.shape
    by_weight = np.ones(size, dtype), np.add.reduceat(weight, np.arange(0, size, _CHUNK))
    # Steps write to these in turn, so that the last winner's distances need no copy.
    after, totals = aligned((2, n_trials, size), dtype), np.empty((2, n_trials, len(by_weight[1])))
    chosen, picks = np.empty(k, np.int64), np.zeros(n_trials, np.int64)
    closest, masses, total = by_weight[0] * np.inf, by_weight[1], 0.0
    for step in range(k):
        count, turn = n_trials if total > 0 else 1, step % 2
        chances = (closest, masses) if total > 0 else by_weight
        _draw(draws[step, :count], weight, chances[0], chances[1], picks)
        try_rows(picks[:count], closest, after[turn, :count], totals[turn, :count])
        best, total = _best(totals[turn, :count])
        chosen[step], closest, masses = picks[best], after[turn, best], totals[turn, best]
    return chosen, total


def seed(block: Block, draws: HostArray, unit: float) -> HostArray:
    n, d = block.X.shape
    weight = padded_weights(block, padded(n))
    if block.sparse:
        try_rows = _sparse_trials(block, unit, weight)
    else:
        panel = panel_of(points_of(block), n, len(weight), np.zeros(padded(d)), unit, np.float64)
        try_rows = panel_trials(panel, weight)
    return choose(try_rows, weight, draws, np.float64)[0]
