"""Label rows against only the groups of centres that bounds leave in doubt (Ding et al., "Yinyang k-means").

Each row keeps an upper bound on the distance to its own centre and, for each group, a lower bound on the
distance to any other centre in it. They loosen by what the centres moved and are rounded outwards, so a
group is skipped only where it cannot change the answer. A batch's bounds are stored together: a run of upper
bounds, then a run for each group.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, kernel
from gpu_unsup._backends.cpu.kmeans.batch import DOWN, UP, Plan, Scratch, count_up, settle
from gpu_unsup._backends.cpu.kmeans.points import Points
from gpu_unsup._backends.cpu.kmeans.screen import RUN, TINY, Screen, load_rows, scan
from gpu_unsup._backends.cpu.simd import LANES


@kernel
def drifts(moved: Any, per_move: float, slot: Any, plan: Plan, out: Any) -> None:
    """Write how far each centre moved in the screen's frame, and then the most in each group."""
    for center in range(len(moved)):
        group = len(moved) + slot[center] // (plan.blocks_per_group * LANES)
        out[center] = moved[center] * per_move * UP + TINY
        out[group] = max(out[group], out[center])


@helper
def _loosen(labels: Any, upper: Any, height: int, plan: Plan, drift: Any, k: int, doubtful: Any) -> int:
    """Age a batch's bounds, and list the rows that they leave in doubt."""
    count = 0
    for at in range(0, height, LANES):
        most = (simd.load(upper, at, LANES) + simd.gather(drift, simd.load(labels, at, LANES))) * UP
        simd.store(upper, at, most)
        least = simd.splat(np.float32(np.inf), LANES)
        for group in range(plan.n_groups):
            place = (group + 1) * plan.batch + at
            bound = simd.maximum((simd.load(upper, place, LANES) - drift[k + group]) * DOWN, 0)
            simd.store(upper, place, bound)
            least = simd.minimum(bound, least)
        row = simd.iota(LANES) + at
        count = simd.append(doubtful, count, row, (most >= least) & (row < height))
    return count


@helper
def _sort_by_group(
    labels: Any, rows: Any, count: int, slot: Any, plan: Plan, ends: Any, out: Any, place_of: Any
) -> None:
    """Write ``rows`` to ``out`` by their own centre's group, with each one's place and each group's end."""
    size = np.uint32(plan.blocks_per_group * LANES)
    for group in range(plan.n_groups + 1):
        ends[group] = 0
    for at in range(count):
        ends[np.uint32(slot[labels[rows[at]]]) // size + 1] += 1
    for group in range(plan.n_groups):
        ends[group + 1] += ends[group]
    for at in range(count):
        own = np.uint32(slot[labels[rows[at]]]) // size
        out[ends[own]], place_of[rows[at]] = rows[at], ends[own]
        ends[own] += 1


@helper
def _in_doubt(upper: Any, lower: Any, height: int, place_of: Any, first: int, last: int, out: Any) -> int:
    """List the places of the rows that a group might still take, less its own, from ``first`` to ``last``."""
    count = 0
    for at in range(0, height, LANES):
        near = (simd.load(lower, at, LANES) <= simd.load(upper, at, LANES)) & (simd.iota(LANES) < height - at)
        place = simd.load(place_of, at, LANES)
        count = simd.append(out, count, place, near & ((place < first) | (place >= last)))
    return count


@kernel
def assign(
    points: Points,
    start: int,
    stop: int,
    values: Any,
    per_unit: float,
    screen: Screen,
    drift: Any,
    plan: Plan,
    all_labels: Any,
    all_bounds: Any,
    scratch: Scratch,
    moves: Any,
) -> tuple[int, int]:
    """Label rows as ``hamerly.assign`` does. With no ``drift``, labels and bounds start as zeros."""
    batch, n_groups, per_group = plan
    length, n_blocks, size = scratch.numbers.shape[1], screen.panel.shape[0], per_group * LANES
    order, slot_of, norms = simd.raw(screen.order), simd.raw(screen.slot), simd.raw(scratch.numbers)
    runner_up, bounds = simd.tail(norms, length), simd.tail(norms, 2 * length)
    active = simd.raw(scratch.indices)
    places, slots = simd.tail(active, length), simd.tail(active, 2 * length)
    place_of, ends = simd.tail(active, 3 * length), simd.tail(active, 4 * length)
    before = simd.tail(active, 5 * length)
    n_moves = invalid = 0
    for top in range(start, stop, batch):
        count = height = min(batch, stop - top)
        labels, upper = simd.tail(all_labels, top), simd.tail(all_bounds, top * (n_groups + 1))
        lower = simd.tail(upper, batch)
        if drift.size:
            count = _loosen(labels, upper, height, plan, simd.raw(drift), len(values), places)
        else:
            count_up(places, 0, height)
        if count == 0:
            continue
        for at in range(0, height, LANES):
            simd.store(before, at, simd.load(labels, at, LANES))
        _sort_by_group(labels, places, count, slot_of, plan, ends, active, place_of)
        load_rows(points, top, active, count, screen, scratch.spare, scratch.rows, norms)

        # First each row's own group, which tightens its upper bound; then the groups still in doubt.
        for turn in range(2 * n_groups):
            group = turn % n_groups
            first, last = (ends[group - 1] if group else 0), ends[group]
            group_lower, n_listed = simd.tail(lower, group * batch), last - first
            if turn < n_groups:
                count_up(places, first, n_listed)
            else:
                n_listed = _in_doubt(upper, group_lower, height, place_of, first, last, places)
            first_block, last_block = group * per_group, min((group + 1) * per_group, n_blocks)
            scan(scratch.rows, norms, places, n_listed, screen, first_block, last_block, slots, bounds)
            run = -(-n_listed // RUN) * RUN
            for at in range(n_listed):
                i = active[places[at]]
                group_lower[i] = bounds[run + at]
                if turn < n_groups or bounds[at] < upper[i]:
                    labels[i], upper[i], runner_up[i] = order[slots[at]], bounds[at], bounds[2 * run + at]
        for at in range(count):
            i = active[at]
            lower[slot_of[labels[i]] // size * batch + i] = runner_up[i]

        for at in range(0, height, LANES):
            least, inside = simd.load(lower, at, LANES), simd.iota(LANES) < height - at
            for group in range(1, n_groups):
                least = simd.minimum(simd.load(lower, group * batch + at, LANES), least)
            undecided = simd.bits((simd.load(upper, at, LANES) >= least) & inside)
            while undecided:
                i = at + simd.lowest_bit(undecided)
                undecided &= undecided - 1
                # The likeliest centre may lose, and its group's bound leaves it out.
                lower[slot_of[labels[i]] // size * batch + i] = 0
                own, place, most = simd.tail(lower, i), place_of[i], upper[i]
                labels[i] = settle(points, top + i, values, per_unit, screen, scratch, place, most, own, plan)
                invalid += labels[i] < 0
            if drift.size:
                left = simd.load(before, at, LANES)
                moved = (simd.load(labels, at, LANES) != left) & inside
                simd.append(simd.tail(moves, moves.shape[1]), n_moves, left, moved)
                n_moves = simd.append(moves, n_moves, simd.iota(LANES) + (top - start + at), moved)
    return n_moves, invalid
