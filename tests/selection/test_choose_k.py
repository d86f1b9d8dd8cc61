import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn import metrics as sklearn_metrics

from gpu_unsup import AgglomerativeClustering, KMeans, choose_k
from gpu_unsup._backends.cuda.distances import ops as cuda_ops
from gpu_unsup._data import local
from gpu_unsup.metrics import cluster_distances
from tests.metrics.reference import corners, hard_inputs, silhouettes


def noise(n, d=3):
    return np.random.default_rng(0).random((n, d))


def reference_line(X, labels, metric="euclidean"):
    squares = [((X[labels == c] - X[labels == c].mean(axis=0)) ** 2).sum(axis=1) for c in np.unique(labels)]
    return {
        "inertia": sum(part.sum() for part in squares),
        "distortion": sum(part.mean() for part in squares),
        "silhouette": silhouettes(X, labels, metric).mean(),
        "silhouette_error": 0,
        "calinski_harabasz": sklearn_metrics.calinski_harabasz_score(X, labels),
        "davies_bouldin": sklearn_metrics.davies_bouldin_score(X, labels),
    }


def assert_table(choice, lines):
    for name in lines[0]:
        assert_allclose(choice.table[name], [line[name] for line in lines], rtol=1e-7, err_msg=name)


def test_each_line_scores_the_k_means_of_that_seed(device, monkeypatch):
    monkeypatch.setattr(cluster_distances, "_TABLE_CLUSTERS", 0)
    monkeypatch.setattr(cuda_ops, "_RUN_SUMS", 500)
    X, ks, options = noise(150), [2, 3, 7], {"random_state": 3, "refine": False}
    choice = choose_k(X, ks, device=device, **options)
    labels = {k: KMeans(k, device="cpu", **options).fit_predict(X) for k in ks}
    assert_table(choice, [reference_line(X, labels[k]) for k in ks])
    assert choice.best_k == ks[choice.table["silhouette"].argmax()] == choice.model.n_clusters
    assert_array_equal(choice.model.labels_, labels[choice.best_k])
    assert_allclose(choice.silhouettes, silhouettes(X, choice.model.labels_), atol=1e-9)


@pytest.mark.parametrize(
    ("method", "metric"), [("ward", "euclidean"), ("average", "manhattan"), ("complete", "cosine")]
)
def test_one_tree_gives_every_cut(method, metric, monkeypatch):
    fits, fit = [], AgglomerativeClustering.fit
    monkeypatch.setattr(AgglomerativeClustering, "fit", lambda self, X: fits.append(self) or fit(self, X))
    X, ks = noise(200), range(2, 9)
    choice = choose_k(X, ks, method, metric=metric)
    cuts = hierarchy.cut_tree(hierarchy.linkage(X, method, metric.replace("manhattan", "cityblock")), ks).T
    seen = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    assert_table(choice, [reference_line(seen, labels, metric) for labels in cuts])
    assert fits == [choice.model]
    assert sklearn_metrics.rand_score(choice.model.labels_, cuts[choice.best_k - 2]) == 1


@pytest.mark.parametrize("criterion", ["silhouette", "calinski_harabasz", "davies_bouldin"])
def test_every_criterion_finds_clear_clusters(criterion):
    X = corners(300)[0]
    choice = choose_k(X, range(1, 7), criterion=criterion, random_state=0)
    assert (choice.best_k, choice.weak, choice.notes) == (3, False, ())
    assert choice.table["inertia"][0] == pytest.approx(X.var(axis=0).sum() * 300)
    assert np.isnan(choice.table["silhouette"][0])
    assert choose_k(np.round(X), [2, 3], criterion=criterion, random_state=0).best_k == 3


@pytest.mark.parametrize("name", ["offset32", "offset64", "huge32", "tiny32"])
def test_offsets_and_scales_do_not_change_the_choice(name):
    choice = choose_k(hard_inputs(900)[name][0], range(2, 6), random_state=0)
    assert (choice.best_k, round(choice.silhouettes.mean(), 3)) == (3, 0.919)


def test_a_sample_is_scored_against_all_rows_with_an_honest_error():
    X = noise(1000)
    choices = [choose_k(X, [4], "ward", sample_size=100, random_state=seed) for seed in range(40)]
    exact = silhouettes(X, choices[0].model.labels_)
    assert_allclose(choices[0].silhouettes, exact[choices[0].scored_rows], atol=1e-9)
    misses = [(c.table["silhouette"][0] - exact.mean()) / c.table["silhouette_error"][0] for c in choices]
    assert 0.7 < np.sqrt(np.mean(np.square(misses))) < 1.4


def test_large_data_is_sampled_by_default():
    choice = choose_k(corners(500_001)[0].astype(np.float32), [2, 3], random_state=0)
    assert (choice.best_k, choice.n_scored) == (3, 5000)
    assert choice.table["silhouette"][1] == pytest.approx(0.919, abs=0.003)


