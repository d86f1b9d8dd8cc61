"""Memory maps, HDF5, Zarr and Dask give the answers of the array in memory."""

import os
import pickle
import signal
from contextlib import nullcontext

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from gpu_unsup import KMeans, MiniBatchKMeans, distortion, inertia, linkage
from gpu_unsup._data import local
from gpu_unsup.cluster import lloyd, seeding
from tests.cluster.kmeans_reference import assert_consistent, blobs
from tests.extras import da, dask, zarr
from tests.memory import traced

CHUNKS = (170, 0, 1, 400, 429, 0)


@pytest.fixture(
    params=[
        "memmap",
        "hdf5",
        *(pytest.param(name, marks=pytest.mark.needs(name)) for name in ("zarr", "dask")),
    ]
)
def store(request, tmp_path, monkeypatch):
    """Turns 1,000 rows into an array that is read in several blocks."""
    monkeypatch.setattr(local, "BLOCK_BYTES", 200 if request.param == "memmap" else 6000)

    def memmap(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    scheduler = dask.config.set(scheduler="synchronous") if request.param == "dask" else nullcontext()
    with h5py.File(tmp_path / "X.h5", "w") as file, scheduler:
        yield {
            "memmap": memmap,
            "hdf5": lambda X: file.create_dataset("X", data=X, chunks=(70, 2)),
            "zarr": lambda X: zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(130, 3)),
            "dask": lambda X: da.from_array(X, chunks=(CHUNKS, 3)),
        }[request.param]


def assert_same_fit(stored, X, weight=None, **options):
    start = np.r_[X[:4], np.full((1, X.shape[1]), 1e3)]  # The last cluster starts empty.
    whole = KMeans(5, init=start, max_iter=4, **options).fit(X, sample_weight=weight)
    model = KMeans(5, init=start, max_iter=4, **options).fit(stored, sample_weight=weight)
    assert_allclose(model.cluster_centers_, whole.cluster_centers_, rtol=1e-7)
    assert_allclose(model.inertia_, whole.inertia_, rtol=1e-9)
    assert_array_equal(model.labels_, whole.labels_)
    assert_array_equal(model.predict(stored), whole.labels_)
    assert_allclose(model.transform(stored), whole.transform(X), rtol=1e-6)
    for measure in (inertia, distortion):
        assert_allclose(measure(stored, model.labels_), measure(X, whole.labels_), rtol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_blocks_give_the_fit_in_memory(device, store, metric):
    X = blobs(1000, 5, 4, np.float32) + 3
    assert_same_fit(store(X), X, np.random.default_rng(0).random(1000), metric=metric, device=device)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_our_own_start_works_on_blocks(store, estimator, monkeypatch):
    monkeypatch.setattr(seeding, "_SEED_ROWS", 128)
    X = blobs(1000, 5, 4, spread=0.2)
    model = estimator(4, random_state=0).fit(store(X))
    assert_consistent(model, X)
    assert model.inertia_ < 1.01 * KMeans(4, random_state=0).fit(X).inertia_


def test_a_late_nan_is_named_and_leaves_no_model(store):
    X = blobs(1000, 5, 4)
    fitted, X[987, 3] = KMeans(4, init=X[:4]).fit(X), np.nan
    stored, model = store(X), KMeans(4, init=X[:4], tol=0)
    for method in (model.fit, fitted.predict, fitted.transform):
        with pytest.raises(ValueError, match="NaN at row 987, column 3"):
            np.asarray(method(stored))
    with pytest.raises(NotFittedError):
        model.predict(X[:5])


def test_a_memory_map_takes_24_bytes_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "BLOCK_BYTES", 1 << 17)
    n = 1_000_000
    np.save(tmp_path / "X.npy", blobs(n, 8, 4, np.float32))
    X, model = np.load(tmp_path / "X.npy", mmap_mode="r"), KMeans(6, n_init=2, max_iter=3, random_state=0)
    _, peak = traced(model.fit, X)
    assert peak < 24 * n + (2 << 20)


def test_linkage_is_refused_before_loading():
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        linkage(da.zeros((10**10, 100), chunks=(10**9, 100)), "ward")


def test_worker_processes_give_the_fit_in_memory(on_cluster):
    X = blobs(1000, 5, 4)
    assert_same_fit(da.from_array(X, chunks=(CHUNKS, 3)), X)


def test_results_are_lazy_and_pickles_are_not(on_cluster):
    X, weight = blobs(1000, 5, 4), np.random.default_rng(0).random(1000)
    rows, keep = da.from_array(X, chunks=(300, 5)), X[:, 0] > -1
    unknown_sizes = rows[rows[:, 0] > -1]
    model = KMeans(3, init=X[:3], max_iter=2).fit(
        unknown_sizes, sample_weight=da.from_array(weight[keep], 99)
    )
    assert isinstance(model.labels_, da.Array)
    assert isinstance(model.transform(rows), da.Array)
    restored = pickle.loads(pickle.dumps(model))
    assert isinstance(restored.labels_, np.ndarray)
    assert_consistent(restored, X[keep], weight[keep])


def test_a_killed_worker_does_not_change_the_result(on_cluster, monkeypatch):
    X = blobs(1000, 5, 4)
    from gpu_unsup._data import distributed

    victims, run, calls = on_cluster.run(os.getpid), distributed.DaskRows.run, []

    def run_then_kill(rows, step, *arguments):
        summary, states = run(rows, step, *arguments)
        calls.append(step)
        if calls.count(lloyd._step) == 3 and step is lloyd._step:
            (holder,) = on_cluster.who_has()[states[-1].key]
            os.kill(victims[holder], signal.SIGKILL)
        return summary, states

    monkeypatch.setattr(distributed.DaskRows, "run", run_then_kill)
    model = KMeans(9, init=X[:9], max_iter=6, tol=0).fit(da.from_array(X, chunks=(CHUNKS, 5)))
    whole = KMeans(9, init=X[:9], max_iter=6, tol=0).fit(X)
    assert set(on_cluster.run(os.getpid).values()) != set(victims.values())
    assert_allclose(model.cluster_centers_, whole.cluster_centers_, rtol=1e-15)
    assert_array_equal(model.labels_, whole.labels_)


def test_sparse_chunks_and_many_chunks_work():
    X = blobs(1000, 5, 4) * (np.random.default_rng(0).random((1000, 5)) < 0.6)
    rows = da.from_array(X, chunks=(25, 5)).map_blocks(sp.csr_array)
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(4, init=X[:4], max_iter=2).fit(rows)
        assert_consistent(model, X)


@pytest.mark.parametrize(
    ("shape", "weight", "message"),
    [
        (9, None, "must be 2-D"),
        ((0, 2), None, "empty"),
        ((9, 2), -np.ones(9), "negative"),
        ((9, 2), np.ones(8), "X has 9 rows"),
    ],
)
def test_bad_dask_input_names_its_cause(shape, weight, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(da.ones(shape), sample_weight=None if weight is None else da.from_array(weight))
