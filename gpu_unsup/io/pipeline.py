"""The command's model: named columns, then scaling, PCA and clustering, each optional."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_unsup.io.blocks import LazyMatrix, spans
from gpu_unsup.io.table import tidy_name


def column_scales(X: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's mean and its standard deviation (``ddof=1``), or 1 for a constant column."""
    n, d = X.shape
    origin, total, size, squares = np.array(X[:1][0], np.float64), np.zeros(d), np.zeros(d), np.zeros(d)
    for span in spans(X):
        block = X[span] - origin
        total += np.einsum("ij->j", block)
        size += np.einsum("ij->j", np.abs(block, out=block))
    # Squares are taken in units of the column's size, where they neither overflow nor vanish.
    mean, unit = origin + total / n, np.where(size > 0, size / n, 1)
    for span in spans(X):
        block = X[span] - mean
        block /= unit
        squares += np.einsum("ij,ij->j", block, block)
    return mean, np.where(size > 0, unit * np.sqrt(squares / max(n - 1, 1)), 1)


@dataclass(eq=False)
class TablePipeline:
    """What ``gpu-unsup cluster --model`` and ``gpu-unsup pca --model`` save.

    Attributes
    ----------
    columns : list of str
    mean, scale : array or None
        Subtracted from the columns, and divided into them.
    pca : PCA or None
    clusterer : KMeans, AgglomerativeClustering or None
    array_width : int or None
        How many columns the input had, used or not, if it was an array.
    """

    columns: list[str]
    mean: NDArray[np.float64] | None = None
    scale: NDArray[np.float64] | None = None
    pca: Any = None
    clusterer: Any = None
    array_width: int | None = None

    def _standardise(self, rows: NDArray[Any]) -> NDArray[Any]:
        assert self.mean is not None
        assert self.scale is not None
        out = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))
        # The mean goes in two parts, so that float32 arithmetic loses nothing to a large offset.
        high = self.mean.astype(out.dtype)
        low, scale = (self.mean - high).astype(out.dtype), self.scale.astype(out.dtype)
        for span in spans(rows):
            block = np.subtract(rows[span], high, out=out[span])
            if low.any():
                block -= low
            block /= scale
        return out

    def scaled(self, X: Any) -> Any:
        """Return the model's columns of ``X``, standardised. Rows that are on disk stay there."""
        if hasattr(X, "columns"):
            given = {tidy_name(str(name)): name for name in X.columns}
            if absent := [name for name in self.columns if name not in given]:
                raise ValueError(f"X lacks the columns {absent}, which the model was fitted on.")
            X = np.column_stack([np.asarray(X[given[name]], np.float64) for name in self.columns])
        elif not hasattr(X, "shape"):
            X = np.asarray(X)
        if tuple(X.shape[1:]) != (len(self.columns),):
            raise ValueError(f"X has shape {tuple(X.shape)}, but the model has {len(self.columns)} columns.")
        if self.scale is None:
            return X
        if isinstance(X, np.memmap) or hasattr(X, "chunks"):
            return LazyMatrix(X, self._standardise)
        return self._standardise(X)

    def transform(self, X: Any) -> Any:
        """Return the rows as the clusterer sees them. A data frame's columns are matched by name."""
        return self.scaled(X) if self.pca is None else self.pca.transform(self.scaled(X))

    def predict(self, X: Any) -> Any:
        """Return each row's cluster."""
        if self.clusterer is None:
            raise ValueError("This model has components and no clusters. Call transform.")
        return self.clusterer.predict(self.transform(X))
