"""Time one contender in a process of its own."""

import builtins
import multiprocessing
import os
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import cloudpickle

# Rounds go on until they have taken a job's budget of seconds, or there are this many.
ENOUGH_ROUNDS = 25
# A peer that takes this many budgets is run once: warming up would change its time by little.
SLOW = 3
# After making data, or in another contender, the idle threads of BLAS spin for this long.
_SPINNING = 0.1


class Prepared:
    """A contender whose ``setup(*data)`` is not timed, and returns the call that is."""

    def __init__(self, setup):
        self.setup = setup


def _memory(field):
    """Read a line of the kernel's account of this process, in MB. Only Linux keeps one."""
    with suppress(OSError):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000
    return float("nan")


def _timed(run, data):
    start = time.perf_counter()
    result = run(*data)
    return time.perf_counter() - start, result


def _timed_without_imports(run, data):
    """Time a first call, less the imports that it makes."""
    real, spent = builtins.__import__, []

    def outermost(*arguments, **options):
        builtins.__import__ = real
        try:
            seconds, module = _timed(partial(real, **options), arguments)
        finally:
            builtins.__import__ = outermost
        spent.append(seconds)
        return module

    builtins.__import__ = outermost
    try:
        seconds, result = _timed(run, data)
    finally:
        builtins.__import__ = real
    return seconds - sum(spent), result


def _measure(run, data, accuracy, warm_up, is_peer, budget):
    if isinstance(run, Prepared):
        run, data = run.setup(*data), ()
        time.sleep(_SPINNING)
    start, times = _reset_peak(), []
    if warm_up is not None:
        run(*warm_up)
    else:
        first, result = _timed_without_imports(run, data)
        times = [first] if is_peer and first > SLOW * budget else []
    if not times:
        result = None
        start = _reset_peak()
    while sum(times) < budget and len(times) < ENOUGH_ROUNDS:
        result = None
        seconds, result = _timed(run, data)
        times.append(seconds)
    return {
        "times": times,
        "extra_mb": _memory("VmHWM") - start,
        "accuracy": accuracy and accuracy(result, *data),
    }


def _reset_peak():
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return _memory("VmRSS")


def _serve(pipe):
    with suppress(EOFError):
        while job := pipe.recv_bytes():
            try:
                pipe.send(_measure(*cloudpickle.loads(job)))
            except ImportError as error:
                pipe.send({"missing": error.name})
            except Exception:
                pipe.send({"error": traceback.format_exc()})


class Contender:
    """A process that times jobs."""

    def __init__(self):
        # These pin OpenBLAS to older kernels on some machines, which would slow the peers.
        if not os.environ.get("NUMBA_CPU_NAME"):
            os.environ.pop("OPENBLAS_CORETYPE", None)
            os.environ.pop("OPENBLAS_L2_SIZE", None)
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def measure(self, run, data, accuracy, warm_up, is_peer, budget):
        """Return the times of ``run(*data)``, its peak memory beyond the data, and its accuracy."""
        time.sleep(_SPINNING)
        self.pipe.send_bytes(cloudpickle.dumps((run, data, accuracy, warm_up, is_peer, budget)))
        return self.pipe.recv()

    def close(self):
        self.pipe.close()
        self.process.join(5)
        self.process.kill()
