"""``LinalgOps`` on the CPU: scratch memory, and how each product is shared among threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.cpu import pool
from gpu_unsup._backends.cpu.linalg import along, dense, small, sparse
from gpu_unsup._backends.cpu.linalg.dense import CHUNK, DEPTH
from gpu_unsup._backends.cpu.linalg.multiply import strip_width
from gpu_unsup._backends.cpu.source import converted, describe
from gpu_unsup._backends.cpu.tile import aligned
from gpu_unsup._backends.cpu.vector import REGISTER_BYTES
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame

# One rounding for each term of a panel's sum, and one for each of the two packed values.
GRAM_ROUNDING = (DEPTH + 2) * 2.0**-24
PASS_COST = 70.0

# Fewer values than this take NumPy less time than a kernel's scratch memory takes to set up.
_SMALL = 1 << 14
# Threads meet after about this many operations each, which is when Ctrl-C is heard.
_ROUND_WORK = 3e10
# Threads keep sums of their own while these take no more than this together.
_PARTS_BYTES = 1 << 28
# A column's float32 sum over sparse rows moves to float64 after this many rows.
_SPARSE_RUN = 1 << 14
# Rows that share each pass over a projection's weights: a multiple of every tile's height.
_HEIGHT = 96
# Loading a value for a projection takes as long as this many float64 operations of its tile.
_MOVE_COST = 20
# From this width on, a row's few products outlast the adding of their lanes.
_WIDE = 256
# Narrow rows are laid side by side up to this width, so that they fill the registers.
_FOLDED_WIDTH = {4: 32, 8: 16}
# Column sums fold further, since each register's sum waits for that of the row before.
_SUMMED_WIDTH = 128

eigh, svd, root, norms, oriented = small.eigh, small.svd, small.root, small.norms, small.oriented


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _packed(frame: Frame) -> HostArray:
    """Lay out a frame for the kernels. The column after the last reads as 1, and any later one as 0."""
    width = len(frame.origin)
    out = aligned((3, _round_up(width + 1, 16)), np.float64)
    out[0, :width], out[1, :width], out[2, :width] = frame.origin, frame.factor, -frame.offset * frame.factor
    out[2, width] = 1
    return out


def _count_parts(work: float, part_bytes: int) -> int:
    if not pool.worth_sharing(work):
        return 1
    return max(1, min(pool.n_threads(), int(work // 4e6), _PARTS_BYTES // part_bytes))


def _share(task: Callable[[int, int, int, int], None], n: int, parts: int, bands: int, work: float) -> None:
    """Call ``task(part, band, start, stop)``. A part always gets the same rows, so its sums repeat."""
    if parts * bands == 1 and work < _ROUND_WORK:
        return task(0, 0, 0, n)
    rounds = max(1, int(work / (_ROUND_WORK * pool.n_threads())))
    height = _round_up(-(-n // (rounds * parts)), DEPTH)

    def run(top: int, at: int) -> None:
        band, part = divmod(at, parts)
        task(part, band, min(top + part * height, n), min(top + (part + 1) * height, n))

    for top in range(0, n, height * parts):
        pool.run_tasks(partial(run, top), parts * bands, work)


def _sum_parts(parts: HostArray) -> HostArray:
    for part in parts[1:]:
        parts[0] += part
    return np.asarray(parts[0])


def _folded(X: HostArray, frame: Frame, copies: int) -> tuple[HostArray, Frame, slice]:
    """View ``copies`` rows as one, and return which rows are left over."""
    whole = len(X) - len(X) % copies
    wide = X[:whole].reshape(-1, copies * X.shape[1])
    return wide, frame.columns(np.arange(wide.shape[1]) % X.shape[1]), slice(whole, None)


def _copies(X: HostArray, width: int, dtype: Any) -> int:
    fits = X.flags.c_contiguous and len(X) >= _SMALL
    return _FOLDED_WIDTH[np.dtype(dtype).itemsize] // width if fits else 0


def _is_exact_in_float32(X: HostArray, frame: Frame) -> bool:
    """Bytes less a whole origin are at most 255, so a panel's sums of their products stay below 2²⁴."""
    if X.itemsize > 1 or DEPTH * 255**2 >= 2**24:
        return False
    least = -128 if X.dtype.kind == "i" else 0
    return frame._replace(origin=frame.origin - frame.origin.round().clip(least, least + 255)).is_identity()


