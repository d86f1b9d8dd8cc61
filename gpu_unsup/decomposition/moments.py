"""Means and centred products of columns, in one pass over blocks.

Each block is summed about an origin near its own mean, and blocks are joined by the update of Chan, Golub
and LeVeque, so a large mean never meets a small spread in one sum.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition.watch import REPORT

Summary = TypeVar("Summary")
Folds: TypeAlias = HostArray | None
"""The row numbers between consecutive folds. With None, ``aside["fold"]`` labels the rows, if it exists."""

# The mean of this many rows is about an eighth of a deviation from the mean of all. That of one row in this
# many is within three deviations at worst.
_SAMPLE, _SAMPLE_SHARE = 64, 8
# Values gathered or made dense at once: 16 MB of float64.
_PART_VALUES = 1 << 21
# Mean squares outside 1/limit to limit come near the ends of a dtype's range when multiplied and summed.
_SQUARE_LIMIT = {4: 1e20, 8: 1e200}


class Moments(NamedTuple):
    """``n`` rows, seen through a ``frame`` whose centre is their mean and whose factors are powers of two."""

    n: int
    frame: Frame
    scatter: HostArray
    """``Z.T @ Z``, or only its diagonal."""
    summed: HostArray
    """Each column's squares about the origins that were used, to which the rounding is proportional."""

    @property
    def spread(self) -> HostArray:
        """Each centred column's norm, in the input's units."""
        squares = self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()
        return np.asarray(np.sqrt(np.maximum(squares, 0)) / self.frame.factor)

    def about_zero(self) -> Moments:
        """Return the products of the uncentred columns."""
        mean = (self.frame.origin + self.frame.offset) * np.sqrt(self.n)
        factor = unit_factor(np.hypot(self.spread, mean))
        mean, change = mean * factor, np.where(self.summed > 0, factor / self.frame.factor, 0)
        scatter = self.scatter * change * change[:, None] + np.outer(mean, mean)
        zeros = np.zeros(len(mean))
        return Moments(self.n, Frame(zeros, zeros, factor), scatter, self.summed * change * change + mean**2)


def unit_factor(size: Any) -> Any:
    """Return the power of two that brings ``size`` near 1."""
    return np.ldexp(1.0, -np.maximum(np.frexp(size)[1], -1000))


def norm(vector: HostArray) -> float:
    """Return a vector's norm, even where the squares would overflow or vanish."""
    return float(CPU.linalg.norms(vector[:, None])[0])


def width_of(rows: Rows) -> int:
    return rows.n_columns + (int(rows.aside["y"].shape[1]) if "y" in rows.aside else 0)


def join(first: Moments, second: Moments) -> Moments:
    n, frame = first.n + second.n, first.frame
    shift = second.frame.beyond(frame)
    between = shift * frame.factor * np.sqrt(first.n * (second.n / n))
    scatter = np.square(between) if first.scatter.ndim == 1 else np.outer(between, between)
    scatter += first.scatter
    scatter += second.scatter
    frame = frame._replace(offset=frame.offset + shift * (second.n / n))
    return Moments(n, frame, scatter, first.summed + second.summed + np.square(between))


def join_folds(
    merge: Callable[[Summary, Summary], Summary], first: dict[int, Summary], second: dict[int, Summary]
) -> dict[int, Summary]:
    return first | {fold: merge(first[fold], new) if fold in first else new for fold, new in second.items()}


