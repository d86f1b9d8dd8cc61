"""The CPU backend's thread pool."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpu_unsup._backends.cpu import pool


@pytest.fixture
def stalled(monkeypatch):
    """Workers that get no turn during the test, as on a busy machine."""
    go = threading.Event()
    with ThreadPoolExecutor(1) as workers:
        workers.submit(go.wait)
        monkeypatch.setattr(pool, "_workers", lambda pid: workers)
        monkeypatch.setattr(pool, "n_threads", lambda: 4)
        yield
        go.set()


@pytest.mark.usefixtures("stalled")
def test_a_call_finishes_alone_and_leaves_its_arrays_to_no_worker():
    out = np.zeros(8)
    pool.run_tasks(lambda at, out=out: out.put(at, at), 8)
    assert out.tolist() == list(range(8))
    alive = weakref.ref(out)
    del out
    assert alive() is None


@pytest.mark.usefixtures("stalled")
def test_a_failed_call_leaves_its_arrays_to_no_worker():
    out = np.zeros(3)
    with pytest.raises(IndexError):
        pool.run_tasks(lambda at, out=out: out.put(at, at), 8)
    alive = weakref.ref(out)
    del out
    assert alive() is None
