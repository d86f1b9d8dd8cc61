"""A backend, and the block of rows that its operations work on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gpu_unsup._backends.protocol.distances import DistancesOps
    from gpu_unsup._backends.protocol.kmeans import KMeansOps
    from gpu_unsup._backends.protocol.linalg import LinalgOps
    from gpu_unsup._backends.protocol.linkage import LinkageOps

Array: TypeAlias = Any
"""An array of the backend at hand: NumPy's on the CPU, CuPy's on CUDA."""

HostArray: TypeAlias = NDArray[Any]


def is_sparse(X: Any) -> bool:
    """Tell a SciPy or CuPy sparse matrix by its type, since a data frame has an attribute for each column."""
    return type(X) is not np.ndarray and hasattr(type(X), "tocsr")


class Backend(Protocol):
    """One device: its arrays, its memory and its families of operations."""

    @property
    def name(self) -> str:
        """``"cpu"`` or ``"cuda:N"``."""

    @property
    def xp(self) -> Any:
        """The NumPy-style namespace of this backend's arrays."""

    def activate(self) -> AbstractContextManager[None]:
        """Return the context in which every other call on this backend is made."""

    def asarray(self, array: Any) -> Array:
        """Bring a NumPy array or one of this backend here, in its own dtype, copying only to move it."""

    def to_host(self, array: Array) -> HostArray:
        """Return one of this backend's arrays as a NumPy array."""

    def cast(self, array: Array, dtype: Any, copy: bool = True) -> Array:
        """Return a dense 1-D or 2-D array as C-ordered float32 or float64.

        Use it on users' values: CuPy's own conversions and arithmetic read a subnormal float32 as 0.
        """

    def stream(self, arrays: Iterable[HostArray]) -> Iterator[Array]:
        """Bring host arrays here in turn. Each stays valid until the next is asked for."""

    def free_memory(self) -> int:
        """Return the bytes that can still be allocated."""

    @property
    def kmeans(self) -> KMeansOps: ...

    @property
    def distances(self) -> DistancesOps: ...

    @property
    def linkage(self) -> LinkageOps: ...

    @property
    def linalg(self) -> LinalgOps: ...


@dataclass(frozen=True)
class Block:
    """Consecutive rows on one backend.

    Attributes
    ----------
    X
        The rows as the user gave them: any boolean, integer or float dtype, any strides, and not
        yet known to be finite. Never written to.
    start
        The index of the first row in the whole input.
    aside
        C-contiguous arrays with one entry for each row, by name.
    """

    backend: Backend
    X: Array
    start: int = 0
    aside: Mapping[str, Array] = field(default_factory=dict)

    @property
    def sparse(self) -> bool:
        """Whether ``X`` is a CSR matrix. Only operations that say so take one."""
        return is_sparse(self.X)

    @property
    def weight(self) -> Array | None:
        """Each row's finite, non-negative float64 weight, if the rows have weights."""
        return self.aside.get("weight")

    def rows(self, which: Any) -> Block:
        """Return some rows, with what lies beside them. Only a slice has a ``start`` of its own."""
        start = self.start + ((which.start or 0) if isinstance(which, slice) else 0)
        return Block(self.backend, self.X[which], start, {name: v[which] for name, v in self.aside.items()})

    def pieces(self, height: int) -> Iterator[tuple[slice, Block]]:
        """Cut the block into runs of at most ``height`` rows, or of one row, each with its place here."""
        n, height = self.X.shape[0], max(1, height)
        for top in range(0, n, height):
            span = slice(top, min(top + height, n))
            yield span, self if height >= n else self.rows(span)
