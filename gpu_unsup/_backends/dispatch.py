"""Choose the backend for a call, from its ``device`` argument and where its input lives."""

import re
from contextvars import ContextVar
from typing import Any

import numpy as np

from gpu_unsup._backends.cpu.backend import CpuBackend
from gpu_unsup._backends.cuda import backend as cuda
from gpu_unsup._backends.protocol import Backend, is_sparse

CPU = CpuBackend()
GPUS_CHOSEN: ContextVar[set[str] | None] = ContextVar("gpus_chosen", default=None)
"""While this holds a set, the name of each GPU that is chosen for host input is added to it."""

_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]+)?")

# DLPack's codes for CUDA device memory and CUDA managed memory.
_DLPACK_CUDA = (2, 13)

# Host input goes to the GPU only when the job outlasts starting CUDA, and does enough work on each value
# to outlast its upload. Both figures are estimates from hardware limits, not measured crossovers.
_GPU_MIN_OPERATIONS = 2e10
_GPU_MIN_OPERATIONS_PER_VALUE = 200


def home_of(array: Any) -> Backend:
    """Return the backend whose memory holds ``array``."""
    if type(array) is np.ndarray:
        return CPU
    # A sparse matrix lives where its values do.
    holder = array.data if is_sparse(array) else array
    if hasattr(holder, "__dlpack_device__"):
        kind, index = holder.__dlpack_device__()
        if kind in _DLPACK_CUDA:
            return cuda.open_device(int(index))
    return CPU


def choose_backend(device: str, home: Backend, n_values: int, operations_per_value: float) -> Backend:
    """Return the backend that runs a job on ``n_values`` numbers held by ``home``."""
    if not isinstance(device, str) or not _DEVICE.fullmatch(device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if device == "cpu":
        return CPU
    if home is not CPU:
        if device not in ("auto", "cuda", home.name):
            raise ValueError(
                f"The input is on {home.name}, but device={device!r}. Move it there, or pass device='auto'."
            )
        return home
    if device != "auto":
        return _open_gpu(int(device[5:]) if ":" in device else None)
    repays = (
        operations_per_value >= _GPU_MIN_OPERATIONS_PER_VALUE
        and n_values * operations_per_value >= _GPU_MIN_OPERATIONS
    )
    return _open_gpu(None) if repays and cuda.why_unavailable() is None else CPU


def _open_gpu(index: int | None) -> Backend:
    backend = cuda.open_device(index)
    if (names := GPUS_CHOSEN.get()) is not None:
        names.add(backend.name)
    return backend


def move(array: Any, target: Backend) -> Any:
    """Return ``array`` on ``target``, copying it only if it lives elsewhere."""
    if target is CPU and type(array) is np.ndarray:
        return array
    home = home_of(array)
    if home.name != target.name:
        with home.activate():
            array = home.to_host(home.asarray(array))
    with target.activate():
        return target.asarray(array)
