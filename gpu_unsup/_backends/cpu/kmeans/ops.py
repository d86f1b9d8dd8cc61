"""The CPU's k-means operations: plan the work, and share the kernels among threads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu.kmeans import hamerly, sparse, yinyang
from gpu_unsup._backends.cpu.kmeans import points as exact
from gpu_unsup._backends.cpu.kmeans import sums as summing
from gpu_unsup._backends.cpu.kmeans.batch import Plan, scratch_for
from gpu_unsup._backends.cpu.kmeans.frame import has_been_left, screen_for
from gpu_unsup._backends.cpu.kmeans.hartigan import hartigan as hartigan
from gpu_unsup._backends.cpu.kmeans.points import padded, points_aside, points_of
from gpu_unsup._backends.cpu.kmeans.screen import Screen, pack_centers
from gpu_unsup._backends.cpu.kmeans.seed import seed as seed
from gpu_unsup._backends.cpu.kmeans.sketch import Sketch
from gpu_unsup._backends.cpu.pool import n_threads, run_spans, run_tasks, worth_sharing
from gpu_unsup._backends.cpu.simd import DOUBLE_LANES, LANES
from gpu_unsup._backends.cpu.source import describe
from gpu_unsup._backends.cpu.tile import ROWS, pack
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Movement

# A group's screen must outweigh its bookkeeping: this many centres times (columns + 8), at least.
_GROUP_WORK = 2048
_MIN_GROUPS = 4
# Rows in a batch: enough to fill a group's tiles and keep prefetching ahead, in this many values at most.
# With one group each row is read once, so an eighth of that, which stays in a core's own cache.
_BATCH, _BATCH_VALUES = 2048, 1 << 20
# Sums are kept for up to this many runs of moves, of this many bytes in all. Beyond, threads split clusters.
_MAX_PARTS, _PARTS_BYTES, _MIN_PART_MOVES = 16, 1 << 20, 1 << 12
# Setting up a screen costs as much as measuring this many values exactly, this many more pairs of a row and
# a centre, and this many more for each centre. A pair costs as if it had this many more columns.
_SCREEN_VALUES, _SCREEN_PAIRS, _PACKING_PAIRS, _PAIR_COLUMNS = 200_000, 300, 10, 48
# Spreads are summed over fixed runs of rows, whose distances stay in cache.
_SPREAD_ROWS = 1 << 13

_NOTHING = np.empty(0, np.float32)
_NO_MOVES = np.empty(0, np.int64), np.empty(0, np.int32)

sketch = Sketch


class Centers(NamedTuple):
    values: HostArray
    sizes: HostArray
    unit: float
    moved: HostArray
    """At most how far each centre has moved since the last step, in the unit."""
    totals: HostArray | None


class Sums(NamedTuple):
    parts: HostArray
    changed: int
    invalid: int


class Moves(NamedTuple):
    """The rows that changed cluster, in order, and the clusters that they left."""

    rows: HostArray
    left: HostArray


@dataclass
class State:
    """Labels and bounds, padded to whole batches, and the screen in whose frame the bounds are."""

    n_rows: int
    plan: Plan
    screen: Screen
    padded_labels: HostArray
    bounds: HostArray

    @property
    def labels(self) -> HostArray:
        return self.padded_labels[: self.n_rows]


@dataclass
class Labels:
    """The state of rows that keep no bounds."""

    labels: HostArray


def _plan(X: HostArray, k: int, grouped: bool) -> Plan:
    n, d = X.shape
    n_blocks = padded(k) // LANES
    # Bounds may take half the input's size and 32 bytes a row.
    most = 8 + d * X.itemsize // 8 if grouped and n >= 4 * k else 1
    per_group = max(-(-_GROUP_WORK // (LANES * (d + 8))), -(-n_blocks // most))
    # A tile of two blocks makes twice the use of each value that it loads.
    per_group += per_group == 1 and n_blocks >= 8 * _MIN_GROUPS
    n_groups = -(-n_blocks // per_group)
    if n_groups < _MIN_GROUPS:
        n_groups, per_group = 1, n_blocks
    batch = min(_BATCH, _BATCH_VALUES // (1 if n_groups > 1 else 8) // d + 1, n)
    return Plan(-(-batch // 16) * 16, n_groups, per_group)


def _new_state(X: HostArray, centers: Centers, grouped: bool, bounded: bool) -> State:
    plan = _plan(X, len(centers.values), grouped)
    length = -(-len(X) // plan.batch) * plan.batch
    per_row = plan.n_groups + 1 if plan.n_groups > 1 else int(bounded)
    screen = screen_for(centers.values, centers.unit, plan.n_groups > 1)
    return State(len(X), plan, screen, np.zeros(length, np.int32), np.zeros(length * per_row, np.float32))


def _outrun(screen: Screen, centers: Centers) -> bool:
    """Tell whether the centres have left the screen behind, as after a start far from the rows."""
    farthest = centers.moved[centers.moved.argmax()] * centers.unit * screen.scale
    return bool(farthest > 1) and has_been_left(screen, centers.values, centers.unit)


def _assign(block: Block, state: State, centers: Centers, fresh: bool) -> tuple[Moves, int]:
    """Update the labels. Return the moves of a state that is not ``fresh``, and the count of bad rows."""
    (k, d), plan, points = centers.values.shape, state.plan, points_of(block)
    method = yinyang if plan.n_groups > 1 else hamerly
    if not fresh and _outrun(state.screen, centers):
        # Bounds of zero hold in any frame.
        state.screen, state.bounds[:] = screen_for(centers.values, centers.unit, plan.n_groups > 1), 0
    screen, drift = state.screen, _NOTHING
    pack_centers(centers.values, screen)
    found: dict[int, tuple[Moves, int]] = {}
    if not fresh:
        drift = np.zeros(max(LANES, k + plan.n_groups - (method is hamerly)), np.float32)
        method.drifts(centers.moved, centers.unit * screen.scale, screen.slot, plan, drift)
    model = centers.values, 1 / centers.unit, screen, drift, plan

    def task(start: int, stop: int) -> None:
        moves = np.empty((2, 0 if fresh else stop - start + LANES), np.int32)
        memory = state.padded_labels, state.bounds, scratch_for(plan, d), moves
        count, invalid = method.assign(points, start, stop, *model, *memory)
        found[start] = Moves(np.add(moves[0, :count], start, dtype=np.int64), moves[1, :count]), invalid

    run_spans(task, state.n_rows, (2 if fresh else 0.6) * (padded(k) + 64) * (d + 8), plan.batch)
    if len(found) == 1:
        return found[0]
    spans, invalid = zip(*(found[start] for start in sorted(found)), strict=True)
    return Moves(*map(np.concatenate, zip(*spans, strict=True))), sum(invalid)


def _is_unscreened(block: Block, k: int) -> bool:
    n, d = block.X.shape
    setup = _SCREEN_VALUES + d * (_SCREEN_PAIRS + _PACKING_PAIRS * k)
    return block.sparse or n * k * (d + _PAIR_COLUMNS) < setup


def _unscreened(block: Block, centers: Centers) -> tuple[HostArray, int]:
    """Measure every row against every centre. Return the labels and the count of bad rows."""
    if block.sparse:
        return sparse.label_rows(block, centers.values, centers.unit)
    (n, d), points, model = block.X.shape, points_of(block), (centers.values, 1 / centers.unit)
    labels, work = np.empty(n, np.int32), 12 * centers.values.size
    run_spans(lambda start, stop: exact.label_rows(points, start, stop, *model, np.empty(d), labels), n, work)
    return labels, int(np.count_nonzero(labels < 0))


def _sum(block: Block, labels: HostArray, centers: Centers, moves: Moves | None) -> Sums:
    """Sum the moves, or with none given, all rows."""
    (k, d), count = centers.values.shape, len(labels if moves is None else moves.rows)
    points: Any
    add_moves: Any
    if block.sparse:
        points, add_moves, row_values = sparse.csr_of(block), sparse.add_moves, 30 * block.X.nnz / len(labels)
    else:
        points, add_moves, row_values = points_of(block), summing.add_moves, d
    part_bytes, listed = 16 * k * (padded(d) + DOUBLE_LANES), moves or _NO_MOVES
    n_parts = max(1, min(_MAX_PARTS, _PARTS_BYTES // part_bytes, count // _MIN_PART_MOVES))
    parts, entered, work = summing.no_sums(k, d, n_parts), [], 40 * count * (row_values + 12)
    n_ranges = min(k, -(-n_threads() // n_parts)) if worth_sharing(work) else 1

    def task(at: int) -> None:
        part, own = divmod(at, n_ranges)
        span = count * part // n_parts, count * (part + 1) // n_parts
        clusters = k * own // n_ranges, k * (own + 1) // n_ranges
        memory = np.empty(d), parts[part]
        entered.append(add_moves(points, *span, *listed, labels, *clusters, 1 / centers.unit, *memory))

    run_tasks(task, n_parts * n_ranges, work)
    if n_parts > 1:
        first = parts[:1].copy()
        summing.add_sums(first[0], parts[1:], 0, k, first[0])
        parts = first
    return Sums(parts, sum(entered), 0)


def prepare(values: HostArray, unit: float) -> Centers:
    k = len(values)
    return Centers(np.array(values, np.float64, order="C"), np.zeros(k), unit, np.zeros(k), None)


def lloyd_step(block: Block, state: Any, centers: Any, lean: bool) -> tuple[Sums, State | Labels]:
    fresh, moves = state is None, None
    if _is_unscreened(block, len(centers.values)):
        labels, invalid = _unscreened(block, centers)
        if not fresh:
            rows = np.flatnonzero(labels != state.labels)
            moves = Moves(rows, state.labels[rows])
        state = Labels(labels)
    else:
        state = state or _new_state(block.X, centers, grouped=not lean, bounded=True)
        moves, invalid = _assign(block, state, centers, fresh)
    if invalid:
        return Sums(summing.no_sums(*centers.values.shape), 0, invalid), state
    return _sum(block, state.labels, centers, None if fresh else moves), state


def cluster_sums(block: Block, labels: HostArray, centers: Any) -> Sums:
    return _sum(block, labels, centers, None)


def merge(first: Sums, second: Sums) -> Sums:
    parts = np.empty_like(first.parts)
    summing.add_sums(first.parts[0], second.parts, 0, len(parts[0]), parts[0])
    return Sums(parts, first.changed + second.changed, first.invalid + second.invalid)


def update(centers: Any, sums: Sums, spherical: bool) -> tuple[Centers, Movement]:
    (k, d), totals = centers.values.shape, np.empty_like(sums.parts)
    values, sizes, moved = np.empty((k, d)), np.empty(k), np.empty(k)
    earlier = totals[:0] if centers.totals is None else centers.totals

    def task(first: int, last: int) -> None:
        summing.add_sums(sums.parts[0], earlier, first, last, totals[0])
        summing.means(totals[0], centers.values, first, last, centers.unit, spherical, values, sizes, moved)

    run_spans(task, k, 400 * d)
    shift, empty = summing.movement(moved, sizes)
    movement = Movement(sums.changed, shift, empty, sums.invalid)
    return Centers(values, sizes, centers.unit, moved, totals), movement


def replace(centers: Any, values: HostArray) -> Centers:
    values = np.array(values, np.float64, order="C")
    moved = centers.moved + np.linalg.norm((values - centers.values) / centers.unit, axis=1)
    return Centers(values, centers.sizes, centers.unit, moved, centers.totals)


def nearest(block: Block, centers: Any) -> HostArray:
    if _is_unscreened(block, len(centers.values)):
        return _unscreened(block, centers)[0]
    state = _new_state(block.X, centers, grouped=False, bounded=False)
    _assign(block, state, centers, fresh=True)
    return state.labels


def assigned_distances(block: Block, labels: HostArray, centers: Any) -> HostArray:
    if block.sparse:
        return sparse.assigned_distances(block, labels, centers.values, centers.unit)
    (n, d), points = block.X.shape, points_of(block)
    out = np.empty(n)
    model = labels, centers.values, 1 / centers.unit
    run_spans(lambda a, b: exact.assigned(points, a, b, *model, np.empty(d), out[a:b]), n, 40 * (d + 8))
    return out


def spreads(block: Block, labels: HostArray, centers: Any) -> HostArray:
    (n, d), k = block.X.shape, len(centers.values)
    if block.sparse:
        totals, squares = np.zeros((3, k)), assigned_distances(block, labels, centers)
        exact.add_spreads(squares, labels, points_aside(block)[1], 0, n, totals)
        return totals
    points, height = points_of(block), max(_SPREAD_ROWS, 16 * k)
    parts = np.zeros((-(-n // height), 3, k))

    def task(at: int) -> None:
        start, stop, squares = at * height, min(n, (at + 1) * height), np.empty(min(n, height))
        exact.assigned(points, start, stop, labels, centers.values, 1 / centers.unit, np.empty(d), squares)
        exact.add_spreads(squares, labels, points.weight, start, stop, parts[at])

    run_tasks(task, len(parts), 40 * n * (d + 8))
    return np.asarray(parts[0] if len(parts) == 1 else parts.sum(axis=0))


def typical_size(values: HostArray, step: int) -> float:
    n, d = values.shape
    return float(exact.typical_size(describe(values), n, step, np.empty(d), np.empty(n // step + 1)))


def _sparse_runner_up(block: Block, labels: HostArray, centers: Centers) -> HostArray:
    out = np.empty(len(labels))

    def keep_least(rows: slice, squares: HostArray) -> None:
        squares[np.arange(len(squares)), labels[rows]] = np.inf
        out[rows] = squares.min(axis=1)

    sparse.each_band(block, centers.values, centers.unit, keep_least)
    return out


def runner_up_distances(block: Block, labels: HostArray, centers: Any) -> HostArray:
    if block.sparse:
        return _sparse_runner_up(block, labels, centers)
    (n, d), k, points = block.X.shape, len(centers.values), points_of(block)
    panel, out = pack(centers.values / centers.unit, np.float64, 2), np.empty(n)

    def task(start: int, stop: int) -> None:
        rows = np.zeros((ROWS + 1, max(padded(d), ROWS * DOUBLE_LANES)))
        exact.runner_up(points, start, stop, labels, panel, k, 1 / centers.unit, rows, out)

    run_spans(task, n, 8 * (k + 16) * (d + 4))
    return out


def center_distances(block: Block, centers: Any, dtype: Any) -> HostArray:
    out = np.empty((block.X.shape[0], len(centers.values)), dtype)

    def keep(rows: slice, squares: HostArray) -> None:
        out[rows] = np.sqrt(squares) * centers.unit

    sparse.each_band(block, centers.values, centers.unit, keep)
    return out


def label_totals(labels: HostArray, values: HostArray, k: int) -> HostArray:
    totals = np.zeros((4, k))
    summing.add_by_label(labels, values, totals)
    return np.asarray(totals.sum(axis=0))
