"""The accuracy contract on every solver, and the inputs on which other libraries break it."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import PCA, TruncatedSVD
from gpu_unsup.decomposition import solvers
from tests.decomposition.reference import SPECTRA, assert_contract, assert_orthonormal, centred, with_spectrum

SOLVERS = ["covariance_eigh", "dual", "iterative", "full"]
DTYPES = [np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(520, 130), (40, 400)])
def test_every_solver_meets_the_contract(device, emulated, shape, spectrum, dtype):
    X = with_spectrum(*shape, spectrum, dtype)
    for solver in SOLVERS:
        for k in [8] if emulated else [8, None]:
            model = PCA(k, svd_solver=solver, device=device).fit(X)
            assert_contract(model.singular_values_, centred(X), dtype)
            assert_orthonormal(model.components_, 100 * np.finfo(dtype).eps)
            assert solver != "iterative" or k is None or model.solver_ == solver


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1.7e9)])
def test_a_large_mean_costs_no_digits(device, solver, dtype, offset):
    X = (with_spectrum(600, 120) * 10 + offset).astype(dtype)
    model = PCA(3, svd_solver=solver, device=device).fit(X)
    assert_contract(model.singular_values_, centred(X), dtype)
    assert_allclose(model.transform(X), centred(X) @ model.components_.T, atol=1e-5)


def test_covariance_with_a_mean(device):
    X = (np.random.default_rng(0).normal(size=(2000, 3)) * [3, 2, 1] + 1e4).astype(np.float32)
    assert_allclose(PCA(device=device).fit(X).explained_variance_, [9.157, 3.835, 0.995], atol=1e-3)


@pytest.mark.parametrize("n", [500, 20_000])
def test_wide_spectrum(device, n):
    X = with_spectrum(n, 4, np.array([1, 1e-3, 1e-6, 1e-9]))
    model = PCA(whiten=True, device=device).fit(X)
    assert_contract(model.singular_values_, centred(X), np.float64)
    assert_allclose(np.cov(model.transform(X).T), np.eye(4), atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1e20), (np.float32, 1e-25), (np.float64, 1e200), (np.float64, 1e-200)]
)
def test_extreme_scales_change_nothing(device, solver, dtype, size):
    X = with_spectrum(560, 120)
    expected = PCA(3).fit(X)
    model = PCA(3, svd_solver=solver, whiten=True, device=device)
    scores = model.fit_transform((X * size).astype(dtype))
    assert_allclose(model.singular_values_ / size, expected.singular_values_, rtol=1e-5)
    assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_, rtol=1e-5)
    assert_allclose(scores, expected.set_params(whiten=True).transform(X), atol=2e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 28), (np.float64, 250)])
def test_scaling_copes_with_columns_of_any_size(device, solver, dtype, reach):
    X = (with_spectrum(560, 120) * np.logspace(-reach, reach, 120)).astype(dtype)
    X[:, 5], X[:, 6] = 0.1, 0
    model = PCA(3, scale=True, svd_solver=solver, device=device).fit(X)
    assert_contract(model.singular_values_, centred(X, scale=True), dtype)
    assert_array_equal(model.scale_[5:7], 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("wanted", [2, 0.9, "mle"])
def test_constant_data_gives_zeros(device, solver, wanted):
    X = np.full((130, 110), 0.1)
    model = PCA(wanted, scale=True, whiten=True, svd_solver=solver, device=device).fit(X)
    for zeros in (model.explained_variance_, model.explained_variance_ratio_, model.transform(X)):
        assert_array_equal(zeros, 0)
    assert model.noise_variance_ == 0
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("dtype", DTYPES)
def test_whitening_silences_a_repeated_or_constant_column(device, dtype):
    X = np.random.default_rng(0).normal(size=(300, 2)).astype(dtype)
    X = np.c_[X, X[:, 0], np.full(300, 3, dtype)]
    scores = PCA(whiten=True, device=device).fit_transform(X)
    assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tied_loadings_keep_one_sign(device, dtype):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(100, 2)) @ [[1, 0.6], [0, 0.8]]
    X = np.r_[a, -a[:, ::-1]].astype(dtype)
    for solver in SOLVERS * 4:
        model = PCA(svd_solver=solver, device=device).fit(rng.permutation(X))
        assert_allclose(model.components_ * np.sqrt(2), [[1, 1], [1, -1]], rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_iteration_finds_every_copy_of_a_repeated_value(dtype):
    X = with_spectrum(300, 300, np.r_[np.ones(36), np.linspace(0.5, 0.1, 264)], dtype)
    model = TruncatedSVD(40, algorithm="iterative").fit(X)
    assert model.solver_ == "iterative"
    assert_contract(model.singular_values_, X, dtype)


def test_the_iteration_restarts_and_gives_way_when_a_direct_route_is_cheaper(monkeypatch):
    X = with_spectrum(500, 400, "flat", np.float32)
    monkeypatch.setattr(solvers.lanczos, "_GROWTH", 0)
    restarted = PCA(5, svd_solver="iterative").fit(X)
    monkeypatch.setattr(solvers, "_affordable_passes", lambda rows, k, block: 14)
    abandoned = PCA(5).fit(X)
    assert (restarted.solver_, abandoned.solver_) == ("iterative", "covariance_eigh")
    for model in (restarted, abandoned):
        assert_contract(model.singular_values_, centred(X), np.float32)


@pytest.mark.parametrize(
    ("share", "solver"), [(0.5, "iterative"), (0.6, "iterative"), (0.99, "covariance_eigh")]
)
def test_a_share_is_sought_by_iterating_while_there_is_room(share, solver):
    X = with_spectrum(600, 500)
    model, expected = PCA(share, svd_solver="iterative").fit(X), PCA(share, svd_solver="full").fit(X)
    assert (model.solver_, model.n_components_) == (solver, expected.n_components_)
    assert model.noise_variance_ == pytest.approx(expected.noise_variance_)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_iterating_on_a_large_covariance_matrix(monkeypatch, dtype, spectrum):
    monkeypatch.setattr(solvers, "_ITERATE_FROM", {4: 0, 8: 0})
    X = with_spectrum(500, 300, spectrum, dtype)
    assert_contract(PCA(20, svd_solver="covariance_eigh").fit(X).singular_values_, centred(X), dtype)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "noise"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_faint_noise_is_measured_and_not_lost_in_a_difference(solver, dtype, noise):
    X = with_spectrum(600, 150, np.r_[3, 2, 1, np.full(147, noise)], dtype)
    expected = np.mean(np.linalg.svd(centred(X), compute_uv=False)[3:] ** 2) / 599
    assert PCA(3, svd_solver=solver).fit(X).noise_variance_ == pytest.approx(expected, rel=1e-2, abs=0)


def test_long_sums_and_repeating_values_do_not_drift(device, emulated):
    n = 20_000 if emulated else 1_000_000
    pattern = np.random.default_rng(0).normal(size=(16, 12)).astype(np.float32) + np.float32(0.1)
    model = PCA(4, ddof=0, device=device).fit(np.tile(pattern, (n // 16, 1)))
    assert_contract(model.singular_values_ / np.sqrt(n // 16), centred(pattern), np.float32)
    assert_allclose(model.mean_, pattern.mean(axis=0, dtype=np.float64), atol=1e-5)


def test_a_sample_that_misjudges_the_mean_does_no_harm():
    X = np.random.default_rng(0).normal(size=(64_000, 16)).astype(np.float32)
    X[::1000, 0] += 1e6  # Exactly the rows that the first guess is taken from.
    assert_contract(PCA().fit(X).singular_values_, centred(X), np.float32)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_scores_keep_the_digits_that_a_huge_mean_leaves(device, form):
    X = np.random.default_rng(0).integers(0, [9, 6, 3], size=(301, 3)) + np.array([2**50, 0, 2**45])
    model = PCA(device=device).fit(form(X * 1.0))
    assert_allclose(model.transform(form(X * 1.0)), centred(X) @ model.components_.T, atol=1e-12)
    uncentred = TruncatedSVD(1, device=device).fit(form(X * 1.0))
    assert_allclose(uncentred.explained_variance_, np.var(centred(X) @ uncentred.components_[0]))


def test_a_column_that_varies_in_its_last_bit_is_whitened(device):
    X = (np.random.default_rng(0).integers(0, [9, 2], size=(300, 2)) + np.array([0, 16e6])).astype(np.float32)
    assert_allclose(PCA(whiten=True, device=device).fit_transform(X).std(axis=0, ddof=1), 1, rtol=1e-5)


def test_an_outlier_among_sparse_float32_rows_leaves_no_false_components():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 600)) + 1e3 * rng.normal(size=600)
    X[0] += 6e7
    X = X.astype(np.float32)
    model = PCA(10, svd_solver="iterative").fit(sp.csr_array(X))
    assert_contract(model.singular_values_, centred(X), np.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(300, 6), (60, 60), (12, 200)])
def test_a_few_rows_meet_the_contract(shape, spectrum, dtype):
    X = with_spectrum(*shape, spectrum, dtype) + dtype(3)
    assert_contract(PCA().fit(X).singular_values_, centred(X), dtype)
    assert_contract(TruncatedSVD(min(shape)).fit(X).singular_values_, X, dtype)


def test_a_few_rows_near_overflow_are_measured_in_passes():
    X = with_spectrum(200, 3)
    assert_allclose(PCA().fit(X * 1e307).singular_values_, PCA().fit(X).singular_values_ * 1e307)


def test_a_few_faint_scores_among_many_keep_their_digits():
    X = with_spectrum(400, 120, np.r_[np.linspace(1, 0.5, 117), 1e-5, 5e-6, 2e-6], np.float32)
    model = PCA(whiten=True).fit(X)
    expected = centred(X) @ model.components_.T / np.sqrt(model.explained_variance_)
    assert_allclose(model.transform(X), expected, atol=2e-5)


@pytest.mark.parametrize("noise", [0.3, 1e-9])
@pytest.mark.parametrize("scale", [False, True])
def test_partial_fit_finds_few_components_of_many_columns(noise, scale):
    X = with_spectrum(500, 150, np.r_[3, 2, 1, np.full(147, noise)]) + 5
    model = PCA(3, scale=scale)
    for end in (100, 200, 500):
        model.partial_fit(X[getattr(model, "n_samples_", 0) : end])
        Z = centred(X[:end], scale)
        assert_contract(model.singular_values_, Z, np.float64)
        expected = np.mean(np.linalg.svd(Z, compute_uv=False)[3:] ** 2) / (end - 1)
        assert model.noise_variance_ == pytest.approx(expected, rel=1e-4, abs=0)
