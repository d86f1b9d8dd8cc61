"""Merges one at a time, cheapest first: Müllner's generic algorithm (2011).

Every pair's cost is at least the ledger's ``cost`` for one of the two. So the slot with the least ``cost``
holds the cheapest merge unless it is stale, and no other slot needs a search. A tournament finds that slot.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline
from gpu_unsup._backends.protocol.linkage import Ledger

WORK_PER_CALL = 5e8
"""About 0.1 s, in values read, after which Ctrl-C is heard."""


@inline
def _play(winner: Any, cost: Any, match: int) -> None:
    left, right = winner[2 * match], winner[2 * match + 1]
    winner[match] = right if cost[right] < cost[left] else left


@helper
def replay(winner: Any, cost: Any, n: int, slot: int) -> None:
    """Bring the tournament among ``n`` slots up to date with one slot's cost."""
    match = (n + slot) >> 1
    while match:
        _play(winner, cost, match)
        match >>= 1


def take_turns(search: Callable[..., int], join: Callable[..., int]) -> Callable[..., tuple[int, int]]:
    """Make the loop for one way to hold clusters. Both functions return the values that they read.

    ``search(state, ledger, a)`` sets a slot's ``nearest`` and ``cost``.
    ``join(state, ledger, winner, a, b, now)`` merges ``b`` into ``a``. The loop returns the merges done in
    all, and the values read.
    """

    def loop(state: Any, ledger: Ledger, matches: Any, done: int, stop: int, limit: float) -> tuple[int, int]:
        size, nearest, cost = simd.raw(ledger.size), simd.raw(ledger.nearest), simd.raw(ledger.cost)
        checked, changed, pairs = simd.raw(ledger.checked), simd.raw(ledger.changed), simd.raw(ledger.pairs)
        n, winner, work = len(ledger.size), simd.raw(matches), 0
        for slot in range(n):
            winner[n + slot] = slot
        for match in range(n - 1, 0, -1):
            _play(winner, cost, match)
        while done < stop and work < WORK_PER_CALL and cost[winner[1]] <= limit:
            a = winner[1]
            b = nearest[a]
            if changed[b] > checked[a]:
                checked[a] = done
                work += search(state, ledger, a)
            else:
                simd.raw(ledger.heights)[done] = cost[a]
                pairs[2 * done], pairs[2 * done + 1] = a, b
                done += 1
                work += join(state, ledger, winner, a, b, done)
                size[a], size[b] = size[a] + size[b], 0
                changed[a], changed[b], nearest[a], cost[b] = done, done, b, np.inf
                replay(winner, cost, n, b)
                cost[a] = 0.0
            replay(winner, cost, n, a)
        return done, work

    return inline(loop)
