import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sklearn_metrics

from gpu_unsup import silhouette_samples, silhouette_score
from gpu_unsup.metrics import angular, cluster_distances
from tests.memory import traced
from tests.metrics.reference import METRICS, TOLERANCE, blobs, corners, distances, hard_inputs, silhouettes

DTYPES = [np.float32, np.float64]


@pytest.mark.usefixtures("short_bands")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
def test_values_match_the_reference_from_large_clusters_to_singletons(device, metric, dtype):
    X, labels = blobs(411, 5, 17, dtype)
    found = silhouette_samples(X, labels, metric=metric, device=device)
    assert found.dtype == dtype
    assert_allclose(found, silhouettes(X, labels, metric), rtol=0, atol=TOLERANCE[X.dtype] / 10)


@pytest.mark.parametrize(("n", "d", "k"), [(3, 1, 2), (150, 3, 149), (131, 2, 60), (70, 530, 3)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_odd_shapes_in_many_bands(device, n, d, k, metric, monkeypatch):
    monkeypatch.setattr(cluster_distances, "_TABLE_CLUSTERS", 0)
    monkeypatch.setattr(angular, "_PIECE_VALUES", 100 * d)
    X, labels = blobs(n, d, k, np.float32)
    X = distances(X) if metric == "precomputed" else X
    found = silhouette_samples(X, labels, metric=metric, device=device)
    assert_allclose(found, silhouettes(X, labels, metric), rtol=0, atol=1e-5)


def test_thousands_of_rows_give_the_same_bits_at_any_thread_count(monkeypatch):
    X, labels = blobs(4000, 20, 40, np.float32)
    found = silhouette_samples(X, labels, device="cpu")
    assert_allclose(found, silhouettes(X, labels), rtol=0, atol=1e-5)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(silhouette_samples(X, labels, device="cpu"), found)


def test_pair_counts_past_32_bits_in_linear_memory(device, emulated):
    """On two interleaved lines of integers, every sum of distances has a closed form."""
    n = 600 if emulated else 70_000
    x = np.arange(n, dtype=np.float64)
    labels = np.arange(n) % 2

    def sums(members):
        below = np.searchsorted(members, x)
        running = np.r_[0, members.cumsum()]
        return x * (2 * below - len(members)) + running[-1] - 2 * running[below]

    evens, odds = sums(x[::2]), sums(x[1::2])
    within, between = np.where(labels, odds, evens) / (n / 2 - 1), np.where(labels, evens, odds) / (n / 2)
    found, peak = traced(silhouette_samples, x[:, None], labels, device=device)
    assert_allclose(found, (between - within) / np.maximum(within, between), rtol=0, atol=1e-12)
    assert peak < 200 * n + 5e6


@pytest.mark.usefixtures("short_bands")
@pytest.mark.parametrize("name", hard_inputs(12))
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_offsets_and_scales_cost_no_accuracy(device, name, metric):
    X, labels = hard_inputs(96)[name]
    found = silhouette_samples(X, labels, metric=metric, device=device)
    assert_allclose(found, silhouettes(X, labels, metric), rtol=0, atol=TOLERANCE[X.dtype])


@pytest.mark.usefixtures("short_bands")
@pytest.mark.parametrize("spread", [1, 1e-3])
def test_near_neighbours_far_from_their_clusters_centre_keep_their_accuracy(device, spread):
    """Products about a cluster's centre suit its far neighbours, and lose every digit of these."""
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [260, 130, 130, 9])
    places = np.where(labels == 0, np.arange(529) % 2, labels - 1)
    X = (1000 + 30 * rng.normal(size=(3, 19))[places] + spread * rng.normal(size=(529, 19))).astype(
        np.float32
    )
    X[labels == 2] += 100
    assert_allclose(silhouette_samples(X, labels, device=device), silhouettes(X, labels), rtol=0, atol=1e-5)


def test_three_tight_clusters_score_the_same_at_any_offset_or_scale(device):
    X, labels = corners()
    for moved in ((X + 1e4).astype(np.float32), X + 1.7e9, X * 1e300, X * 1e-300):
        assert silhouette_score(moved, labels, device=device) == pytest.approx(0.919, abs=5e-4)


def test_singletons_and_rows_with_no_distances_score_zero(device):
    found = silhouette_samples([[0], [1], [5], [20]], [0, 0, 4, 9], device=device)
    assert_allclose(found, [0.8, 0.75, 0, 0], rtol=1e-12)
    for metric in ("euclidean", "cosine"):
        assert not silhouette_samples(
            np.full((7, 2), 0.1), np.arange(7) % 2, metric=metric, device=device
        ).any()


@pytest.mark.usefixtures("short_bands")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_whole_weights_count_as_repeats_and_zero_as_absence(device, metric):
    X, labels = blobs(150, 3, 12)
    weights = np.random.default_rng(0).integers(0, 4, 150) * (labels != 2)
    repeats = np.repeat(np.arange(150), weights)
    expected = silhouettes(X[repeats], labels[repeats], "euclidean" if metric == "precomputed" else metric)
    X = distances(X) if metric == "precomputed" else X
    options = {"metric": metric, "sample_weight": weights, "device": device}
    found = silhouette_samples(X, labels, **options)
    assert_allclose(found[repeats], expected, rtol=0, atol=1e-9)
    assert not found[labels == 2].any()
    assert silhouette_score(X, labels, **options) == pytest.approx(expected.mean(), abs=1e-9)


def test_a_light_row_is_left_out_of_its_own_cluster(device):
    X, labels = np.float32([[0], [1], [3], [10], [12]]), [0, 0, 0, 1, 1]
    shares = silhouette_samples(X, labels, sample_weight=np.full(5, 0.2), device=device)
    assert_allclose(shares, silhouettes(X, labels), atol=1e-6)
    lopsided = silhouette_samples(X, labels, sample_weight=[0.9, 1e-60, 3e-60, 1, 1], device=device)
    assert lopsided[0] == pytest.approx(1 - 2.5 / 11, abs=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_a_sample_is_the_one_that_scikit_learn_draws(device, metric):
    X, labels = blobs(200, 4, 3)
    X = sklearn_metrics.pairwise_distances(X) if metric == "precomputed" else X
    options = {"metric": metric, "sample_size": 60, "random_state": 7}
    expected = sklearn_metrics.silhouette_score(X, labels, **options)
    assert silhouette_score(X, labels, device=device, **options) == pytest.approx(expected, abs=1e-9)


def test_labels_of_any_type_and_rows_of_any_form():
    X, labels = blobs(60, 3, 4)
    X = np.round(X * 10)
    expected = silhouettes(X, labels)
    names = np.array(["oak", "elm", "ash", "yew"])[labels]
    mixed = [(1, "1", 2.5, "x")[at] for at in labels]
    for form in (
        labels - 1,
        labels * 10**12,
        labels / 4,
        names,
        pd.Categorical(names),
        pd.Series(names),
        mixed,
    ):
        assert_allclose(silhouette_samples(X, form), expected, atol=1e-12)
    for form in (X.astype(np.int8), X.astype(np.float16), np.asfortranarray(X), pd.DataFrame(X), X.tolist()):
        assert_allclose(silhouette_samples(form, labels), expected, atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_device_input_is_left_alone_and_gives_device_values(cuda, to_device, to_host, metric):
    X, labels = blobs(60, 3, 4)
    X = distances(X) if metric == "precomputed" else X
    resident = to_device(X)
    found = silhouette_samples(resident, to_device(labels), metric=metric)
    assert not isinstance(found, np.ndarray)
    assert_allclose(to_host(found), silhouettes(X, labels, metric), atol=1e-9)
    assert_array_equal(to_host(resident), X)


@given(
    st.integers(0, 99),
    st.integers(20, 300),
    st.integers(1, 9),
    st.integers(2, 19),
    st.sampled_from(METRICS[:4]),
)
def test_order_shift_and_scale_change_nothing(seed, n, d, k, metric):
    X, labels = blobs(n, d, k, seed=seed)
    order = np.random.default_rng(seed).permutation(n)
    moved = silhouette_samples((X[order] + 100) * 3.7, k - labels[order], metric=metric)
    assert_allclose(moved, silhouette_samples(X, labels, metric=metric)[order], rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [40, 290])
def test_wide_weighted_rows_on_both_sides_of_square(n, metric, dtype):
    X, labels = blobs(n, 280, 4, dtype)
    weights = np.arange(n) % 2 + 1
    copies = np.arange(n).repeat(weights)
    found = silhouette_samples(X, labels, metric=metric, sample_weight=weights, device="cpu")
    assert_allclose(found[copies], silhouettes(X[copies], labels[copies], metric), atol=TOLERANCE[X.dtype])


@given(st.integers(0, 99), st.sampled_from(METRICS))
def test_copies_and_weights_agree_in_any_order(seed, metric):
    (X, labels), rng = blobs(40, 4, 5, seed=seed), np.random.default_rng(seed)
    weights = rng.integers(1, 4, size=40)
    copies = rng.permutation(np.arange(40).repeat(weights))
    weighted = silhouette_samples(X, labels, metric=metric, sample_weight=weights)
    assert_allclose(silhouette_samples(X[copies], labels[copies], metric=metric), weighted[copies], atol=1e-9)


def test_progress_is_shown_on_request(capsys):
    silhouette_score(*blobs(50, 2, 3), verbose=True)
    assert "100%" in capsys.readouterr().err


def test_bad_input_is_named(device):
    X, labels = blobs(30, 4, 3)
    holed, flat = X.copy(), X.copy()
    holed[17, 2], flat[23] = np.inf, 0
    for rows, given_labels, options, message in [
        (X, np.zeros(30), {}, "Number of labels is 1"),
        (X, np.arange(30), {}, "Number of labels is 30"),
        (X, labels, {"sample_weight": labels == 0}, "Number of labels is 1"),
        (X, labels[:-1], {}, r"labels has shape \(29,\), but X has 30 rows"),
        (X, labels, {"sample_weight": -np.ones(30)}, "must not be negative"),
        (X, labels, {"sample_size": 0}, "sample_size must be"),
        (X, labels, {"sample_size": 2}, "raise sample_size"),
        (holed, labels, {}, "infinity at row 17, column 2"),
        (holed, labels, {"sample_size": 9, "random_state": 0}, "infinity at row 17, column 2"),
        (
            flat,
            labels,
            {"metric": "cosine", "sample_size": 29, "random_state": 0},
            "Row 23 of X is all zeros",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            silhouette_score(rows, given_labels, device=device, **options)


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        ((3, 280), 0.5, r"symmetric, but X\[3, 280\] is 0.5"),
        ((280, 3), -1, "not be negative, but X has -1.0 at row 280, column 3"),
        ((9, 9), 0.01, "zeros on its diagonal, but row 9"),
        ((4, 5), np.nan, "NaN at row 4, column 5"),
    ],
)
def test_a_matrix_that_is_not_of_distances_is_refused(device, cell, value, message):
    X, labels = blobs(300, 2, 3)
    X[0] = 1e12
    D = distances(X)
    D[cell] = value
    with pytest.raises(ValueError, match=message):
        silhouette_score(D, labels, metric="precomputed", device=device)
    with pytest.raises(ValueError, match="must be square"):
        silhouette_score(X, labels, metric="precomputed", device=device)
