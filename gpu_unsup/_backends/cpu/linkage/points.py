"""Clusters held as points: keep the tree and the screen current, and choose between them."""

from functools import cached_property
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu.linkage import member_screen, screen, tree
from gpu_unsup._backends.cpu.linkage.costs import Cloud
from gpu_unsup._backends.cpu.linkage.ordering import WIDTH, arrange
from gpu_unsup._backends.cpu.linkage.point_turns import State, merge_points
from gpu_unsup._backends.cpu.linkage.screen import PANEL
from gpu_unsup._backends.cpu.pool import run_spans, run_tasks
from gpu_unsup._backends.cpu.tile import ROWS
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linkage import SINGLE, WARD, Ledger, Rounds

# Below this many clusters squared times columns, a round's calls cost more than merging in turn.
_ROUND_WORK = 8e6
# The tree is rebuilt when half of its clusters are gone, unless it is this small.
_LEAST_REBUILT = 256
# Searches that show how well the tree prunes.
_PROBES = 8
# The tile screens or skips this many candidates in the time of one step in the tree.
_CANDIDATES_PER_STEP = 300
# Setting the first limits in the tile takes as long as this many steps.
_LEAST_STEPS = 8
# Searches in one task of the tree's. It is fixed, since a task passes limits from one search to the next.
_TASK_VALUES = 1 << 23
# The tile bounds this many distances between points in the time that one takes to settle.
_SCREENED_PER_SETTLED = 16
# Clusters held as their members are *crowded* once their centres screen so little that stages are cheaper:
# when a search in a round, or a single merge, measures this share of the points.
_CROWDED_SHARE = 1.0


