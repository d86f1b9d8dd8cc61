"""The sketch and the subspace: each agrees with plain arithmetic, or steps aside."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

from gpu_unsup import KMeans, MiniBatchKMeans
from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Block
from gpu_unsup._data.intake import open_rows
from gpu_unsup.cluster import subspace as subspaces
from gpu_unsup.cluster import trials
from gpu_unsup.cluster.lloyd import Problem
from gpu_unsup.cluster.subspace import subspace
from tests.cluster.kmeans_reference import assert_consistent, assert_same_partition, blobs, squares


def groups(k, size, d, spread=1.0):
    rng = np.random.default_rng(0)
    truth = rng.permutation(k * size) % k
    return rng.normal(size=(k, d))[truth] * spread + rng.normal(size=(k * size, d)), truth


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 11), st.booleans(), st.booleans())
def test_a_sketch_takes_lloyds_steps(seed, d, k, weighted, spherical):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(131, d + spherical)) * 1e30 + (0 if spherical else 1e36)
    weight = rng.integers(1, 4, 131) * 1.0 if weighted else np.ones(131)
    aside = {"weight": weight} if weighted else {}
    if spherical:
        aside["factor"] = 1 / np.linalg.norm(X, axis=1)
    rows, unit = (X * aside["factor"][:, None], 1.0) if spherical else (X, 2.0**120)
    found = CPU.kmeans.sketch(Block(CPU, X, 0, aside), unit).lloyd(rows[:k], 1, 0.0)

    members = np.eye(k)[squares(rows, rows[:k]).argmin(1)] * weight[:, None]
    centers = members.T @ rows / members.sum(0)[:, None]
    centers /= np.linalg.norm(centers, axis=1, keepdims=True) if spherical else 1
    table = squares(rows, centers) / unit**2
    labels, ranked = table.argmin(1), np.sort(table)
    assert_allclose(found.values, centers, rtol=1e-9, atol=1e-12)
    assert_allclose(found.cost, ranked[:, 0] @ weight, rtol=1e-4)
    assert_allclose(found.sizes, np.bincount(labels, weight, k))
    if k > 1:
        utilities = np.bincount(labels, (ranked[:, 1] - ranked[:, 0]) * weight, k)
        assert_allclose(found.utilities, utilities, rtol=1e-4, atol=1e-4 * found.cost)


def best_single_move(X, labels, weight):
    """The most that moving one row gains, as a share of the inertia."""
    members = np.eye(labels.max() + 1)[labels] * weight[:, None]
    sizes, own = members.sum(0), (np.arange(len(X)), labels)
    table = cdist(X, members.T @ X / sizes[:, None], "sqeuclidean") * weight[:, None]
    left = sizes[labels] - weight
    saved = table[own] * sizes[labels] / np.where(left > 1e-9 * sizes[labels], left, np.inf)
    costs = table * sizes / (sizes + weight[:, None])
    costs[own] = np.inf
    return (saved - costs.min(1)).max() / table[own].sum()


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(2, 30), st.integers(-100, 100), st.booleans())
def test_single_row_moves_go_on_until_none_gains(seed, d, k, power, weighted):
    rng, unit = np.random.default_rng(seed), 8.0**power
    X, weight = rng.normal(size=(131, d)), rng.integers(0, 4, 131) * 1.0 if weighted else np.ones(131)
    start = X[np.flatnonzero(weight)[:k]]
    block = Block(CPU, (X + 1e6) * unit, 0, {"weight": weight / unit} if weighted else {})
    found = CPU.kmeans.hartigan(CPU.kmeans.sketch(block, unit), (start + 1e6) * unit)
    table = squares(X, found / unit - 1e6)
    assert table.min(1) @ weight < squares(X, start).min(1) @ weight
    assert best_single_move(X, table.argmin(1), weight) < 1e-8


@pytest.mark.parametrize(("n", "d", "k"), [(300, 5, 20), (40, 900, 6), (1100, 290, 90)])
def test_no_single_move_improves_a_fit_of_small_clusters(n, d, k):
    X = blobs(n, d, 3)
    plain, refined = (KMeans(k, refine=refine, random_state=0).fit_predict(X) for refine in (False, True))
    assert best_single_move(X, refined, np.ones(n)) < 1e-8 < best_single_move(X, plain, np.ones(n))


def test_single_row_moves_improve_small_clusters_of_directions(monkeypatch):
    monkeypatch.setattr("gpu_unsup.cluster.refine._MAX_BREATHS", 0)
    X = blobs(300, 60, 3) * np.random.default_rng(0).uniform(1, 100, (300, 1))
    plain, refined = (KMeans(30, metric="cosine", refine=on, random_state=0).fit(X) for on in (False, True))
    assert refined.inertia_ < 0.99 * plain.inertia_
    assert_allclose(np.linalg.norm(refined.cluster_centers_, axis=1), 1)


def test_a_sketch_seeds_as_float64_does():
    block, draws = Block(CPU, blobs(701, 5, 9) + 1e6), np.random.default_rng(0).random((12, 4))
    assert_array_equal(CPU.kmeans.sketch(block, 2.0**20).seed(draws), CPU.kmeans.seed(block, draws, 2.0**20))


@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize(("size", "d"), [(30, 4), (5, 600), (60, 600)])
@pytest.mark.parametrize("far", [1e5, 1e10, 1e14])
def test_clusters_that_float32_cannot_see_are_found(estimator, size, d, far):
    X, truth = groups(8, size, d, spread=30)
    X[truth % 2 == 0, 0] += far
    assert_same_partition(estimator(8, random_state=0).fit_predict(X), truth)


@pytest.mark.parametrize("max_iter", [1, 2, 5, 300])
def test_iterations_on_a_sketch_count_as_iterations(monkeypatch, max_iter):
    X = np.random.default_rng(0).random((900, 3))
    quick = KMeans(9, max_iter=max_iter, refine=False, random_state=0).fit(X)
    monkeypatch.setattr(trials, "_SKETCH_WORK", 0)
    plain = KMeans(9, max_iter=max_iter, refine=False, random_state=0).fit(X)
    assert quick.n_iter_ == plain.n_iter_
    assert_allclose(quick.inertia_, plain.inertia_, rtol=1e-12)


def test_the_exact_search_finds_what_the_sketch_does(device, monkeypatch):
    X = blobs(400, 4, 9, np.float32)
    sketched = KMeans(7, random_state=0, device="cpu").fit(X)
    monkeypatch.setattr(trials, "_SKETCH_WORK", 0)
    exact = KMeans(7, random_state=0, device=device).fit(X)
    assert exact.inertia_ < KMeans(7, refine=False, random_state=0).fit(X).inertia_
    assert_allclose(exact.inertia_, sketched.inertia_, rtol=1e-6)


def test_the_span_of_few_rows_keeps_their_distances():
    X = groups(4, 10, 900)[0] + 1e7
    with open_rows(X, "cpu", lambda n, d: 0) as rows:
        space = subspace(Problem(rows, 2.0**23), 4)
    narrow = space.problem.rows.X
    assert narrow.shape == (40, 39)
    assert_allclose(pdist(narrow) * 2.0**23, pdist(X), rtol=1e-9)
    assert_allclose(space.restore(space.project(X)), X, rtol=0, atol=1e-7)


def test_rows_of_no_weight_do_not_steer_the_leading_directions(monkeypatch):
    monkeypatch.setattr(subspaces, "_WORTH_A_STEP", 0)
    X, truth = groups(4, 100, 400)
    decoys = 50 * np.random.default_rng(1).normal(size=(300, 400))
    with open_rows(np.r_[X, decoys], "cpu", lambda n, d: 0, sample_weight=np.arange(700) < 400) as rows:
        space = subspace(Problem(rows, 1.0), 4)
    means = np.array([X[truth == group].mean(0) for group in range(4)])
    assert space.problem.rows.n_columns < 40
    assert_allclose(pdist(space.project(means)), pdist(means), rtol=0.01)


@pytest.mark.parametrize("d", [400, 1700])
def test_the_thread_count_changes_no_bit_of_the_leading_directions(monkeypatch, d):
    X, found = groups(8, 200, d)[0], set()
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(5), raising=False)
    for threads in "125":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        with open_rows(X, "cpu", lambda n, d: 0) as rows:
            narrow = subspace(Problem(rows, 1.0), 8).problem.rows.X
        assert narrow.shape[1] < d
        found.add(narrow.tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("size", [5, 45])
def test_wide_rows_get_their_clusters(device, monkeypatch, metric, size):
    monkeypatch.setattr(subspaces, "_WORTH_A_STEP", 0)
    monkeypatch.setattr(subspaces, "_WORTH_PRODUCTS", 0)
    X, truth = groups(6, size, 200)
    model = KMeans(6, metric=metric, random_state=0, device=device).fit(X.astype(np.float32))
    assert_same_partition(model.labels_, truth)
    if metric == "euclidean":
        assert_consistent(model, X.astype(np.float32))


@pytest.mark.parametrize("k", [5, 150])
def test_the_screen_follows_centres_that_started_far_away(k):
    X, ops = blobs(900, 70, 5), CPU.kmeans
    block, centers = Block(CPU, X), ops.prepare(X[:k] + 1e7, 1.0)
    sums, state = ops.lloyd_step(block, None, centers, lean=False)
    centers = ops.replace(ops.update(centers, sums, spherical=False)[0], X[:k])
    sums, state = ops.lloyd_step(block, state, centers, lean=False)
    assert np.abs(state.screen.shift).max() < np.abs(X).max()
    assert_array_equal(state.labels, squares(X, X[:k]).argmin(1))
    assert_array_equal(ops.update(centers, sums, spherical=False)[0].sizes, np.bincount(state.labels))


@given(
    st.integers(0, 2**31),
    st.sampled_from([KMeans, MiniBatchKMeans]),
    st.sampled_from([3, 40, 900]),
    st.integers(-140, 140),
    st.sampled_from([0, 1e3, 1e9]),
    st.booleans(),
)
def test_our_own_start_finds_clear_groups_in_any_order_and_unit(seed, estimator, d, power, shift, weighted):
    rng, truth = np.random.default_rng(seed), np.arange(40) % 4
    X = ((truth[:, None] * 40 + rng.normal(size=(40, d))) + shift) * 10.0**power
    counts = rng.integers(1, 4, 40)
    rows = rng.permutation(np.arange(40) if weighted else np.arange(40).repeat(counts))
    model = estimator(4, random_state=seed).fit(X[rows], sample_weight=counts[rows] if weighted else None)
    assert_same_partition(model.labels_, truth[rows])
    means = [np.average(X[truth == group], 0, counts[truth == group]) for group in range(4)]
    assert_allclose(np.sort(model.cluster_centers_, axis=0), means, rtol=1e-9)