def fold_parts(block: Block, folds: Folds, whole: bool = False) -> Iterator[tuple[int, Block]]:
    """Yield runs of a block's rows that lie in one fold: dense and of modest size, unless ``whole``."""
    backend, (n, d) = block.backend, block.X.shape
    height = n if whole else max(d, _PART_VALUES // d)
    if folds is not None:
        edges = np.clip(np.r_[0, folds - block.start, n], 0, n)
        for fold in np.flatnonzero(np.diff(edges)):
            yield int(fold), block.rows(slice(int(edges[fold]), int(edges[fold + 1])))
    elif "fold" in block.aside:
        labels = backend.to_host(block.aside["fold"])
        for fold in np.unique(labels):
            members = np.flatnonzero(labels == fold)
            for top in range(0, len(members), height):
                yield int(fold), block.rows(backend.asarray(members[top : top + height]))
    elif block.sparse and not whole:
        for top in range(0, n, height):
            yield 0, Block(backend, block.X[top : min(top + height, n)].toarray())
    else:
        yield 0, block


def _origin(block: Block) -> HostArray:
    """Return a point near the mean, which is exact in a constant column."""
    backend, n = block.backend, block.X.shape[0]
    count = min(_SAMPLE, 1 + n // _SAMPLE_SHARE, 1 + _PART_VALUES // block.X.shape[1])
    if block.sparse:
        sample = backend.to_host(block.X[: min(n, count)].toarray())
    else:
        tables = [block.X, block.aside["y"]] if "y" in block.aside else [block.X]
        sample = np.concatenate([backend.to_host(table[:: -(-n // count)]) for table in tables], axis=1)
    first = sample[0].astype(np.float64)
    origin: HostArray = first + np.add.reduce(sample - first) / len(sample)
    # Integers stay integers, whose products are exact. The nearest one is within a deviation of the mean.
    return origin if sample.dtype.kind == "f" else origin.round()


def moments_of(block: Block, factor: HostArray, dtype: Any) -> Moments:
    """Measure one block: products in ``dtype``, or with None only the squares."""
    n, ops = block.X.shape[0], block.backend.linalg
    frame = Frame(_origin(block), np.zeros(len(factor)), factor)
    if dtype is None:
        sums, summed = ops.column_sums(block, frame)
        scatter = summed - sums * (sums / n)
    else:
        sums, scatter = ops.gram(block, frame, dtype)
        summed = scatter.diagonal() + sums * (sums / n)
    return Moments(n, frame._replace(offset=sums / n / factor), scatter, summed)


def _step(block: Block, model: tuple[HostArray, Any, Folds, int]) -> dict[int, Moments]:
    factor, dtype, folds, n_rows = model
    found: dict[int, Moments] = {}
    with np.errstate(all="ignore"):
        for fold, part in fold_parts(block, folds, whole=dtype is None):
            found = join_folds(join, found, {fold: moments_of(part, factor, dtype)})
    if block.X.shape[0] < n_rows:
        REPORT.get()((block.start + block.X.shape[0]) / n_rows)
    return found


def _reach_step(block: Block, model: tuple[HostArray, HostArray]) -> HostArray:
    """Return how far the chosen columns get from their origins."""
    (origin, columns), backend, d = model, block.backend, block.X.shape[1]
    reach = np.zeros(len(origin))
    if block.sparse:
        np.maximum.at(reach, backend.to_host(block.X.indices), np.abs(backend.to_host(block.X.data)))
        return reach
    for table, first, own in (block.X, 0, columns < d), (block.aside.get("y"), d, columns >= d):
        if table is not None and own.any():
            at = columns[own]
            for _, piece in slabs.pieces(Block(backend, table), len(at)):
                values = piece.X[:, backend.asarray(at - first)]
                for end in map(backend.to_host, (values.min(axis=0), values.max(axis=0))):
                    reach[at] = np.maximum(reach[at], np.abs(end - origin[at]))
    return reach


def _larger(first: HostArray, second: HostArray) -> HostArray:
    return np.asarray(np.maximum(first, second))


def measure_folds(rows: Rows, dtype: Any, each_column: bool, folds: Folds = None) -> list[Moments]:
    """Return each fold's moments, or raise an error that names the first NaN or infinity.

    If squares overflow or vanish, the columns are measured again in other units. Unless ``each_column``
    is set, a column may vanish beside a much larger one.
    """

    def run(factor: HostArray) -> list[Moments]:
        found = rows.reduce(_step, partial(join_folds, join), (factor, dtype, folds, rows.n_rows))
        return [found[fold] for fold in sorted(found)]

    with np.errstate(all="ignore"):
        factor = np.ones(width_of(rows))
        found = run(factor)
        squares: HostArray = reduce(np.add, [part.summed for part in found]) / rows.n_rows
        precision = np.dtype(dtype or np.float64).itemsize
        limit, largest = _SQUARE_LIMIT[precision], squares.max()
        if largest < limit and (squares.min() if each_column else largest) >= 1 / limit:
            return found
        if not np.isfinite(largest):
            rows.require_finite()
        small = squares < 1 / limit
        # Only floats as wide as the arithmetic can be small enough to vanish in it.
        small[: rows.n_columns] &= rows.X.dtype.kind == "f" and rows.X.dtype.itemsize >= precision
        doubtful = np.flatnonzero(~(squares < limit) | (small & (each_column or small.all())))
        if doubtful.size == 0:
            return found
        origin = np.nan_to_num(found[0].frame.origin)
        reach = rows.reduce(_reach_step, _larger, (origin, doubtful))[doubtful]
        factor[doubtful] = unit_factor(reach)
        return run(factor) if reach.any() else found


def measure(rows: Rows, dtype: Any, each_column: bool) -> Moments:
    """``measure_folds`` for rows that have no folds."""
    return measure_folds(rows, dtype, each_column)[0]
