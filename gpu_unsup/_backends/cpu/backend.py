"""The CPU as a backend. Each family of kernels is imported when it is first used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_unsup._backends.cpu.memory import available_bytes
from gpu_unsup._backends.protocol import HostArray, is_sparse

if TYPE_CHECKING:
    from gpu_unsup._backends.protocol.distances import HostDistancesOps
    from gpu_unsup._backends.protocol.kmeans import HostKMeansOps
    from gpu_unsup._backends.protocol.linalg import HostLinalgOps
    from gpu_unsup._backends.protocol.linkage import HostLinkageOps

_ALWAYS_ACTIVE = nullcontext()


class CpuBackend:
    name = "cpu"
    xp = np

    def activate(self) -> AbstractContextManager[None]:
        return _ALWAYS_ACTIVE

    def asarray(self, array: Any) -> Any:
        return array if is_sparse(array) else np.asarray(array)

    to_host = asarray

    def cast(self, array: HostArray, dtype: Any, copy: bool = True) -> HostArray:
        return np.array(array, dtype, order="C", copy=copy or None)

    def stream(self, arrays: Iterable[HostArray]) -> Iterator[HostArray]:
        return iter(arrays)

    def free_memory(self) -> int:
        return available_bytes()

    @cached_property
    def kmeans(self) -> HostKMeansOps:
        from gpu_unsup._backends.cpu.kmeans import ops

        return ops

    @cached_property
    def distances(self) -> HostDistancesOps:
        from gpu_unsup._backends.cpu.distances import ops

        return ops

    @cached_property
    def linkage(self) -> HostLinkageOps:
        from gpu_unsup._backends.cpu.linkage import ops

        return ops

    @cached_property
    def linalg(self) -> HostLinalgOps:
        from gpu_unsup._backends.cpu.linalg import ops

        return ops
