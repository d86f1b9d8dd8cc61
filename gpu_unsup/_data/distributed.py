"""The executor for Dask arrays: each chunk is a block, and its state stays on the worker that holds it.

Tasks are pure and models are part of the graph, so Dask can rebuild whatever a lost worker held.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from gpu_unsup._backends.dispatch import CPU, choose_backend, home_of, move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray, is_sparse
from gpu_unsup._data import checks
from gpu_unsup._data.rows import Model, Rows, States, Summary, summarise

# Summaries are merged this many to a task, so that no process receives them all.
_FAN_IN = 16
# The input is held in the workers' memory between passes if it takes at most this share of it.
_HELD_SHARE = 0.4
_STATE_BYTES_PER_ROW = 16


def as_array(X: Any) -> Any:
    """Return a Dask array or data frame as an array with known chunk sizes, each chunk whole rows."""
    if not isinstance(X, da.Array):
        X = X.to_dask_array(lengths=True)
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk({1: -1}) if X.ndim == 2 and len(X.chunks[1]) > 1 else X


class Piece(NamedTuple):
    """What tasks pass for a block: its rows and their aside, as they were stored."""

    start: int
    chunk: Any
    aside: Mapping[str, Any]

    def rows(self, span: slice) -> "Piece":
        return Piece(self.start + span.start, self.chunk[span], {k: v[span] for k, v in self.aside.items()})


def block_of(kind: str, start: int, chunk: Any, aside: Mapping[str, Any]) -> Block:
    """Make a block on a worker. ``kind`` is "cpu", or "cuda" for the worker's own card."""
    backend = choose_backend(kind, home_of(chunk), 0, 0)
    chunk = checks.check_matrix(chunk, sparse=True)
    with backend.activate():
        aside = {name: backend.xp.ascontiguousarray(move(values, backend)) for name, values in aside.items()}
    return Block(backend, chunk if home_of(chunk) is backend else move(chunk, backend), start, aside)


@dataclass
class _Outcome:
    summary: Any
    state: Any
    n_rows: int

    def __sizeof__(self) -> int:
        """Tell the scheduler that this is too large to move, so only the summary travels."""
        return 0 if self.state is None else _STATE_BYTES_PER_ROW * self.n_rows


class _Job:
    """A step with its model. It is a plain object, so that Dask does not take the model apart."""

    def __init__(self, kind: str, step: Callable[[Block, Any, Any], Any], model: Any) -> None:
        self.kind, self.step, self.model = kind, step, model

    def __call__(self, start: int, chunk: Any, aside: Mapping[str, Any], state: Any) -> Any:
        block = block_of(self.kind, start, chunk, aside)
        with block.backend.activate():
            return self.step(block, state, self.model)


def _run(job: _Job, start: int, chunk: Any, aside: Mapping[str, Any], before: _Outcome | None) -> _Outcome:
    # Steps update their state in place, and Dask may run a task twice.
    summary, state = job(start, chunk, aside, before and copy.deepcopy(before.state))
    return _Outcome(summary, state, chunk.shape[0])


def _collect(job: _Job, start: int, chunk: Any, aside: Mapping[str, Any], before: _Outcome | None) -> Array:
    return move(job(start, chunk, aside, before and before.state), home_of(chunk))


def _layout(job: _Job, start: int, chunk: Any, aside: Mapping[str, Any], before: _Outcome | None) -> Array:
    """Return an empty result, from one row where the step has no state to match."""
    piece = Piece(start, chunk, aside)
    return _collect(job, *(piece.rows(slice(0, 1)) if before is None else piece), before)[:0].copy()


def _named(names: tuple[str, ...], *arrays: Any) -> dict[str, Any]:
    return dict(zip(names, arrays, strict=True))


def _summary(outcome: _Outcome) -> Any:
    return outcome.summary


def _merge(kind: str, merge: Callable[[Any, Any], Any], *summaries: Any) -> Any:
    with choose_backend(kind, CPU, 0, 0).activate():
        return reduce(merge, summaries)


def _take(chunk: Any, indices: HostArray) -> HostArray:
    rows = chunk.tocsr()[indices].toarray() if is_sparse(chunk) else chunk[indices]
    return np.asarray(move(checks.as_numbers(rows, "X"), CPU))