def test_rows_on_disk_give_the_same_table(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "BLOCK_BYTES", 2000)
    X = corners(300)[0]
    np.save(tmp_path / "x.npy", X)
    found = choose_k(np.load(tmp_path / "x.npy", mmap_mode="r"), [2, 3], random_state=0)
    assert_allclose(found.silhouettes, silhouettes(X, np.arange(300) % 3), atol=1e-9)


@given(st.integers(0, 99))
def test_row_order_shift_and_scale_do_not_change_a_trees_scores(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 2))
    first, second = (choose_k(rows, [2, 3, 5], "ward") for rows in (X, rng.permutation(X) * 8 + 50))
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(first.table[name], second.table[name], rtol=1e-9)


@given(st.integers(0, 99), st.integers(-100, 100))
def test_row_order_shift_and_scale_do_not_change_the_k_means_choice(seed, exponent):
    X, factor = np.round(corners(90)[0] * 2**20) / 2**20, 2.0**exponent
    moved = (np.random.default_rng(seed).permutation(X) + 2.0**30) * factor
    first, second = (choose_k(rows, [2, 3, 4], random_state=seed) for rows in (X, moved))
    assert first.best_k == second.best_k == 3
    assert_allclose(second.table["inertia"][1], first.table["inertia"][1] * factor**2, rtol=1e-9)
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(second.table[name][1], first.table[name][1], rtol=1e-9)


@given(st.integers(0, 99), st.sampled_from(["kmeans", "ward", "average", "single"]))
def test_copies_of_rows_each_count_in_the_scores(seed, method):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, 2))[rng.permutation(50) % 12]
    choice = choose_k(X, [2, 3, 7], method, random_state=seed)
    labels, at = choice.model.labels_, choice.table["k"].tolist().index(choice.best_k)
    assert len(np.unique(np.c_[X, labels], axis=0)) == 12
    for name, value in reference_line(X, labels).items():
        assert_allclose(choice.table[name][at], value, rtol=1e-6, err_msg=name)


def test_it_says_when_the_choice_is_doubtful():
    def said(X, ks, method="kmeans", **options):
        return " ".join(choose_k(X, ks, method, random_state=0, **options).notes)

    assert choose_k(noise(500, 2), range(2, 7), random_state=0).weak
    assert "structure is weak" in said(noise(500, 2), range(2, 7))
    assert "weak or absent" in said(noise(500, 20), range(2, 7))
    assert "largest that was tried" in said(corners(90)[0], [2, 3])
    assert "One cluster holds 500 of the 501" in said(np.r_[noise(500), [[9, 9, 9]]], [2, 3], "single")
    assert "cannot tell" in said(noise(500, 2), range(5, 12), sample_size=30)


def test_it_prints_and_converts():
    frame = pd.DataFrame(corners(90)[0], columns=list("abc"))
    choice = pickle.loads(pickle.dumps(choose_k(frame, [4, 1, 3, 2, 3], random_state=0)))
    title, _, headings, *lines = str(choice).splitlines()
    assert title == "Best k = 3 by silhouette (kmeans, 90 rows)"
    assert headings.split()[:4] == ["k", "inertia", "distortion", "silhouette"]
    assert [line.endswith("<- best") for line in lines] == [False, False, True, False]
    assert '<tr style="font-weight: bold"><td>3</td>' in choice._repr_html_()
    assert pd.DataFrame(choice.table)["k"].tolist() == [1, 2, 3, 4]
    assert choice.model.feature_names_in_.tolist() == list("abc")


@pytest.mark.parametrize(
    ("ks", "options", "message"),
    [
        (range(5, 2), {}, "ks is empty"),
        (4, {}, "ks must list"),
        ([1], {}, "a k of 2 or more"),
        ([2, 2.5], {}, "must be an integer"),
        ([0, 2], {}, "at least 1"),
        ([2, 4], {}, "includes 4, but X has only 3 distinct rows"),
        ([2, 4], {"method": "ward"}, "includes 4, but X has only 3 distinct rows"),
        ([2], {"method": "dbscan"}, "method='dbscan' is not supported"),
        ([2], {"criterion": "gap"}, "criterion='gap' is not supported"),
        ([2], {"sample_size": 1}, "sample_size must be"),
    ],
)
def test_bad_input_is_named(ks, options, message):
    X = np.repeat([[0.0], [-0.0], [1.0], [2.0]], [5000, 1, 2, 2], axis=0)
    with pytest.raises(ValueError, match=message):
        choose_k(X, ks, **options)


def test_a_cluster_for_each_row_is_refused():
    with pytest.raises(ValueError, match="a cluster for each row"):
        choose_k(noise(5), range(2, 6))
