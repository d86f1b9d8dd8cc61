"""Kernels for centred products of dense rows.

Each packs a few rows into a panel, standardising in float64 and rounding once, and multiplies panels with
the register tile. A sum over rows leaves the tile for float64 after ``DEPTH`` terms, so its relative error
is at most ``DEPTH`` roundings however many rows there are.

``frame`` holds three rows, padded to whole panels, for ``z = (x - frame[0]) * frame[1] + frame[2]``.
"""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import helper, inline, kernel
from gpu_unsup._backends.cpu.linalg.multiply import ROWS, VECTORS, add_product, store_product
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import Source, fetch, locate, prefetch_row, some_columns

# Rows in a panel. One strip of them stays in the first-level cache.
DEPTH = 192
# Columns packed at once by the thin products. A panel of them stays in the second-level cache.
CHUNK = 768
_AHEAD = 8


@inline
def _standardized(x: Any, frame: Any, column: int, panel: Any) -> Any:
    lanes, size = simd.lanes_of(panel), frame.shape[1]
    x = simd.convert(x, np.float64) - simd.load(frame, column, lanes)
    x = simd.fma(x, simd.load(frame, size + column, lanes), simd.load(frame, 2 * size + column, lanes))
    return simd.convert(x, panel)


@inline
def _pack_row(values: Any, d: int, frame: Any, first: int, panel: Any, at: int, strip_gap: int) -> None:
    lanes = simd.lanes_of(panel)
    column = 0
    while column + VECTORS * lanes <= d:
        for v in range(VECTORS):
            x = simd.load(values, column, lanes)
            simd.store(panel, at + v * lanes, _standardized(x, frame, first + column, panel))
            column += lanes
        at += strip_gap
    while column < d:
        x = simd.load_some(values, column, d - column, lanes)
        simd.store(panel, at, _standardized(x, frame, first + column, panel))
        column += lanes
        at += lanes


