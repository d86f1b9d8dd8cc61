"""Keep BLAS to one thread while small factorisations alternate with our own parallel kernels.

After each call, OpenBLAS's threads spin for about 100 ms. NumPy and SciPy each have a pool of them, which
then take the cores from our kernels and from one another: a pass over the rows takes twice as long.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (Its BLAS must be loaded before the libraries are listed.)
from threadpoolctl import ThreadpoolController

from gpu_unsup._backends.cpu.pool import run_tasks

# From this order on, factorisations take long enough to gain more from threads than the spinning costs.
_LARGE = 1000
# With fewer values than this, BLAS wakes no threads, and the job is as short as setting the limit.
_TINY = 4096


@cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Recent threadpoolctl ignores all other threads from now on, and another may be the one to lift this.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


class _Limit:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock, self.holders, self.before = threading.Lock(), 0, list[tuple[Any, int]]()

    def __enter__(self) -> None:
        with self.lock:
            if self.holders == 0:
                for library in _libraries():
                    if (count := library.get_num_threads() or 1) > 1:
                        self.before.append((library, count))
                        _set_threads(library, 1)
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                self._lift()

    def _lift(self) -> None:
        while self.before:
            _set_threads(*self.before.pop())

    def after_fork(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self._lift()


_LIMIT = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.after_fork)


def quiet_blas(shape: tuple[int, int] | None = None) -> AbstractContextManager[None]:
    """Run BLAS on one thread, unless the job is on a matrix whose ``shape`` is large or tiny."""
    free = shape is not None and (min(shape) >= _LARGE or shape[0] * shape[1] < _TINY)
    return nullcontext() if free else _LIMIT


def share_blas(task: Callable[[int], object], n_tasks: int, work: float) -> None:
    """Run independent host tasks that call BLAS on our own threads. ``work`` counts their operations."""
    with quiet_blas():
        run_tasks(task, n_tasks, work)
