"""Which backends can run on this machine, which one ran a call, and how much memory is free."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from gpu_unsup._backends.cuda import backend as cuda
from gpu_unsup._backends.dispatch import CPU, GPUS_CHOSEN

Result = TypeVar("Result")


class Device(NamedTuple):
    available: bool
    detail: str
    """What the device is, or what is missing and how to get it."""


def devices() -> dict[str, Device]:
    """Describe each value that ``device`` can take here.

    Examples
    --------
    >>> devices()["cpu"].available
    True
    """
    from gpu_unsup._backends.cpu.pool import n_threads
    from gpu_unsup._backends.cpu.vector import REGISTER_BYTES

    found = {"cpu": Device(True, f"Numba, {n_threads()} thread(s), {8 * REGISTER_BYTES}-bit vectors")}
    if reason := cuda.why_unavailable():
        return found | {"cuda": Device(False, reason)}
    return found | {name: Device(True, detail) for name, detail in cuda.describe_devices().items()}


def with_device(call: Callable[[], Result]) -> tuple[Result, str]:
    """Return the result of a call on host input, and the device that ran it."""
    token = GPUS_CHOSEN.set(gpus := set[str]())
    try:
        return call(), ", ".join(sorted(gpus)) or CPU.name
    finally:
        GPUS_CHOSEN.reset(token)


def free_host_memory() -> int:
    """Return the bytes that this process may still take."""
    return CPU.free_memory()