def _client() -> Any:
    """Return the client of the cluster that Dask work goes to, or None for a local scheduler."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "run_on_scheduler") else None


def _worker_memory(dask_scheduler: Any) -> int:
    return sum(worker.memory_limit or 0 for worker in dask_scheduler.workers.values())


class DaskRows(Rows):
    """``kind`` names the backend on the workers. ``backend`` is the client's, which updates models."""

    def __init__(self, X: Any, backend: Backend, name: str, columns: Any) -> None:
        super().__init__(X, backend, home_of(X._meta), name, columns)
        self.kind, self.sparse = backend.name.partition(":")[0], is_sparse(X._meta)
        edges = np.cumsum([0, *X.chunks[0]]).tolist()
        self._filled = [at for at, height in enumerate(X.chunks[0]) if height]
        self.spans = [(edges[at], edges[at + 1]) for at in self._filled]
        self.chunks = self._pieces(X)

    def _pieces(self, array: Any) -> list[Any]:
        # An optimised graph drops its hold on persisted chunks, which lazy results may outlive.
        pieces = array.to_delayed(optimize_graph=False).ravel()
        return [pieces[at] for at in self._filled]

    @cached_property
    def lean(self) -> bool:  # type: ignore[override]
        client = _client()
        return client is None or self.X.nbytes > _HELD_SHARE * client.run_on_scheduler(_worker_memory)

    def hold(self) -> None:
        if not self.lean:
            self.chunks = list(dask.persist(*self.chunks))

    def _keep(self, array: Any) -> Any:
        chunks = (self.X.chunks[0], *([-1] * (array.ndim - 1)))
        if isinstance(array, da.Array):
            return array.rechunk(chunks).persist()
        return da.from_array(array, chunks=chunks, name=False).persist()

    def block_arguments(self) -> list[tuple[int, Any, Any]]:
        """Return each block's start, chunk and aside, as tasks pass them on to ``block_of``."""
        # Dask would optimise the pieces of a plain dict, and so drop its hold on them.
        named, names = dask.delayed(_named, pure=False), tuple(self.aside)
        columns = map(self._pieces, self.aside.values())
        return [
            (span[0], chunk, named(names, *pieces) if names else {})
            for span, chunk, *pieces in zip(self.spans, self.chunks, *columns, strict=True)
        ]

    def _tasks(self, task: Callable[..., Any], job: _Job, states: States) -> list[Any]:
        call = dask.delayed(partial(task, job), pure=False)
        return [call(*block, states and states[at]) for at, block in enumerate(self.block_arguments())]

    def _partly_merged(self, outcomes: Any, merge: Callable[[Any, Any], Any]) -> list[Any]:
        level = [dask.delayed(_summary, pure=False)(outcome) for outcome in outcomes]
        join = dask.delayed(partial(_merge, self.kind, merge), pure=False)
        while len(level) > _FAN_IN:
            level = [join(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        return level

    def run(
        self,
        step: Callable[[Block, Any, Model], tuple[Summary, Any]],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
        states: States = None,
    ) -> tuple[Summary, States]:
        outcomes = self._tasks(_run, _Job(self.kind, step, model), states)
        # One submission for both, since a second would wait its own turn at the scheduler.
        kept = dask.persist(*outcomes, *self._partly_merged(outcomes, merge), optimize_graph=False)
        after, summaries, client = kept[: len(outcomes)], kept[len(outcomes) :], _client()
        if client is None:
            return reduce(merge, dask.compute(*summaries)), after
        return reduce(merge, client.gather([client.futures_of(one)[0] for one in summaries])), after

    def reduce(
        self,
        step: Callable[[Block, Model], Summary],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
    ) -> Summary:
        job = _Job(self.kind, partial(summarise, step), model)
        merged: Summary = reduce(
            merge, dask.compute(*self._partly_merged(self._tasks(_run, job, None), merge))
        )
        return merged

    def collect(self, step: Callable[[Block, Any, Model], Array], model: Model, states: States = None) -> Any:
        job = _Job(self.kind, step, model)
        meta = self._tasks(_layout, job, states)[0].compute()
        parts = [
            da.from_delayed(task, (stop - start, *meta.shape[1:]), meta=meta)
            for task, (start, stop) in zip(self._tasks(_collect, job, states), self.spans, strict=True)
        ]
        result = da.concatenate(parts)
        # Kept results let go of the states that they came from.
        return result if states is None else result.persist()

    def take(self, indices: HostArray) -> HostArray:
        order = np.argsort(indices, kind="stable")
        wanted = np.split(
            indices[order], np.searchsorted(indices[order], [stop for _, stop in self.spans[:-1]])
        )
        tasks = [
            dask.delayed(_take, pure=False)(chunk, inside - start)
            for chunk, (start, _), inside in zip(self.chunks, self.spans, wanted, strict=True)
            if len(inside)
        ]
        return np.concatenate(dask.compute(*tasks))[np.argsort(order)]

    def encode_labels(self, labels: Any) -> tuple[HostArray, Any]:
        if not checks.is_dask(labels):
            return super().encode_labels(labels)
        labels = as_array(labels)
        checks.check_length(labels, self.n_rows, "labels")
        labels = (
            labels.ravel().rechunk((self.X.chunks[0],)).map_blocks(move, CPU, meta=np.empty(0, labels.dtype))
        )
        present = da.unique(labels).compute()
        classes, _ = checks.encode_labels(present, len(present))
        return classes, labels.map_blocks(partial(np.searchsorted, classes), dtype=np.intp).astype(np.int32)

    def resident(self, purpose: str) -> Block:
        self._require_room(self.X.nbytes, purpose, {CPU, self.backend})
        chunk, aside = dask.compute(self.X, self.aside)
        return block_of(self.kind, 0, chunk, aside)


def check_weights(weight: Any, n_rows: int) -> Any:
    """Check lazy weights where they are, and fetch them only to explain a fault."""
    weight = as_array(weight).astype(np.float64)
    if weight.shape == (n_rows,):
        least, greatest = map(float, dask.compute(weight.min(), weight.max()))
        if least >= 0 and 0 < greatest < np.inf:
            return weight
    return checks.check_weights(weight.compute(), n_rows)
