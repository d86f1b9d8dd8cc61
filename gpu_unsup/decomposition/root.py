"""A small matrix that stands in for the centred rows: the same column products, to the accuracy of QR.

Whatever depends only on the products (components, regressions, their errors) is then found from the root.
Pivoted Cholesky gives the part that the products determine well. A second pass measures the directions
left over, along which the columns nearly cancel, from the rows themselves. Small input is factored directly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpu_unsup._backends import slabs
from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.local import ResidentRows
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition.moments import (
    Folds,
    Moments,
    Summary,
    fold_parts,
    join,
    join_folds,
    measure,
    measure_folds,
    width_of,
)
from gpu_unsup.decomposition.products import Product, as_rows, scores

# With at most this many rows for each column, the centred rows are their own root.
_SHORT = 2
# The least pivot that is trusted, for each column: rounding in the products moves it by under 1e-9.
_PIVOT = 1e-6
# Fewer values than this are summed sooner than a pass is set up.
_FEW_VALUES = 1 << 21
# Householder QR is quicker than a pass below this many operations, with this many more to read each value.
# A wide matrix is only copied, where the other way is two passes.
_FEW_OPERATIONS, _READING, _COPYING = 1e6, 16, 5


class Root(NamedTuple):
    n: int
    mean: Frame
    """Its factors are 1."""
    matrix: Array
    """float64, in the input's units, and exactly 0 in a constant column."""


class _Cholesky(NamedTuple):
    """The trusted rows of the factor of the columns ``order``, each scaled by ``frame`` to a norm near 1."""

    frame: Frame
    order: HostArray
    upper: HostArray
    rotation: HostArray
    """Sorts the columns left over into directions of graded size."""

    def directions(self) -> HostArray:
        """Return the combinations of columns that the trusted rows leave unexplained."""
        rank = len(self.upper)
        out = np.zeros((len(self.frame.factor), len(self.rotation)))
        out[self.order[:rank]] = -solve_triangular(self.upper[:, :rank], self.upper[:, rank:] @ self.rotation)
        out[self.order[rank:]] = self.rotation
        return out


def _cholesky(moments: Moments) -> _Cholesky:
    live = np.flatnonzero(moments.summed > 0)
    inverse = np.ones(len(moments.summed))
    inverse[live] = moments.summed[live] ** -0.5
    frame = moments.frame._replace(factor=moments.frame.factor * inverse)
    if live.size == 0:
        return _Cholesky(frame, live, np.empty((0, 0)), np.empty((0, 0)))
    scaled = moments.scatter * inverse
    scaled *= inverse[:, None]
    if live.size < len(scaled):
        scaled = scaled[np.ix_(live, live)]
    packed, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=min(_PIVOT * max(len(live), 10), 1e-2), lower=1)
    upper, rest = np.triu(packed.T[:rank]), pivots[rank:] - 1
    rotation = np.empty((0, 0))
    if rest.size:
        rotation = np.linalg.eigh(scaled[np.ix_(rest, rest)] - upper[:, rank:].T @ upper[:, rank:])[1]
    return _Cholesky(frame, live[pivots - 1], upper, rotation)


def _leftover_step(block: Block, model: tuple[dict[int, Product], Folds]) -> dict[int, HostArray]:
    """Return ``[Z Y].T @ Y`` for each fold that has directions, where Y is Z times them."""
    products, folds = model
    ops, found = block.backend.linalg, dict[int, HostArray]()
    for fold, part in fold_parts(block, folds):
        if fold not in products:
            continue
        width, count = products[fold].weights.shape
        for _, piece in slabs.pieces(part, width if "y" in block.aside else count):
            product = products[fold]
            if "y" in block.aside:
                piece = Block(block.backend, ops.standardize(piece, product.frame, np.float64))
                product = product._replace(frame=Frame.identity(width))
            Y = scores(piece, product, np.float64)
            pair = (piece, product.frame), (Block(block.backend, Y), Frame.identity(count))
            found[fold] = found.get(fold, 0) + np.vstack([ops.cross(*left, Y, np.float64) for left in pair])
    return found


def _root(moments: Moments, factor: _Cholesky, leftover: HostArray | None = None) -> Root:
    order, upper, rank, width = factor.order, factor.upper, len(factor.upper), len(factor.frame.factor)
    if leftover is not None:
        missed = solve_triangular(upper[:, :rank], leftover[order[:rank]], trans="T")
        remainder = leftover[width:] - missed.T @ missed
        size = np.sqrt(np.maximum(leftover[width:].diagonal(), np.finfo(float).tiny))
        values, vectors = np.linalg.eigh(remainder / size / size[:, None])
        lower = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * size
        upper = np.vstack([upper, np.zeros((len(lower), len(order)))])
        upper[:, rank:] += np.vstack([missed, lower]) @ factor.rotation.T
    matrix = np.zeros((width, width))
    matrix[: len(upper), order] = upper
    matrix /= factor.frame.factor
    return Root(moments.n, _unscaled(moments.frame), matrix)


def from_moments(rows: Rows, moments: Sequence[Moments], folds: Folds = None) -> list[Root]:
    """Return the roots of float64 moments, reading the rows again only if they are ill-conditioned."""
    factors = [_cholesky(part) for part in moments]
    products = {
        fold: Product(factor.frame, factor.directions(), np.float64)
        for fold, factor in enumerate(factors)
        if factor.rotation.size
    }
    leftovers = (
        rows.reduce(_leftover_step, partial(join_folds, np.add), (products, folds)) if products else {}
    )
    return [_root(part, factors[fold], leftovers.get(fold)) for fold, part in enumerate(moments)]


