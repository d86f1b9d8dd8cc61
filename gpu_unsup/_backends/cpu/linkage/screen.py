"""The search for many clusters' nearest at once, in the float32 tile, where boxes alone prune too little.

A cost is below ``t`` only if ``|x|² + |y|² − 2x·y − t·(wx + wy)/2 < 0`` for the centres and their weights.
Candidates are rows ``(y, |y|², wy)`` and queries lie across the lanes as ``(−2x, 1, −t/2)``, so the tile
gives all of that which depends on ``y``. Rounding moves it by less than ``gamma`` times the norms and
``t``, plus ``TINY``, and both are stored with that much to spare. Pairs that pass get their exact cost.

Wide rows are cut into stages, each with its own norms. Later stages are ``(y, |y|², 1)`` against
``(−2x, 1, |x|²)``. They only add to a distance, so a tile is dropped at the first stage that no pair passes.

Manhattan and Chebyshev distances take direct differences of the same rows. Rounding moves those by less than
``gamma`` times the distance and the query's magnitudes, since a candidate is no larger than those two.
"""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.kmeans.screen import error_rate
from gpu_unsup._backends.cpu.linkage.costs import Cloud, exact_cost
from gpu_unsup._backends.cpu.linkage.ordering import WIDTH
from gpu_unsup._backends.cpu.linkage.tree import Tree, box_costs, reach_of, slack_of
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.tile import CHEBYSHEV as GREATEST_GAP
from gpu_unsup._backends.cpu.tile import DOT, MAX_BLOCKS, ROWS, aligned, tile
from gpu_unsup._backends.cpu.tile import MANHATTAN as GAP_SUM
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.distances import MANHATTAN
from gpu_unsup._backends.protocol.linkage import TOP_EXPONENT

PANEL = MAX_BLOCKS * LANES
"""The queries that are screened together."""
TINY = 2.0**-100
"""More than underflow can take from a sum in the tile."""

# Centres are scaled to a length of at most two to this power.
_NORM_EXPONENT = 40
# Rows whose median is the origin. One far row would drag a mean away from all the others.
_ORIGIN_SAMPLE = 31
# Times any weight, this is above every squared distance.
_NO_LIMIT = 2.0**120
# The columns in a stage: enough that its two more, and its test, cost under a tenth.
_STAGE = 48
# A tile has 4 or 8 rows. With 4, the last of the three folds in `_below` changes nothing.
_TILE = ROWS * LANES
_HALF, _QUARTER, _LAST = _TILE // 2, _TILE // 4, ROWS // 4 - 1


class Screen(NamedTuple):
    shift: Any
    scale: float
    gamma: float
    rows: Any
    """float32, ``row_width`` for each slot."""


