"""Ordinary inputs on which fast k-means arithmetic goes wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import KMeans, MiniBatchKMeans
from tests.cluster.kmeans_reference import assert_consistent, assert_same_partition, blobs, lloyd

pytestmark = pytest.mark.screens

TRUTH = np.arange(900) % 3
CORNERS = np.eye(3)[TRUTH] + 0.05 * np.random.default_rng(0).normal(size=(900, 3))
ESTIMATORS = pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])


@ESTIMATORS
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("f4", 1e4, 1),
        ("f8", 1.7e9, 1),
        ("f4", 0, 1e20),
        ("f4", 0, 1e-25),
        ("f8", 0, 1e200),
        ("f8", 0, 1e-200),
    ],
)
def test_offset_and_scale_leave_the_labels_alone(device, emulated, estimator, dtype, offset, scale):
    n = 150 if emulated else 900
    X = (CORNERS[:n] * scale + offset).astype(dtype)
    model = estimator(3, random_state=0, device=device).fit(X)
    assert_same_partition(model.labels_, TRUTH[:n])
    assert_array_equal(model.predict(X), model.labels_)
    if 1e-100 < scale < 1e100:
        assert_consistent(model, X)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_an_extreme_scale_is_found_among_rows_of_zeros(device, scale):
    X = np.zeros((310, 2))
    X[1:3], X[3:7] = scale, -scale
    assert_same_partition(KMeans(3, random_state=0, device=device).fit_predict(X), np.sign(X[:, 0]))


def test_centring_is_not_enough(device):
    truth = np.arange(800) % 4
    middles = np.array([-1e4, -1e4 + 1, 1e4, 1e4 + 1])[truth, None]
    X = (middles + 0.05 * np.random.default_rng(0).normal(size=(800, 2))).astype(np.float32)
    model = KMeans(4, random_state=0, device=device).fit(X)
    assert_same_partition(model.labels_, truth)
    assert_allclose(model.inertia_, 4, rtol=0.1)
    assert_consistent(model, X)


def test_long_sums_keep_their_digits(device, emulated):
    n = 30_000 if emulated else 20_000_000
    X = np.random.default_rng(0).random((n, 1), np.float32)
    model = KMeans(1, init=[[0.0]], device=device).fit(X)
    assert model.cluster_centers_[0, 0] == np.float32(X.mean(dtype=np.float64))
    assert_allclose(model.inertia_, n * X.var(dtype=np.float64), rtol=1e-9)


@ESTIMATORS
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rare_duplicates_keep_their_clusters(device, emulated, estimator, init):
    X = np.repeat(np.float32([[0.1, 0.2], [5.3, 1], [9, 9.7]]), [500 if emulated else 5000, 2, 2], axis=0)
    assert estimator(3, init=init, n_init=1, random_state=0, device=device).fit(X).inertia_ == 0


def test_a_row_of_weight_zero_is_as_if_absent(device):
    X = np.random.default_rng(0).normal(size=(300, 2))
    without = KMeans(4, init=X[:4], device=device).fit(X)
    model = KMeans(4, init=X[:4], device=device).fit(
        np.r_[X, [[1e4, 1e4]]], sample_weight=np.r_[np.ones(300), 0]
    )
    assert model.n_iter_ == without.n_iter_ > 1
    assert_allclose(model.cluster_centers_, without.cluster_centers_, rtol=1e-15)


@ESTIMATORS
@pytest.mark.parametrize(
    ("weight", "message"),
    [([1, -1, 1], "row 1 has -1"), ([1, np.nan, 1], "NaN at row 1"), ([0, 0, 0], "zero"), ([1, 1], "3 rows")],
)
def test_bad_weights_are_refused(device, estimator, weight, message):
    with pytest.raises(ValueError, match=message):
        estimator(2, device=device).fit(np.eye(3), sample_weight=weight)


@pytest.mark.parametrize(("dtype", "outlier"), [("f4", 1e12), ("f4", 3e38), ("f8", 1e12)])
def test_an_outlier_passes_through_a_cluster_without_a_trace(device, dtype, outlier):
    X = np.r_[blobs(400, 3, 3), np.full((1, 3), outlier)].astype(dtype)
    model = KMeans(4, init=X[:4], tol=0, device=device).fit(X)
    means = [X[model.labels_ == j].mean(0, dtype=np.float64) for j in range(4)]
    assert_allclose(model.cluster_centers_, means, rtol=1e-7 if dtype == "f4" else 1e-13)
    assert_consistent(model, X)


def test_near_ties_are_settled_exactly(device):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(80, 128))
    pairs = rng.integers(80, size=(2, 400))
    share = 0.5 + rng.normal(size=(400, 1)) * 1e-9
    X = np.r_[centers, centers[pairs[0]] * share + centers[pairs[1]] * (1 - share)]
    model = KMeans(80, init=centers, max_iter=1, device=device).fit(X)
    assert_allclose(model.cluster_centers_, lloyd(X, centers, 1), atol=1e-13)


@ESTIMATORS
@pytest.mark.parametrize(("n", "d", "k"), [(20_000, 8, 20), (100_000, 3, 9), (3000, 150, 80)])
def test_the_thread_count_changes_no_bit(monkeypatch, estimator, n, d, k):
    X, fits = np.random.default_rng(0).random((n, d)), []
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(5), raising=False)
    for threads in "125":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        model = estimator(k, max_iter=10, random_state=0, device="cpu").fit(X)
        fits.append((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert fits[0] == fits[1] == fits[2]


def test_one_seed_gives_the_same_bits_again(device, emulated):
    X = np.random.default_rng(0).random((400 if emulated else 20_000, 8), np.float32)
    first, second = (KMeans(5, max_iter=5, random_state=3, device=device).fit(X) for _ in range(2))
    assert first.cluster_centers_.tobytes() == second.cluster_centers_.tobytes()
    assert first.inertia_ == second.inertia_