def _unscaled(frame: Frame) -> Frame:
    return frame._replace(factor=np.ones(len(frame.factor)))


def dense_copy(rows: Rows, block: Block, frame: Frame, dtype: Any) -> Array:
    """Return a block through a frame, or refuse if that cannot fit twice over."""
    size = 2 * block.X.shape[0] * len(frame.factor) * np.dtype(dtype).itemsize
    checks.require_memory(
        rows.backend, size, "A centred copy of these wide rows", "PCA with few components needs no copy."
    )
    return rows.backend.linalg.standardize(block, frame, dtype)


def _product_moments(rows: Rows, folds: Folds, n_folds: int) -> list[Moments]:
    width = width_of(rows)
    size = 48 * width**2 * n_folds
    checks.require_memory(CPU, size, f"The products of {width:,} columns", "Use fewer columns or folds.")
    return measure_folds(rows, np.float64, True, folds)


def _centred_rows(rows: Rows, folds: Folds) -> list[Root]:
    means = measure_folds(rows, None, False, folds)
    parts = fold_parts(rows.resident("A fit with few rows for each column"), folds, whole=True)
    return [
        Root(part.n, _unscaled(part.frame), dense_copy(rows, block, _unscaled(part.frame), np.float64))
        for part, (_, block) in zip(means, parts, strict=True)
    ]


def _is_small(n: int, width: int) -> bool:
    return n * width * (_READING + width if n > width else _COPYING) < _FEW_OPERATIONS


def small_root(rows: Rows) -> Root | None:
    """Return the root of a few rows in the host's memory. Any others, or extreme values, need passes."""
    at_hand = rows.backend is CPU and type(rows) is ResidentRows and not rows.sparse
    if not (at_hand and _is_small(rows.n_rows, width_of(rows))):
        return None
    found = CPU.linalg.root(rows.X, rows.aside.get("y"), True)
    return found and Root(rows.n_rows, *found)


def root_of(rows: Rows, short: float = _SHORT) -> Root:
    """Return the root of the rows, with any targets as its last columns."""
    if found := small_root(rows):
        return found
    if rows.n_rows <= short * width_of(rows):
        return _centred_rows(rows, None)[0]
    return from_moments(rows, _product_moments(rows, None, 1))[0]


def fold_roots(rows: Rows, folds: Folds, n_folds: int) -> tuple[list[Root], list[Root], Root]:
    """Return, on the host, the roots of each fold, of all but each fold, and of all the rows."""
    if rows.n_rows <= width_of(rows) * n_folds:
        parts = [part._replace(matrix=move(part.matrix, CPU)) for part in _centred_rows(rows, folds)]
    else:
        moments = _product_moments(rows, folds, n_folds)
        parts, join_all = from_moments(rows, moments, folds), partial(reduce, join)
        joined = [*all_but_each(moments, join_all), join_all(moments)]
        factors = [_cholesky(part) for part in joined]
        # Adding products is quickest, but only the folds' roots know the directions that nearly cancel.
        if not any(factor.rotation.size for factor in factors):
            *others, whole = map(_root, joined, factors)
            return parts, others, whole
    return parts, list(all_but_each(parts, stack)), stack(parts)


def column_norms(matrix: Array) -> HostArray:
    if home_of(matrix) is CPU and matrix.size < _FEW_VALUES:
        return CPU.linalg.norms(matrix)
    found = measure(as_rows(matrix), None, True)
    return np.asarray(np.hypot(found.spread, (found.frame.origin + found.frame.offset) * np.sqrt(found.n)))


def compress(matrix: Array) -> HostArray:
    """Return a matrix with the same column products and no more rows than columns."""
    if len(matrix) <= matrix.shape[1]:
        return np.asarray(move(matrix, CPU))
    if _is_small(*matrix.shape) and (found := CPU.linalg.root(move(matrix, CPU), None, False)):
        return found[1]
    rows = as_rows(matrix)
    return np.asarray(from_moments(rows, [measure(rows, np.float64, True).about_zero()])[0].matrix)


def shifted(root: Root, mean: Frame) -> HostArray:
    """Return a host matrix whose products are those of the root's rows about another mean."""
    return np.concatenate([move(root.matrix, CPU), root.mean.beyond(mean)[None] * root.n**0.5])


def stack(parts: Sequence[Root]) -> Root:
    """Return the root of all the parts' rows together, on the host."""
    (n, mean, _), matrices = parts[0], [move(part.matrix, CPU) for part in parts]
    for part in parts[1:]:
        shift, share = part.mean.beyond(mean), part.n / (n + part.n)
        matrices.append(shift[None] * (n * share) ** 0.5)
        n, mean = n + part.n, Frame(mean.origin, mean.offset + shift * share, mean.factor)
    return Root(n, mean, compress(np.concatenate(matrices)))


def all_but_each(
    parts: Sequence[Summary], merge: Callable[[list[Summary]], Summary], outside: Sequence[Summary] = ()
) -> Iterator[Summary]:
    """Yield, for each part in turn, the merger of all the others and of ``outside``.

    Halving shares the work. Subtracting a part from the whole would be quicker still, but can cancel.
    """
    if len(parts) <= 3:
        for at in range(len(parts)):
            yield merge([*outside, *parts[:at], *parts[at + 1 :]])
        return
    half = len(parts) // 2
    yield from all_but_each(parts[:half], merge, [merge([*outside, *parts[half:]])])
    yield from all_but_each(parts[half:], merge, [merge([*outside, *parts[:half]])])