def row_width(d: int) -> int:
    return d + 2 * -(-d // _STAGE)


def new_screen(centres: HostArray) -> Screen:
    """Choose the origin and the scale. The rows are left for ``write_rows``."""
    n, d = centres.shape
    sample = np.sort(centres[:: n // _ORIGIN_SAMPLE + 1], axis=0)
    scale = 2.0 ** (_NORM_EXPONENT - TOP_EXPONENT - 1 - (d.bit_length() + 1) // 2)
    rows = np.empty((n, row_width(d)), np.float32)
    return Screen(sample[len(sample) // 2], scale, error_rate(rows.shape[1]), rows)


class Scratch(NamedTuple):
    panel: Any
    bars: Any
    """For each query, what the tile must come below."""
    sizes: Any
    """The sum of each query's magnitudes."""
    groups: Any
    values: Any


def new_scratch(d: int) -> Scratch:
    panel, values = aligned(PANEL * row_width(d), np.float32), aligned(PANEL * ROWS, np.float32)
    return Scratch(panel, np.zeros(PANEL, np.float32), np.zeros(PANEL), np.empty(PANEL, np.int32), values)


@kernel
def write_rows(cloud: Cloud, screen: Screen, slots: Any) -> None:
    d, rows = cloud.d, simd.raw(screen.rows)
    for index in range(len(slots)):
        a = simd.raw(slots)[index]
        at = a * screen.rows.shape[1]
        for first in range(0, d, _STAGE):
            stop, squares = min(first + _STAGE, d), simd.splat(0.0, 8)
            for column in range(first, stop, 8):
                x = simd.load_some(cloud.high, a * d + column, d - column, 8)
                x -= simd.load_some(screen.shift, column, d - column, 8)
                x = (x + simd.load_some(cloud.low, a * d + column, d - column, 8)) * screen.scale
                simd.store_some(rows, at + column, simd.convert(x, rows), d - column)
                squares = simd.fma(x, x, squares)
            rows[at + stop] = simd.total(squares) * (1 - screen.gamma) - TINY
            rows[at + stop + 1] = 1.0 if first else simd.raw(cloud.weight)[a]
            at += 2


@inline
def _set_limit(form: int, screen: Screen, scratch: Scratch, query: int, a: int, best: float) -> None:
    scaled = best * screen.scale * (screen.scale if form < MANHATTAN else 1)
    limit = min(scaled * (1 + screen.gamma), _NO_LIMIT)
    if form >= MANHATTAN:
        simd.raw(scratch.bars)[query] = limit + simd.raw(scratch.sizes)[query] * screen.gamma + TINY
        return
    rows, width = simd.raw(screen.rows), screen.rows.shape[1]
    last = min(width, _STAGE + 2) - 1
    simd.raw(scratch.panel)[(query // LANES * width + last) * LANES + query % LANES] = -limit / 2
    simd.raw(scratch.bars)[query] = limit / 2 * rows[a * width + last] - rows[a * width + last - 1]


@inline
def load_query(form: int, screen: Screen, scratch: Scratch, query: int, a: int) -> None:
    rows, panel, width = simd.raw(screen.rows), simd.raw(scratch.panel), screen.rows.shape[1]
    at, factor, size = query // LANES * width * LANES + query % LANES, -2 if form < MANHATTAN else 1, 0.0
    for first in range(0, width, _STAGE + 2):
        norm = min(first + _STAGE, width - 2)
        for column in range(first, norm):
            panel[at + column * LANES] = factor * rows[a * width + column]
            size += abs(rows[a * width + column])
        panel[at + norm * LANES], panel[at + (norm + 1) * LANES] = 1, rows[a * width + norm]
    simd.raw(scratch.sizes)[query] = size


@inline
def _below(values: Any, bars: Any, block: int) -> Any:
    """Tell which queries of a block have a candidate below their bar."""
    least = simd.minimum(simd.part(values, 0, _HALF), simd.part(values, 1, _HALF))
    least = simd.minimum(simd.part(least, 0, _QUARTER), simd.part(least, 1, _QUARTER))
    least = simd.minimum(simd.part(least, 0, LANES), simd.part(least, _LAST, LANES))
    return least < simd.load(bars, block * LANES, LANES)


@inline
def passes(form: int, screen: Screen, scratch: Scratch, candidates: Any) -> bool:
    """Screen ``ROWS`` candidates against the panel. If any pair passes, the tile is left in ``values``."""
    width, values, bars = screen.rows.shape[1], scratch.values, scratch.bars
    for first in range(0, width, _STAGE + 2):
        starts, depth = candidates * width + first, min(_STAGE + 2, width - first)
        rows, panel, at, step = screen.rows, scratch.panel, first * LANES, width * LANES
        if form < MANHATTAN:
            x, y, z = tile(DOT, rows, starts, panel, at, step, depth, MAX_BLOCKS)
        elif form == MANHATTAN:
            x, y, z = tile(GAP_SUM, rows, starts, panel, at, step, depth - 2, MAX_BLOCKS)
        else:
            x, y, z = tile(GREATEST_GAP, rows, starts, panel, at, step, depth - 2, MAX_BLOCKS)
        if first and form > MANHATTAN:
            x = simd.maximum(x, simd.load(values, 0, _TILE))
            y = simd.maximum(y, simd.load(values, _TILE, _TILE))
            z = simd.maximum(z, simd.load(values, 2 * _TILE, _TILE))
        elif first:
            x += simd.load(values, 0, _TILE)
            y += simd.load(values, _TILE, _TILE)
            z += simd.load(values, 2 * _TILE, _TILE)
        if not simd.bits(_below(x, bars, 0) | _below(y, bars, 1) | _below(z, bars, 2)):
            return False
        simd.store(values, 0, x)
        simd.store(values, _TILE, y)
        simd.store(values, 2 * _TILE, z)
    return True


@inline
def _settle(
    cloud: Cloud,
    screen: Screen,
    live: Any,
    first: int,
    queries: Any,
    top: int,
    nearest: Any,
    best: Any,
    scratch: Scratch,
) -> None:
    """Give the exact cost to each pair of a tile that passed, and lower the limits."""
    for block in range(MAX_BLOCKS):
        # These are the bars that go with the limits folded into the tile.
        bars = simd.load(scratch.bars, block * LANES, LANES)
        groups = simd.load(scratch.groups, block * LANES, LANES)
        for row in range(ROWS):
            b = live[first + row]
            passed = simd.load(scratch.values, (block * ROWS + row) * LANES, LANES) < bars
            lanes = simd.bits(passed & (groups != simd.raw(cloud.group)[b]))
            while lanes:
                query = block * LANES + simd.lowest_bit(lanes)
                lanes &= lanes - 1
                a = queries[top + query]
                cost = exact_cost(cloud, a, b, best[a])[0]
                if cost < best[a]:
                    nearest[a], best[a] = b, cost
                    _set_limit(cloud.form, screen, scratch, query, a, cost)


@kernel
def search_tiles(
    cloud: Cloud,
    tree: Tree,
    screen: Screen,
    live: Any,
    bounds: Any,
    slots: Any,
    nearest: Any,
    cost: Any,
    scratch: Scratch,
) -> None:
    """Search for each of ``slots`` below its ``cost``, skipping the nodes that no query of a panel can reach.

    The clusters under node ``j`` of level 1 are ``live[bounds[j]:bounds[j + 1]]``. ``live`` is padded.
    """
    n_nodes, queries, best = len(bounds) - 1, simd.raw(slots), simd.raw(cost)
    for top in range(0, len(slots), PANEL):
        count = min(PANEL, len(slots) - top)
        for query in range(count):
            a = queries[top + query]
            simd.raw(scratch.groups)[query], simd.raw(nearest)[a] = simd.raw(cloud.group)[a], a
            load_query(cloud.form, screen, scratch, query, a)
            _set_limit(cloud.form, screen, scratch, query, a, best[a])
        for query in range(count, PANEL):
            simd.raw(scratch.bars)[query] = -np.inf
        # Near nodes go first, so that limits are tight early.
        home, wanted = simd.raw(tree.place)[queries[top + count // 2]] // (WIDTH * WIDTH), -1
        for turn in range(n_nodes):
            node = (home + turn) % n_nodes
            if turn == 1 or (turn and node % WIDTH == 0):
                wanted = 0
                for query in range(count):
                    a = queries[top + query]
                    reach = reach_of(cloud.form, best[a], slack_of(cloud, a))
                    wanted |= simd.bits(box_costs(cloud, tree, a, 2, node // WIDTH) < reach)
                    if wanted == (1 << WIDTH) - 1:
                        break
            if not wanted >> node % WIDTH & 1:
                continue
            for first in range(simd.raw(bounds)[node], simd.raw(bounds)[node + 1], ROWS):
                if passes(cloud.form, screen, scratch, simd.load(live, first, ROWS)):
                    _settle(
                        cloud, screen, simd.raw(live), first, queries, top, simd.raw(nearest), best, scratch
                    )
