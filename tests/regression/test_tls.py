"""Total least squares, against the SVD of the joint columns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpu_unsup import PCA, TotalLeastSquares
from gpu_unsup.regression import tls
from tests.decomposition.reference import centred


def noisy(n, d, q, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X + 0.2 * rng.normal(size=(n, d)) + 3, X @ rng.normal(size=(d, q)) + 0.2 * rng.normal(size=(n, q))


def test_in_two_dimensions_it_is_the_first_principal_axis(device):
    X, y = noisy(100, 1, 1)
    model, pca = TotalLeastSquares(device=device).fit(X, y[:, 0]), PCA(1).fit(np.c_[X, y])
    assert model.coef_[0] == pytest.approx(pca.components_[0, 1] / pca.components_[0, 0])
    assert model.predict([pca.mean_[:1]])[0] == pytest.approx(pca.mean_[1])
    assert model.residual_ == pytest.approx(pca.reconstruction_error(np.c_[X, y]).sum())


@given(seed=st.integers(0, 999), d=st.integers(1, 8), q=st.integers(1, 3), power=st.integers(-100, 100))
def test_it_is_normal_to_the_last_axes_in_any_order_and_unit(seed, d, q, power):
    X, y = noisy(60, d, q, seed)
    normals = np.linalg.svd(centred(np.c_[X, y]))[2][d:]
    order = np.random.default_rng(seed).permutation(120) % 60
    model = TotalLeastSquares().fit((X[order] + 7) * 10.0**power, (y[order] - 4) * 10.0**power)
    assert_allclose(model.coef_, -np.linalg.solve(normals[:, d:], normals[:, :d]), atol=1e-10)


def test_constant_and_repeated_columns_share_the_least_norm(device):
    X, y = noisy(100, 2, 1)
    first, second = TotalLeastSquares().fit(X * [np.sqrt(2), 1], y[:, 0]).coef_ / [np.sqrt(2), 1]
    model = TotalLeastSquares(device=device).fit(np.c_[X, X[:, 0], np.full(100, 0.1)], y[:, 0])
    assert_allclose(model.coef_, [first, second, first, 0], atol=1e-12)


@pytest.mark.parametrize("shape", [(10, 200, 2), (5, 4, 1), (2, 1, 3)])
@pytest.mark.parametrize("copies", [1, 2])
def test_wide_data_is_fitted_exactly_with_the_least_norm(device, shape, copies):
    X, y = (np.tile(table, (copies, 1)) for table in noisy(*shape))
    model = TotalLeastSquares(device=device).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-10)
    assert_allclose(model.coef_.T, np.linalg.lstsq(centred(X), centred(y), rcond=1e-10)[0], atol=1e-10)
    assert model.residual_ < 1e-20


@pytest.mark.parametrize("shape", [(60, 4, 1), (60, 4, 3), (7, 4, 3)])
def test_the_rank_work_changes_nothing_at_full_rank(monkeypatch, shape):
    X, y = noisy(*shape)
    direct = TotalLeastSquares().fit(X, y)
    monkeypatch.setattr(tls, "_CLEAR", 1)
    careful = TotalLeastSquares().fit(X, y)
    least = np.linalg.svd(centred(np.c_[X, y]), compute_uv=False)[4:]
    assert_allclose(careful.coef_, direct.coef_, atol=1e-11)
    assert_allclose([careful.residual_, direct.residual_], least @ least)


@pytest.mark.parametrize("offset", [0, 1000])
def test_float32_columns_that_cancel_to_their_rounding_are_not_fitted(offset):
    X, y = noisy(100, 2, 1)
    X = np.c_[X, X.sum(axis=1)] + offset
    expected = TotalLeastSquares().fit(X, y).coef_
    assert_allclose(TotalLeastSquares().fit(X.astype(np.float32), y).coef_, expected, atol=1e-4)


def test_constant_data_predicts_the_mean():
    X, y = noisy(20, 2, 1)
    assert_allclose(TotalLeastSquares().fit(np.ones_like(X), y).predict(X), y.mean())
    assert_allclose(TotalLeastSquares().fit(X, np.ones_like(y)).predict(X), 1)


def test_a_steep_line_is_fitted_and_a_vertical_one_refused():
    x = np.arange(9.0)
    assert TotalLeastSquares().fit(x[:, None] * 1e-15, x).coef_[0] == pytest.approx(1e15)
    with pytest.raises(ValueError, match="the closest fit is vertical"):
        TotalLeastSquares().fit([[-1], [1], [-1], [1]], [-5, -5, 5, 5])
