"""``DistancesOps`` on the CPU: pack one side as a panel, and share the kernels' work among threads."""

from functools import partial

import numpy as np

from gpu_unsup._backends.cpu.distances.along import write_along
from gpu_unsup._backends.cpu.distances.fine import write_close, write_fine_rows
from gpu_unsup._backends.cpu.distances.matrix import write_distances
from gpu_unsup._backends.cpu.distances.scans import add_rows, scan_magnitudes, write_unit_rows
from gpu_unsup._backends.cpu.distances.strip import BLOCKS, STRIP, new_strip
from gpu_unsup._backends.cpu.distances.sums import add_distance_sums
from gpu_unsup._backends.cpu.pool import run_spans, run_tasks
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import describe
from gpu_unsup._backends.cpu.tile import aligned, pack
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.distances import PAIR_OVERHEAD, Runs

# A band's pairs with itself are measured twice, and each band costs a few passes over all the points.
band_height = 1024
band_work = 3e7

# The part of a panel that a task sweeps stays in the second-level cache.
_PANEL_BYTES = 512 << 10
# Sections of points: about 0.3 ms each, to outlast their calls, and few enough that their sums stay small.
_SECTION_WORK, _MAX_SECTIONS = 8e7, 256
# A multiple of the rows in a tile, and enough of them to repay reading the panel.
_SECTION_STEP = 32
# Below this many columns, computing a distance again is cheaper than writing it across the diagonal.
_MIRROR_COLUMNS = 48
# Narrow rows are bound by their writes, which run fastest along a few rows of the result at a time.
_SHORT_STRIP = 8
# So few points, so wide, do not repay a panel's packing.
_FEW_POINTS, _WIDE = 32, 256
# Reading one value of any dtype, as a count of arithmetic operations.
_READ_WORK = 30
# Values scanned as one row. The spare row for them stays in cache.
_SCAN_WIDTH = 2048


def magnitudes(X: HostArray) -> tuple[float, float]:
    parts = [X.T if abs(X.strides[0]) < abs(X.strides[1]) else X]
    if parts[0].flags.c_contiguous:
        whole, rest = np.split(parts[0].ravel(), [X.size - X.size % _SCAN_WIDTH])
        parts = [whole.reshape(-1, _SCAN_WIDTH), rest[None]]
    found: list[tuple[float, float]] = []

    def scan(part: HostArray) -> None:
        source, d = describe(part), part.shape[1]
        run_spans(
            lambda start, stop: found.append(scan_magnitudes(source, start, stop, np.empty(d))),
            len(part),
            _READ_WORK * d,
        )

    for part in parts:
        scan(part)
    return min(least for least, _ in found), max(most for _, most in found)


def unit_rows(X: HostArray, centered: bool, out: HostArray) -> int:
    source, (n, d) = describe(X), X.shape
    faults = [n]

    def write(start: int, stop: int) -> None:
        reached = write_unit_rows(source, start, stop, centered, out, aligned(d + LANES, np.float64))
        if reached < stop:
            faults.append(reached)

    run_spans(write, n, 2 * _READ_WORK * (d + LANES))
    return int(min(faults))


def fine_rows(X: HostArray, centered: bool) -> HostArray:
    rows, values = np.zeros((len(X), 2, X.shape[1])), np.asarray(X, np.float64)
    np.ldexp(values, -np.frexp(np.abs(values).max(axis=1, keepdims=True))[1], out=rows[:, 0])
    run_spans(partial(write_fine_rows, rows, centered), len(X), 20 * _READ_WORK * X.shape[1])
    return rows


def remeasure(X: HostArray, Y: HostArray, below: float, out: HostArray) -> None:
    work = 8 * len(Y) * (X.shape[2] + PAIR_OVERHEAD)
    run_spans(lambda start, stop: write_close(X, Y, below, start, stop, out), len(X), work)


