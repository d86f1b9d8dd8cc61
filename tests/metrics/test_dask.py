"""Scores of Dask arrays, with uneven and empty chunks."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpu_unsup
from gpu_unsup import choose_k, silhouette_samples, silhouette_score
from gpu_unsup.metrics import cluster_distances
from tests.extras import da, dask
from tests.metrics.reference import TOLERANCE, blobs, corners, hard_inputs, silhouettes

pytestmark = pytest.mark.needs("dask")

CHUNKS = (70, 0, 1, 129, 0)


@pytest.fixture(autouse=True)
def never_gathered(monkeypatch):
    monkeypatch.setattr(
        "gpu_unsup._data.distributed.DaskRows.resident", lambda *_: pytest.fail("the rows were gathered")
    )
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(X):
    return da.from_array(X, (CHUNKS, 2))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation"])
def test_blocks_give_the_weighted_silhouettes_in_memory(device, metric, monkeypatch):
    monkeypatch.setattr(cluster_distances, "_TABLE_CLUSTERS", 0)
    X, labels = blobs(200, 5, 9)
    weights = np.random.default_rng(0).integers(0, 3, 200) * 0.7
    lazy = da.from_array(labels.astype(str), 33), da.from_array(weights, 50)
    found = silhouette_samples(chunked(X), lazy[0], metric=metric, sample_weight=lazy[1], device=device)
    assert found.chunks == ((70, 1, 129),)
    expected = silhouette_samples(X, labels, metric=metric, sample_weight=weights, device="cpu")
    assert_allclose(found.compute(), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_device_chunks_give_device_values(cuda, backend, to_device, to_host, metric):
    # Dask knows CuPy's arrays, but not the emulator's.
    da.dispatch.concatenate_lookup.register(backend.xp.ndarray, backend.xp.concatenate)
    X, labels = blobs(200, 3, 4)
    rows = chunked(X).rechunk({1: -1}).map_blocks(to_device, meta=to_device(X[:0]))
    parts = dask.compute(*silhouette_samples(rows, labels, metric=metric).to_delayed())
    assert not isinstance(parts[0], np.ndarray)
    expected = silhouettes(X, labels, metric)
    assert_allclose(np.concatenate([to_host(part) for part in parts]), expected, atol=1e-9)
    assert silhouette_score(rows, to_device(labels), metric=metric) == pytest.approx(expected.mean())


@pytest.mark.parametrize("name", hard_inputs(12))
def test_offsets_and_scales_cost_no_accuracy(name):
    X, labels = (values[-200:] for values in hard_inputs(200)[name])
    found = silhouette_samples(chunked(X), labels).compute()
    assert found.dtype == X.dtype
    assert_allclose(found, silhouettes(X, labels), rtol=0, atol=TOLERANCE[X.dtype])


def test_a_fault_in_a_late_block_names_its_row_before_any_long_work():
    X, labels = blobs(200, 3, 4)
    X[190, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 190, column 1"):
        silhouette_samples(chunked(X), labels)


def test_worker_processes_give_the_scores_in_memory(client):
    X, labels = blobs(200, 5, 9)
    here = silhouette_samples(chunked(X), labels).compute()
    with dask.config.set(scheduler=client):
        rows = chunked(X).persist()
        assert_array_equal(silhouette_samples(rows, labels).compute(), here)
        # The lazy result alone must keep the labels and weights alive on the workers.
        lazy = silhouette_samples(rows, labels, metric="cosine")
        gc.collect()
        assert_allclose(lazy.compute(), silhouettes(X, labels, "cosine"), atol=1e-9)
        for name, options in [
            ("silhouette_score", {}),
            ("silhouette_score", {"metric": "cosine"}),
            ("silhouette_score", {"sample_size": 50, "random_state": 0}),
            ("calinski_harabasz_score", {}),
            ("davies_bouldin_score", {}),
        ]:
            score = getattr(gpu_unsup, name)
            assert score(rows, labels, **options) == pytest.approx(score(X, labels, **options), rel=1e-9)


def test_choose_k_scores_blocks_where_they_are(monkeypatch):
    monkeypatch.setattr("gpu_unsup.cluster.trials._FEW_ROWS", 0)  # K-means would gather so few rows.
    X, labels = corners(200)
    choice = choose_k(chunked(X), [2, 3], init="random", n_init=3, refine=False, random_state=0)
    assert_allclose(choice.silhouettes, silhouettes(X, labels), atol=1e-9)


def test_blocks_far_from_the_origin_keep_their_angles_and_means():
    X, labels = hard_inputs(200)["offset64"]
    found = silhouette_samples(chunked(X), labels, metric="cosine").compute()
    assert_allclose(found, silhouettes(X, labels, "cosine"), rtol=0, atol=1e-9)
    score = gpu_unsup.davies_bouldin_score
    assert score(chunked(X), labels) == pytest.approx(score(X - 1.7e9, labels), rel=1e-9)
