"""Each plot draws the right numbers."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from gpu_unsup import PCA, PCR, AgglomerativeClustering, choose_k, plot

LABELS = np.repeat([0, 1, 2], [20, 12, 8])
X = np.random.default_rng(0).normal(size=(40, 3)) + 20 * np.eye(3)[LABELS]


def axes():
    return Figure().subplots()


def drawn(function, *arguments, **options):
    ax = axes()
    assert function(*arguments, ax=ax, **options) is ax
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return ax


def points(ax):
    return np.concatenate([group.get_offsets().data for group in ax.collections])


def ticks(labels):
    return [label.get_text() for label in labels]


def test_scree_shows_each_share_and_their_sum():
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    ax = drawn(plot.scree, PCA().fit(X), kept=2)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], 100 * variances / variances.sum())
    assert (ax.lines[0].get_ydata()[-1], ax.lines[1].get_xdata()[0]) == (pytest.approx(100), 2)


def test_elbow_and_silhouette_show_a_choice():
    choice = choose_k(X, range(1, 6), random_state=0, sample_size=30)
    for score in ("inertia", "silhouette"):
        ax = drawn(plot.elbow, choice, score)
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), choice.table[score])
        assert ax.lines[-1].get_xdata()[0] == 3
    assert drawn(plot.silhouette, choice).lines[0].get_xdata()[0] == pytest.approx(
        choice.table["silhouette"][2]
    )


def test_validation_marks_the_chosen_count():
    model = PCR("cv").fit(X, X[:, 0])
    curve, mark = drawn(plot.validation, model).lines
    assert curve.get_xydata().tolist() == [[at + 1, error] for at, error in enumerate(model.cv_errors_)]
    assert mark.get_xdata()[0] == model.n_components_


def test_scatter_gives_each_cluster_its_rows_colour_and_shape(device, to_device):
    ax = drawn(plot.scatter, to_device(X), to_device(LABELS), components=(2, 0))
    for at, group in enumerate(ax.collections):
        assert sorted(group.get_offsets().tolist()) == sorted(X[at == LABELS][:, [2, 0]].tolist())
    assert len({group.get_facecolor()[0].tobytes() for group in ax.collections}) == 3
    assert len({group.get_paths()[0].vertices.tobytes() for group in ax.collections}) == 3


def test_a_thinned_scatter_keeps_its_outliers():
    many = np.r_[np.random.default_rng(0).normal(size=(100_000, 2)), [[30, -30]]]
    shown = points(drawn(plot.scatter, many))
    assert len(shown) < 10_000
    assert [30, -30] in shown.tolist()


def test_biplot_arrows_are_the_loadings_stretched_alike(device, to_device):
    model = PCA(device=device).fit(to_device(X))
    ax = drawn(plot.biplot, model, to_device(X), LABELS, names="abc")
    tips = {text.get_text(): text.xy for text in ax.texts}
    stretch = np.array([tips[name] for name in "abc"]) / model.components_[:2].T
    np.testing.assert_allclose(stretch, abs(stretch[0, 0]))
    np.testing.assert_allclose(
        np.sort(points(ax)[:, 0]), np.sort((X - X.mean(axis=0)) @ model.components_[0])
    )


def test_silhouette_bands_span_their_clusters_values(device, to_device):
    values = np.linspace(-0.5, 0.9, 3000)
    labels = np.arange(3000) // 1000
    bands = drawn(plot.silhouette, to_device(values), to_device(labels)).collections[0].get_paths()
    for at, band in enumerate(bands):
        assert band.vertices[[1, -3], 0].tolist() == values[[1000 * at + 999, 1000 * at]].tolist()


def test_profiles_show_means_in_original_units_at_any_offset(device, to_device):
    far = X + np.array([1.7e9, 0, 0])
    ax = drawn(plot.profiles, to_device(far), to_device(LABELS))
    means = pd.DataFrame(far).groupby(LABELS).mean().to_numpy()
    written = [float(text.get_text().replace(",", "")) for text in ax.texts]
    np.testing.assert_allclose(written, means.T.ravel(), atol=0.5, rtol=0)
    scores = (means - far.mean(axis=0)) / far.std(axis=0)
    np.testing.assert_allclose(ax.collections[0].get_array(), scores.T, atol=1e-6)


def test_profiles_of_many_keep_the_telling_columns_and_large_clusters():
    frame = pd.DataFrame({"constant": 1.0, "telling": X[:, 0], "noise": np.arange(40) % 2})
    ax = drawn(plot.profiles, frame, 2 - LABELS, max_columns=1, max_clusters=2)
    assert (ticks(ax.get_yticklabels()), ticks(ax.get_xticklabels())) == (["telling"], ["1\n(12)", "2\n(20)"])


@pytest.mark.parametrize("leaves", [7, 100])
def test_dendrogram_has_scipys_leaves_and_heights(device, to_device, leaves):
    Z = hierarchy.linkage(X, "average")
    theirs = hierarchy.dendrogram(Z, leaves, "lastp", no_plot=True)
    ax = drawn(plot.dendrogram, to_device(Z), leaves=leaves)
    assert ticks(ax.get_xticklabels()) == theirs["ivl"]
    assert {line[1, 1] for line in ax.collections[0].get_segments()} == {link[1] for link in theirs["dcoord"]}


def test_dendrogram_names_a_models_clusters_and_takes_any_depth():
    assert sorted(ticks(drawn(plot.dendrogram, AgglomerativeClustering(3).fit(X)).texts)) == ["0", "1", "2"]
    chain = hierarchy.linkage(np.zeros((2000, 1)), "single")
    assert len(drawn(plot.dendrogram, chain, leaves=2000).collections[0].get_segments()) == 4 * 1999


def test_names_stay_text():
    names = [r"$\nope$", "_hidden", "a$b$c"]
    frame, labels = pd.DataFrame(X, columns=names), np.array(names)[LABELS]
    assert ticks(drawn(plot.scatter, frame, labels).get_legend().get_texts()) == sorted(names)
    assert ticks(drawn(plot.profiles, frame, labels).get_yticklabels()) == names
    assert names[0] in ticks(drawn(plot.biplot, PCA().fit(frame), frame).texts)
    assert names[0] in ticks(drawn(plot.silhouette, X[:, 0] / 30, labels).get_yticklabels())
    assert names[0] in ticks(drawn(plot.dendrogram, hierarchy.linkage(X[:3]), names=names).get_xticklabels())


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (plot.scatter, (X, LABELS[1:]), "40 rows"),
        (plot.scatter, (X[:, :1],), "two indices below 1"),
        (plot.scatter, (X * np.nan,), "NaN"),
        (plot.profiles, ([["a"], ["b"]], [0, 1]), "must hold numbers"),
        (plot.silhouette, (X, LABELS), "silhouette_samples"),
        (plot.scree, (PCA(),), "fitted PCA"),
        (plot.validation, (PCR(),), "n_components='cv'"),
        (plot.elbow, (X,), "choose_k"),
        (plot.dendrogram, (X,), "matrix from linkage"),
    ],
)
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments, ax=axes())


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_profiles_are_shaded_alike_at_any_size(unit):
    rows, labels = np.array([[0.0, 5], [1, 5], [8, 5], [11, 5]]), [0, 0, 1, 1]
    shades = plot.profiles(rows * unit, labels).collections[0].get_array()
    np.testing.assert_allclose(shades, np.array([[-4.5, 4.5], [0, 0]]) / rows[:, 0].std())


def test_sparse_rows_are_drawn_as_dense_ones():
    rows = scipy.sparse.coo_matrix([[0.0, 2], [4, 0], [0, 9]])
    points = plot.scatter(rows).collections[0].get_offsets()
    assert sorted(points.tolist()) == sorted(rows.toarray().tolist())
    assert [text.get_text() for text in plot.profiles(rows, [0, 0, 1]).texts] == ["2", "0", "1", "9"]
