"""Products and factorisations for PCA and regression.

Products read a block through a ``Frame``, which centres and scales each value as it is loaded, so no
centred copy is made. Where the block has float64 ``aside["y"]``, ``gram`` and ``standardize`` read its
columns after X's, and the frame covers them too. ``dtype`` is the least precision to multiply in. A NaN,
an infinity or an overflow shows in the result and raises nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpu_unsup._backends.protocol.backend import Array, Block, HostArray


class Frame(NamedTuple):
    """The map ``z = (x - origin - offset) * factor``, with one float64 of each for each column.

    The centre has two parts because one float64 cannot hold a large mean to within a small spread's ulp.
    """

    origin: HostArray
    offset: HostArray
    factor: HostArray

    @classmethod
    def identity(cls, width: int) -> Frame:
        return cls(np.zeros(width), np.zeros(width), np.ones(width))

    def is_identity(self) -> bool:
        count = np.count_nonzero
        return not (count(self.origin) or count(self.offset) or count(self.factor != 1))

    def beyond(self, other: Frame) -> HostArray:
        """Return this centre less the other's."""
        return (self.origin - other.origin) + (self.offset - other.offset)  # type: ignore[no-any-return]

    def columns(self, which: Any) -> Frame:
        return Frame(self.origin[which], self.offset[which], self.factor[which])


class LinalgOps(Protocol):
    @property
    def GRAM_ROUNDING(self) -> float:
        """The most by which an entry of a float32 ``gram`` errs, over its two columns' norms."""

    @property
    def PASS_COST(self) -> float:
        """The operations that ``gram`` could do in the time that a thin product spends on one value."""

    def gram(self, block: Block, frame: Frame, dtype: Any) -> tuple[HostArray, HostArray]:
        """Return the column sums of Z, and the products of its columns about their own means."""

    def column_sums(self, block: Block, frame: Frame) -> tuple[HostArray, HostArray]:
        """Return the column sums of Z and of its squares, in float64. The block may be sparse."""

    def project(
        self,
        block: Block,
        frame: Frame,
        weights: HostArray,
        dtype: Any,
        out: Array,
        bias: HostArray | None = None,
    ) -> bool:
        """Write ``Z @ weights + bias`` to C-contiguous ``out``, which may be the block's own X.

        Return False if Z was not finite or a sum overflowed.
        """

    def distances(self, block: Block, frame: Frame, axes: HostArray, weights: HostArray) -> Array:
        """Return each row's float64 weighted sum of squared scores and squared distance from the axes.

        ``axes`` are orthonormal rows, with one weight each and then the distance's. The distance is summed
        from the residual itself, which a difference of two norms would lose. The block may be sparse.
        """

    def cross(self, block: Block, frame: Frame, scores: Array, dtype: Any, steady: bool = False) -> HostArray:
        """Return ``Z.T @ scores`` as float64. A ``steady`` product has the same bits at any thread count."""

    def standardize(self, block: Block, frame: Frame, dtype: Any) -> Array:
        """Return Z as a new dense array. The block may be sparse."""

    def sparse_product(self, X: Any, dense: Array, transposed: bool) -> Array:
        """Return ``X @ dense`` in ``dense``'s dtype, or ``X.T @ dense`` as float64, for CSR ``X``."""

    def eigh(self, matrix: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """Return the k largest eigenvalues of a matrix of products, and their vectors as columns."""

    def svd(self, matrix: Array, dtype: Any, left: bool = True) -> tuple[Array, HostArray, HostArray] | None:
        """Return the thin SVD: U as ``dtype``, and s and Vᵀ as float64. Return None unless all is finite.

        Without ``left``, U may be empty.
        """


class HostLinalgOps(LinalgOps, Protocol):
    """The CPU also works on small input, and on the factors of any backend."""

    def root(self, X: HostArray, y: HostArray | None, centre: bool) -> tuple[Frame, HostArray] | None:
        """Return the mean of ``[X y]`` and R of its centred columns, or those themselves if they are wide.

        A constant column is exactly 0. Without ``centre``, the mean is taken to be 0. Return None if a
        value is not finite or is close to overflow.
        """

    def norms(self, matrix: HostArray) -> HostArray:
        """Return each column's norm, even where its squares would overflow or vanish."""

    def oriented(self, axes: HostArray, tie: float) -> tuple[HostArray, HostArray]:
        """Return float64 rows whose first entry within ``tie`` of the largest is positive, and the signs."""
