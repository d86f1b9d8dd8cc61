"""The float32 screen: bounds on the distances from rows to a run of centres.

Rows and centres are shifted to the middle of the centres, scaled by a power of two and rounded to float32.
With ``u = 2**-24``, that rounding, the dot product, both norms and the final additions together move
``|x|² + |c|² − 2x·c`` by less than ``gamma·(|x|² + |c|²) + TINY``, where ``gamma`` is about ``(d + 20)·u``.
Norms are stored with that much taken off, so the tile gives true lower bounds, and adding it twice gives an
upper bound. Each pair has a bound of its own, so one far centre does not blur the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.kmeans.points import LOOK_AHEAD, Points, entry
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import fetch, locate, prefetch_row
from gpu_unsup._backends.cpu.tile import DOT, DOT_PAIRS, ROWS, tile

# More than underflow can lose, at a scale where a typical distance is 1.
TINY = 2.0**-100
# Rows with a larger squared norm could overflow, and are not screened. A centre past 16 times this is
# screened as if it were this far, which is nearer than it is to any screened row.
FAR = 2.0**96
RUN = max(LANES, ROWS)
_TILE, _HALF = ROWS * LANES, LANES // 2


class Screen(NamedTuple):
    """Centres in float32. They sit in *slots*, ``LANES`` to a block, ordered so that neighbours are close."""

    shift: Any
    scale: float
    gamma: float
    order: Any
    """The centre in each slot."""
    slot: Any
    """The slot of each centre."""
    panel: Any
    """Minus twice the centres."""
    pairs: Any
    """The same for ``DOT_PAIRS`` if the centres fill only half a register, and otherwise empty."""
    norms: Any
    """Two rows: each slot's lowered norm, and what to add to turn its lower bound into an upper one."""


