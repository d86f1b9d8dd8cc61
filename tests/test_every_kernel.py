"""One quick check of each family of CPU kernels against SciPy or NumPy.

CI repeats this file for other instruction sets and on the built wheel, so it imports nothing of the tests'.
"""

import numpy as np
import pytest
import scipy.cluster.hierarchy
import scipy.sparse as sp
import sklearn.cluster
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import gpu_unsup


def rows(n, d, dtype=np.float64):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(7, d))[rng.integers(7, size=n)] * 2 + rng.normal(size=(n, d))).astype(dtype)


@pytest.mark.parametrize(("n", "d", "k"), [(41, 19, 5), (2001, 3, 5), (1001, 19, 37), (2100, 130, 70)])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
def test_lloyd(n, d, k, form):
    X = rows(n, d)
    ours = gpu_unsup.KMeans(k, init=X[:k], tol=0, device="cpu").fit(form(X))
    theirs = sklearn.cluster.KMeans(k, init=X[:k], n_init=1, tol=0).fit(X)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(500, 9), (60, 700), (900, 700)])
def test_seeding_and_refinement(n, d):
    X = rows(n, d, np.float32)
    best = sklearn.cluster.KMeans(7, n_init=20, random_state=0).fit(X).inertia_
    model = gpu_unsup.KMeans(7, n_init=20, random_state=0, device="cpu").fit(X)
    assert model.inertia_ < best * 1.0001
    assert_allclose(gpu_unsup.inertia(X, model.labels_, device="cpu"), model.inertia_, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(403, 21), (19, 1031)])
def test_distances_and_silhouette(dtype, n, d):
    X, labels, close = rows(n, d, dtype), np.arange(n) % 5, 1e-4 if dtype == np.float32 else 1e-9
    exact = cdist(X, X)
    assert_allclose(gpu_unsup.pairwise_distances(X, device="cpu"), exact, rtol=close)
    expected = sklearn.metrics.silhouette_samples(exact, labels, metric="precomputed")
    assert_allclose(gpu_unsup.silhouette_samples(X, labels, device="cpu"), expected, atol=close)


@pytest.mark.parametrize("method", ["single", "ward", "average", "centroid"])
@pytest.mark.parametrize(("n", "d"), [(3001, 2), (1501, 21), (25, 5)])
def test_linkage(method, n, d):
    X = rows(n, d)
    expected = scipy.cluster.hierarchy.linkage(X, method)
    assert_allclose(gpu_unsup.linkage(X, method, device="cpu"), expected, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(20_001, 37), (90, 1201), (300, 6), (2000, 150)])
@pytest.mark.parametrize("k", [2, 5])
def test_pca(dtype, n, d, k):
    X = rows(n, d, dtype) + 100
    centred, close = X - X.mean(axis=0, dtype=np.float64), 1e-4 if dtype == np.float32 else 1e-9
    model = gpu_unsup.PCA(k, device="cpu").fit(X)
    assert_allclose(model.singular_values_, np.linalg.svd(centred, compute_uv=False)[:k], rtol=close)
    assert_allclose(model.transform(X), centred @ model.components_.T, atol=100 * close)


@pytest.mark.parametrize(("n", "d"), [(300, 6), (40, 300), (9000, 20)])
def test_svd(n, d):
    X = rows(n, d)
    U, s, Vt = gpu_unsup.svd(X, device="cpu")
    assert_allclose(s, np.linalg.svd(X, compute_uv=False), rtol=1e-9)
    assert_allclose(U * s @ Vt, X, atol=1e-11)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_linkage_of_copies_in_the_best_order(metric):
    X = rows(37, 5)
    expected = scipy.cluster.hierarchy.linkage(X, "average", metric, optimal_ordering=True)
    assert_allclose(gpu_unsup.linkage(X, "average", metric, True, device="cpu"), expected, rtol=1e-9)
    doubled = gpu_unsup.linkage(np.r_[X, X], "average", metric, device="cpu")
    assert_allclose(doubled[:, 2], np.r_[np.zeros(37), expected[:, 2]], rtol=1e-9)
