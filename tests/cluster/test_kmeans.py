"""KMeans against a float64 reference, on every backend."""

import pickle
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpu_unsup import KMeans
from gpu_unsup._backends.dispatch import CPU
from tests.cluster.kmeans_reference import assert_consistent, blobs, lloyd, squares, unit_rows
from tests.extras import pl

pytestmark = pytest.mark.screens


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (333, 1, 5), (1031, 3, 17), (517, 17, 33), (901, 130, 70), (4500, 2, 900)]
)
def test_a_given_start_is_plain_lloyd(device, emulated, dtype, n, d, k):
    n, k = (n // 9, k // 9) if emulated and k > 100 else (n, k)
    X = blobs(n, d, 6, dtype)
    model = KMeans(k, init=X[:k], max_iter=4, tol=0, device=device).fit(X)
    assert model.cluster_centers_.dtype == dtype
    assert model.device_.startswith(device)
    assert_allclose(model.cluster_centers_, lloyd(X, X[:k], 4), rtol=np.finfo(dtype).eps, atol=1e-13)
    assert_consistent(model, X)
    assert_array_equal(model.predict(X), model.labels_)


def test_group_bounds_hold_over_a_long_run():
    X = blobs(6000, 120, 9, np.float32)
    model = KMeans(100, init=X[:100], tol=0, device="cpu").fit(X)
    assert 10 < model.n_iter_ < 300
    assert_allclose(model.cluster_centers_, lloyd(X, X[:100], model.n_iter_), rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_stopping_matches_scikit_learn(device, tol):
    X = blobs(900, 4, 3)
    ours = KMeans(6, init=X[:6], tol=tol, device=device).fit(X)
    theirs = sklearn.cluster.KMeans(6, init=X[:6], n_init=1, tol=tol).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)


def test_converged_float32_centres_are_their_rows_means(device):
    X = (np.random.default_rng(0).normal(size=(1500, 2)) * 0.02 + 1e4).astype(np.float32)
    model = KMeans(7, init=X[:7], tol=0, device=device).fit(X)
    means = [X[model.labels_ == j].mean(0, dtype=np.float64) for j in range(7)]
    assert_array_equal(model.cluster_centers_, np.float32(means))
    assert_consistent(model, X)


def test_weights_act_as_repeats(device):
    X, counts = blobs(300, 5, 4), np.random.default_rng(1).integers(0, 4, 300)
    weighted = KMeans(4, init=X[:4], device=device).fit(X, sample_weight=counts)
    repeated = KMeans(4, init=X[:4], device=device).fit(np.repeat(X, counts, axis=0))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, rtol=1e-14)
    assert_allclose(weighted.inertia_, repeated.inertia_, rtol=1e-12)
    assert_allclose(weighted.score(X, sample_weight=counts), -weighted.inertia_, rtol=1e-12)


def test_cosine_is_lloyd_on_the_sphere(device):
    X = blobs(400, 9, 5) * np.random.default_rng(0).lognormal(0, 5, (400, 1))
    model = KMeans(5, init=X[:5], max_iter=5, tol=0, metric="cosine", device=device).fit(X)
    assert_allclose(model.cluster_centers_, lloyd(X, X[:5], 5, spherical=True), atol=1e-13)
    assert_consistent(model, unit_rows(X))
    assert_allclose(model.transform(X) ** 2, squares(unit_rows(X), model.cluster_centers_), rtol=1e-9)


def test_transform_gives_distances_to_the_centres(device):
    X = blobs(200, 6, 3, np.float32) + 1000
    model = KMeans(3, init=X[:3], device=device).fit(X)
    assert model.transform(X).dtype == np.float32
    assert_allclose(model.transform(X), np.sqrt(squares(X, model.cluster_centers_)), rtol=1e-5)


@pytest.mark.card(memory=2**20)
def test_a_transform_larger_than_the_card_reaches_the_host(cuda):
    X = blobs(3000, 2, 3)
    model = KMeans(60, init=X[:60], max_iter=1, device="cpu").fit(X).set_params(device=cuda)
    assert_allclose(model.transform(X) ** 2, squares(X, model.cluster_centers_), rtol=1e-9)


def test_empty_clusters_are_refilled(device):
    X = blobs(300, 2, 4)
    model = KMeans(5, init=np.r_[X[:2], np.full((3, 2), 1e6)], device=device).fit(X)
    assert np.bincount(model.labels_, minlength=5).all()
    assert_consistent(model, X)


def test_ties_go_to_the_lowest_index(device):
    grid = np.array([[x, y] for x in range(9) for y in range(9)], np.float32)
    centers = grid[[80, 0, 8, 72, 40]]
    model = KMeans(5, init=centers, device=device).fit(centers)
    assert_array_equal(model.predict(grid), squares(grid, centers).argmin(1))


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fewer_distinct_rows_than_clusters_warns(device, init, metric):
    X = np.tile(np.float32([[0.1, 7], [0.3, -2], [5, 5]]), (20, 1))
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMeans(5, init=init, n_init=1, metric=metric, random_state=0, device=device).fit(X)
    assert model.inertia_ <= (0 if metric == "euclidean" else 1e-12)
    assert model.n_iter_ < 10


_FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X[::-1], 2, 0), 3, 1)[::-2, ::3],
    "big-endian": lambda X: X.astype(">f8"),
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "pandas with telling names": lambda X: pd.DataFrame(X, columns=["chunks", "nnz", *"abcdefghijklmnopq"]),
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    **{name: lambda X, name=name: X.astype(name) for name in ("uint8", "int32", "int64", "float16")},
}