def error_rate(d: int) -> float:
    rate = (d + d // LANES + 20) * 2.0**-24
    return rate / (1 - rate) if rate < 0.25 else 1e6


@kernel
def pack_centers(values: Any, screen: Screen) -> None:
    k, d = values.shape
    panel, shift, flat = simd.raw(screen.panel), simd.raw(screen.shift), simd.raw(values)
    for slot in range(screen.norms.shape[1]):
        screen.norms[0, slot] = screen.norms[1, slot] = np.inf
        if slot >= k:
            continue
        row, at = screen.order[slot] * d, slot // LANES * d * LANES + slot % LANES
        squares = simd.splat(0.0, LANES)
        for column in range(0, d, LANES):
            c = simd.load_some(flat, row + column, d - column, LANES)
            c = (c - simd.load(shift, column, LANES)) * screen.scale
            squares = simd.fma(c, c, squares)
        norm = simd.total(squares)
        near = norm <= 16 * FAR
        for column in range(d):
            offset = flat[row + column] - shift[column]
            panel[at + column * LANES] = offset * screen.scale * -2 if near else 0
        for column in range(d if screen.pairs.size else 0):
            screen.pairs[column // 2, 2 * slot + column % 2] = panel[at + column * LANES]
        screen.norms[0, slot] = norm * (1 - screen.gamma) - TINY if near else FAR
        if near:
            screen.norms[1, slot] = 2 * (norm * screen.gamma + TINY)


@inline
def _load_run(
    handle: Any, factor: float, column: int, d: int, shift: Any, scale: float, rows: Any, at: int
) -> Any:
    x = simd.convert((fetch(handle, column, d) * factor - simd.load(shift, column, LANES)) * scale, rows)
    simd.store(rows, at + column, x)
    return x


@helper
def load_rows(
    points: Points, top: int, listed: Any, count: int, screen: Screen, spare: Any, rows: Any, norms: Any
) -> None:
    """Bring the ``listed`` rows after ``top`` into the screen's frame, each at its place in the list."""
    source, shift, scale, width = points.source, simd.raw(screen.shift), screen.scale, rows.shape[1]
    d = source[4]
    for at in range(min(LOOK_AHEAD, count)):
        prefetch_row(source, top + listed[at])
    if d <= LANES and source[3] < 0 and not points.factor:
        # A short row is a dozen instructions, which the general loop's branches would double.
        for at in range(count):
            prefetch_row(source, top + listed[min(at + LOOK_AHEAD, count - 1)])
            x = _load_run(locate(source, top + listed[at], spare), 1.0, 0, d, shift, scale, rows, at * width)
            norms[at] = simd.total(x * x)
        return
    # Each value asks for its like in a row about 8 KB further on, which keeps memory busy without a burst.
    address, row_stride, column_stride = source[:3]
    ahead, strided = max(2, min(LOOK_AHEAD, 2048 // d)), column_stride > 8
    for at in range(count):
        row, coming = top + listed[at], address + (top + listed[min(at + ahead, count - 1)]) * row_stride
        handle, factor = locate(source, row, spare), entry(points.factor, row)
        squares = simd.splat(np.float32(0), LANES)
        for column in range(0, d, LANES):
            if not strided:
                simd.prefetch(coming + column * column_stride)
                simd.prefetch(coming + min(d - 1, column + LANES // 2) * column_stride)
            x = _load_run(handle, factor, column, d, shift, scale, rows, at * width)
            squares = simd.fma(x, x, squares)
        simd.prefetch(coming + (d - 1) * column_stride)
        norms[at] = simd.total(squares)


@inline
def _keep(state: Any, dots: Any, norms: Any, block: int) -> Any:
    best, second, where = state
    value = dots + simd.cycle(simd.load(norms, block * LANES, LANES), ROWS)
    return (
        simd.minimum(value, best),
        simd.minimum(simd.maximum(value, best), second),
        simd.where(value < best, block * LANES, where),
    )


@inline
def _halve(state: Any) -> Any:
    best, second, slot = state
    a, b = simd.evens(best), simd.odds(best)
    return (
        simd.minimum(a, b),
        simd.minimum(simd.maximum(a, b), simd.minimum(simd.evens(second), simd.odds(second))),
        simd.where(a < b, simd.evens(slot), simd.odds(slot)),
    )


@inline
def _same(state: Any) -> Any:
    return state


_halve_8 = _halve if LANES >= 8 else _same
_halve_16 = _halve if LANES >= 16 else _same


@inline
def _many(rows: Any, starts: Any, panel: Any, d: int, norms: Any, first: int, last: int) -> Any:
    """Return half a register for each row: least values, next least values, and the slots of the least."""
    nothing = simd.splat(np.float32(np.inf), _TILE)
    state = nothing, nothing, simd.splat(np.int32(first * LANES), _TILE)
    block = first
    if (last - first) % 2:
        state = _keep(state, tile(DOT, rows, starts, panel, block * d * LANES, 0, d, 1)[0], norms, block)
        block += 1
    while block < last:
        pair = tile(DOT, rows, starts, panel, block * d * LANES, d * LANES, d, 2)
        state = _keep(_keep(state, pair[0], norms, block), pair[1], norms, block + 1)
        block += 2
    return _halve((state[0], state[1], state[2] + simd.cycle(simd.iota(LANES), ROWS)))


@inline
def _few(rows: Any, starts: Any, pairs: Any, norms: Any) -> Any:
    """``_many`` for so few centres that half its lanes would idle."""
    dots = tile(DOT_PAIRS, rows, starts, pairs, 0, 0, len(pairs), 1)[0]
    values = simd.evens(dots) + simd.odds(dots) + simd.cycle(simd.load(norms, 0, _HALF), ROWS)
    return values, simd.evens(simd.splat(np.float32(np.inf), _TILE)), simd.cycle(simd.iota(_HALF), ROWS)


@helper
def scan(
    rows: Any,
    row_norms: Any,
    places: Any,
    count: int,
    screen: Screen,
    first: int,
    last: int,
    slots: Any,
    bounds: Any,
) -> None:
    """Screen the rows at ``places`` against blocks ``first`` to ``last``.

    For the j-th, writes its likeliest slot to ``slots[j]``. Three runs of ``bounds``, each as long as
    ``count`` rounded up to ``RUN``, get an upper and a lower bound on its distance to that slot and a lower
    bound on its distance to any other of these.
    """
    panel, norms, gamma = simd.raw(screen.panel), simd.raw(screen.norms), screen.gamma
    width, d, n_slots = rows.shape[1], screen.panel.shape[1], screen.norms.shape[1]
    run = -(-count // RUN) * RUN
    for at in range(count, run):
        places[at], slots[at] = places[0], 0
    for at in range(0, count, ROWS):
        starts = simd.load(places, at, ROWS) * width
        if screen.pairs.size:
            folded = _few(rows, starts, screen.pairs, norms)
        else:
            folded = _many(rows, starts, panel, d, norms, first, last)
        best, second, likeliest = _halve_16(_halve_8(_halve(folded)))
        simd.store(slots, at, likeliest)
        simd.store(bounds, run + at, best)
        simd.store(bounds, 2 * run + at, second)
    for at in range(0, count, LANES):
        place, slot = simd.load(places, at, LANES), simd.load(slots, at, LANES)
        scattered = simd.bits(place != simd.iota(LANES) + places[at])
        norm = simd.gather(row_norms, place) if scattered else simd.load(row_norms, places[at], LANES)
        safe = norm <= FAR
        nearest = simd.load(bounds, run + at, LANES)
        if last - first == 1:
            slack = simd.pick(simd.load(norms, n_slots + first * LANES, LANES), slot & (LANES - 1))
        else:
            slack = simd.gather(norms, slot + n_slots)
        lowered = norm * (1 - gamma)
        simd.store(bounds, at, simd.where(safe, simd.sqrt(nearest + norm * (1 + gamma) + slack), np.inf))
        for which in range(1, 3):
            square = simd.where(safe, simd.load(bounds, which * run + at, LANES) + lowered, 0)
            simd.store(bounds, which * run + at, simd.sqrt(simd.maximum(square, 0)))
