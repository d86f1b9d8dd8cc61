"""``linkage`` as a caller meets it: SciPy's options and tools, the forms of input, and the errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from gpu_unsup import linkage
from tests.cluster.trees import METHODS, assert_same_tree, blobs


def test_every_form_of_input_gives_the_same_tree(tmp_path):
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    X = np.random.default_rng(0).integers(200, size=(50, 6)).astype(np.float64)
    np.save(tmp_path / "rows.npy", X)
    forms = [X.astype(dtype) for dtype in (np.uint8, np.int64, np.float16, np.float32, ">f8")]
    forms += [np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X.tolist(), pd.DataFrame(X), pl.DataFrame(X)]
    before, expected = X.copy(), linkage(X, "ward")
    for form in [*forms, np.load(tmp_path / "rows.npy", mmap_mode="r")]:
        np.testing.assert_array_equal(linkage(form, "ward"), expected)
    np.testing.assert_array_equal(X, before)
    for y in ([1, 4, 2], np.array([1, 4, 2], np.float32), pd.Series([1, 4, 2]), pl.Series([1, 4, 2])):
        np.testing.assert_array_equal(linkage(y, "complete"), [[0, 1, 1, 2], [2, 3, 4, 3]])


@pytest.mark.parametrize("method", METHODS)
def test_scipy_can_use_the_matrix(method):
    X = blobs(60, 3)
    ours, theirs = linkage(X, method), hierarchy.linkage(X, method)
    assert hierarchy.dendrogram(ours, no_plot=True)["leaves"] == hierarchy.leaves_list(theirs).tolist()
    np.testing.assert_array_equal(*(hierarchy.fcluster(Z, 4, "maxclust") for Z in (ours, theirs)))


def test_optimal_ordering_is_scipys(device):
    X = blobs(40, 3)
    expected = hierarchy.linkage(X, "average", "cityblock", optimal_ordering=True)
    assert_same_tree(linkage(X, "average", "cityblock", True, device=device), expected)
    assert_same_tree(linkage(pdist(X, "cityblock"), "average", optimal_ordering=True), expected)


@given(st.integers(0, 2**31), st.integers(2, 60), st.sampled_from(METHODS), st.integers(-900, 900))
def test_optimal_ordering_is_scipys_at_any_scale(seed, n, method, exponent):
    X, factor = blobs(n, 3, seed), 2.0**exponent
    expected = hierarchy.linkage(X, method, optimal_ordering=True) * [1, 1, factor, 1]
    assert_same_tree(linkage(X * factor, method, optimal_ordering=True), expected)
    assert_same_tree(linkage(pdist(X) * factor, method, optimal_ordering=True), expected)


def test_verbose_shows_progress(capsys):
    linkage(blobs(40, 3), "ward", verbose=True)
    assert "100%" in capsys.readouterr().err


def test_a_square_matrix_of_distances_gets_scipys_warning():
    with pytest.warns(hierarchy.ClusterWarning, match="squareform"):
        linkage(squareform(pdist(blobs(9, 2))))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.eye(3), {"method": "ward", "metric": "cosine"}, "'ward' linkage is defined for Euclidean"),
        (np.eye(3), {"method": "median", "metric": "l1"}, "'median' linkage is defined for Euclidean"),
        (np.eye(3), {"method": "mean"}, "method='mean' is not supported"),
        (np.eye(3), {"metric": "jaccard"}, "metric='jaccard' is not supported"),
        (np.ones(4), {}, "its length is 4: 3 rows have 3, and 4 have 6"),
        ([], {}, "empty"),
        ([[1, 2]], {}, "at least 2 rows"),
        (np.ones((2, 2, 2)), {}, "must be 2-D"),
        ([1, -2, 3], {}, "negative, but y has -2.0 at position 1"),
        ([1, 2, np.nan], {}, "NaN at position 2"),
        ([[1, 2], [np.inf, 0]], {}, "infinity at row 1, column 0"),
        ([[1, 2], [3, -np.inf]], {"metric": "cosine"}, "infinity at row 1, column 1"),
        ([[1, 2], [np.nan, 0]], {"metric": "cosine"}, "NaN at row 1, column 0"),
        ([[1, 2], [np.inf, np.inf]], {"metric": "correlation"}, "infinity at row 1, column 0"),
        ([[1, 2], [0, 0]], {"metric": "cosine"}, "Row 1 of y is all zeros"),
        ([[1e200], [0]], {"metric": "sqeuclidean"}, "overflow float64"),
        ([[1], [2], [4], [1e308]], {}, "range from 1 to 1e.308"),
        ([1, 1e308, 1e308], {"method": "ward"}, "range from 1 to 1e.308"),
    ],
)
def test_bad_input_is_named(device, y, options, message):
    with pytest.raises(ValueError, match=message):
        linkage(y, device=device, **options)


def test_lazy_distances_need_a_known_length():
    y = pytest.importorskip("dask.array").from_array(np.array([1.0, 4, 2]), chunks=2)
    np.testing.assert_array_equal(linkage(y), [[0, 1, 1, 2], [2, 3, 2, 3]])
    with pytest.raises(ValueError, match="length of y is unknown"):
        linkage(y[y > 0])


class Unreadable:
    """An array on disk that is far too large, and fails the test if it is read."""

    dtype, chunks = np.dtype(np.float32), (1000, 64)

    def __init__(self, *shape):
        self.shape = shape

    def __getitem__(self, _):
        pytest.fail("The data was read.")


@pytest.mark.parametrize("shape", [(10**11, 64), (10**7 * (10**7 - 1) // 2,)])
def test_data_that_cannot_fit_is_refused_before_it_is_read(device, shape):
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        linkage(Unreadable(*shape), "average", device=device)
