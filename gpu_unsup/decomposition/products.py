"""Steps that multiply centred rows, dense or sparse, by a thin matrix."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.dispatch import home_of
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup._data import checks
from gpu_unsup._data.local import ResidentRows
from gpu_unsup._data.rows import Rows, require_finite


class Product(NamedTuple):
    """Rows, seen through ``frame``, times ``weights``, in at least the precision of ``dtype``."""

    frame: Frame
    weights: HostArray
    dtype: Any
    far: HostArray | None = None
    """Sparse columns that are mostly full, and so are centred before the product."""
    faint: int = 0
    """How many of the last columns ``affine`` multiplies in float64 all the same."""


def as_rows(matrix: Array, columns: Any = None) -> ResidentRows:
    """Wrap an array that needs no checks, where it lives. ``columns`` are its labels."""
    home = home_of(matrix)
    return ResidentRows(matrix, home, home, "X", columns)


def _split(block: Block, product: Product) -> tuple[HostArray, HostArray, Block | None]:
    """Return the factors and scaled centre of the columns that stay sparse, and the others made dense."""
    frame, factor, dense = product.frame, product.frame.factor, None
    if product.far is not None and product.far.size:
        factor = factor.copy()
        factor[product.far] = 0
        dense = Block(block.backend, block.X[:, block.backend.asarray(product.far)].toarray())
    return factor, (frame.origin + frame.offset) * factor, dense


def _sparse_scores(block: Block, product: Product, split: tuple[HostArray, HostArray, Block | None]) -> Array:
    backend, (factor, center, dense), far = block.backend, split, product.far
    table = np.array(product.weights, product.dtype, order="C")
    if (factor != 1).any():
        table *= factor.astype(product.dtype)[:, None]
    out = backend.linalg.sparse_product(block.X, backend.asarray(table), False)
    if center.any():
        out -= backend.asarray(np.einsum("i,ij", center, product.weights).astype(product.dtype))
    if dense is not None:
        out += scores(
            dense, Product(product.frame.columns(far), product.weights[far], product.dtype), out.dtype
        )
    return out


def scores(block: Block, product: Product, dtype: Any) -> Array:
    """Return ``Z @ weights`` as ``dtype``."""
    backend = block.backend
    if block.sparse:
        out = _sparse_scores(block, product, _split(block, product))
        return backend.xp.ascontiguousarray(out.astype(dtype, copy=False))
    out = backend.xp.empty((block.X.shape[0], product.weights.shape[1]), dtype)
    backend.linalg.project(block, product.frame, product.weights, product.dtype, out)
    return out


def _sparse_gram_times(block: Block, product: Product) -> HostArray:
    backend = block.backend
    split = factor, center, dense = _split(block, product)
    T = _sparse_scores(block, product, split)
    total = backend.to_host(backend.linalg.sparse_product(block.X, T, True))
    if (factor != 1).any():
        total *= factor[:, None]
    if center.any():
        total -= np.outer(
            center, backend.linalg.column_sums(Block(backend, T), Frame.identity(T.shape[1]))[0]
        )
    if dense is not None:
        total[product.far] = backend.linalg.cross(dense, product.frame.columns(product.far), T, product.dtype)
    return np.asarray(total)


def gram_times(block: Block, product: Product) -> HostArray:
    """Return ``Z.T @ (Z @ weights)``."""
    if block.sparse:
        return _sparse_gram_times(block, product)
    total: Any = 0
    for _, piece in slabs.pieces(block, product.weights.shape[1] // 4):
        T = scores(piece, product, product.dtype)
        total = total + block.backend.linalg.cross(piece, product.frame, T, product.dtype)
    return np.asarray(total)


def affine_step(block: Block, model: tuple[Product, HostArray | None, Any, tuple[str, Any]]) -> Array:
    product, bias, dtype, naming = model
    backend, k = block.backend, product.weights.shape[1]
    with np.errstate(all="ignore"):
        if block.sparse and k:
            out = scores(block, product, dtype)
            if not slabs.is_finite(block, out):
                require_finite(block, naming)
            return out
        out = backend.xp.empty((block.X.shape[0], k), dtype)
        project = partial(backend.linalg.project, block, product.frame, product.weights)
        if k == 0 or not project(product.dtype, out, bias):
            require_finite(block, naming)
            if k:  # Finite rows overflowed.
                project(np.float64, out, bias)
        elif product.faint:
            last = np.s_[:, k - product.faint :]
            out[last] = scores(block, Product(product.frame, product.weights[last], np.float64), dtype)
    return out


def affine(rows: Rows, product: Product, dtype: Any, bias: HostArray | None = None) -> Any:
    """Return ``Z @ weights + bias`` as ``dtype``, where the input lived. Only dense rows take a bias."""
    if not checks.is_on_disk(rows.X):
        size = rows.n_rows * product.weights.shape[1] * np.dtype(dtype).itemsize
        checks.require_memory(rows.home, size, "The result", "Pass fewer rows at a time.")
    return rows.map(affine_step, (product, bias, dtype, rows.naming))


def distances(block: Block, model: tuple[Frame, HostArray, HostArray, tuple[str, Any]]) -> Array:
    """``LinalgOps.distances`` as a step, for a frame, axes, weights and the input's naming."""
    with np.errstate(all="ignore"):
        out = block.backend.linalg.distances(block, *model[:3])
    if not slabs.is_finite(block, out[:, None]):
        require_finite(block, model[3])
    return out
