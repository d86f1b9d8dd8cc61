"""Sparse rows give what the same rows give dense."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import KMeans, MiniBatchKMeans, inertia
from tests.cluster.kmeans_reference import assert_consistent, blobs, lloyd, squares
from tests.memory import traced


def thinned(n, d, dtype):
    X = blobs(n, d, 5, dtype) * (np.random.default_rng(1).random((n, d)) < 0.3)
    X[:, 0] = 1
    return X


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize(("k", "metric"), [(4, "euclidean"), (37, "euclidean"), (4, "cosine")])
def test_sparse_lloyd_matches_the_reference(device, dtype, k, metric):
    X, weight = thinned(300, 45, dtype), np.random.default_rng(0).random(300)
    model = KMeans(k, init=X[:k], max_iter=3, tol=0, metric=metric, device=device)
    model.fit(sp.csr_array(X), sample_weight=weight)
    expected = lloyd(X, X[:k], 3, weight, spherical=metric == "cosine")
    assert_allclose(model.cluster_centers_, expected, rtol=1e-6 if dtype == np.float32 else 1e-12, atol=1e-14)
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.transform(sp.csc_matrix(X)), model.transform(X), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_sparse_and_dense_search_alike(device, estimator):
    X = thinned(200, 20, np.float64)
    sparse, dense = (estimator(4, random_state=0, device=device).fit(A) for A in (sp.coo_array(X), X))
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_consistent(sparse, X)
    assert_allclose(
        inertia(sp.csr_array(X), dense.labels_, device=device), inertia(X, dense.labels_), rtol=1e-9
    )


def test_an_offset_column_does_not_blur_sparse_distances(device):
    X = thinned(200, 20, np.float64)
    X[:, 0] += 1.7e9
    model = KMeans(4, init=X[:4], device=device).fit(sp.csr_array(X))
    assert_consistent(model, X)
    assert_allclose(model.transform(sp.csr_array(X)) ** 2, squares(X, model.cluster_centers_), rtol=1e-9)


def test_a_stored_nan_is_named(device):
    X = thinned(50, 9, np.float64)
    X[31, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 31, column 4"):
        KMeans(2, init=X[:2], tol=0, device=device).fit(sp.csr_array(X))


def test_sparse_rows_are_never_made_dense():
    rng = np.random.default_rng(0)
    X = sp.csr_array((rng.random(200_000), rng.integers(20_000, size=(2, 200_000))), (20_000, 20_000))
    model = KMeans(3, max_iter=3, random_state=0, device="cpu")
    _, peak = traced(model.fit, X)
    assert peak < 20_000**2 * 8 / 100