def pairwise(form: int, X: HostArray, Y: HostArray, out: HostArray) -> None:
    d = X.shape[1]
    # Only a whole set: bands of one matrix must add in one order, or it would not be symmetric.
    if X is Y and len(X) <= _FEW_POINTS and d >= _WIDE:
        return run_spans(lambda start, stop: write_along(form, X, start, stop, out), len(X), 2 * X.size)
    mirror = X is Y and d >= _MIRROR_COLUMNS
    height = STRIP if d >= _MIRROR_COLUMNS else _SHORT_STRIP
    width = max(1, _PANEL_BYTES // (d * Y.itemsize * STRIP)) * STRIP

    def sweep(left: int, top: int, bottom: int) -> None:
        panel = pack(Y[left : left + width], Y.dtype, BLOCKS)
        write_distances(form, X, (top, bottom), height, panel, left, mirror, out, new_strip(panel))

    # A task packs its own panel, so it takes enough rows to repay that. The longest tasks go first.
    row_work = min(width, len(Y)) * (d + PAIR_OVERHEAD)
    tall = max(4, int(4 * _SECTION_WORK / row_work) // STRIP) * STRIP
    tall = min(tall, -(-len(X) // (4 * STRIP)) * STRIP) if len(Y) <= width else tall
    tasks = [
        (left, top, min(top + tall, len(X)))
        for top in range(0, len(X), tall)
        for left in range(top // width * width if mirror else 0, len(Y), width)
    ]
    run_tasks(lambda at: sweep(*tasks[at]), len(tasks), 2 * out.size * (d + PAIR_OVERHEAD))


def _new_sums(n_rows: int, panel: HostArray) -> HostArray:
    # One more cache line, so that the rows do not all fall on the same sets of the cache.
    return aligned((n_rows, panel.shape[0] * panel.shape[2] + 8), np.float64)


def cluster_distance_sums(
    form: int, queries: HostArray, points: HostArray, weights: HostArray, runs: Runs
) -> HostArray:
    panel = pack(queries, queries.dtype, BLOCKS)
    out, no_back = _new_sums(runs.n_clusters, panel), np.empty(0)

    def add(first: int, last: int) -> None:
        strip = new_strip(panel)
        arguments = points, weights, runs.bounds, runs.clusters, out, strip, no_back, strip, strip
        add_distance_sums(form, panel, (first, last), *arguments)

    work = 2 * BLOCKS * panel.shape[2] * len(points) * (points.shape[1] + PAIR_OVERHEAD)
    run_spans(add, len(panel) // BLOCKS, work)
    return out[:, : len(queries)]


def mutual_distance_sums(
    form: int, points: HostArray, weights: HostArray, height: int, bounds: HostArray
) -> tuple[HostArray, HostArray]:
    """Each task takes a section of the points. Sections depend on the shapes alone, so the sums repeat."""
    n, d = points.shape
    panel = pack(points[:height], points.dtype, BLOCKS)
    query_weights = np.zeros(panel.shape[0] * panel.shape[2], weights.dtype)
    query_weights[:height] = weights[:height]
    work = 2 * height * n * (d + PAIR_OVERHEAD)
    size = int(-(-n // (_SECTION_STEP * min(_MAX_SECTIONS, 2 + work // _SECTION_WORK)))) * _SECTION_STEP
    tops = np.arange(0, n, size)
    firsts = np.searchsorted(bounds, tops, side="right") - 1
    n_runs, back = len(bounds) - 1, np.empty(n)
    out = _new_sums(n_runs + len(tops), panel)

    def add(section: int) -> None:
        top, stop, first = section * size, min((section + 1) * size, n), firsts[section]
        last = bounds.searchsorted(stop)
        inside = bounds[first : last + 1].copy()
        inside[0], inside[-1] = top, stop
        # A section's first run may have begun in another's, so its sums go to a spare row.
        rows = np.arange(first, last, dtype=np.int32)[:, None]
        rows[0] = n_runs + section
        arguments = inside, rows, out, query_weights, back, new_strip(panel), new_strip(panel)
        add_distance_sums(form, panel, (0, len(panel) // BLOCKS), points, weights, *arguments)

    run_tasks(add, len(tops), work)
    for section, first in enumerate(firsts):
        out[first] += out[n_runs + section]
    return out[:n_runs, :height], back


def row_sums(values: HostArray, weights: HostArray, clusters: HostArray, n_clusters: int) -> HostArray:
    out = np.zeros((n_clusters, values.shape[1]))

    def add(left: int, right: int) -> None:
        add_rows(describe(values[:, left:right]), weights, clusters, left, out, np.empty(right - left))

    run_spans(add, values.shape[1], _READ_WORK * len(values), align=1024)
    return out
