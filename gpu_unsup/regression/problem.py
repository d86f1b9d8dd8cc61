"""Centred and scaled X and y, in the form that a fit works on.

X is either a root, with few rows and the same column products, or the user's own rows read through a
frame. The second needs no copy and no d x d matrix, and suits few components of very many columns.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition.moments import measure
from gpu_unsup.decomposition.products import Product, as_rows, scores
from gpu_unsup.decomposition.root import Root, column_norms
from gpu_unsup.decomposition.solvers import leading_axes, principal_axes
from gpu_unsup.decomposition.spectrum import Columns, Request


class Held(NamedTuple):
    """A float64 matrix on any backend."""

    values: Array

    def times(self, weights: HostArray) -> HostArray:
        backend = home_of(self.values)
        return backend.to_host(self.values @ backend.asarray(weights))

    def after(self, probes: HostArray) -> HostArray:
        """Return ``probes @ Z``."""
        backend = home_of(self.values)
        return backend.to_host(backend.asarray(probes) @ self.values)

    def decompose(self, k: int) -> tuple[HostArray, HostArray, HostArray]:
        """Return k singular values, their axes, and the sizes below which they cannot be told from 0."""
        values, axes, floor, _ = leading_axes(self.values, k)
        return values[:k], axes[:k], floor[:k]


class Read(NamedTuple):
    """The same operations as ``Held``, each a pass over the rows."""

    rows: Rows
    columns: Columns

    def times(self, weights: HostArray) -> HostArray:
        product = Product(self.columns.frame, weights.reshape(len(weights), -1), np.float64)
        out = np.concatenate(self.rows.reduce(_times_step, operator.add, product))
        return out.reshape(-1, *weights.shape[1:])

    def after(self, probes: HostArray) -> HostArray:
        rows = self.rows.beside(probes=probes.T)
        return np.asarray(rows.reduce(_after_step, operator.add, self.columns.frame)).T

    def decompose(self, k: int) -> tuple[HostArray, HostArray, HostArray]:
        found = principal_axes(self.rows, Request(k, True, self.columns.scale is not None))
        return found.values[:k], found.axes[:k], found.floor[:k]


def _times_step(block: Block, product: Product) -> list[HostArray]:
    return [block.backend.to_host(scores(block, product, np.float64))]


def _after_step(block: Block, frame: Any) -> HostArray:
    return block.backend.linalg.cross(block, frame, block.aside["probes"], np.float64)


class Problem(NamedTuple):
    Z: Held | Read
    Y: HostArray
    x: Columns
    y: Columns
    noise: HostArray
    """The norm that the input's rounding can leave in each column of Z."""
    dtype: Any

    @classmethod
    def of(cls, root: Root, d: int, dtype: Any, scale_x: bool, scale_y: bool) -> "Problem":
        """Split a root after ``d`` columns. Its matrix is scaled in place."""
        spread, matrix = column_norms(root.matrix), root.matrix
        x, y = (
            Columns.of(root.n, root.mean.columns(part), spread[part], Request(1, True, scale))
            for part, scale in ((slice(d), scale_x), (slice(d, None), scale_y))
        )
        matrix *= home_of(matrix).asarray(np.concatenate([x.frame.factor, y.frame.factor]))
        return cls(Held(matrix[:, :d]), np.array(move(matrix[:, d:], CPU)), x, y, x.noise(dtype), dtype)

    def coefficients(self, slopes: HostArray) -> HostArray:
        """Bring slopes, targets x columns, to the original units."""
        return np.asarray(slopes * (self.x.frame.factor / self.y.frame.factor[:, None]))

    @classmethod
    def reading(cls, rows: Rows, targets: HostArray, scale_x: bool, scale_y: bool) -> "Problem":
        """Leave the rows where they are."""
        x, y = _standard_columns(rows, scale_x), _standard_columns(as_rows(targets), scale_y)
        Y = slabs.standardize(Block(CPU, targets), y.frame, np.float64)
        return cls(Read(rows, x), Y, x, y, x.noise(rows.dtype), rows.dtype)


def _standard_columns(rows: Rows, scale: bool) -> Columns:
    moments = measure(rows, None, scale)
    return Columns.of(moments.n, moments.frame, moments.spread, Request(1, True, scale))
