"""Label rows against all centres, skipping those that one bound rules out (Hamerly's algorithm).

Each row keeps its *lead*: at least how much nearer its own centre is than any other. The lead shrinks by
what its centre and the fastest other one moved, rounded down, and the row is screened again once it is gone.
"""

from typing import Any

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import kernel
from gpu_unsup._backends.cpu.kmeans.batch import DOWN, UP, Plan, Scratch, count_up, settle
from gpu_unsup._backends.cpu.kmeans.points import Points
from gpu_unsup._backends.cpu.kmeans.screen import RUN, TINY, Screen, load_rows, scan
from gpu_unsup._backends.cpu.simd import LANES


@kernel
def drifts(moved: Any, per_move: float, slot: Any, plan: Plan, out: Any) -> None:
    """Write how much of its lead a row of each cluster can have lost, in the screen's frame."""
    most = runner_up = 0.0
    for move in moved:
        most, runner_up = max(most, move), max(runner_up, min(most, move))
    for center in range(len(moved)):
        out[center] = (moved[center] + (runner_up if moved[center] == most else most)) * per_move * UP + TINY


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
    all_leads: Any,
    scratch: Scratch,
    moves: Any,
) -> tuple[int, int]:
    """Label rows ``start`` to ``stop``. Return the number of moves, and of rows that are not finite.

    Labels and leads are padded to whole batches. With no ``drift`` there are no earlier leads, and with no
    ``all_leads`` none are kept. ``moves`` lists the rows that changed cluster, from ``start``, and below them
    the clusters that they left.
    """
    length, n_blocks = scratch.numbers.shape[1], screen.panel.shape[0]
    bounds, active = simd.tail(scratch.numbers, length), simd.raw(scratch.indices)
    places, slots = simd.tail(active, length), simd.tail(active, 2 * length)
    movers, left = simd.raw(moves), simd.tail(moves, moves.shape[1])
    n_moves = invalid = 0
    for top in range(start, stop, plan.batch):
        count = height = min(plan.batch, stop - top)
        labels, leads = simd.tail(all_labels, top), simd.tail(all_leads, top)
        if drift.size:
            count = 0
            for at in range(0, height, LANES):
                own = simd.load(labels, at, LANES)
                few = drift.size <= LANES
                lost = simd.pick(simd.load(drift, 0, LANES), own) if few else simd.gather(drift, own)
                lead = (simd.load(leads, at, LANES) - lost) * DOWN
                simd.store(leads, at, lead)
                row = simd.iota(LANES) + at
                count = simd.append(active, count, row, (simd.maximum(lead, 0) == 0) & (row < height))
        else:
            count_up(active, 0, height)
        if count == 0:
            continue
        load_rows(points, top, active, count, screen, scratch.spare, scratch.rows, simd.raw(scratch.numbers))
        count_up(places, 0, count)
        scan(scratch.rows, simd.raw(scratch.numbers), places, count, screen, 0, n_blocks, slots, bounds)
        run = -(-count // RUN) * RUN
        for at in range(0, count, LANES):
            lead = simd.load(bounds, 2 * run + at, LANES) - simd.load(bounds, at, LANES)
            simd.store(bounds, 2 * run + at, lead)
            undecided = simd.bits((simd.maximum(lead, 0) == 0) & (simd.iota(LANES) < count - at))
            while undecided:
                j = at + simd.lowest_bit(undecided)
                undecided &= undecided - 1
                lower = simd.tail(bounds, run + j)
                slots[j] = settle(
                    points, top + active[j], values, per_unit, screen, scratch, j, bounds[j], lower, plan
                )
                invalid += slots[j] < 0
            if drift.size == 0:
                simd.store(labels, at, simd.load(slots, at, LANES))
                if all_leads.size:
                    simd.store(leads, at, lead)
        for at in range(count if drift.size else 0):
            i = active[at]
            movers[n_moves], left[n_moves] = top - start + i, labels[i]
            n_moves += slots[at] != labels[i]
            labels[i], leads[i] = slots[at], bounds[2 * run + at]
    return n_moves, invalid
