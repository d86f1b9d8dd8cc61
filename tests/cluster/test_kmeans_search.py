"""Seeding and refinement: what KMeans does when it chooses the start."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import KMeans
from gpu_unsup._backends.protocol import Block
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.local import LocalRows
from gpu_unsup.cluster import seeding, trials
from gpu_unsup.cluster.lloyd import Problem
from tests.cluster.kmeans_reference import assert_consistent, assert_same_partition, blobs, squares
from tests.extras import rdatasets


def greedy_reference(X, weight, draws):
    chosen, closest = [], np.full(len(X), np.inf)
    for step, tries in enumerate(draws):
        running = np.cumsum(weight * closest if step else weight)
        picks = np.searchsorted(running, (tries if step else tries[:1]) * running[-1], side="right")
        after = np.minimum(squares(X[picks], X), closest)
        best = (after @ weight).argmin()
        chosen.append(picks[best])
        closest = after[best]
    return chosen


@pytest.mark.parametrize("n_trials", [1, 3, 11])
def test_seeding_is_greedy_k_means_plus_plus(device, backend, n_trials):
    rng = np.random.default_rng(0)
    X, weight, draws = blobs(701, 5, 9) + 1e6, rng.integers(0, 3, 701) * 1.0, rng.random((12, n_trials))
    block = Block(backend, backend.asarray(X), 0, {"weight": backend.asarray(weight)})
    assert_array_equal(backend.kmeans.seed(block, draws, 2.0**20), greedy_reference(X, weight, draws))


def test_seeding_takes_the_same_few_passes_at_any_k(monkeypatch):
    X, passes, run = blobs(40_000, 2, 5), [], LocalRows.run
    monkeypatch.setattr(LocalRows, "run", lambda rows, *a: passes.append(rows.n_rows) or run(rows, *a))
    for k in (3, 300):
        passes.clear()
        with open_rows(X, "cpu", lambda n, d: 0) as rows:
            assert (
                len(np.unique(seeding.plus_plus(Problem(rows, 1.0), k, np.random.default_rng(0)), axis=0))
                == k
            )
        assert passes.count(len(X)) == 4


def test_sampled_seeding_finds_a_tiny_far_group(device, emulated, monkeypatch):
    monkeypatch.setattr(seeding, "_SEED_ROWS", 128 if emulated else seeding._SEED_ROWS)
    monkeypatch.setattr(trials, "_FEW_ROWS", 0)
    truth = np.r_[np.arange(3000 if emulated else 300_000) % 2, 2, 2]
    X = truth[:, None] + 1e-4 * np.random.default_rng(0).normal(size=(len(truth), 2))
    assert_same_partition(KMeans(3, refine=False, random_state=0, device=device).fit_predict(X), truth)


def test_a_sample_estimates_the_inertia_of_any_centres():
    rng = np.random.default_rng(0)
    X, weight = blobs(50_000, 3, 6), rng.exponential(size=50_000)
    with open_rows(X, "cpu", lambda n, d: 0, sample_weight=weight) as rows:
        few = seeding.sample(Problem(rows, 1.0), 5000, rng, around=X[:3]).rows
    estimate = squares(few.X, X[5:9]).min(1) @ few.aside["weight"]
    assert_allclose(estimate, squares(X, X[5:9]).min(1) @ weight, rtol=0.05)


@pytest.mark.parametrize("per_cluster", [60, 700])
def test_the_default_fit_finds_every_cluster_of_a_grid(per_cluster):
    middles = np.array([[x, y] for x in range(8) for y in range(8)], float)
    X = np.repeat(middles, per_cluster, 0) + 0.2 * np.random.default_rng(0).normal(size=(64 * per_cluster, 2))
    best = KMeans(64, init=middles).fit(X).inertia_
    assert max(KMeans(64, random_state=seed).fit(X).inertia_ for seed in range(5)) < 1.005 * best


def test_small_groups_in_many_dimensions_each_get_a_centre():
    rng = np.random.default_rng(0)
    middles = 1.2 * rng.normal(size=(40, 64))
    X = np.repeat(middles, rng.integers(20, 300, 40), axis=0)
    X += rng.normal(size=X.shape)
    best = KMeans(40, init=middles).fit(X).inertia_
    assert max(KMeans(40, random_state=seed).fit(X).inertia_ for seed in range(5)) < 1.0001 * best


def test_nci60_reaches_the_published_optimum():
    """The inertia of the k=4 table in the R lab of James, Witten, Hastie and Tibshirani."""
    X = rdatasets.data("ISLR", "NCI60").filter(like="data").to_numpy()
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    for seed in range(2):
        assert KMeans(4, n_init=20, random_state=seed).fit(X).inertia_ < 344_566.95


@given(st.integers(0, 2**31), st.integers(2, 25), st.sampled_from(["euclidean", "cosine"]), st.booleans())
def test_refining_never_raises_the_inertia(seed, k, metric, weighted):
    X = blobs(120, 3, 7, np.float32, seed)
    weight = np.random.default_rng(seed).integers(0, 4, 120) if weighted else None
    plain, refined = (
        KMeans(k, n_init=2, metric=metric, refine=refine, random_state=seed).fit(X, sample_weight=weight)
        for refine in (False, "auto")
    )
    assert refined.inertia_ <= plain.inertia_


def test_a_given_start_is_refined_only_on_request(device):
    X = np.repeat([[0.0], [1.0], [10.0], [20.0]], 5, axis=0)
    stuck = [[0.0], [1.0], [15.0]]
    assert KMeans(3, init=stuck, device=device).fit(X).inertia_ == 250
    assert KMeans(3, init=stuck, refine=True, random_state=0, device=device).fit(X).inertia_ == 2.5


def test_no_single_move_improves_a_small_problem():
    X = np.random.default_rng(0).normal(size=(60, 40))
    model = KMeans(5, random_state=0).fit(X)
    sizes, table = np.bincount(model.labels_), squares(X, model.cluster_centers_)
    own = np.eye(5, dtype=bool)[model.labels_]
    saved = table[own] * (sizes / np.maximum(sizes - 1, 1e-9))[model.labels_]
    assert (np.where(own, np.inf, table * sizes / (sizes + 1)).min(1) >= saved * (1 - 1e-8)).all()


def test_own_starts_number_clusters_by_size(device):
    truth = np.repeat([2, 0, 3, 1], [30, 90, 10, 60])
    X = 20.0 * truth[:, None] + np.random.default_rng(0).normal(size=(190, 2))
    model = KMeans(4, random_state=0, device=device).fit(X)
    assert_array_equal(model.labels_, truth)
    assert_consistent(model, X)


def test_more_starts_keep_the_best():
    X = blobs(500, 2, 12)
    inertias = [
        KMeans(12, init="random", n_init=n, refine=False, random_state=0).fit(X).inertia_ for n in (1, 20)
    ]
    assert inertias[1] < inertias[0]


def test_a_callable_start_is_used():
    X = blobs(100, 2, 3)
    model = KMeans(3, init=lambda X, k, random_state: X[:k], n_init=1).fit(X)
    assert_array_equal(model.labels_, KMeans(3, init=X[:3]).fit(X).labels_)


def test_both_backends_search_alike(cuda):
    X = blobs(400, 4, 9, np.float32)
    host, card = (KMeans(7, random_state=0, device=device).fit(X) for device in ("cpu", cuda))
    assert_array_equal(card.labels_, host.labels_)
    assert_allclose(card.inertia_, host.inertia_, rtol=1e-9)