@inline
def _pack_columns(
    values: Any,
    step: int,
    height: int,
    d: int,
    frame: Any,
    first: int,
    panel: Any,
    row_gap: int,
    strip_gap: int,
) -> None:
    """Pack Fortran-ordered values, ``step`` apart, going down a register's worth of columns at a time."""
    lanes = simd.lanes_of(panel)
    for group in range(-(-d // lanes)):
        column, at = group * lanes, group // VECTORS * strip_gap + group % VECTORS * lanes
        offsets = simd.minimum(simd.convert(simd.iota(lanes), np.int64) + column, d - 1) * step
        for row in range(height):
            x = simd.gather(values, offsets + row)
            simd.store(panel, at + row * row_gap, _standardized(x, frame, first + column, panel))


@helper
def _pack(
    source: Source,
    top: int,
    height: int,
    first: int,
    d: int,
    frame: Any,
    spare: Any,
    panel: Any,
    row_gap: int,
    strip_gap: int,
) -> None:
    """Pack ``height`` rows from ``top`` and ``d`` columns from ``first``, strip by strip."""
    window = some_columns(source, first, d)
    address, row_stride, column_stride, kind, _ = window
    if kind == 0 and row_stride == 4 and column_stride % 4 == 0:
        singles = simd.pointer(address + 4 * top, np.float32)
        return _pack_columns(singles, column_stride // 4, height, d, frame, first, panel, row_gap, strip_gap)
    if kind == 1 and row_stride == 8 and column_stride % 8 == 0:
        doubles = simd.pointer(address + 8 * top, np.float64)
        return _pack_columns(doubles, column_stride // 8, height, d, frame, first, panel, row_gap, strip_gap)
    for row in range(height):
        if kind < 0:
            prefetch_row(window, top + row + _AHEAD)
        at, single = locate(window, top + row, spare)
        if single:
            _pack_row(simd.pointer(at, np.float32), d, frame, first, panel, row * row_gap, strip_gap)
        else:
            _pack_row(simd.pointer(at, np.float64), d, frame, first, panel, row * row_gap, strip_gap)


@helper
def _add_strips(
    a: Any,
    a_at: int,
    rows: int,
    b: Any,
    columns: int,
    slope: int,
    depth: int,
    out: Any,
    out_at: int,
    ahead: int,
    lines: int,
) -> int:
    """Add one strip of ``a``, transposed, times ``b``. Each row takes ``slope`` more columns.

    Each tile asks for ``lines`` cache lines from the address ``ahead``, which is returned advanced, so that
    the next panel's rows arrive during this one's arithmetic.
    """
    strip, gap = VECTORS * simd.lanes_of(a), out.shape[1]
    rows = min(rows, strip)
    for left in range(0, columns + slope * rows, strip):
        for i in range(0, rows, ROWS):
            at = out_at + i * gap + left
            for row in range(ROWS):
                for line in range(0, strip, 8):
                    simd.prefetch(simd.address_of(out, at + row * gap + line))
            for _ in range(lines):
                simd.prefetch(ahead)
                ahead += 64
            wanted = columns + slope * min(i + ROWS, rows) - left
            add_product(a, a_at + i, strip, 1, b, left * DEPTH, depth, out, at, gap, wanted)
    return ahead


@kernel
def add_gram(
    source: Source,
    start: int,
    stop: int,
    frame: Any,
    targets: Any,
    band: int,
    n_bands: int,
    spare: Any,
    panel: Any,
    out: Any,
) -> None:
    """Add the lower triangle of ``[Z y 1].T @ [Z y 1]`` to ``out``: every ``n_bands``-th strip of rows."""
    strip, d, q = VECTORS * simd.lanes_of(panel), source[4], targets.shape[1]
    address, row_stride, column_stride = source[:3]
    tiles = -(-d // ROWS) * (d + strip) // (2 * strip * n_bands) + 1
    lines = DEPTH * row_stride // (64 * tiles) if row_stride == d * column_stride else 0
    for top in range(start, stop, DEPTH):
        depth, ahead = min(DEPTH, stop - top), address + (top + DEPTH) * row_stride
        _pack(source, top, depth, 0, d, frame, spare, panel, strip, strip * DEPTH)
        for column in range(d, d + q + 1):
            at = column // strip * strip * DEPTH + column % strip
            for row in range(depth):
                x = targets[top + row, column - d] if column < d + q else 0.0
                panel[at + row * strip] = (x - frame[0, column]) * frame[1, column] + frame[2, column]
        for first in range(band * strip, d + q + 1, n_bands * strip):
            at, rows = first * out.shape[1], d + q + 1 - first
            ahead = _add_strips(panel, first * DEPTH, rows, panel, first, 1, depth, out, at, ahead, lines)


@kernel
def add_cross(
    source: Source,
    start: int,
    stop: int,
    first: int,
    d: int,
    frame: Any,
    scores: Source,
    plain: Any,
    spare: Any,
    panel: Any,
    other: Any,
    out: Any,
) -> None:
    """Add ``Z.T @ scores`` to ``out``, for ``d`` columns from ``first``. ``plain`` is the identity frame."""
    strip, k = VECTORS * simd.lanes_of(panel), scores[4]
    for top in range(start, stop, DEPTH):
        depth = min(DEPTH, stop - top)
        _pack(source, top, depth, first, d, frame, spare, panel, strip, strip * DEPTH)
        _pack(scores, top, depth, 0, k, plain, spare, other, strip, strip * DEPTH)
        for column in range(0, d, strip):
            at = (first + column) * out.shape[1]
            _add_strips(panel, column * DEPTH, d - column, other, k, 0, depth, out, at, 0, 0)


@helper
def _add_rows_times(rows: Any, height: int, depth: int, weights: Any, first: int, k: int, out: Any) -> None:
    """Add ``rows @ W[first : first + depth]`` to ``out``, for W as strips x rows x strip."""
    strip, gap, out_gap = VECTORS * simd.lanes_of(rows), rows.shape[1], out.shape[1]
    for left in range(0, k, strip):
        at = left * weights.shape[1] + first * strip
        for i in range(0, height, ROWS):
            add_product(rows, i * gap, 1, gap, weights, at, depth, out, i * out_gap + left, out_gap, k - left)


@kernel
def project_rows(
    source: Source,
    start: int,
    stop: int,
    plain: bool,
    frame: Any,
    weights: Any,
    spare: Any,
    panel: Any,
    sums: Any,
    out: Any,
) -> bool:
    """Write rows of ``Z @ W + bias``, each after it is read, and tell whether all are finite.

    The bias is the last row of ``weights``. ``plain`` rows are multiplied where they lie: they are Z, in the
    panel's dtype and with adjacent columns. ``sums`` carries a panel's totals from chunk to chunk.
    """
    (address, stride, size, _, d), k = source, out.shape[1]
    strip = VECTORS * simd.lanes_of(panel)
    poison = simd.convert(simd.splat(0.0, simd.lanes_of(panel)), out)
    for top in range(start, stop, len(panel)):
        height = min(len(panel), stop - top)
        for first in range(0, d, CHUNK):
            depth, rows, gap = min(CHUNK, d - first), simd.raw(panel), panel.shape[1]
            if plain and height % ROWS == 0:
                rows, gap = simd.pointer(address + top * stride + first * size, panel), stride // size
            else:
                _pack(source, top, height, first, depth, frame, spare, panel, gap, strip)
            for left in range(0, k, strip):
                W = simd.tail(weights, left * (d + 1) + first * strip)
                for i in range(0, height, ROWS):
                    A, own = simd.tail(rows, i * gap), simd.tail(sums, i * k + left)
                    shape = height - i, k - left
                    base, base_gap = (own, k) if first else (simd.tail(W, d * strip), 0)
                    if first + depth < d:
                        store_product(A, gap, W, depth, base, base_gap, own, k, shape)
                    else:
                        target = simd.tail(out, (top + i) * k + left)
                        poison += store_product(A, gap, W, depth, base, base_gap, target, k, shape)
    return bool(simd.total(poison) == 0)


@kernel
def distance_rows(
    source: Source,
    start: int,
    stop: int,
    frame: Any,
    forward: Any,
    back: Any,
    weights: Any,
    spare: Any,
    panel: Any,
    sums: Any,
    out: Any,
) -> None:
    """Write weighted squares of ``T = Z @ forward`` and of ``Z + T @ back``, for whole float64 rows.

    ``weights`` has one row for each, and is 0 in the padding.
    """
    lanes, d, k = simd.lanes_of(panel), source[4], back.shape[1] - 1
    zero = simd.splat(0.0, lanes)
    for top in range(start, stop, len(panel)):
        height = min(len(panel), stop - top)
        _pack(source, top, height, 0, d, frame, spare, panel, panel.shape[1], VECTORS * lanes)
        _add_rows_times(panel, height, d, forward, 0, k, sums)
        if weights[1, 0] != 0:
            _add_rows_times(sums, height, k, back, 0, d, panel)
        for row in range(height):
            total = zero
            for column in range(0, k, lanes):
                t = simd.load(sums, row * sums.shape[1] + column, lanes)
                total = simd.fma(t * simd.load(weights, column, lanes), t, total)
                simd.store(sums, row * sums.shape[1] + column, zero)
            for column in range(0, d, lanes):
                z = simd.load(panel, row * panel.shape[1] + column, lanes)
                total = simd.fma(z * simd.load(weights, weights.shape[1] + column, lanes), z, total)
            out[top + row] = simd.total(total)


@kernel
def add_column_sums(source: Source, start: int, stop: int, frame: Any, spare: Any, out: Any) -> None:
    """Add the column sums of Z to ``out[0]``, and those of its squares to ``out[1]``."""
    d, size = source[4], frame.shape[1]
    for row in range(start, stop):
        handle = locate(source, row, spare)
        for at in range(0, d, LANES):
            z = fetch(handle, at, d) - simd.load(frame, at, LANES)
            z = simd.fma(z, simd.load(frame, size + at, LANES), simd.load(frame, 2 * size + at, LANES))
            simd.store(out, at, simd.load(out, at, LANES) + z)
            simd.store(out, size + at, simd.fma(z, z, simd.load(out, size + at, LANES)))


@kernel
def join_triangles(parts: Any, sums: Any, n: int, out: Any) -> None:
    """Add up the parts' lower triangles, take them about the mean, and write both halves of ``out``."""
    width = len(out)
    for top in range(0, width, 16):
        for left in range(0, top + 1, 16):
            for i in range(top, min(top + 16, width)):
                mean = sums[i] / n
                for j in range(left, min(left + 16, i + 1)):
                    total = 0.0
                    for part in range(len(parts)):
                        total += parts[part, i, j]
                    out[i, j] = out[j, i] = total - mean * sums[j]
