"""Matrices that are computed a block at a time, so that one too large for memory is never whole."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpu_unsup.hardware import free_host_memory

Item = TypeVar("Item")

# Temporary arrays of this many values stay in cache.
_BLOCK_VALUES = 1 << 17
# A fit on rows in memory may take as much again, and other programs need room too.
_SHARE_HELD = 0.25


def spans(X: Any) -> Iterator[slice]:
    """Cut the rows of ``X`` into blocks."""
    height = max(1, _BLOCK_VALUES // X.shape[1])
    return (slice(top, top + height) for top in range(0, X.shape[0], height))


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield ``items``, making each on a second thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class LazyMatrix:
    """``convert(source[rows])``, read by slicing as the estimators read HDF5 and Zarr arrays."""

    ndim = 2

    def __init__(
        self,
        source: Any,
        convert: Callable[[NDArray[Any]], NDArray[Any]],
        rows: NDArray[np.intp] | None = None,
    ) -> None:
        self._source, self._convert, self._rows = source, convert, rows
        self._sample = sample = convert(source[:1])
        self.shape = (source.shape[0] if rows is None else len(rows), sample.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._sample.dtype

    @property
    def chunks(self) -> tuple[int, int]:
        return 1, self.shape[1]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> NDArray[Any]:
        return np.asarray(self._convert(self._source[rows if self._rows is None else self._rows[rows]]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        whole = np.empty(self.shape, dtype or self.dtype)
        for span in spans(self):
            whole[span] = self[span]
        return whole


def held(X: Any) -> Any:
    """Return ``X`` as an array in memory if there is room, so that each pass does not convert it again."""
    size = X.shape[0] * X.shape[1] * X.dtype.itemsize
    return np.asarray(X) if size <= _SHARE_HELD * free_host_memory() else X
