"""Exact sums by cluster. kernels/kmeans_ledger.cuh describes their limbs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends.cuda.kernel import Kernel, ScaledRows
from gpu_unsup._backends.cuda.kmeans.pieces import Piece, cut
from gpu_unsup._backends.cuda.runtime import Runtime, blocks
from gpu_unsup._backends.protocol import Array, HostArray

SURVEY_BITS = Kernel("kmeans_sums.cu", "survey_bits")
POST_MOVES = Kernel("kmeans_sums.cu", "post_moves")
JOIN_SUMS = Kernel("kmeans_sums.cu", "join_sums")
ROUND_TOTALS = Kernel("kmeans_sums.cu", "round_totals")

_HEADER, _INVALID = 4, 1
_LIMB_BITS = 32
# A limb ends this many bits above the typical value, so that most float32 values fall in that one limb.
_LIMB_HEADROOM = 2
# Up to this size, limbs for a dtype's whole range cost less than a pass to find the data's own.
_UNSURVEYED_BYTES = 256 << 10
# A block's cache holds the sum of this many rows, with a bit to spare.
_ROWS_PER_BLOCK = 1 << 17
# Beyond this exponent, the constants that shift values into the cache leave the range of float64.
_CACHE_ANCHORS = 800
_CACHE_BYTES = 48 << 10


class Window(NamedTuple):
    """The limbs of each cell. Windows with one anchor are whole limbs apart."""

    anchor: int
    """The exponent of a typical value."""
    base: int
    limbs: int

    @classmethod
    def spanning(cls, anchor: int, low: int, high: int) -> Window:
        """Cover sums of multiples of ``2**low`` below ``2**high``, with a spare limb for their carries."""
        base = low - (low - anchor - _LIMB_HEADROOM) % _LIMB_BITS
        return cls(anchor, base, blocks(high - base, _LIMB_BITS) + 1)


class Sums(NamedTuple):
    words: Array
    window: Window
    cells: int


def new_sums(runtime: Runtime, window: Window, k: int, d: int) -> Sums:
    cells = k * (d + 1)
    return Sums(runtime.xp.zeros(_HEADER + window.limbs * cells, np.int64), window, cells)


def _bits_of(dtype: Any) -> tuple[int, int]:
    if dtype.kind != "f":
        return 0, 65
    limits = np.finfo(dtype)
    return limits.minexp - limits.nmant, limits.maxexp


def _survey(runtime: Runtime, piece: Piece) -> tuple[int, int]:
    """Return the exponents between which the rows have bits, or (0, 0) if they have none."""
    bits = runtime.xp.asarray(np.array([1 << 20, -1 << 20], np.int32))
    grid = min(blocks(piece.n * piece.width, 256), 32 * runtime.card.multiprocessors)
    runtime.launch(SURVEY_BITS, grid, 256, piece.rows, piece.width, bits)
    low, high = bits.get().tolist()
    return (low, high) if low < high else (0, 0)


def _as_column(values: Array) -> Piece:
    return Piece(ScaledRows(values[:, None], None), None, slice(0, len(values)))


def find_window(runtime: Runtime, piece: Piece, k: int, anchor: int) -> Window:
    """Return limbs that hold every weighted value of the rows exactly, and their weights."""

    def window(values: tuple[int, int], weights: tuple[int, int]) -> Window:
        low, high = min(values[0], anchor), max(values[1], anchor + 1)
        return Window.spanning(anchor, low + weights[0], high + weights[1])

    double = _bits_of(np.dtype(np.float64))
    values = _bits_of(piece.rows.X.dtype) if piece.rows.factor is None else double
    widest = window(values, (0, 0) if piece.weight is None else double)
    if 8 * widest.limbs * k * (piece.d + 1) <= min(_UNSURVEYED_BYTES, runtime.card.memory_bytes // 1024):
        return widest
    weights = (0, 0) if piece.weight is None else _survey(runtime, _as_column(piece.weight))
    return window(_survey(runtime, piece), weights)


def cache_levels(piece: Piece, sums: Sums, room: int) -> int:
    """Return the levels of the cache that the rows would fill and ``room`` bytes can hold."""
    if abs(sums.window.anchor) > _CACHE_ANCHORS:
        return 0
    narrow = piece.rows.X.dtype != np.float64 and piece.rows.factor is None
    # 44 bits a level: a value has 24 or 53 and a weight 53 more, and they vary in size.
    wanted = (1 if narrow else 2) + (piece.weight is not None)
    return max(0, min(wanted, room // (8 * sums.cells)))


def ledger_grid(runtime: Runtime, n_rows: int, rows_per_pass: int) -> int:
    """Return few enough blocks that emptying their caches is cheap, in whole waves of two or three."""
    resident = min(blocks(n_rows, rows_per_pass), 6 * runtime.card.multiprocessors)
    return max(resident, blocks(n_rows, _ROWS_PER_BLOCK))


def post(runtime: Runtime, piece: Piece, labels: Array, summed: Array | None, k: int, window: Window) -> Sums:
    """Sum the rows whose label differs from the one in ``summed``, and bring that up to date."""
    sums = new_sums(runtime, window, k, piece.d)
    levels = cache_levels(piece, sums, _CACHE_BYTES)
    runtime.launch(
        POST_MOVES,
        ledger_grid(runtime, piece.n, 256),
        256,
        *(piece.rows, piece.weight, labels, summed, k, piece.width),
        *(sums.words, window.base, window.anchor, levels),
        shared=8 * levels * sums.cells,
    )
    return sums


def join(runtime: Runtime, first: Sums, second: Sums | None) -> Sums:
    """Return the carried sum of one or two sets of sums."""
    a, b = first.window, (second or first).window
    base = min(a.base, b.base)
    a_skip, b_skip = ((window.base - base) // _LIMB_BITS for window in (a, b))
    window = Window(a.anchor, base, max(a_skip + a.limbs, b_skip + b.limbs))
    words = runtime.xp.empty(_HEADER + window.limbs * first.cells, np.int64)
    other = (None, 0, 0) if second is None else (second.words, b_skip, b.limbs)
    arguments = first.words, a_skip, a.limbs, *other, first.cells, words, window.limbs
    runtime.launch(JOIN_SUMS, blocks(first.cells, 256), 256, *arguments)
    return Sums(words, window, first.cells)


def label_totals(runtime: Runtime, labels: Array, values: Array, k: int) -> HostArray:
    xp = runtime.xp
    column = _as_column(values)
    low, high = _survey(runtime, column)
    # The cache reaches 4 bits above its anchor.
    anchor = max(-1000, min(high - 4, 1000))
    window = Window.spanning(anchor, min(low, anchor), max(high, anchor + 1))
    sums = None
    for piece in cut(column):
        sums = join(runtime, post(runtime, piece, labels[piece.span], None, k, window), sums)
    assert sums is not None
    rounded = xp.empty(k)
    arguments = sums.words, window.limbs, sums.cells, window.base, k, rounded
    runtime.launch(ROUND_TOTALS, blocks(k, 256), 256, *arguments)
    totals: HostArray = rounded.get()
    if int(sums.words[_INVALID]):
        spoiled = xp.flatnonzero(~xp.isfinite(values) & (labels >= 0))
        totals += np.bincount(labels[spoiled].get(), values[spoiled].get(), k)
    return totals
