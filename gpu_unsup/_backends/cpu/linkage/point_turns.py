"""Merges one at a time among clusters held as points."""

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.linkage.costs import Cloud
from gpu_unsup._backends.cpu.linkage.ordering import WIDTH
from gpu_unsup._backends.cpu.linkage.tree import Tree, find_nearest, join_in_tree
from gpu_unsup._backends.cpu.linkage.turns import take_turns
from gpu_unsup._backends.protocol.linkage import Ledger


class State(NamedTuple):
    cloud: Cloud
    tree: Tree
    pending: Any


@inline
def _search(state: State, ledger: Ledger, a: int) -> int:
    nearest, cost = simd.raw(ledger.nearest), simd.raw(ledger.cost)
    nearest[a], cost[a], steps, settled = find_nearest(state.cloud, state.tree, a, np.inf, state.pending)
    return int((steps * WIDTH + settled) * (state.cloud.d + 8))


@inline
def _join(state: State, ledger: Ledger, winner: Any, a: int, b: int, now: int) -> int:
    size = simd.raw(ledger.size)
    join_in_tree(state.cloud, state.tree, size, a, b)
    return int(size[a])


_loop = take_turns(_search, _join)


@kernel
def merge_points(state: State, ledger: Ledger, matches: Any, done: int, stop: int) -> tuple[int, int]:
    return _loop(state, ledger, matches, done, stop, np.inf)
