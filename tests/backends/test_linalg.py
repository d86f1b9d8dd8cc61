"""Each backend's products against NumPy's in float64, on shapes that end inside every kind of tile."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup._backends.cpu import pool
from gpu_unsup._backends.cpu.linalg import ops as cpu_ops
from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Block
from gpu_unsup._backends.protocol.linalg import Frame
from tests.decomposition.reference import SPECTRA, assert_contract, assert_orthonormal, centred, with_spectrum

SHAPES = [(16_387, 1), (16_387, 3), (1203, 47), (530, 132), (97, 257)]


def case(n, d, dtype, q=0):
    rng = np.random.default_rng(d)
    table = (rng.normal(size=(n, d + q)) + 100).astype(dtype)
    frame = Frame(np.full(d + q, 100.0), 0.1 * rng.normal(size=d + q), rng.uniform(0.5, 2, d + q))
    return table, frame, (table - frame.origin - frame.offset) * frame.factor


def assert_gram(backend, block, frame, Z, dtype):
    sums, products = backend.linalg.gram(block, frame, dtype)
    rounding = backend.linalg.GRAM_ROUNDING if dtype == np.float32 else 1e-13
    norms, centred = np.linalg.norm(Z, axis=0), Z - Z.mean(axis=0)
    assert (np.abs(products - centred.T @ centred) <= rounding * np.outer(norms, norms)).all()
    assert (np.abs(sums - Z.sum(axis=0)) <= rounding * norms * np.sqrt(len(Z))).all()
    assert_array_equal(products, products.T)


@pytest.mark.parametrize(("n", "d"), SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_products(device, backend, n, d, dtype):
    X, frame, Z = case(n, d, dtype)
    block, ops = Block(backend, backend.asarray(X)), backend.linalg
    tolerance = 1000 * np.finfo(dtype).eps
    assert_gram(backend, block, frame, Z, dtype)
    assert_allclose(ops.column_sums(block, frame), [Z.sum(axis=0), (Z * Z).sum(axis=0)], rtol=1e-9)
    weights = np.random.default_rng(0).normal(size=(d, 51)) / np.sqrt(d)
    out = backend.xp.empty((n, 51), dtype)
    assert ops.project(block, frame, weights, dtype, out)
    assert_allclose(backend.to_host(out), Z @ weights, rtol=0, atol=tolerance)
    assert_allclose(ops.cross(block, frame, out, dtype) / n, Z.T @ Z @ weights / n, rtol=0, atol=tolerance)
    axes = np.linalg.qr(weights)[0].T[: d // 2]
    T, scaling = Z @ axes.T, np.arange(1.0, len(axes) + 2)
    expected = T**2 @ scaling[:-1] + ((Z - T @ axes) ** 2).sum(axis=1) * scaling[-1]
    assert_allclose(backend.to_host(ops.distances(block, frame, axes, scaling)), expected, atol=1e-12)
    ops.project(block, frame, np.eye(d)[::-1], dtype, block.X, np.ones(d))
    assert_allclose(backend.to_host(block.X), Z[:, ::-1] + 1, rtol=0, atol=tolerance)
    block.X[n - 1, 0] = np.inf
    with np.errstate(all="ignore"):
        assert not ops.project(block, frame, np.eye(d), dtype, block.X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_fortran_ordered_rows(dtype):
    X, frame, Z = case(300, 811, dtype)
    block, out = Block(CPU, np.asfortranarray(X)), np.empty((300, 3))
    assert_gram(CPU, block, frame, Z, dtype)
    CPU.linalg.project(block, frame, Z[:3].T, np.float64, out)
    assert_allclose(out, Z @ Z[:3].T, atol=1e-10)
    assert_allclose(CPU.linalg.distances(block, frame, np.eye(811)[:1], np.ones(2)), (Z * Z).sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int16])
@pytest.mark.parametrize("view", [np.s_[:, 1:41], np.s_[::-2, ::3], np.s_[:, 4:44]])
def test_products_of_strided_rows(device, backend, dtype, view):
    X, frame, Z = case(2000, 60, dtype)
    assert_gram(
        backend, Block(backend, backend.asarray(X)[view]), frame.columns(view[1]), Z[view], np.float32
    )


@pytest.mark.parametrize("d", [23, 24, 45])
def test_targets_are_read_after_the_columns(device, backend, d):
    table, frame, Z = case(900, d, np.float64, q=3)
    block = Block(backend, backend.asarray(table[:, :d]), 0, {"y": backend.asarray(table[:, d:].copy())})
    assert_gram(backend, block, frame, Z, np.float64)
    assert_allclose(backend.linalg.column_sums(block, frame), [Z.sum(axis=0), (Z * Z).sum(axis=0)], rtol=1e-9)
    assert_allclose(backend.to_host(backend.linalg.standardize(block, frame, np.float64)), Z, atol=1e-14)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_sharing_among_threads_covers_everything_once(monkeypatch, threads):
    monkeypatch.setattr(pool, "n_threads", lambda: threads)
    monkeypatch.setattr(cpu_ops, "_ROUND_WORK", 2e7)
    monkeypatch.setattr(cpu_ops, "_PARTS_BYTES", 14_000_000)
    X, frame, Z = case(1100, 801, np.float32)
    assert_gram(CPU, Block(CPU, X), frame, Z, np.float32)
    out = np.empty((1100, 5))
    CPU.linalg.project(Block(CPU, X), frame, Z[:5].T, np.float64, out)
    assert_allclose(out, Z @ Z[:5].T, atol=1e-10)
    assert_allclose(CPU.linalg.cross(Block(CPU, X), frame, out, np.float64), Z.T @ out, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [1, 19])
def test_sparse_products(device, backend, dtype, k):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(41, 1100)) * (rng.random((41, 1100)) < np.linspace(0, 1, 41)[:, None])).astype(
        dtype
    )
    there, ops, tolerance = backend.asarray(sp.csr_array(X)), backend.linalg, 1000 * np.finfo(dtype).eps
    for matrix, transposed in ((X, False), (X.T, True)):
        table = rng.normal(size=(matrix.shape[1], k)).astype(dtype)
        found = backend.to_host(ops.sparse_product(there, backend.asarray(table), transposed))
        assert_allclose(found, matrix.astype(np.float64) @ table, rtol=0, atol=tolerance)
    frame = Frame(*rng.normal(size=(3, 1100)))
    Z = (X - frame.origin - frame.offset) * frame.factor
    assert_allclose(ops.column_sums(Block(backend, there), frame), [Z.sum(axis=0), (Z * Z).sum(axis=0)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d", "k"), [(2003, 10, 3), (203, 1601, 50), (29, 3, 801), (96, 770, 1)])
@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::-1, 1:]])
def test_uncentred_rows_are_projected_where_they_lie(dtype, n, d, k, view):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).astype(dtype)[view]
    weights, bias = rng.normal(size=(X.shape[1], k)) / np.sqrt(d), rng.normal(size=k)
    room = np.full((n + 1, k), 7, dtype)
    model = Block(CPU, X), Frame.identity(X.shape[1]), weights, dtype, room[:n], bias
    assert CPU.linalg.project(*model)
    assert_allclose(room[:n], X @ weights + bias, rtol=0, atol=1000 * np.finfo(dtype).eps)
    assert_array_equal(room[n], 7)
    X[n // 2, 0] = np.nan
    assert not CPU.linalg.project(*model)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize(("n", "d", "k"), [(3, 6001, 3), (67, 259, 2), (301, 4101, 1)])
@pytest.mark.parametrize("step", [1, -1])
def test_wide_rows_are_projected_on_a_few_vectors(dtype, n, d, k, step):
    X, frame, Z = case(n, d, dtype)
    X = X[::step, ::step].copy()[::step, ::step]
    weights, bias = np.random.default_rng(0).normal(size=(d, k)), np.arange(1.0, k + 1)
    out = np.empty((n, k))
    assert CPU.linalg.project(Block(CPU, X), frame, weights, np.float64, out, bias)
    assert_allclose(out, Z @ weights + bias, rtol=0, atol=1e-11)
    X = X.astype(float)
    X[-1, -1], weights[-1] = np.inf, 0
    assert not CPU.linalg.project(Block(CPU, X), frame, weights, np.float64, out, bias)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("origin", [0, 127, 0.3, 900])
def test_products_of_bytes_keep_float64_precision(dtype, origin):
    limits = np.iinfo(dtype)
    X = np.random.default_rng(0).choice([limits.min, limits.max], (1000, 40), p=[0.1, 0.9]).astype(dtype)
    X[:, ::2] = ~X[:, ::2]
    frame = Frame.identity(40)._replace(origin=np.full(40, float(origin)))
    assert_gram(CPU, Block(CPU, X), frame, X - frame.origin, np.float64)


AWKWARD = {
    **{name: lambda n, d, rng, name=name: with_spectrum(n, d, name, seed=rng) for name in SPECTRA},
    "shift": lambda n, d, rng: np.eye(n, d, 1) + 1e-20 * np.eye(n, d),
    "mostly zeros": lambda n, d, rng: 1.0 * (rng.random((n, d)) < 0.1),
    "graded columns": lambda n, d, rng: rng.normal(size=(n, d)) * np.logspace(-100, 100, d),
    "graded rows": lambda n, d, rng: rng.normal(size=(n, d)) * np.logspace(-20, 20, n)[:, None],
}
MATRICES = st.builds(
    lambda kind, n, d, seed, power: AWKWARD[kind](n, d, np.random.default_rng(seed)) * 10.0**power,
    *(st.sampled_from(list(AWKWARD)), st.integers(1, 90), st.integers(1, 90)),
    *(st.integers(0, 999), st.integers(-180, 180)),
)


@given(MATRICES)
def test_the_svd_of_a_small_matrix(X):
    U, s, Vt = CPU.linalg.svd(X, np.float64)
    assert_contract(s, X, np.float64)
    assert_orthonormal(U.T, 2e-14)
    assert_orthonormal(Vt, 2e-14)
    assert np.abs(U * s @ Vt - X).max() <= 1e-14 * s[0]
    assert_array_equal(CPU.linalg.svd(X, np.float64, False)[2], Vt)


@given(MATRICES)
def test_the_root_of_a_few_rows(X):
    X[:, 0] = X[0, -1]
    mean, R = CPU.linalg.root(X[:, :-1], X[:, -1:], True)
    Z, sizes = centred(X), np.abs(X).max(axis=0) + 1e-300
    assert_array_equal(R[:, 0], 0)
    assert_allclose((mean.origin + mean.offset) / sizes, (X / sizes).mean(axis=0), atol=1e-15)
    assert_allclose((R / sizes).T @ (R / sizes), (Z / sizes).T @ (Z / sizes), atol=1e-13)
    assert_allclose(CPU.linalg.norms(R) / sizes, np.linalg.norm(Z / sizes, axis=0), atol=1e-14)


def test_long_sums_of_equal_terms_leave_no_false_direction():
    s = CPU.linalg.svd(np.tile([0.1, 0.7, 1.3], (30_000, 1)), np.float64)[1]
    assert s[1] < 2 * np.finfo(float).eps * s[0]


@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_factorisations_decline_what_is_not_finite(device, backend, size, value):
    X = np.eye(size)
    X[1, 2] = value
    assert backend.linalg.svd(backend.asarray(X), np.float64) is None
    assert CPU.linalg.root(X, None, True) is None


@pytest.mark.parametrize("spectrum", [*SPECTRA, np.repeat([3.0, 2, 1], [7, 20, 123])])
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("k", [1, 19])
def test_a_few_eigenpairs(spectrum, rotated, k):
    X = with_spectrum(150, 150, spectrum)
    values = np.linalg.svd(X, compute_uv=False) ** 2
    matrix = X.T @ X if rotated else np.diag(values[::-1])
    found, vectors = CPU.linalg.eigh(matrix, k)
    assert_allclose(found, values[:k], rtol=0, atol=1e-14 * values[0])
    assert_orthonormal(vectors.T, 2e-14)
    assert_allclose(matrix @ vectors, vectors * found, rtol=0, atol=1e-14 * values[0])
