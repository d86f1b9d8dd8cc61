"""Rows on disk, on Dask or streamed to a small card give the models of rows in memory."""

import os
import signal

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

from gpu_unsup import PCA, PCR, PLSRegression, TotalLeastSquares, TruncatedSVD, svd
from tests.data.test_executors import CHUNKS, store  # noqa: F401
from tests.decomposition.reference import assert_contract, assert_same_model, centred, with_spectrum
from tests.extras import da
from tests.memory import traced

# Fixtures are imported by name.
# ruff: noqa: F811


def drifting(d, spectrum="decaying"):
    """1,000 rows whose blocks have different means, all far from 0."""
    return with_spectrum(1000, d, spectrum) + np.linspace(0, 0.1, 1000)[:, None] + 1e3


def targets(X):
    return X[:, :2] * 3 + 0.01 * np.random.default_rng(0).normal(size=(len(X), 2))


def assert_same_decompositions(stored, X, device="cpu", **options):
    for make in (
        lambda **more: PCA(3, scale=True, **options, **more),
        lambda **more: TruncatedSVD(1, **more),
    ):
        whole, model = make().fit(X), make(device=device).fit(stored)
        assert_same_model(model, whole, 1e-9)
        assert_allclose(np.asarray(model.transform(stored)), whole.transform(X), atol=1e-7)


def assert_same_regressions(stored, X, y, device="cpu"):
    shuffled = KFold(3, shuffle=True, random_state=0)
    for whole in (PCR("cv", cv=3), PLSRegression("cv", cv=shuffled), PLSRegression(3), TotalLeastSquares()):
        model = type(whole)(**whole.get_params() | {"device": device}).fit(stored, y)
        whole.fit(X, np.asarray(y))
        assert_allclose(model.coef_, whole.coef_, atol=1e-7)
        assert_allclose(np.asarray(model.predict(stored)), whole.predict(X), rtol=1e-10)
        if getattr(whole, "cv_errors_", None) is not None:
            assert_allclose(model.cv_errors_, whole.cv_errors_, rtol=1e-8)
    assert model.score(stored, y) == pytest.approx(whole.score(X, np.asarray(y)))


def test_blocks_give_the_decomposition_in_memory(device, store):
    X = drifting(6)
    stored = store(X)
    assert_same_decompositions(stored, X, device)
    model = PCA(2, device=device).partial_fit(stored)
    assert_allclose(np.asarray(model.reconstruction_error(stored)), model.reconstruction_error(X))
    assert model.score(stored) == pytest.approx(PCA(2).fit(X).score(X))
    assert_contract(svd(stored, device=device)[1], X, np.float64)


def test_blocks_give_the_regression_in_memory(device, store):
    X = drifting(6)
    X[:, 5] = X[:, 0]  # This takes a second pass.
    assert_same_regressions(store(X), X, targets(X), device)


def test_blocks_keep_small_components_beside_a_large_mean(store):
    X = with_spectrum(1000, 6, np.logspace(4, -4, 6)) + 1.7e9
    assert_contract(PCA().fit(store(X)).singular_values_, centred(X), np.float64)


def test_a_late_nan_is_named_and_leaves_no_model(store):
    X = drifting(6)
    y, fitted = targets(X), PCA(2).fit(X)
    X[987, 3] = np.nan
    stored = store(X)
    for model in (PCA(2), PLSRegression()):
        with pytest.raises(ValueError, match="NaN at row 987, column 3"):
            model.fit(stored, y)
        with pytest.raises(NotFittedError):
            model.transform(X[:5])
    with pytest.raises(ValueError, match="NaN at row 987, column 3"):
        np.asarray(fitted.transform(stored))


@pytest.mark.parametrize("kind", ["memmap", "hdf5"])
def test_rows_on_disk_are_not_loaded(tmp_path, kind):
    if kind == "memmap":
        X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (600_000, 64))
    else:
        X = h5py.File(tmp_path / "X.h5", "w").create_dataset("X", (600_000, 64), np.float32)
    X[:] = np.tile(with_spectrum(1000, 64, dtype=np.float32), (600, 1))
    y = np.array(X[:, 0])
    for model in (PCA(3), TruncatedSVD(3), PCR("cv"), PLSRegression(3)):
        _, peak = traced(model.fit, X, y)
        assert peak < 24 * len(X) + 64e6, model


@pytest.mark.card(memory=400_000)
def test_rows_stream_through_a_small_card(cuda, emulated, backend):
    X = np.tile(drifting(16), (4, 1))
    assert_same_decompositions(X, X, cuda)
    assert_same_regressions(X, X, targets(X), cuda)
    assert not emulated or X.nbytes > backend.runtime.card.memory_bytes


def test_workers_give_the_models_in_memory(on_cluster):
    X = drifting(110)
    lazy = da.from_array(X, chunks=(CHUNKS, -1))
    assert_same_decompositions(lazy, X, svd_solver="iterative")
    y = da.from_array(targets(X), chunks=300)
    assert_same_regressions(lazy[:, :5], X[:, :5], y)
    assert isinstance(PCA(2).fit_transform(lazy), da.Array)
    assert isinstance(PCR().fit(lazy, y[:, 0]).predict(lazy), da.Array)
    with pytest.raises(ValueError, match="y contains NaN at row 0"):
        PCR().fit(lazy, y * np.nan)


def test_sparse_chunks(on_cluster):
    X = with_spectrum(1000, 70)
    X[np.abs(X) < 0.01] = 0
    lazy = da.from_array(X, chunks=(300, -1)).map_blocks(sp.csr_matrix)
    for solver in ("auto", "iterative"):
        assert_same_model(PCA(2, svd_solver=solver).fit(lazy), PCA(2).fit(X), 1e-8)


def test_a_fit_survives_the_death_of_a_worker(on_cluster, tmp_path):
    X, marker, parent = drifting(6), tmp_path / "died", os.getpid()

    def die_once(chunk):
        if len(chunk) == 400 and os.getpid() != parent and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    lazy = da.from_array(X, chunks=(CHUNKS, -1))
    model = PCA(3).fit(lazy.map_blocks(die_once, meta=X[:0]))
    assert marker.exists()
    assert_array_equal(model.components_, PCA(3).fit(lazy).components_)
