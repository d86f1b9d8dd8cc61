"""From checked rows or distances to a linkage matrix."""

import math
import sys
from collections.abc import Callable

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray
from gpu_unsup._backends.protocol.distances import MANHATTAN, SQEUCLIDEAN
from gpu_unsup._backends.protocol.linkage import SINGLE, WARD
from gpu_unsup._data import checks
from gpu_unsup._data.progress import Report
from gpu_unsup._data.rows import Rows
from gpu_unsup.cluster.bundles import relink
from gpu_unsup.cluster.linkage_points import bytes_needed, distinct_points, form_of, metric_points, rescale
from gpu_unsup.cluster.members import matrix_capacity, measure_points, merge_members
from gpu_unsup.cluster.merging import Merges, merge_centres, merge_matrix
from gpu_unsup.cluster.spanning import span
from gpu_unsup.metrics.narrow import NARROW
from gpu_unsup.metrics.points import scaled
from gpu_unsup.metrics.spaces import ANGULAR

METHODS = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
"""In the order of their codes in the backend protocol."""

# The distances between this many rows, and this many more for each column, are merged sooner than an index
# is built. That ends when they no longer stay in cache.
_FEW_ROWS, _ROWS_PER_COLUMN, _CACHED_ROWS = 600, 50, 1400


def _matrix(merges: Merges, method: int, shift: int, spanning: bool = False) -> HostArray:
    """Put merges in SciPy's order and units, given that their heights are ``2 ** shift`` times too large."""
    pairs, heights = merges
    if method > WARD:
        order = np.arange(len(heights))
    elif spanning:
        # Tied edges of a spanning tree are valid merges in any order.
        order = heights.argsort()
    else:
        CPU.linkage.lift(pairs, heights)
        order = heights.argsort(kind="stable")
    return CPU.linkage.number(pairs, _unscale(heights, shift), order)


def _unscale(heights: HostArray, shift: int) -> HostArray:
    most = heights.item(heights.argmax())
    if most and math.frexp(most)[1] - shift > sys.float_info.max_exp:
        raise ValueError("The distances between these rows overflow float64. Scale the data down first.")
    scaled(heights, -shift)
    return heights


def link_rows(rows: Rows, method: str, metric: str, report: Report) -> tuple[HostArray, Block]:
    """Return the linkage matrix of some rows, and the rows as one block."""
    backend, n, code = rows.backend, rows.n_rows, METHODS.index(method)
    checks.require_memory(
        backend,
        bytes_needed(n, rows.n_columns),
        f"Linkage holds all {n:,} rows at once, and",
        "Use a sample of the rows, or reduce the columns with PCA first.",
    )
    block = rows.resident("Linkage")
    tree = _link(backend, code, metric, report, lambda: metric_points(block, metric, rows.naming))
    if metric in ANGULAR and tree[0, 2] < NARROW:

        def link_bundles(points: HostArray) -> HostArray:
            most = float(np.abs(points).max())
            return _link(backend, code, metric, lambda done: None, lambda: (backend.asarray(points), most))

        tree = relink(tree, block, metric, link_bundles)
    return tree, block


def _link(
    backend: Backend, code: int, metric: str, report: Report, make: Callable[[], tuple[Array, float]]
) -> HostArray:
    """Link the points that ``make`` gives with their magnitude. No caller holds on to their memory."""
    (points, magnitude), form = make(), form_of(metric)
    shift = rescale(backend, magnitude, form < MANHATTAN, points)
    shift = 2 * shift + (metric in ANGULAR) if form == SQEUCLIDEAN else shift
    n, d = points.shape
    if _matrix_is_small(backend, n, d):
        costs = measure_points(backend, SQEUCLIDEAN if code >= WARD else form, points)
        return _link_costs(backend, code, costs, n, shift, report)
    points, distinct, sizes, copies = distinct_points(backend, points)
    pairs, heights = _merge(backend, code, form, points, sizes, lambda done: report(len(copies) + done))
    merges = Merges(np.concatenate([copies, distinct.take(pairs)]), np.append(np.zeros(len(copies)), heights))
    return _matrix(merges, code, shift, spanning=code == SINGLE)


def only_reads(backend: Backend, method: str) -> bool:
    """Tell whether linkage leaves a matrix of distances as it is."""
    return method == "single" and backend is CPU


def _link_costs(backend: Backend, code: int, costs: Array, n: int, shift: int, report: Report) -> HostArray:
    if only_reads(backend, METHODS[code]):
        return _matrix(Merges(*CPU.linkage.span_matrix(costs, n)), code, shift, spanning=True)
    if (tree := backend.linkage.link_few(code, costs, n)) is not None:
        _unscale(tree[:, 2], shift)
        return tree
    return _matrix(merge_matrix(backend, code, costs, backend.xp.ones(n), report), code, shift)


def _matrix_is_small(backend: Backend, n: int, d: int) -> bool:
    """Tell whether all the distances are few, or take no more memory than working from the points would."""
    few = n <= _FEW_ROWS + _ROWS_PER_COLUMN * d and n <= _CACHED_ROWS
    return few or (4 * n * n <= bytes_needed(n, d) and n <= matrix_capacity(backend))


def _merge(backend: Backend, method: int, form: int, points: Array, sizes: Array, report: Report) -> Merges:
    if method == SINGLE:
        return span(backend, form, points, report)
    if method >= WARD:
        return merge_centres(backend, method, points, sizes, report)
    return merge_members(backend, method, form, points, sizes, report)


def require_room_for_matrix(backend: Backend, n: int, extra_bytes: int = 0) -> None:
    checks.require_memory(
        backend,
        n * (n - 1) // 2 * 8 + extra_bytes,
        f"Linkage from the distances between {n:,} rows works on a float64 copy of them, and",
        "Pass the rows themselves, which need no such matrix.",
    )


def order_leaves(tree: HostArray, values: HostArray, metric: str) -> None:
    """Turn a tree's branches in place, given its valid rows or their condensed distances."""
    if values.ndim == 1:
        costs = CPU.cast(values, np.float64)
        rescale(CPU, float(costs.max()), False, costs)
    else:
        points, magnitude = metric_points(Block(CPU, values), metric, ("y", None))
        rescale(CPU, magnitude, False, points)
        costs = measure_points(CPU, form_of(metric), points)
    CPU.linkage.order_leaves(tree, costs)


def link_condensed(backend: Backend, costs: Array, n: int, method: str, report: Report) -> HostArray:
    """Return the linkage matrix for valid, float64 condensed distances, which it may overwrite."""
    code, shift = METHODS.index(method), 0
    if code >= WARD:
        shift = rescale(backend, float(costs.max()), True, costs)
        costs *= costs
    return _link_costs(backend, code, costs, n, shift, report)
