"""``LinalgOps`` on CUDA: our kernels for float32 and sparse rows, cuBLAS for float64, and cuSOLVER."""

from itertools import product
from typing import Any

import numpy as np

from gpu_unsup._backends import slabs
from gpu_unsup._backends.cuda import tiles
from gpu_unsup._backends.cuda.cast import cast
from gpu_unsup._backends.cuda.kernel import Kernel
from gpu_unsup._backends.cuda.linalg import gram
from gpu_unsup._backends.cuda.runtime import WARP, Runtime, blocks
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame

_FLOATS = (np.float32, np.float64)
PROJECT = Kernel("linalg_thin.cu", "project_rows")
SPARSE_TIMES = Kernel("linalg_thin.cu", "sparse_rows_times", product(_FLOATS, _FLOATS))
SPARSE_SUMS = Kernel("linalg_thin.cu", "sparse_column_sums", _FLOATS)

_THREADS, _TILE = tiles.PLAIN.threads, tiles.PLAIN.rows
_WARPS = _THREADS // WARP
# cuSOLVER spends longer on launches than LAPACK does on a whole matrix of up to this many values.
SOLVER_LEAST = 256**2
# cuSOLVER's 32-bit sizes cover its workspace too, which is several times the matrix.
SOLVER_MOST = 20_000**2


class CudaLinalg:
    GRAM_ROUNDING = gram.ROUNDING
    # A thin product moves about 30 bytes for each value, at about 100 tensor-core operations a byte.
    PASS_COST = 3000.0

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.xp = runtime, runtime.xp

    def _frame(self, frame: Frame) -> Array:
        return self.xp.asarray(np.stack(frame))

    def gram(self, block: Block, frame: Frame, dtype: Any) -> tuple[HostArray, HostArray]:
        X = block.X
        narrow = dtype == np.float32 and X.dtype in (np.float32, np.float16)
        plain = len(frame.factor) == X.shape[1] and 1e-37 < frame.factor.min() <= frame.factor.max() < 1e37
        if not (narrow and plain and self.runtime.tensor_cores):
            return slabs.gram(block, frame)
        sums, products = gram.tensor_gram(self.runtime, X, self._frame(frame))
        return sums.get(), slabs.about_mean(sums, products, X.shape[0]).get()

    def column_sums(self, block: Block, frame: Frame) -> tuple[HostArray, HostArray]:
        if not block.sparse:
            return slabs.column_sums(block, frame)
        (n, d), columns = block.X.shape, _with_floats(block.X).T.tocsr()
        stored = self.xp.empty((d, 3))
        arguments = columns.indptr, columns.data, d, self._frame(frame), stored
        self.runtime.launch(SPARSE_SUMS[columns.dtype], blocks(d, _WARPS), _THREADS, *arguments)
        return slabs.with_zeros(stored.get(), frame, n)

    def project(
        self,
        block: Block,
        frame: Frame,
        weights: HostArray,
        dtype: Any,
        out: Array,
        bias: HostArray | None = None,
    ) -> bool:
        if dtype != np.float32 or out.dtype != np.float32:
            return slabs.project(block, frame, weights, out, bias)
        k = weights.shape[1]
        shift = self.xp.asarray(np.zeros(k) if bias is None else np.ascontiguousarray(bias))
        model = self._frame(frame), self.xp.asarray(np.ascontiguousarray(weights.T, np.float32)), shift, k

        def launch(X: Array, result: Array) -> Array:
            self.runtime.launch(
                PROJECT, (blocks(len(X), _TILE), blocks(k, _TILE)), _THREADS, X, *model, result
            )
            return result

        if out is not block.X:
            launch(block.X, out)
        else:  # Blocks that share rows would read what others had written.
            for span, piece in slabs.pieces(block, k):
                out[span] = launch(piece.X, self.xp.empty((len(piece.X), k), np.float32))
        return slabs.is_finite(block, out)

    def distances(self, block: Block, frame: Frame, axes: HostArray, weights: HostArray) -> Array:
        return slabs.distances(block, frame, axes, weights)

    def cross(self, block: Block, frame: Frame, scores: Array, dtype: Any, steady: bool = False) -> HostArray:
        return slabs.cross(block, frame, scores)

    def standardize(self, block: Block, frame: Frame, dtype: Any) -> Array:
        return slabs.standardize(block, frame, dtype)

    def sparse_product(self, X: Any, dense: Array, transposed: bool) -> Array:
        # cuSPARSE's own transposed product adds with atomics, whose bits do not repeat.
        X = _with_floats(X).T.tocsr() if transposed else _with_floats(X)
        n, k = X.shape[0], dense.shape[1]
        out = self.xp.empty((n, k))
        arguments = X.indptr, X.indices, X.data, n, self.xp.ascontiguousarray(dense), k, out
        grid = blocks(n * blocks(k, 8), _WARPS)
        self.runtime.launch(SPARSE_TIMES[X.dtype, dense.dtype], grid, _THREADS, *arguments)
        return out if transposed else cast(self.runtime, out, dense.dtype, False)

    def _suits_solver(self, size: int) -> bool:
        """Tell whether cuSOLVER takes a matrix, with room for its copies and workspace in float64."""
        return SOLVER_LEAST < size <= SOLVER_MOST and 48 * size < self.runtime.free_memory()

    def eigh(self, matrix: HostArray, k: int) -> tuple[HostArray, HostArray]:
        if not self._suits_solver(matrix.size):
            return slabs.host_eigh(matrix, k)
        values, vectors = self.xp.linalg.eigh(self.xp.asarray(matrix))
        return values.get()[::-1][:k], vectors[:, len(matrix) - k :].get()[:, ::-1]

    def svd(self, matrix: Array, dtype: Any, left: bool = True) -> tuple[Array, HostArray, HostArray] | None:
        if not self._suits_solver(matrix.size):
            found = slabs.host_svd(matrix.get(), dtype)
            return found and (self.xp.asarray(found[0]), *found[1:])
        exact = cast(self.runtime, matrix, np.float64, False)
        if not bool(self.xp.isfinite(exact).all()):
            return None
        U, s, Vt = slabs.remeasured(self.xp, exact, *self.xp.linalg.svd(exact, full_matrices=False))
        return U.astype(dtype, copy=False), s.get(), Vt.get()


def _with_floats(X: Any) -> Any:
    return X if X.dtype.kind == "f" else X.astype(np.float32)
