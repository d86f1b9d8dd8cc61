"""Executors for one process: an array that is resident, and one that is read a block at a time."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray, is_sparse
from gpu_unsup._data import checks
from gpu_unsup._data.rows import Model, Rows, States, Summary

# Large enough to hide the cost of a step's calls, and small enough that two fit in 64 MB.
BLOCK_BYTES = 24 << 20
# Steps make some tens of bytes of temporaries for each row, however narrow it is.
_BLOCK_ROWS = 1 << 19
# Streamed blocks stay on a GPU while this share of the memory that was free at the start remains.
_GPU_RESERVE = 0.5
# On a GPU, each row also needs room for the states of a few solutions, and for a step's temporary arrays.
# For narrow rows that is far more than the rows themselves.
_STATE_BYTES, _WORKING_BYTES = 48, 96
# A band of this many rows tells how wide a result is.
_FIRST_BAND = 256


def n_bytes(X: Any) -> int:
    if is_sparse(X):
        return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)
    return int(X.shape[0]) * int(X.shape[1]) * int(X.dtype.itemsize)


class _Parked(bytes):
    """A pickled state, which holds no GPU memory."""


def _recall(states: States, at: int) -> Any:
    state = states and states[at]
    return pickle.loads(state) if isinstance(state, _Parked) else state


class LocalRows(Rows):
    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield the blocks in row order."""

    def _park(self, at: int, state: Any) -> Any:
        """Return the state of block ``at`` in the form in which it waits for the next pass."""
        return state

    def run(
        self,
        step: Callable[[Block, Any, Model], tuple[Summary, Any]],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
        states: States = None,
    ) -> tuple[Summary, States]:
        total: Any = None
        after: list[Any] = []
        for at, block in enumerate(self.blocks()):
            summary, state = step(block, _recall(states, at), model)
            total = merge(total, summary) if at else summary
            after.append(self._park(at, state))
        return total, after

    def _parts(
        self, step: Callable[[Block, Any, Model], Array], model: Model, states: States
    ) -> Iterator[Array]:
        """Yield the results in row order. Those bound for the host go in bands, which a GPU has room for."""
        banded = states is None and self.home is CPU and self.backend is not CPU
        height = _FIRST_BAND
        for at, block in enumerate(self.blocks()):
            top, n_rows = 0, block.X.shape[0]
            while top < n_rows:
                band = block.rows(slice(top, top + height)) if banded and (top or height < n_rows) else block
                part = self.deliver(step(band, _recall(states, at), model))
                if banded and top == at == 0:
                    room = min(16 * BLOCK_BYTES, self.backend.free_memory() // 8)
                    height = max(1, room * len(part) // part.nbytes)
                top += len(part)
                yield part

    def collect(self, step: Callable[[Block, Any, Model], Array], model: Model, states: States = None) -> Any:
        whole, top = None, 0
        for part in self._parts(step, model, states):
            if len(part) == self.n_rows:
                return part
            if whole is None:
                size = part.nbytes / len(part) * self.n_rows
                checks.require_memory(self.home, size, "The result", "Pass fewer rows at a time.")
                whole = self.home.xp.empty((self.n_rows, *part.shape[1:]), part.dtype)
            whole[top : top + len(part)] = part
            top += len(part)
        return whole


class ResidentRows(LocalRows):
    """All rows as one block. The backend splits it among its own threads."""

    def _keep(self, array: Any) -> Any:
        return self.backend.xp.ascontiguousarray(move(array, self.backend))

    def resident(self, purpose: str = "") -> Block:
        return Block(self.backend, self.X, 0, self.aside)

    def blocks(self) -> Iterator[Block]:
        yield self.resident()

    def reduce(
        self,
        step: Callable[[Block, Model], Summary],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
    ) -> Summary:
        return step(self.resident(), model)

    def take(self, indices: HostArray) -> HostArray:
        rows = self.X[self.backend.asarray(indices)]
        return self.backend.to_host(rows.toarray() if self.sparse else rows)


class StreamedRows(LocalRows):
    """Host or on-disk rows, brought to the backend a block at a time on every pass."""

    lean = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._kept: list[Array] = []
        self._room = 0 if self.backend is CPU else int(self.backend.free_memory() * (1 - _GPU_RESERVE))

    @cached_property
    def _spans(self) -> list[slice]:
        if self.backend is not CPU:
            working = n_bytes(self.X) + _WORKING_BYTES * self.n_rows
            height = min(16 * BLOCK_BYTES, self._room // 4) * self.n_rows // working
        else:
            # A memory map's blocks are views, which take no memory.
            viewed = isinstance(self.X, np.ndarray) and self.X.dtype.isnative
            height = min(_BLOCK_ROWS, BLOCK_BYTES * (8 if viewed else 1) * self.n_rows // n_bytes(self.X))
        # Whole stored chunks, so that none is decompressed twice in a pass.
        stored = (getattr(self.X, "chunks", None) or (1,))[0]
        height = max(1, height // stored) * stored
        return [slice(top, min(top + height, self.n_rows)) for top in range(0, self.n_rows, height)]

    @property
    def _parking(self) -> bool:
        """Whether the states alone would crowd the GPU."""
        return self.backend is not CPU and _STATE_BYTES * self.n_rows > self._room

    @property
    def _n_kept(self) -> int:
        size, states = n_bytes(self.X), _STATE_BYTES * self.n_rows
        share = self._room / (size + states) if self._parking else max(self._room - states, 0) / size
        return int(share * len(self._spans))

    def _park(self, at: int, state: Any) -> Any:
        return _Parked(pickle.dumps(state)) if self._parking and at >= self._n_kept else state

    def _keep(self, array: Any) -> Any:
        return np.ascontiguousarray(move(array, CPU))

    def _read(self, span: slice) -> Any:
        return self.X[span] if self.sparse else checks.as_numbers(self.X[span], self.name)

    def _block(self, X: Array, span: slice) -> Block:
        aside = {name: self.backend.asarray(values[span]) for name, values in self.aside.items()}
        return Block(self.backend, X, span.start, aside)

    def blocks(self) -> Iterator[Block]:
        n_kept = self._n_kept
        for at, span in enumerate(self._spans[:n_kept]):
            if at == len(self._kept):
                self._kept.append(self.backend.asarray(self._read(span)))
            yield self._block(self._kept[at], span)
        rest = self._spans[n_kept:]
        for X, span in zip(self.backend.stream(map(self._read, rest)), rest, strict=True):
            yield self._block(X, span)

    def take(self, indices: HostArray) -> HostArray:
        if self.sparse:
            return np.asarray(self.X[indices].toarray())
        if isinstance(self.X, np.ndarray):
            return np.asarray(checks.as_numbers(self.X[indices], self.name))
        # HDF5 takes only increasing indices, and is slow on long lists of them.
        out = np.empty((len(indices), self.n_columns), self._read(slice(0, 1)).dtype)
        for span in self._spans:
            inside = np.flatnonzero((indices >= span.start) & (indices < span.stop))
            if inside.size:
                first, last = int(indices[inside].min()), int(indices[inside].max())
                out[inside] = self._read(slice(first, last + 1))[indices[inside] - first]
        return out

    def resident(self, purpose: str) -> Block:
        passes_through = {CPU, self.backend} if checks.is_on_disk(self.X) else {self.backend}
        self._require_room(n_bytes(self.X), purpose, passes_through)
        everything = slice(0, self.n_rows)
        return self._block(self.backend.asarray(self._read(everything)), everything)


def _would_crowd(X: Any, gpu: Backend) -> bool:
    # Resident rows may have a packed copy beside them.
    return 2 * n_bytes(X) + _WORKING_BYTES * int(X.shape[0]) > gpu.free_memory() * (1 - _GPU_RESERVE)


def local_rows(X: Any, backend: Backend, name: str = "X", columns: Any = None) -> LocalRows:
    """Choose the executor for a checked matrix."""
    home = home_of(X)
    if checks.is_on_disk(X) or (home is CPU and backend is not CPU and _would_crowd(X, backend)):
        return StreamedRows(X, backend, home, name, columns)
    return ResidentRows(X if home.name == backend.name else move(X, backend), backend, home, name, columns)
