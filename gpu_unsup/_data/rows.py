"""The seam between algorithms and data: steps over blocks of rows.

An algorithm is a set of ``step(block, state, model) -> (summary, state)`` functions and a ``merge`` of
their summaries. An executor decides where the blocks are and who runs them. Steps and merges are
module-level functions and models can be pickled, since either may be sent to another process.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from gpu_unsup._backends.dispatch import move
from gpu_unsup._backends.protocol import Array, Backend, Block, HostArray, is_sparse
from gpu_unsup._data import checks

Model = TypeVar("Model")
Summary = TypeVar("Summary")

States: TypeAlias = Any
"""One state for each block, kept beside it. Only the executor that made it looks inside."""

# Temporary arrays of this many values stay in cache and cost no memory to speak of.
PIECE_VALUES = 1 << 20


class Rows(ABC):
    """Checked input, and the means to run steps over it.

    Attributes
    ----------
    backend
        Where the work runs.
    home
        Where the input lived, and so where per-row results go.
    dtype
        float32 or float64: the dtype of results.
    naming
        The input's name and its column labels, if any, for error messages.
    lean
        Whether the rows may outgrow memory, so that what is kept for each must be small.
    """

    lean = False

    def __init__(self, X: Any, backend: Backend, home: Backend, name: str, columns: Any) -> None:
        self.X, self.backend, self.home, self.name, self.columns = X, backend, home, name, columns
        self.naming = name, columns
        self.n_rows, self.n_columns = int(X.shape[0]), int(X.shape[1])
        self.dtype = checks.float_dtype(X.dtype)
        self.sparse = is_sparse(X)
        self.aside: dict[str, Any] = {}

    @abstractmethod
    def run(
        self,
        step: Callable[[Block, Any, Model], tuple[Summary, Any]],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
        states: States = None,
    ) -> tuple[Summary, States]:
        """Run ``step`` on each block, and merge the summaries in row order. States start as None."""

    @abstractmethod
    def collect(self, step: Callable[[Block, Any, Model], Array], model: Model, states: States = None) -> Any:
        """Join the per-row arrays that ``step`` makes of each block, where the input lived."""

    @abstractmethod
    def take(self, indices: HostArray) -> HostArray:
        """Return a few rows, dense and on the host, in the input's dtype."""

    @abstractmethod
    def resident(self, purpose: str) -> Block:
        """Return all rows as one block on the backend, or refuse ``purpose`` if they cannot fit."""

    def reduce(
        self,
        step: Callable[[Block, Model], Summary],
        merge: Callable[[Summary, Summary], Summary],
        model: Model,
    ) -> Summary:
        """``run`` for a step that keeps no state."""
        return self.run(partial(summarise, step), merge, model)[0]

    def map(self, step: Callable[[Block, Model], Array], model: Model) -> Any:
        """``collect`` for a step that keeps no state."""
        return self.collect(partial(_apply, step), model)

    def beside(self, **arrays: Any) -> Self:
        """Return these rows with more per-row arrays in each block's ``aside``. None adds nothing."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"aside": self.aside.copy()}
        for name, values in arrays.items():
            if values is not None:
                twin.aside[name] = self._keep(values)
        return twin

    def hold(self) -> None:  # noqa: B027
        """Keep the rows at hand for many passes, if they fit and would otherwise be computed for each."""

    def _keep(self, array: Any) -> Any:
        """Put a per-row array where this executor's blocks will be cut from it."""
        return array

    def encode_labels(self, labels: Any) -> tuple[HostArray, Any]:
        """Return the distinct labels, and each row's int32 index into them, as ``beside`` takes it."""
        return checks.encode_labels(labels, self.n_rows)

    def _require_room(self, n_bytes: int, purpose: str, backends: Iterable[Backend]) -> None:
        for backend in backends:
            way_out = "Use a sample of the rows, or reduce the columns with PCA first."
            checks.require_memory(backend, n_bytes, f"{purpose} holds all rows at once, and", way_out)

    def deliver(self, array: Array) -> Array:
        """Move a per-row result to where the input lived."""
        return move(array, self.home)

    def require_finite(self) -> None:
        """Raise an error that names the first NaN or infinity.

        This is a pass of its own. Call it when another pass has come out non-finite.
        """
        if self.X.dtype.kind == "f":
            self.reduce(require_finite, _nothing, self.naming)


def summarise(step: Callable[[Block, Any], Any], block: Block, _: None, model: Any) -> tuple[Any, None]:
    return step(block, model), None


def _apply(step: Callable[[Block, Any], Any], block: Block, _: None, model: Any) -> Any:
    return step(block, model)


def _nothing(first: None, second: None) -> None:
    return None


def require_finite(block: Block, naming: tuple[str, Any] = ("X", None)) -> None:
    """Raise an error that names the block's first NaN or infinity, given the input's name and columns."""
    xp, to_host = block.backend.xp, block.backend.to_host
    sparse = is_sparse(block.X)
    values = block.X.data[:, None] if sparse else block.X
    height = max(1, PIECE_VALUES // values.shape[1])
    for top in range(0, values.shape[0], height):
        piece = values[top : top + height]
        if int(xp.count_nonzero(xp.isfinite(piece))) == piece.size:
            continue
        piece = to_host(piece)
        row, column = np.argwhere(~np.isfinite(piece))[0]
        value, row = piece[row, column], row + top
        if sparse:
            column = int(block.X.indices[row])
            row = np.searchsorted(to_host(block.X.indptr), row, side="right") - 1
        place = checks.describe_cell((block.start + row, column), naming[1])
        raise checks.non_finite_error(naming[0], value, place)
