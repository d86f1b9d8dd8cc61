"""``svd`` and ``TruncatedSVD``, and sparse input."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import PCA, TruncatedSVD, svd
from tests.decomposition.reference import (
    SPECTRA,
    assert_contract,
    assert_orthonormal,
    assert_same_model,
    centred,
    with_spectrum,
)
from tests.memory import traced


def assert_factors(X, U, s, Vt):
    eps = float(np.finfo(X.dtype).eps)
    assert U.dtype == s.dtype == Vt.dtype == X.dtype
    assert_contract(s, X, X.dtype)
    assert_orthonormal(U.T, 100 * eps)
    assert_orthonormal(Vt, 100 * eps)
    assert (Vt.max(axis=1) >= -Vt.min(axis=1) * 0.999).all()
    X, U, s, Vt = (array.astype(np.float64) for array in (X, U, s, Vt))
    assert np.abs(X @ Vt.T - U * s).max() <= 50 * eps * s[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(1500, 30), (30, 1500), (40, 25)])
def test_factors_are_orthonormal_and_multiply_back(device, shape, spectrum, dtype):
    X = with_spectrum(*shape, spectrum, dtype)
    assert_factors(X, *svd(X, device=device))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("angle", [0.5, 1, 1.3, 1.5])
def test_columns_whose_cholesky_factor_has_a_large_inverse(dtype, angle):
    """Kahan's matrix: no pivot of it is small, and yet its last singular value is."""
    kahan = np.sin(angle) ** np.arange(40)[:, None] * (np.eye(40) - np.cos(angle) * np.triu(np.ones(40), 1))
    X = (with_spectrum(1500, 40, np.ones(40)) @ kahan).astype(dtype)
    assert_factors(X, *svd(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1200, 1500])
def test_identical_rows_and_empty_columns_still_get_a_full_basis(device, dtype, n):
    X = np.tile(np.r_[np.arange(1, 27), np.zeros(4)].astype(dtype), (n, 1))
    U, s, Vt = svd(X, device=device)
    # The values are known, and LAPACK's own miss them by more than the contract allows.
    size, eps = np.linalg.norm(X.astype(np.float64)), np.finfo(dtype).eps
    assert_allclose(s, np.r_[size, np.zeros(29)], rtol=100 * eps, atol=10 * eps * size)
    assert_orthonormal(U.T, 100 * eps)
    assert_allclose(U * s @ Vt, X, atol=100 * eps * X.max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(700, 30), (60_000, 3), (300, 300), (110, 320)])
@pytest.mark.parametrize("step", [0, 1])
def test_repeated_rows_leave_no_false_singular_value(device, emulated, dtype, shape, step):
    shape = (min(shape[0], 700), shape[1] // 2 + 1) if emulated else shape
    X = np.tile(0.1 + step * np.arange(shape[1]), (shape[0], 1)).astype(dtype)
    (U, s, Vt), eps = svd(X, device=device), np.finfo(dtype).eps
    assert (np.diff(s) <= 0).all()
    assert s[1] <= 10 * eps * s[0]
    assert_allclose(U * s @ Vt, X, rtol=0, atol=100 * eps * s[0])


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-25), (np.float32, 1e25), (np.float64, 1e200)])
@pytest.mark.parametrize("k", [None, 4])
def test_extreme_scales(device, dtype, size, k):
    X = (with_spectrum(1500, 30) * size).astype(dtype)
    assert_factors(X, *svd(X, k=k, device=device))


@given(seed=st.integers(0, 999), n=st.integers(1, 200), d=st.integers(1, 200), share=st.floats(0, 1))
def test_a_truncation_is_the_best_of_its_rank(seed, n, d, share):
    X, k = with_spectrum(n, d, seed=seed), max(1, int(share * min(n, d)))
    U, s, Vt = svd(X, k=k)
    assert (U.shape, Vt.shape) == ((n, k), (k, d))
    best = np.linalg.norm(SPECTRA["decaying"](min(n, d))[k:])
    assert np.linalg.norm(X - U * s @ Vt) == pytest.approx(best, abs=1e-12)


@pytest.mark.parametrize("seed", [1043, 1781, 2080, 2400])
def test_clusters_of_equal_values_converge(seed):
    rng = np.random.default_rng(seed)
    rng.integers(3)  # With this draw, each seed gives a matrix on which plain sweeps stall.
    left, right = (np.linalg.qr(rng.normal(size=(80, 80)))[0] for _ in range(2))
    values = rng.choice([1, 1 + 1e-15, 1 + 1e-9, 0.5, 0], 80)
    assert_allclose(svd(left * values @ right)[1], np.sort(values)[::-1], rtol=0, atol=1e-13)


@pytest.mark.parametrize("X", [np.full((4, 3), 1e308), *(np.full((n, 9), 3e38, "f4") for n in (4, 40_000))])
def test_a_value_beyond_the_dtype_is_refused_by_every_route(X):
    with pytest.raises(OverflowError, match=f"beyond {X.dtype}"):
        svd(X)


def test_an_overflow_is_not_blamed_on_a_cell_and_a_bad_cell_has_its_label():
    with pytest.raises(OverflowError, match="Scale X down"):
        svd(np.random.default_rng(0).random((3000, 30)) * 1e308)
    with pytest.raises(ValueError, match=r"row 1, column 0 \('a'\)"):
        svd(pd.DataFrame({"a": [1, np.nan], "b": [1, 2]}))