def gram(block: Block, frame: Frame, dtype: Any) -> tuple[HostArray, HostArray]:
    (n, d), width = block.X.shape, len(frame.origin)
    if n * width < _SMALL:
        return slabs.gram(block, frame)
    if width == 1:
        sums, squares = column_sums(block, frame)
        return sums, slabs.about_mean(sums, squares[:, None], n)
    if width == d and _is_exact_in_float32(block.X, frame):
        dtype = np.float32
    if width > d or (copies := _copies(block.X, d, dtype)) < 3:
        return _gram(block, frame, dtype)
    wide, wide_frame, rest = _folded(block.X, frame, copies)
    sums, products = _gram(Block(block.backend, wide), wide_frame, dtype)
    sums, last = sums.reshape(copies, d), slabs.standardize(block.rows(rest), frame, np.float64)
    products = np.einsum("aiaj->ij", products.reshape(copies, d, copies, d))
    products = products + sums.T @ sums / len(wide) + last.T @ last
    sums = sums.sum(axis=0) + last.sum(axis=0)
    return sums, slabs.about_mean(sums, products, n)


def _gram(block: Block, frame: Frame, dtype: Any) -> tuple[HostArray, HostArray]:
    (n, d), width = block.X.shape, len(frame.origin)
    size = _round_up(width + 1, strip_width(np.dtype(dtype).itemsize))
    work = n * width * (width + PASS_COST)
    parts = _count_parts(work, 8 * size**2) if n > width else 1
    bands = max(1, min(pool.n_threads() // parts, width // 96)) if pool.worth_sharing(work) else 1
    source, packed = describe(block.X), _packed(frame)
    targets = block.aside["y"].view() if width > d else np.empty((0, 0))
    targets.flags.writeable = False  # One compilation serves either kind.
    triangles = aligned((parts, size, size + 8), np.float64)

    def task(part: int, band: int, start: int, stop: int) -> None:
        panel = aligned(size * DEPTH, dtype)
        dense.add_gram(source, start, stop, packed, targets, band, bands, np.empty(d), panel, triangles[part])

    _share(task, n, parts, bands, work)
    sums, products = triangles[:, width, :width].sum(axis=0), np.empty((width, width))
    dense.join_triangles(triangles, sums, n, products)
    return sums, products


def column_sums(block: Block, frame: Frame) -> tuple[HostArray, HostArray]:
    X, (n, d) = block.X, block.X.shape
    if block.sparse:
        stored = np.zeros((d, 3))
        sparse.sum_stored(X.indices[: X.nnz], X.data[: X.nnz], np.column_stack(frame), stored)
        return slabs.with_zeros(stored, frame, n)
    if n * d < _SMALL or len(frame.origin) > d:
        return slabs.column_sums(block, frame)
    if _copies(X, d, np.float64) < 2:
        return _column_sums(X, frame)
    wide, wide_frame, rest = _folded(X, frame, _SUMMED_WIDTH // d)
    last = slabs.standardize(block.rows(rest), frame, np.float64)
    sums, squares = (part.reshape(-1, d) for part in _column_sums(wide, wide_frame))
    return sums.sum(axis=0) + last.sum(axis=0), squares.sum(axis=0) + np.square(last).sum(axis=0)


def _column_sums(X: HostArray, frame: Frame) -> tuple[HostArray, HostArray]:
    n, d = X.shape
    source, packed, work = describe(X), _packed(frame), n * d * PASS_COST
    totals = aligned((_count_parts(work, 16 * d), 2, packed.shape[1]), np.float64)

    def task(part: int, _: int, start: int, stop: int) -> None:
        dense.add_column_sums(source, start, stop, packed, np.empty(d), totals[part])

    _share(task, n, len(totals), 1, work)
    sums, squares = totals.sum(axis=0)[:, :d]
    return sums, squares


def _strips(weights: HostArray, dtype: Any, bias: HostArray | None = None) -> HostArray:
    """Lay out weights as strips x rows x strip, with one more row for the bias."""
    (d, k), strip = weights.shape, strip_width(np.dtype(dtype).itemsize)
    whole, rest = divmod(k, strip)
    strips = aligned((whole + (rest > 0), d + 1, strip), dtype, np.empty)
    if whole:
        strips[:whole, :d] = weights[:, : k - rest].reshape(d, whole, strip).swapaxes(0, 1)
    if rest:
        strips[whole] = 0
        strips[whole, :d, :rest] = weights[:, k - rest :]
    padded = np.zeros(len(strips) * strip)
    padded[:k] = 0 if bias is None else bias
    strips[:, d] = padded.reshape(-1, strip)
    return strips


def _row_panel(height: int, width: int, dtype: Any) -> HostArray:
    """Rows take an odd number of cache lines, so that those of a tile fall in different cache sets."""
    line = 64 // np.dtype(dtype).itemsize
    return aligned((height, (-(-width // line) | 1) * line), dtype)


def project(
    block: Block, frame: Frame, weights: HostArray, dtype: Any, out: HostArray, bias: HostArray | None = None
) -> bool:
    (n, d), k = block.X.shape, weights.shape[1]
    if n * d >= _SMALL and d >= _WIDE and k <= along.MOST_VECTORS and not np.isfortran(block.X):
        return _project_along(block.X, frame, weights, out, bias)
    if n * max(d, k) < _SMALL or n < 16:
        return slabs.project(block, frame, weights, out, bias)
    if (copies := _copies(block.X, max(d, k), dtype)) < 3:
        return _project(block.X, frame, weights, dtype, out, bias)
    wide, wide_frame, rest = _folded(block.X, frame, copies)
    wide_weights = (np.eye(copies)[:, None, :, None] * weights[:, None]).reshape(copies * d, -1)
    wide_out = out[: rest.start].reshape(len(wide), -1)
    wide_bias = None if bias is None else np.tile(bias, copies)
    finite = _project(wide, wide_frame, wide_weights, dtype, wide_out, wide_bias)
    return (rest.start == n or slabs.project(block.rows(rest), frame, weights, out[rest], bias)) and finite


def _project_along(
    X: HostArray, frame: Frame, weights: HostArray, out: HostArray, bias: HostArray | None
) -> bool:
    (n, d), source, sums = X.shape, describe(X), np.full(out.shape, 0.0 if bias is None else bias, np.float64)
    *columns, vectors = (np.ascontiguousarray(part, np.float64) for part in (*frame, weights.T))

    def task(start: int, stop: int) -> None:
        along.add_along(source, start, stop, tuple(columns), vectors, np.empty(along.DEPTH), sums)

    pool.run_spans(task, n, _MOVE_COST * d)
    out[:] = sums
    return bool(np.isfinite(out).all())


def _project(
    X: HostArray, frame: Frame, weights: HostArray, dtype: Any, out: HostArray, bias: HostArray | None
) -> bool:
    (n, d), k = X.shape, weights.shape[1]
    size, finite = np.dtype(dtype).itemsize, list[bool]()
    in_place = X.dtype == dtype and X.strides[1] == size and X.flags.aligned
    plain = in_place and frame.is_identity() and not np.may_share_memory(X, out)
    source, model = describe(X), (plain, _packed(frame), _strips(weights, dtype, bias))
    height = _HEIGHT if n >= _HEIGHT and d <= CHUNK else _HEIGHT // 4

    def task(start: int, stop: int) -> None:
        # The last register of sums is read whole.
        sums = np.zeros(height * k + 16 if d > CHUNK else 0, dtype)
        scratch = np.empty(CHUNK), _row_panel(height, min(d, CHUNK), dtype), sums
        finite.append(dense.project_rows(source, start, stop, *model, *scratch, out))

    pool.run_spans(task, n, d * _round_up(k * size, 64) / 4 + _MOVE_COST * (d + k / 2 + 10), _HEIGHT // 4)
    return all(finite)


def distances(block: Block, frame: Frame, axes: HostArray, weights: HostArray) -> HostArray:
    (n, d), k = block.X.shape, len(axes)
    if block.sparse or n * d < _SMALL or n < 16:
        return np.asarray(slabs.distances(block, frame, axes, weights))
    both, source, out = np.zeros((2, _round_up(d, 16))), describe(block.X), np.empty(n)
    both[0, :k], both[1, :d] = weights[:-1], weights[-1]
    model = _packed(frame), _strips(axes.T, np.float64), _strips(-axes, np.float64), both
    height = _HEIGHT if d <= CHUNK else _HEIGHT // 4

    def task(start: int, stop: int) -> None:
        scratch = np.empty(d), _row_panel(height, d, np.float64), _row_panel(height, k, np.float64)
        dense.distance_rows(source, start, stop, *model, *scratch, out)

    pool.run_spans(task, n, max(d, 16) * (8 * max(k, 8) + PASS_COST), height)
    return out


def cross(block: Block, frame: Frame, scores: HostArray, dtype: Any, steady: bool = False) -> HostArray:
    (n, d), k = block.X.shape, scores.shape[1]
    if n * d < _SMALL:
        return slabs.cross(block, frame, scores)
    strip, threads = strip_width(np.dtype(dtype).itemsize), pool.n_threads()
    # Threads that share the columns, and not the rows, leave the order of each sum alone.
    by_columns = steady or (d > CHUNK and d >= threads * 4 * strip)
    bands = _round_up(-(-d // CHUNK), threads if by_columns else 1)
    chunk, width = _round_up(-(-d // bands), strip), _round_up(k, strip)
    work = n * d * (2 * k + PASS_COST)
    parts = 1 if steady else -(-_count_parts(work, 8 * d * width) // bands)
    source, packed, plain = describe(block.X), _packed(frame), _packed(Frame.identity(k))
    totals = aligned((parts, _round_up(d, strip), _round_up(k, 16)), np.float64)

    def task(part: int, band: int, start: int, stop: int) -> None:
        scratch = np.empty(max(chunk, k)), aligned(chunk * DEPTH, dtype), aligned(width * DEPTH, dtype)
        columns = band * chunk, min(chunk, d - band * chunk)
        dense.add_cross(
            source, start, stop, *columns, packed, describe(scores), plain, *scratch, totals[part]
        )

    _share(task, n, parts, -(-d // chunk), work)
    return _sum_parts(totals[:, :d, :k])


def standardize(block: Block, frame: Frame, dtype: Any) -> HostArray:
    if block.sparse or len(frame.origin) > block.X.shape[1] or block.X.size < _SMALL:
        return np.asarray(slabs.standardize(block, frame, dtype))
    out = converted(block.X, frame.origin, frame.factor, dtype)
    if frame.offset.any():
        out -= (frame.offset * frame.factor).astype(dtype)
    return out


def sparse_product(X: Any, dense: HostArray, transposed: bool) -> HostArray:
    (n, d), k = X.shape, dense.shape[1]
    width = _round_up(k, REGISTER_BYTES // dense.itemsize)
    table = dense
    if k != width or dense.ctypes.data % 64 or not dense.flags.c_contiguous:
        table = aligned((len(dense), width), dense.dtype)
        table[:, :k] = dense
    csr, work = (X.indptr, X.indices, X.data), 20.0 * X.nnz * width
    if not transposed:
        out = aligned((n, width), dense.dtype)
        pool.run_spans(lambda start, stop: sparse.gather_rows(*csr, start, stop, table, out), n, work / n)
        return out[:, :k]
    totals = np.zeros((_count_parts(work, 12 * d * width), d, width))

    def task(part: int, _: int, start: int, stop: int) -> None:
        run = aligned((d, width), dense.dtype)
        for top in range(start, stop, _SPARSE_RUN):
            sparse.scatter_rows(*csr, top, min(top + _SPARSE_RUN, stop), table, run, totals[part])

    _share(task, n, len(totals), 1, work)
    return _sum_parts(totals)[:, :k]
