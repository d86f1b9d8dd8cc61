"""Hierarchical clustering: the mixture, awkward geometry, small inputs, and runs too large for any matrix."""

from functools import partial

import numpy as np
import pytest

from bench.data import flights, mixture, uniform

LINEAR = ("single", "ward", "centroid", "median")


def ours(X, method):
    from gpu_unsup import linkage

    return linkage(X, method, device="cpu")


def fastcluster_matrix(X, method):
    import fastcluster

    return fastcluster.linkage(X, method)


def fastcluster_vector(X, method):
    import fastcluster

    return fastcluster.linkage_vector(X, method)


def quitefastmst(X, method, algorithm):
    """The spanning tree alone, which is most of single linkage."""
    from quitefastmst import mst_euclid

    heights = mst_euclid(X, algorithm=algorithm)[0]
    return np.broadcast_to(heights[:, None], (len(heights), 4))


def scipy_linkage(X, method):
    from scipy.cluster.hierarchy import linkage

    return linkage(X, method)


def total_height(Z, X, method):
    """Trees that agree have the same figure. Under ties, valid trees can differ."""
    return f"heights sum to {Z[:, 2].sum():.10g}"


def fastest_peer(method, d):
    if method == "single" and d > 1:  # quitefastmst refuses one column.
        return {"quitefastmst": partial(quitefastmst, algorithm="auto" if d <= 8 else "brute")}
    if method in LINEAR and d <= 32:
        return {"fastcluster linkage_vector": fastcluster_vector}
    return {"fastcluster linkage": fastcluster_matrix}


def run(race, job, X, method, peers, target):
    warm_up = (X[:20_000], method) if len(X) > 150_000 and X.ndim == 2 and not peers else None
    race(f"{method}, {job}", (X, method), ours, peers, accuracy=total_height, target=target, warm_up=warm_up)


@pytest.mark.parametrize(
    ("method", "n", "d", "target"),
    [
        ("ward", 20_000, 16, 10),
        ("ward", 10_000, 256, 8),
        ("ward", 100_000, 3, 40),
        ("average", 20_000, 16, 4),
        ("complete", 20_000, 16, 4),
        ("centroid", 20_000, 16, 2),
        ("single", 20_000, 16, 4),
        ("single", 1_000_000, 3, 1),
    ],
)
def test_mixture(race, method, n, d, target):
    peers = fastest_peer(method, d)
    if (method, d) == ("single", 16):
        peers["quitefastmst k-d tree"] = partial(quitefastmst, algorithm="single_kd_tree")
    run(race, f"{n:,} x {d}", mixture(n, d, "float64"), method, peers, target)


AWKWARD = {
    "copies of 100 rows": lambda: np.tile(mixture(100, 16, "float64"), (100, 1)),
    "a regular grid": lambda: np.indices((100, 100), np.float64).reshape(2, -1).T.copy(),
    "geometric spacing": lambda: 1.02 ** np.arange(10_000.0)[:, None],
    "uniform noise, 32 columns": lambda: uniform(10_000, 32, "float64"),
}


@pytest.mark.parametrize("method", ["single", "average", "ward", "centroid"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_geometry(race, name, method):
    X = AWKWARD[name]()
    run(race, f"10,000 rows: {name}", X, method, fastest_peer(method, X.shape[1]), "not cubic")


@pytest.mark.parametrize("method", ["single", "average", "ward"])
@pytest.mark.parametrize("n", [10, 300])
def test_small(race, n, method):
    run(race, f"{n} x 16", mixture(n, 16, "float64"), method, {"SciPy": scipy_linkage}, 1)


def our_ordering(X):
    from gpu_unsup import linkage

    return linkage(X, "average", optimal_ordering=True, device="cpu")


def scipy_ordering(X):
    from scipy.cluster.hierarchy import linkage

    return linkage(X, "average", optimal_ordering=True)


def test_optimal_ordering(race):
    job, X = "average with optimal ordering, 1,000 x 16", mixture(1000, 16, "float64")
    race(job, (X,), our_ordering, {"SciPy": scipy_ordering}, target=1)


@pytest.mark.parametrize("method", ["single", "average"])
def test_condensed(race, method):
    from scipy.spatial.distance import pdist

    peers = {"SciPy": scipy_linkage, "fastcluster linkage": fastcluster_matrix}
    run(race, "condensed distances of 5,000 rows", pdist(mixture(5000, 16, "float64")), method, peers, 1)


def test_flights(race):
    X = flights()
    run(race, f"flights, {len(X):,} x {X.shape[1]}", X, "ward", None, "under 1 GB")


def test_large_average(race):
    run(race, "200,000 x 16", mixture(200_000, 16, "float64"), "average", None, "under 4 GB")


def our_cuts(Z):
    from gpu_unsup import cut_tree

    return cut_tree(Z, [2, 10, 50])


def scipy_cuts(Z):
    from scipy.cluster.hierarchy import cut_tree

    return cut_tree(Z, [2, 10, 50])


def test_cut_tree(race):
    Z = ours(mixture(10_000, 16, "float64"), "ward")
    race("cut_tree, 10,000 rows, 3 cuts", (Z,), our_cuts, {"SciPy": scipy_cuts}, target=1)


def our_estimator(X):
    from gpu_unsup import AgglomerativeClustering

    return AgglomerativeClustering(50, device="cpu").fit(X).predict(X)


def scikit_learn_estimator(X):
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(1).fit(X, AgglomerativeClustering(50).fit_predict(X)).predict(X)


def test_estimator(race):
    job, X = "AgglomerativeClustering fit and predict, 10,000 x 16", mixture(10_000, 16, "float64")
    race(job, (X,), our_estimator, {"scikit-learn": scikit_learn_estimator}, target=1)