class CpuPoints:
    def __init__(self, method: int, form: int, points: HostArray, ledger: Ledger) -> None:
        n, d = points.shape
        self._ledger = ledger
        # Zeros take no memory until they are written to, and in single linkage no centre moves.
        high, low = points if method == SINGLE else points.copy(), np.zeros((n, d))
        weight = 1 / ledger.size if method == WARD else np.ones(n)
        self._cloud = Cloud(
            method, form, d, points, high, low, weight, np.arange(n), np.ones(n), np.full(n, -1)
        )
        self._plant(np.flatnonzero(ledger.size))
        self._screened, self._crowded = -1, False

    def _plant(self, slots: HostArray) -> None:
        self._tree = tree.plant(self._cloud, slots)
        self._n_left = self._n_planted = len(slots)

    def _tend(self) -> None:
        if self._n_left <= self._replant_at():
            self._plant(arrange(self._cloud.high, self._tree.slot[self._tree.slot >= 0]))

    def _replant_at(self) -> int:
        return self._n_planted // 2 if self._n_planted > _LEAST_REBUILT else 0

    def rounds(self, n_left: int) -> Rounds | None:
        return self if n_left * n_left * (self._cloud.d + 8) > _ROUND_WORK and not self._crowded else None

    @property
    def shares(self) -> Any:
        return self._cloud.share

    def regroup(self, groups: HostArray) -> None:
        self._cloud = self._cloud._replace(group=groups)
        tree.fit(self._cloud, self._tree, self._cloud.d + 1)

    def join(self, kept: HostArray, emptied: HostArray) -> None:
        tree.join_pairs(self._cloud, self._tree, self._ledger.size.copy(), kept, emptied)
        self._n_left -= len(kept)

    def join_in_order(self, kept: HostArray, emptied: HostArray) -> None:
        tree.join_pairs(self._cloud, self._tree, self._ledger.size, kept, emptied)
        self._n_left -= len(kept)

    def merge_in_turn(self, done: int, stop: int, limit: float) -> int | None:
        if self._crowded:
            return None
        self._tend()
        stop = min(stop, done + self._n_left - self._replant_at())
        state, n = State(self._cloud, self._tree, _pending()), len(self._ledger.size)
        now, work = merge_points(state, self._ledger, np.empty(2 * n, np.int64), done, stop)
        self._n_left -= now - done
        dear = work > _CROWDED_SHARE * (now - done) * n * (self._cloud.d + 8)
        self._crowded = dear and self._cloud.method < WARD
        return now

    def search(self, slots: HostArray, limits: HostArray | None = None) -> None:
        self._tend()
        bars = np.full(len(slots), np.inf) if limits is None else limits
        nearest, cost = self._ledger.nearest, self._ledger.cost

        def climb(part: slice) -> tuple[int, int]:
            some, below = np.ascontiguousarray(slots[part]), np.ascontiguousarray(bars[part])
            return tree.search_tree(self._cloud, self._tree, some, below, nearest, cost, _pending())

        if len(slots) * self._n_left * (self._cloud.d + 8) < _ROUND_WORK / 8 or len(slots) <= _PROBES:
            climb(slice(None))
            return
        stride = len(slots) // _PROBES
        steps, settled = (count / _PROBES for count in climb(slice(stride // 2, stride * _PROBES, stride)))
        by_members, share = SINGLE < self._cloud.method < WARD, settled / len(cost)
        self._crowded |= by_members and share > _CROWDED_SHARE
        if by_members and _prefer_members(share, self._ledger.size[slots]):
            self._search_members(slots)
            return
        if _prefer_tiles(steps, self._n_left):
            cost[slots] = bars
            self._search_tiles(slots, settled)
            return
        values = (steps * WIDTH + settled) * (self._cloud.d + 8)
        size = int(min(_TASK_VALUES // values, len(slots) // 8)) + 1
        n_tasks = -(-len(slots) // size)
        run_tasks(lambda at: climb(slice(at * size, (at + 1) * size)), n_tasks, 10 * values * len(slots))

    @cached_property
    def _screen(self) -> screen.Screen:
        return screen.new_screen(self._cloud.high)

    @cached_property
    def _member_screen(self) -> screen.Screen:
        cloud, (n, d) = self._cloud, self._cloud.rows.shape
        rows, points = screen.new_screen(cloud.rows), cloud._replace(high=cloud.rows, low=np.zeros((n, d)))
        screen.write_rows(points, rows, np.arange(n))
        return rows

    def _search_members(self, slots: HostArray) -> None:
        cloud, ledger, rows = self._cloud, self._ledger, self._member_screen
        members = member_screen.list_members(cloud, np.flatnonzero(ledger.size))
        # A panel takes as long as its largest cluster, so like goes with like, and the longest goes first.
        # Among equals, those that had the same nearest go together.
        slots = slots[np.lexsort((ledger.nearest[slots], -ledger.size[slots]))]

        def sweep(at: int) -> None:
            some = slots[at * PANEL : (at + 1) * PANEL]
            room = screen.new_scratch(cloud.d), member_screen.new_tables(members)
            member_screen.search_members(cloud, rows, members, some, ledger.nearest, ledger.cost, *room)

        run_tasks(sweep, -(-len(slots) // PANEL))

    def _search_tiles(self, slots: HostArray, settled: float) -> None:
        cloud, ledger, rows, d = self._cloud, self._ledger, self._screen, self._cloud.d
        moved = np.flatnonzero(ledger.changed > self._screened)
        run_spans(lambda start, stop: screen.write_rows(cloud, rows, moved[start:stop]), len(moved), 30 * d)
        self._screened = int(ledger.changed.max())
        places = np.flatnonzero(self._tree.slot >= 0)
        live = self._tree.slot[np.concatenate([places, places[-1:].repeat(ROWS)])]
        bounds = places.searchsorted(np.arange(0, len(self._tree.slot) + WIDTH**2, WIDTH**2))

        def sweep(start: int, stop: int) -> None:
            some, scratch = slots[start:stop], screen.new_scratch(d)
            screen.search_tiles(
                cloud, self._tree, rows, live, bounds, some, ledger.nearest, ledger.cost, scratch
            )

        run_spans(sweep, len(slots), 2 * (len(live) + 2000 + 20 * settled) * (d + 2), PANEL)


def _pending() -> HostArray:
    return np.empty((tree.MAX_LEVELS, WIDTH))


def _prefer_members(settled_share: float, sizes: HostArray) -> bool:
    """Weigh the share of the points that a search measured against a sweep for each member of a panel."""
    sweeps = sizes.mean() + sizes.max() * PANEL / len(sizes)
    return bool(settled_share * _SCREENED_PER_SETTLED > sweeps)


def _prefer_tiles(steps: float, n_candidates: int) -> bool:
    return (steps - _LEAST_STEPS) * _CANDIDATES_PER_STEP > n_candidates
