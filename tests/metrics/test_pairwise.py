import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import pairwise_distances
from gpu_unsup.metrics import pairwise
from tests.extras import pl
from tests.metrics.reference import METRICS, TOLERANCE, blobs, distances, hard_inputs

DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
def test_distances_match_the_reference_on_odd_shapes(device, metric, dtype):
    for n, m, d in [(1, 1, 3), (137, 67, 19), (3, 141, 4), (21, 35, 531)]:
        X, Y = np.split(blobs(n + m, d, 2, dtype)[0], [n])
        found = pairwise_distances(X, Y, metric, device=device)
        assert (found.dtype, found.flags.c_contiguous) == (dtype, True)
        assert_allclose(found, distances(X, Y, metric), rtol=TOLERANCE[found.dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
def test_close_pairs_keep_their_accuracy_and_equal_rows_are_zero_apart(device, metric, dtype):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(20, 50))
    X = np.r_[base, base + 1e-5 * rng.normal(size=base.shape), base].astype(dtype)
    found = pairwise_distances(X, metric=metric, device=device)
    assert_allclose(found, distances(X, metric=metric), rtol=TOLERANCE[found.dtype])
    assert_array_equal(found, found.T)
    assert not found.diagonal().any()
    assert not found.diagonal(40).any()


@pytest.mark.parametrize(("n", "d"), [(1301, 5), (1301, 49), (700, 600)])
def test_every_cell_is_written_across_panels_and_the_diagonal(n, d):
    X = blobs(n, d, 3)[0]
    assert_allclose(pairwise_distances(X, device="cpu"), distances(X), rtol=1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n", "d"), [(1, 256), (2, 257), (19, 1031), (32, 9001)])
def test_few_wide_rows_against_themselves(metric, dtype, n, d):
    X = blobs(n, d, 1, dtype)[0]
    X[-1] = X[0]
    found = pairwise_distances(X, metric=metric, device="cpu")
    assert_allclose(found, distances(X, metric=metric), rtol=TOLERANCE[found.dtype])
    assert_array_equal(found, found.T)
    assert_array_equal(found[-1], found[0])


def test_wide_rows_in_uneven_bands_stay_symmetric(monkeypatch):
    monkeypatch.setattr(pairwise, "_BAND_VALUES", 38 * 300)
    found = pairwise_distances(blobs(40, 300, 3)[0] * 2.0**1000, device="cpu")
    assert_array_equal(found, found.T)


@pytest.mark.parametrize("name", hard_inputs(12))
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_offsets_and_scales_cost_no_accuracy(device, name, metric):
    X = hard_inputs(45)[name][0]
    found = pairwise_distances(X, metric=metric, device=device)
    assert_allclose(found, distances(X, metric=metric), rtol=TOLERANCE[X.dtype])


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_float64_rows_whose_squares_leave_the_range(device, scale):
    X = blobs(30, 4, 2)[0]
    assert_allclose(pairwise_distances(X * scale, device=device), distances(X) * scale, rtol=1e-9)
    found = pairwise_distances(X * scale, metric="correlation", device=device)
    assert_allclose(found, distances(X, metric="correlation"), rtol=1e-9)


def test_equal_terms_do_not_drift_over_very_wide_float32_rows(device):
    X = np.float32([[0.0], [0.1], [1.3]]).repeat(8_000, axis=1)
    for metric in ("sqeuclidean", "manhattan"):
        assert_allclose(pairwise_distances(X, metric=metric, device=device), distances(X, None, metric), 2e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bands_join_up(device, metric, monkeypatch):
    monkeypatch.setattr(pairwise, "_BAND_VALUES", 200)
    monkeypatch.setattr(pairwise, "_LEAST_BAND", 1)
    X = blobs(50, 7, 2, np.float32)[0]
    for Y in (None, X[::3]):
        assert_allclose(pairwise_distances(X, Y, metric, device=device), distances(X, Y, metric), rtol=1e-4)


def test_every_form_of_input_gives_the_same_distances(tmp_path):
    X = np.random.default_rng(0).integers(0, 100, size=(40, 6))
    np.save(tmp_path / "x.npy", X)
    forms = [X.tolist(), X.astype(np.uint8), np.asfortranarray(X, float), X.repeat(2, axis=1)[:, ::2]]
    forms += [pd.DataFrame(X), pl.DataFrame(X), np.load(tmp_path / "x.npy", mmap_mode="r")]
    for form in forms:
        assert_allclose(pairwise_distances(form), distances(X), rtol=1e-12)
    assert pairwise_distances(X.astype(np.float16)).dtype == np.float32
    assert pairwise_distances(X.astype(np.float32), X).dtype == np.float64
    assert_array_equal(pairwise_distances(X, metric="l2", squared=True), distances(X, metric="sqeuclidean"))
    assert_array_equal(pairwise_distances(X, metric="cityblock", n_jobs=-1), distances(X, metric="manhattan"))


def test_the_result_lives_where_x_does(cuda, to_device, to_host):
    X = blobs(40, 5, 2)[0]
    found = pairwise_distances(to_device(X)[:, ::2], X[:9, ::2])
    assert not isinstance(found, np.ndarray)
    assert_allclose(to_host(found), distances(X[:, ::2], X[:9, ::2]), rtol=1e-9)
    assert_allclose(pairwise_distances(X, to_device(X)), distances(X), rtol=1e-9)
    assert_allclose(to_host(pairwise_distances(to_device(X), device="cpu")), distances(X), rtol=1e-9)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.sampled_from(METRICS[:5]))
def test_swapping_the_arguments_transposes_the_result(n, m, d, metric):
    X, Y = np.split(blobs(n + m, d, 1, np.float32)[0], [n])
    assert_array_equal(pairwise_distances(X, Y, metric), pairwise_distances(Y, X, metric).T)


@given(st.integers(0, 99), st.sampled_from(METRICS), st.integers(-60, 60))
def test_order_copies_shift_and_scale_move_distances_as_they_must(seed, metric, exponent):
    rng = np.random.default_rng(seed)
    X, picks = np.rint(1000 * rng.normal(size=(30, 5))), rng.integers(30, size=50)
    shift, power = 2.0**40 * (metric != "cosine"), {"sqeuclidean": 2, "cosine": 0, "correlation": 0}
    found = pairwise_distances((X[picks] + shift) * 2.0**exponent, metric=metric)
    assert_allclose(found, distances(X[picks], None, metric) * 2.0 ** (exponent * power.get(metric, 1)), 1e-9)


def test_bad_input_is_named(device):
    X = blobs(30, 4, 2)[0]
    holed, flat = X.copy(), X.copy()
    holed[17, 2], flat[23] = np.nan, 0
    for arguments, message in [
        ((X, holed), "Y contains NaN at row 17, column 2"),
        ((X, X[:, :3]), "X has 4 columns, but Y has 3"),
        ((X[:2], flat, "cosine"), "Row 23 of Y is all zeros"),
        ((flat + 0.1, None, "correlation"), "Row 23 of X is constant"),
        ((X, None, "hamming"), "metric='hamming' is not supported"),
        ((X[0],), "must be 2-D"),
        (([[1], [2], [1e308]],), "range from 1 to 1e.308"),
    ]:
        with pytest.raises(ValueError, match=message):
            pairwise_distances(*arguments, device=device)
    with pytest.raises(TypeError, match="'p' is not supported"):
        pairwise_distances(X, p=3)
    with pytest.raises(TypeError, match="sparse"):
        pairwise_distances(scipy.sparse.csr_array(X))


def test_a_result_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"3,000,000 x 3,000,000 distances needs 72,000\.00 GB"):
        pairwise_distances(np.broadcast_to(1.0, (3_000_000, 2)))
