"""A wide tree of boxes over the clusters' centres, and the search for one cluster's nearest.

Leaves and nodes hold ``WIDTH`` entries across the lanes, so one step measures them all. Both have ``d + 2``
columns: the centre's, the weight and the group. Children are implicit: entry ``i`` of node ``j`` is node
``WIDTH * j + i`` of the level below, and level 0 is the leaves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline, kernel
from gpu_unsup._backends.cpu.linkage.costs import Cloud, add_gap, exact_cost, join_points
from gpu_unsup._backends.cpu.linkage.ordering import WIDTH
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.distances import MANHATTAN
from gpu_unsup._backends.protocol.linkage import SINGLE, WARD

MAX_LEVELS = 16
# Several times what two centres lose, as a share of their size, when `low` is left out.
_ROUNDING = 2.0**-50


class Tree(NamedTuple):
    leaves: Any
    """``[leaf, column, lane]``. An empty lane's first column is infinite."""
    boxes: Any
    """``[node, column, side, lane]``: the least value, then minus the greatest, so both shrink alike."""
    first: Any
    """Where each level starts among the nodes, from level 1 to one past the root."""
    slot: Any
    """The cluster at each place in the leaves, or -1."""
    place: Any
    """The place of each slot."""


def plant(cloud: Cloud, slots: HostArray) -> Tree:
    """Build the tree whose leaves hold ``slots`` in order. It has at least two levels of nodes."""
    counts = [-(-len(slots) // WIDTH)]
    while counts[-1] > 1 or len(counts) < 3:
        counts.append(-(-counts[-1] // WIDTH))
    slot, place = np.full(counts[0] * WIDTH, -1), np.zeros(len(cloud.group), np.int64)
    slot[: len(slots)] = slots
    first = np.cumsum([0, 0, *counts[1:]])
    leaves = aligned((counts[0], cloud.d + 2, WIDTH), np.float64)
    boxes = aligned((sum(counts[1:]), cloud.d + 2, 2, WIDTH), np.float64)
    boxes.fill(np.inf)
    tree = Tree(leaves, boxes, first, slot, place)
    fit(cloud, tree, 0)
    return tree


@inline
def _value(cloud: Cloud, a: int, column: int) -> Any:
    if column < cloud.d:
        return simd.raw(cloud.high)[a * cloud.d + column]
    return simd.raw(cloud.weight)[a] if column == cloud.d else np.float64(simd.raw(cloud.group)[a])


@kernel
def fit(cloud: Cloud, tree: Tree, start: int) -> None:
    """Fill the leaves and the boxes, from column ``start`` on."""
    leaves, boxes, slot = simd.raw(tree.leaves), simd.raw(tree.boxes), simd.raw(tree.slot)
    first, columns = simd.raw(tree.first), cloud.d + 2
    for leaf in range(len(tree.leaves)):
        at = leaf * columns * WIDTH
        for lane in range(WIDTH):
            a = slot[leaf * WIDTH + lane]
            if a < 0:
                leaves[at + lane] = np.inf
                continue
            simd.raw(tree.place)[a] = leaf * WIDTH + lane
            for column in range(start, columns):
                leaves[at + column * WIDTH + lane] = _value(cloud, a, column)
        taken = simd.load(slot, leaf * WIDTH, WIDTH) >= 0
        for column in range(start, columns):
            values = simd.load(leaves, at + column * WIDTH, WIDTH)
            side = (leaf // WIDTH * columns + column) * 2 * WIDTH + leaf % WIDTH
            boxes[side] = simd.least(simd.where(taken, values, np.inf))
            boxes[side + WIDTH] = simd.least(simd.where(taken, 0.0 - values, np.inf))
    for level in range(1, len(tree.first) - 2):
        for node in range(first[level + 1] - first[level]):
            below = (first[level] + node) * 2 * columns
            above = (first[level + 1] + node // WIDTH) * 2 * columns
            for row in range(2 * start, 2 * columns):
                least = simd.least(simd.load(boxes, (below + row) * WIDTH, WIDTH))
                boxes[(above + row) * WIDTH + node % WIDTH] = least


@inline
def join_in_tree(cloud: Cloud, tree: Tree, size: Any, a: int, b: int) -> None:
    """Merge cluster ``b`` into ``a``, and widen the boxes above ``a`` to hold its new centre."""
    join_points(cloud, size, a, b)
    leaves, boxes, columns = simd.raw(tree.leaves), simd.raw(tree.boxes), cloud.d + 2
    place = simd.raw(tree.place)[b]
    leaves[place // WIDTH * columns * WIDTH + place % WIDTH], simd.raw(tree.slot)[place] = np.inf, -1
    place = simd.raw(tree.place)[a]
    for column in range(cloud.d + 1):
        value, entry = _value(cloud, a, column), place // WIDTH
        leaves[(entry * columns + column) * WIDTH + place % WIDTH] = value
        for level in range(1, len(tree.first) - 1):
            node = simd.raw(tree.first)[level] + entry // WIDTH
            side = (node * columns + column) * 2 * WIDTH + entry % WIDTH
            if boxes[side] <= value and boxes[side + WIDTH] <= -value:
                break
            boxes[side], boxes[side + WIDTH] = min(boxes[side], value), min(boxes[side + WIDTH], -value)
            entry //= WIDTH


@inline
def _weigh(cloud: Cloud, a: int, total: Any, weight: Any, own: Any) -> Any:
    if cloud.method == WARD:
        total = 2.0 * total / (simd.maximum(weight, 0.0) + simd.raw(cloud.weight)[a])
    return simd.where(own, np.inf, total)


@inline
def _leaf_costs(cloud: Cloud, tree: Tree, a: int, leaf: int) -> Any:
    d, high = cloud.d, simd.raw(cloud.high)
    at, total = leaf * (d + 2) * WIDTH, simd.splat(0.0, WIDTH)
    for column in range(d):
        gap = simd.load(tree.leaves, at + column * WIDTH, WIDTH) - high[a * d + column]
        total = add_gap(cloud.form, total, gap)
    own = simd.load(tree.leaves, at + (d + 1) * WIDTH, WIDTH) == simd.raw(cloud.group)[a]
    return _weigh(cloud, a, total, simd.load(tree.leaves, at + d * WIDTH, WIDTH), own)


@inline
def box_costs(cloud: Cloud, tree: Tree, a: int, level: int, node: int) -> Any:
    """Return a lower bound on the cost from ``a`` to anything in each of a node's boxes."""
    d, high, boxes = cloud.d, simd.raw(cloud.high), tree.boxes
    at, total = (simd.raw(tree.first)[level] + node) * (d + 2) * 2 * WIDTH, simd.splat(0.0, WIDTH)
    for column in range(d):
        x = high[a * d + column]
        gap = simd.maximum(simd.load(boxes, at, WIDTH) - x, simd.load(boxes, at + WIDTH, WIDTH) + x)
        total, at = add_gap(cloud.form, total, simd.maximum(gap, 0.0)), at + 2 * WIDTH
    group = simd.raw(cloud.group)[a]
    lowest, highest = simd.load(boxes, at + 2 * WIDTH, WIDTH), 0.0 - simd.load(boxes, at + 3 * WIDTH, WIDTH)
    own = (lowest == group) & (highest == group)
    return _weigh(cloud, a, total, 0.0 - simd.load(boxes, at + WIDTH, WIDTH), own)


@inline
def slack_of(cloud: Cloud, a: int) -> float:
    """Bound the error of a distance from ``a`` that leaves out ``low``, beyond a few ulps of itself."""
    if cloud.method == SINGLE:
        return 0.0
    size = 0.0
    for column in range(0, cloud.d, 8):
        values = simd.load_some(cloud.high, a * cloud.d + column, cloud.d - column, 8)
        size += simd.total(simd.absolute(values))
    return size * _ROUNDING / math.sqrt(simd.raw(cloud.weight)[a])


@inline
def reach_of(form: int, best: float, slack: float) -> float:
    """Return the screened cost below which the exact cost may be below ``best``."""
    if form >= MANHATTAN or slack == 0:
        return best + slack
    return best + slack * (2 * math.sqrt(best) + slack)


@inline
def find_nearest(cloud: Cloud, tree: Tree, a: int, limit: float, pending: Any) -> tuple[int, float, int, int]:
    """Search from the leaf of ``a`` upwards, and down into each box within reach, nearest first.

    Return the nearest cluster and its cost, or ``a`` and a lower bound if none is below ``limit``. Then
    come the steps taken in the tree, and the distances taken to settle candidates.
    """
    nearest, best, slack = a, limit, slack_of(cloud, a)
    reach, floor = reach_of(cloud.form, best, slack), simd.splat(np.inf, WIDTH)
    level = top = steps = settled = 0
    node, lanes = simd.raw(tree.place)[a] // WIDTH, simd.iota(WIDTH)
    costs, came_from = floor, WIDTH
    while top < len(tree.first) - 1:
        if came_from >= 0:
            costs = box_costs(cloud, tree, a, level, node) if level else _leaf_costs(cloud, tree, a, node)
            costs, came_from, steps = simd.where(lanes == came_from, np.inf, costs), -1, steps + 1
        if not simd.bits(costs < reach):
            floor, level = simd.minimum(costs, floor), level + 1
            if level > top:
                top, came_from = level, node % WIDTH
            costs, node = simd.load(pending, level * WIDTH, WIDTH), node // WIDTH
            continue
        cost = simd.least(costs)
        lane = simd.lowest_bit(simd.bits(costs == cost))
        costs = simd.where(lanes == lane, np.inf, costs)
        if level:
            simd.store(pending, level * WIDTH, costs)
            level, node, came_from = level - 1, node * WIDTH + lane, WIDTH
            continue
        b = simd.raw(tree.slot)[node * WIDTH + lane]
        if cloud.method != SINGLE:
            cost, count = exact_cost(cloud, a, b, best)
            settled += count
        if cost < best:
            nearest, best, reach = b, cost, reach_of(cloud.form, cost, slack)
    return nearest, (simd.least(floor) if nearest == a else best), steps, settled


@kernel
def join_pairs(cloud: Cloud, tree: Tree, size: Any, kept: Any, emptied: Any) -> None:
    """Merge pairs in order, and keep ``size`` up to date."""
    for at in range(len(kept)):
        a, b = kept[at], emptied[at]
        join_in_tree(cloud, tree, simd.raw(size), a, b)
        size[a], size[b] = size[a] + size[b], 0


@kernel
def search_tree(
    cloud: Cloud, tree: Tree, slots: Any, limits: Any, nearest: Any, cost: Any, pending: Any
) -> tuple[int, int]:
    """Search for each of ``slots``, and return the steps taken and the distances that settled them."""
    last_group, group_best, all_steps, all_settled = -1, np.inf, 0, 0
    for at in range(len(slots)):
        a = simd.raw(slots)[at]
        if simd.raw(cloud.group)[a] != last_group:
            last_group, group_best = simd.raw(cloud.group)[a], simd.raw(limits)[at]
        b, found, steps, settled = find_nearest(cloud, tree, a, group_best, pending)
        simd.raw(nearest)[a], simd.raw(cost)[a] = b, found
        group_best, all_steps, all_settled = min(group_best, found), all_steps + steps, all_settled + settled
    return all_steps, all_settled