@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=[pytest.mark.needs(form)] * (form == "polars")) for form in _FORMS]
)
def test_every_form_of_input_gives_the_same_fit(device, form):
    X = np.round(blobs(150, 19, 3) * 5 + 100)
    model = KMeans(3, init=X[:3], max_iter=3, tol=0, device=device).fit(_FORMS[form](X))
    assert_allclose(model.cluster_centers_, lloyd(X, X[:3], 3), rtol=1e-7 if form == "float16" else 1e-15)
    assert_consistent(model, X)


def test_input_is_not_modified(device):
    X, weight = blobs(100, 3, 3), np.ones(100)
    start = X[:3].copy()
    for array in (X, weight, start):
        array.flags.writeable = False
    KMeans(3, init=start, refine=True, device=device).fit(X, sample_weight=weight)
    assert_array_equal(X, blobs(100, 3, 3))
    assert_array_equal(start, X[:3])


def test_results_live_with_the_input_and_pickles_on_the_host(cuda, to_device, backend):
    X = blobs(200, 3, 3)
    for device in ("auto", "cpu"):
        model = KMeans(3, init=X[:3], device=device).fit(to_device(X))
        assert model.device_ == (backend.name if device == "auto" else "cpu")
        assert isinstance(model.cluster_centers_, np.ndarray)
        for result in (model.labels_, model.predict(to_device(X)), model.transform(to_device(X))):
            assert isinstance(result, backend.xp.ndarray)
        assert_consistent(pickle.loads(pickle.dumps(model)), X)


def test_verbose_shows_progress_on_standard_error(capsys):
    KMeans(3, verbose=1, random_state=0).fit(blobs(100, 2, 3))
    shown = capsys.readouterr()
    assert "100%" in shown.err
    assert shown.out == ""


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 40), st.integers(-30, 30), st.floats(0, 1e3))
def test_order_shift_and_scale_do_not_change_the_clusters(seed, d, k, power, shift):
    X, order = blobs(200, d, 5, seed=seed), np.random.default_rng(seed).permutation(200)
    moved = (X + shift) * 10.0**power
    plain = KMeans(k, init=X[:k], tol=0).fit(X)
    model = KMeans(k, init=moved[:k], tol=0).fit(moved[order])
    assert_array_equal(model.labels_, plain.labels_[order])
    assert_allclose(model.inertia_, plain.inertia_ * 100.0**power, rtol=1e-9)


@given(
    st.integers(0, 2**31), st.integers(1, 70), st.integers(1, 40), st.sampled_from(["f2", "f4", "f8", "i2"])
)
def test_the_screen_changes_no_bit(seed, d, k, dtype):
    X, fits = (blobs(200, d, 5, seed=seed) * 50).astype(dtype), set()
    for cost in -np.inf, np.inf:
        with mock.patch.object(CPU.kmeans, "_SCREEN_VALUES", cost), warnings.catch_warnings(action="ignore"):
            model = KMeans(k, init=X[:k], tol=0, device="cpu").fit(X)
        fits.add((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_, model.n_iter_))
    assert len(fits) == 1


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0, "init": np.eye(3)}, {"metric": "cosine"}])
def test_a_bad_value_is_named_and_the_model_is_kept(device, value, name, options):
    X = blobs(60, 3, 3)
    model = KMeans(3, refine=False, random_state=0, device=device, **options).fit(X)
    centers, X[41, 2] = model.cluster_centers_, value
    for method in (model.fit, model.predict, model.transform, model.score):
        with pytest.raises(ValueError, match=f"{name} at row 41, column 2"):
            method(X)
    assert model.cluster_centers_ is centers


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.empty((0, 3)), {}, "empty"),
        (np.ones(5), {}, "must be 2-D"),
        ([[1, 2], [3]], {}, "rows differ in length"),
        ([[1, 2], [3, "x"]], {}, "'x' at row 1, column 1"),
        (pd.DataFrame({"a": [1, 2], "town": ["p", "q"]}), {}, r"column 1 \('town'\)"),
        (
            pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}),
            {},
            r"NaN at row 1, column 1 \('b'\)",
        ),
        (np.ma.masked_equal(np.eye(2), 1), {}, "NaN at row 0, column 0"),
        (np.eye(2), {"n_clusters": 3}, "n_samples=2 should be >= n_clusters=3"),
        (np.eye(2), {"n_clusters": 0}, "n_clusters must be"),
        (np.eye(2), {"init": np.eye(3)}, "init has shape"),
        (np.eye(2), {"init": "best"}, "init='best' is not supported"),
        (np.eye(2), {"metric": "manhattan"}, "metric='manhattan' is not supported"),
        (np.eye(2), {"device": "gpu"}, "device must be"),
        (np.eye(3)[:, :2], {"metric": "cosine"}, "Row 2 of X is all zeros"),
        ([[1.0], [2.0], [3.0], [1e300]], {}, "overflow"),
    ],
)
def test_bad_input_names_its_cause(X, options, message):
    model = KMeans(**{"n_clusters": 2} | options)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict(np.eye(2))


def test_a_wrong_feature_count_is_refused():
    with pytest.raises(ValueError, match="X has 3 features, but KMeans is expecting 2"):
        KMeans(2).fit(np.eye(2)).predict(np.eye(3))