@pytest.mark.parametrize("shape", [(1500, 30), (30, 1500), (9, 9)])
def test_bad_input_is_explained(device, shape):
    X = with_spectrum(*shape)
    with pytest.raises(ValueError, match=f"k=31 is too many.*at most {min(shape)}"):
        svd(X, k=31, device=device)
    X[8, 2] = np.nan
    for k in (None, 2):
        with pytest.raises(ValueError, match="NaN at row 8, column 2"):
            svd(X, k=k, device=device)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.coo_matrix])
def test_truncated_svd_replaces_scikit_learn(device, form):
    X = with_spectrum(200, 60)
    X = form(X * (np.abs(X) > 0.02))
    ours, theirs = TruncatedSVD(4, device=device), sklearn.decomposition.TruncatedSVD(4, algorithm="arpack")
    scores = theirs.fit_transform(X)
    assert_allclose(ours.fit_transform(X), scores, atol=1e-10)
    assert_same_model(ours, theirs, 1e-9)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-10)


@pytest.mark.parametrize("solver", ["covariance_eigh", "dual", "iterative", "full"])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 100), (np.float64, 1e6)])
def test_truncated_svd_sees_past_a_large_mean(device, solver, dtype, offset):
    X = (with_spectrum(600, 120) * 20 + offset).astype(dtype)
    model = TruncatedSVD(4, algorithm=solver, device=device).fit(X)
    assert_contract(model.singular_values_, X, dtype)
    assert_allclose(model.explained_variance_[0], (centred(X) @ model.components_[0]).var(), rtol=1e-5)


def documents(n, d, dtype, seed=0):
    """Counts of words from 5 topics, with an empty row and an empty column."""
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.1, size=(5, d)) * np.arange(1, 6)[:, None] * 0.5
    X = rng.poisson(rates[rng.integers(5, size=n)]).astype(dtype)
    X[3], X[:, 4] = 0, 0
    return X


@pytest.mark.parametrize("solver", ["covariance_eigh", "iterative"])
@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e4), (np.float64, 1.7e9), (np.int32, 1e6)])
@pytest.mark.parametrize("scale", [False, True])
def test_sparse_rows_are_centred_implicitly(device, solver, dtype, far, scale):
    X = documents(120, 90, dtype)
    X[:, 7] += dtype(far)
    X[:, 8] = 3
    model = PCA(3, scale=scale, svd_solver=solver, device=device).fit(sp.csr_array(X))
    Z = centred(X, scale)
    assert model.solver_ == solver
    assert_contract(model.singular_values_, Z, np.float32 if dtype is np.float32 else np.float64)
    assert_allclose(model.transform(sp.csc_array(X)), Z @ model.components_.T, atol=1e-4)
    assert_allclose(model.reconstruction_error(sp.csr_array(X)), model.reconstruction_error(X))


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e-25), (np.float32, 1e25), (np.float64, 1e200)])
def test_sparse_rows_of_extreme_scale(dtype, size):
    X = documents(120, 90, dtype)
    model = PCA(3, svd_solver="iterative").fit(sp.csr_array(X * dtype(size)))
    assert_contract(model.singular_values_ / size, centred(X), np.float32)


def test_solvers_that_need_dense_rows_refuse_sparse_ones():
    with pytest.raises(TypeError, match="would make sparse X dense"):
        PCA(2, svd_solver="full").fit(sp.eye_array(5))


def test_a_sparse_nan_is_named(device):
    X = documents(120, 90, np.float32)
    fitted, X[77, 5] = TruncatedSVD(device=device).fit(X), np.nan
    for method in (TruncatedSVD(algorithm="iterative", device=device).fit, fitted.fit, fitted.transform):
        with pytest.raises(ValueError, match="NaN at row 77, column 5"):
            method(sp.csr_array(X))


@pytest.mark.parametrize("estimator", [PCA, TruncatedSVD])
@pytest.mark.parametrize("shape", [(20_000, 10_000), (2_000, 50_000)])
def test_sparse_rows_are_never_made_dense(estimator, shape):
    weights = sp.diags_array(1 / np.arange(1, shape[1] + 1))
    X = (
        (sp.random_array(shape, density=1e-3, random_state=np.random.default_rng(0)) @ weights)
        .astype(np.float32)
        .tocsr()
    )
    before = X.copy()
    expected = estimator(3).fit(X).singular_values_
    scores, peak = traced(estimator(3).fit_transform, X)
    assert peak < shape[0] * shape[1] * 4 / 3
    assert_allclose(np.linalg.norm(scores, axis=0), expected, rtol=1e-4)
    assert_array_equal(X.data, before.data)


@given(seed=st.integers(0, 999), n=st.integers(4, 300), d=st.integers(3, 80), power=st.integers(-100, 100))
def test_order_scale_and_duplicates_leave_the_axes_alone(seed, n, d, power):
    X = with_spectrum(n, d, 2.0 ** -np.arange(min(n, d)), seed=seed)
    moved = np.random.default_rng(seed).permutation(np.r_[X, X]) * 10.0**power
    first, second, (_, s, Vt) = TruncatedSVD().fit(X), TruncatedSVD().fit(moved), svd(moved)
    for values, axes in (second.singular_values_, second.components_), (s[:2], Vt[:2]):
        assert_allclose(values, np.array([1, 0.5]) * np.sqrt(2) * 10.0**power, rtol=1e-9)
        assert_allclose(axes, first.components_, atol=1e-8)
