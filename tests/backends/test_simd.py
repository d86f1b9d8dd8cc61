"""The SIMD facade, the tile and the row reader against NumPy, on whatever target Numba compiles for."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.simd import LANES
from gpu_unsup._backends.cpu.source import converted
from gpu_unsup._backends.cpu.tile import CHEBYSHEV, DOT, MANHATTAN, ROWS, SQUARE, pack, tile


def test_lanewise_operations_match_numpy():
    @njit
    def run(a, b, out, picked):
        x, y = simd.load(a, 0, LANES), simd.load(b, 0, LANES)
        simd.store(out, 0, (x + y) * 2 - 1 / y)
        simd.store(out, LANES, simd.where((x < y) | (x == 0), simd.sqrt(simd.absolute(x)), 7))
        simd.store(out, 2 * LANES, simd.minimum(x, y) - simd.maximum(x, 0))
        simd.store(out, 3 * LANES, simd.repeat(simd.evens(x) + simd.odds(y), 2))
        simd.store_some(out, 4 * LANES, simd.gather(a, LANES - 1 - simd.iota(LANES)), 3)
        count = simd.append(picked, 1, simd.iota(LANES), x > y)
        picks = simd.greatest(x), simd.tail(a, 2)[1]
        return simd.total(x), simd.least(x), x[2], simd.lowest_bit(simd.bits(x > y)), *picks, count

    a, b = np.random.default_rng(0).normal(size=(2, LANES)).astype(np.float32)
    out, picked = np.zeros((5, LANES), np.float32), np.zeros(2 * LANES, np.int32)
    *scalars, count = run(a, b, out, picked)
    expected = [
        (a + b) * 2 - 1 / b,
        np.where(a < b, np.sqrt(abs(a)), 7),
        np.minimum(a, b) - np.maximum(a, 0),
        np.repeat(a[::2] + b[1::2], 2),
        np.r_[a[:-4:-1], np.zeros(LANES - 3)],
    ]
    assert_allclose(out, expected, rtol=1e-6)
    assert_allclose(scalars, [a.sum(), a.min(), a[2], (a > b).argmax(), a.max(), a[3]], rtol=1e-5)
    assert_array_equal(picked[1:count], np.flatnonzero(a > b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_term_of_the_tile_matches_scipy(dtype):
    @njit
    def run(rows, panel, out):
        d, lanes = rows.shape[1], simd.lanes_of(panel)
        starts, size = simd.iota(ROWS) * d, ROWS * lanes
        simd.store(out, 0, tile(DOT, rows, starts, panel, 0, d * lanes, d, 3)[1])
        simd.store(out, size, tile(SQUARE, rows, starts, panel, 0, d * lanes, d, 2)[1])
        simd.store(out, 2 * size, tile(MANHATTAN, rows, starts, panel, d * lanes, 0, d, 1)[0])
        simd.store(out, 3 * size, tile(CHEBYSHEV, rows, starts, panel, d * lanes, 0, d, 1)[0])

    rng = np.random.default_rng(0)
    rows, points = rng.normal(size=(ROWS, 7)).astype(dtype), rng.normal(size=(53, 7)).astype(dtype)
    panel = pack(points, dtype, 3)
    lanes = panel.shape[2]
    out = np.empty((4, ROWS, lanes), dtype)
    run(rows, panel, out)
    block = points[lanes : 2 * lanes]
    expected = [rows @ block.T, *(cdist(rows, block, m) for m in ("sqeuclidean", "cityblock", "chebyshev"))]
    assert_allclose(out, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_rows_of_any_dtype_and_layout_are_read_exactly(dtype):
    X = np.random.default_rng(0).integers(-100, 100, size=(9, 37)).astype(dtype)
    for view in (X, np.asfortranarray(X), X[::-2, ::-3], X[:, 4:5], np.broadcast_to(X[0], (3, 37))):
        assert_array_equal(converted(view, 3, 0.5, np.float64), (view.astype(np.float64) - 3) * 0.5)


def test_every_float16_is_read_exactly():
    X = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    assert_array_equal(converted(X, 0, 1, np.float32), X.astype(np.float32))
