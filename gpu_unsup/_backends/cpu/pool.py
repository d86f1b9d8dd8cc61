"""Our own thread pool, for serial ``nogil`` kernels.

Numba's ``parallel=True`` can abort the process under concurrent calls or after ``fork``. Here the calling
thread takes tasks too, so a call finishes even when every worker is busy with another caller's.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from itertools import count

# Waking a thread costs about as much as this many arithmetic operations in a SIMD kernel.
_WORTH_SHARING = 1.6e7
# A task is at most about 20 ms, so Ctrl-C is heard and a slow core does not hold up the rest.
_TASK_WORK = 2e9


def n_threads() -> int:
    """Return the cores this process may use, capped by ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


def worth_sharing(work: float) -> bool:
    return work >= _WORTH_SHARING


@cache
def _workers(pid: int) -> ThreadPoolExecutor:
    """One pool for each process: threads do not survive ``fork``."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpu_unsup")


def run_tasks(task: Callable[[int], object], n_tasks: int, work: float = float("inf")) -> None:
    """Call ``task(i)`` for each ``i`` below ``n_tasks``, in any order and on any thread.

    ``work`` estimates the arithmetic operations of all tasks together; little work is not shared.
    """
    n_helpers = min(n_threads(), n_tasks) - 1 if worth_sharing(work) else 0
    if n_helpers <= 0:
        for at in range(n_tasks):
            task(at)
        return
    tickets, failed, lent = count(), False, [task]

    def drain() -> None:
        nonlocal failed
        try:
            while not failed and (at := next(tickets)) < n_tasks:
                lent[0](at)
        except BaseException:
            failed = True
            raise

    helpers = []
    try:
        # Once the main thread has ended, Python refuses new work for a pool. The caller then does it all.
        with suppress(RuntimeError):
            for _ in range(n_helpers):
                helpers.append(_workers(os.getpid()).submit(drain))
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        # Kernels hold raw addresses, so none may outlive this call, even after Ctrl-C in the wait above.
        failed = True
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    finally:
        # A cancelled helper stays queued until a worker wakes, and must not keep the task's arrays till then.
        lent.clear()


def run_spans(task: Callable[[int, int], object], n_items: int, work_per_item: float, align: int = 1) -> None:
    """Call ``task(start, stop)`` on spans that cover ``n_items`` and start at multiples of ``align``.

    The spans depend on the thread count. Sums that must repeat use ``run_tasks`` on fixed parts.
    """
    work = n_items * work_per_item
    if not worth_sharing(work):
        task(0, n_items)
        return
    threads = n_threads()
    n_spans = max(work / _TASK_WORK, threads * min(8, max(1, work // (2 * threads * _WORTH_SHARING))))
    size = int(-(-n_items // (n_spans * align))) * align
    run_tasks(lambda at: task(at * size, min((at + 1) * size, n_items)), -(-n_items // size))
