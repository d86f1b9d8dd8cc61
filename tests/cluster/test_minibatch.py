"""MiniBatchKMeans: running means, and a fit close to full k-means."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import KMeans, MiniBatchKMeans
from gpu_unsup.cluster import batches
from tests.cluster.kmeans_reference import assert_consistent, blobs, squares, unit_rows


def test_partial_fit_keeps_weighted_running_means(device):
    X, weight = blobs(400, 5, 4), np.random.default_rng(0).random(400)
    model = MiniBatchKMeans(4, init=X[:4], reassignment_ratio=0, device=device)
    centers, sums, counts = X[:4], np.zeros((4, 5)), np.zeros(4)
    for part in np.split(np.arange(400), [150, 151, 300]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[part], sample_weight=weight[part])))
        labels = squares(X[part], centers).argmin(1)
        np.add.at(sums, labels, X[part] * weight[part, None])
        np.add.at(counts, labels, weight[part])
        centers = sums / counts[:, None]
        assert_allclose(model.cluster_centers_, centers, rtol=1e-12)
        assert_consistent(model, X[part], weight[part])
    assert model.n_steps_ == 4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("pool", [1 << 22, 20_000])
def test_the_fit_is_close_to_full_k_means(monkeypatch, metric, pool):
    monkeypatch.setattr(batches, "_POOL_VALUES", pool)
    X, weight = blobs(30_000, 6, 12, np.float32), np.random.default_rng(0).exponential(size=30_000)
    model = MiniBatchKMeans(12, metric=metric, random_state=0).fit(X, sample_weight=weight)
    assert (
        model.inertia_
        < 1.01 * KMeans(12, metric=metric, random_state=0).fit(X, sample_weight=weight).inertia_
    )
    assert model.n_iter_ < 10
    assert_consistent(model, unit_rows(X) if metric == "cosine" else X, weight)


def test_a_starved_centre_is_put_to_use(device):
    X = np.repeat([[0.0], [10.0], [20.0]], 40, axis=0)
    model = MiniBatchKMeans(3, init=[[0.0], [15.0], [1e3]], batch_size=60, random_state=0, device=device).fit(
        X
    )
    assert len(np.unique(model.labels_)) == 3


def test_a_bad_batch_leaves_the_model_as_it_was(device):
    X = blobs(50, 2, 2)
    model = MiniBatchKMeans(2, init=X[:2], device=device).partial_fit(X)
    centers, X[7, 1] = model.cluster_centers_.copy(), np.nan
    for method in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="NaN at row 7, column 1"):
            method(X)
    assert_array_equal(model.cluster_centers_, centers)
    assert model.n_steps_ == 1


def test_both_backends_draw_the_same_batches(cuda):
    X = blobs(600, 3, 5, np.float32)
    host, card = (MiniBatchKMeans(5, batch_size=128, random_state=0, device=d).fit(X) for d in ("cpu", cuda))
    assert card.n_steps_ == host.n_steps_
    assert_allclose(card.cluster_centers_, host.cluster_centers_, rtol=1e-6)


@pytest.mark.parametrize("compute_labels", [True, False])
@pytest.mark.parametrize("init", ["k-means++", "random", [[0.0, 0.0], [1.0, 1.0]]])
@pytest.mark.parametrize("n", [500, 40_000])
def test_a_bad_value_is_named_by_its_own_row_whether_or_not_a_batch_meets_it(n, init, compute_labels):
    X = np.random.default_rng(0).normal(size=(n, 2))
    X[n - 7, 1] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {n - 7}, column 1"):
        MiniBatchKMeans(2, init=init, batch_size=64, compute_labels=compute_labels, random_state=0).fit(X)
