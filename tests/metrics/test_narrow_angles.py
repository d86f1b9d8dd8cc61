"""Cosine and correlation where float64 unit rows have too few digits, against whole-number arithmetic."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_unsup import AgglomerativeClustering, linkage, pairwise_distances, silhouette_samples
from tests.cluster.trees import MEMBER_METHODS, replay
from tests.metrics.reference import TOLERANCE, distances, silhouettes


def narrow_inputs(n=48):
    r = np.random.default_rng(0)
    noise, ways, turn = r.normal(size=(n, 5)), r.normal(size=(3, 5)), np.arange(n) % 3
    lengths = r.uniform(1, 9, size=(n, 1))
    return {
        "one bundle": 1.7e9 * ways[0] + noise,
        "bundles of three widths": (ways[turn] + noise * np.array([1e-7, 1e-11, 1e-14])[turn, None])
        * lengths,
        "every width": ways[0] + noise * np.logspace(-15, 0, n)[:, None],
        "rounded multiples": ways[turn] * lengths,
        "rounded float32 multiples": (ways[turn] * lengths).astype(np.float32),
        "exact multiples": np.rint(9 * ways)[turn] * r.integers(1, 99, size=(n, 1)),
        "lattice": np.rint(1e6 * ways[0]) + r.integers(4, size=(n, 5)),
        "two values a row": np.where(ways[turn] > 0, noise[:, :1], lengths**3),
        "huge": (ways[turn] + 1e-10 * noise) * 1e300,
    }


NARROW = narrow_inputs()
pytestmark = [
    pytest.mark.parametrize("name", NARROW),
    pytest.mark.parametrize("metric", ["cosine", "correlation"]),
]


@cache
def exact(name, metric):
    return distances(NARROW[name], metric=metric)


def test_distances(device, name, metric):
    X, D = NARROW[name], exact(name, metric)
    found = pairwise_distances(X, metric=metric, device=device)
    assert_allclose(found, D, rtol=TOLERANCE[X.dtype])
    assert_array_equal(found, found.T)
    assert_allclose(pairwise_distances(X[:7], X, metric, device=device), D[:7], rtol=TOLERANCE[X.dtype])


def test_distances_of_many_rows_in_few_columns(name, metric):
    X, D = np.tile(NARROW[name], (3, 1)), np.tile(exact(name, metric), (3, 3))
    found = pairwise_distances(X, metric=metric, device="cpu")
    assert_allclose(found, D, rtol=TOLERANCE[X.dtype])
    assert_array_equal(found, found.T)
    assert_allclose(pairwise_distances(X[:99], X, metric, device="cpu"), D[:99], rtol=TOLERANCE[X.dtype])


def test_silhouettes(device, name, metric):
    X, labels = NARROW[name], np.arange(48) % 6
    expected = silhouettes(exact(name, metric), labels, "precomputed")
    found = silhouette_samples(X, labels, metric=metric, device=device)
    assert_allclose(found, expected, rtol=0, atol=TOLERANCE[X.dtype])


@pytest.mark.parametrize("small", [True, False])
def test_trees(name, metric, small, monkeypatch):
    monkeypatch.setattr("gpu_unsup.cluster.hierarchy._matrix_is_small", lambda *_: small)
    for method in ("single", *MEMBER_METHODS):
        replay(linkage(NARROW[name], method, metric, device="cpu"), exact(name, metric), method)


def test_fit_and_predict(device, name, metric):
    X, D = NARROW[name], exact(name, metric)
    model = AgglomerativeClustering(30, metric=metric, linkage="average", device=device).fit(X[:30])
    replay(model.linkage_matrix_, D[:30, :30], "average")
    nearest = model.labels_.argsort()[model.predict(X)]
    assert_allclose(D[np.arange(48), nearest], D[:, :30].min(axis=1), rtol=1e-9)
