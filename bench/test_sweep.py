"""Every public function and method against scikit-learn and SciPy, on many sizes and kinds of input."""

import warnings
from functools import cache, lru_cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

from bench import data
from bench.harness import Prepared

METHODS = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
METRICS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation")


@cache
def ours():
    import gpu_unsup

    library = SimpleNamespace(
        **{name: getattr(gpu_unsup, name) for name in set(gpu_unsup.__all__) - {"plot"}}
    )
    library.unrefined = partial(gpu_unsup.KMeans, refine=False)
    library.choose_k = lambda X, ks: gpu_unsup.choose_k(X, ks, random_state=0)
    library.spherical = lambda X, k: gpu_unsup.KMeans(k, metric="cosine", random_state=0).fit(X)
    return library


@cache
def theirs():
    """The same names from scikit-learn and SciPy, or what a user would write with them."""
    import scipy.linalg
    from scipy.cluster import hierarchy
    from sklearn import cluster, cross_decomposition, decomposition, metrics
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import normalize

    def by_cluster(X, labels):
        sizes = np.bincount(labels)
        means = np.stack([np.bincount(labels, column) for column in X.T], axis=1) / sizes[:, None]
        return np.bincount(labels, ((X - means[labels]) ** 2).sum(axis=1)), sizes

    def total_least_squares(X, y):
        both = np.c_[X, y]
        return scipy.linalg.svd(both - both.mean(axis=0), full_matrices=False)[2][-1]

    library = SimpleNamespace(
        **vars(metrics) | vars(cross_decomposition) | vars(cluster) | vars(decomposition)
    )
    library.linkage, library.cut_tree = hierarchy.linkage, hierarchy.cut_tree
    library.unrefined = cluster.KMeans
    library.svd = partial(scipy.linalg.svd, full_matrices=False)
    library.inertia = lambda X, labels: by_cluster(X, labels)[0].sum()
    library.distortion = lambda X, labels: np.divide(*by_cluster(X, labels)).sum()
    library.PCR = lambda k: make_pipeline(decomposition.PCA(k), LinearRegression())
    library.TotalLeastSquares = lambda: SimpleNamespace(fit=total_least_squares)
    library.spherical = lambda X, k: cluster.KMeans(k, random_state=0).fit(normalize(X))
    library.choose_k = lambda X, ks: [
        metrics.silhouette_score(X, cluster.KMeans(k, random_state=0).fit_predict(X)) for k in ks
    ]
    return library


def _frame(package, X):
    return __import__(package).DataFrame({f"x{j}": np.ascontiguousarray(X[:, j]) for j in range(X.shape[1])})


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "float64": lambda X: X,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "int32": lambda X: (X * 1000).astype(np.int32),
    "float16": lambda X: X.astype(np.float16),
    "pandas": partial(_frame, "pandas"),
    "Polars": partial(_frame, "polars"),
}


@lru_cache(1)
def rows(n, d, form):
    if form == "flights":
        X = data.flights()
        return X[:: len(X) // n][:n].copy()
    if form == "digits":
        return __import__("sklearn.datasets").datasets.load_digits().data
    return FORMS[form](data.mixture(n, d, np.float64, groups=13, seed=1))


def _labels(X, k):
    return np.random.default_rng(0).permutation(len(X)) % k


def _target(X):
    return np.asarray(X, np.float64).sum(axis=1) + np.random.default_rng(0).normal(size=len(X))


def _kmeans(g, X, k):
    """Fitted from a given start, on few rows: only its use is timed."""
    return g.KMeans(k, init=np.asarray(X[:k], np.float64), n_init=1, max_iter=2).fit(X[: max(3000, k)])


def _with_labels(name, **options):
    return lambda g, X, k: partial(getattr(g, name), X, _labels(X, k), **options)


def _fit(name, **options):
    return lambda g, X, k: partial(getattr(g, name)(k, **options).fit, X)


def _use(make, method, one_row=False):
    return lambda g, X, k: partial(getattr(make(g, X, k), method), X[:1] if one_row else X)


def _fitted(name):
    return lambda g, X, k: getattr(g, name)(k).fit(X[:3000], _target(X[:3000]))


def _regress(name):
    return lambda g, X, k: partial(getattr(g, name)(k).fit, X, _target(X))


def _inverse(g, X, k):
    model = _fitted("PCA")(g, X, k)
    return partial(model.inverse_transform, model.transform(X))


def _partial_pca(g, X, k):
    return lambda: getattr(g, "IncrementalPCA", g.PCA)(k).partial_fit(X)


def _precomputed(g, X, k):
    return partial(g.silhouette_score, g.pairwise_distances(X), _labels(X, k), metric="precomputed")


def _condensed(g, X, k):
    return partial(g.linkage, __import__("scipy.spatial").spatial.distance.pdist(X), "average")


LINEAR = {
    "KMeans.fit": _fit("KMeans", random_state=0),
    "KMeans.fit, refine=False": lambda g, X, k: partial(g.unrefined(k, random_state=0).fit, X),
    "KMeans.fit, cosine": lambda g, X, k: partial(g.spherical, X, k),
    **{f"KMeans.{method}": _use(_kmeans, method) for method in ("predict", "transform", "score")},
    "MiniBatchKMeans.partial_fit": lambda g, X, k: partial(
        g.MiniBatchKMeans(k).partial_fit(X[:3000]).partial_fit, X
    ),
    **{
        name: _with_labels(name)
        for name in ("inertia", "distortion", "calinski_harabasz_score", "davies_bouldin_score")
    },
    "PCA.fit": _fit("PCA"),
    "PCA.partial_fit": _partial_pca,
    "PCA.transform": _use(_fitted("PCA"), "transform"),
    "PCA.inverse_transform": _inverse,
    "PCA.score_samples": _use(_fitted("PCA"), "score_samples"),
    "TruncatedSVD.fit": _fit("TruncatedSVD"),
    "TruncatedSVD.transform": _use(_fitted("TruncatedSVD"), "transform"),
    "svd": lambda g, X, k: partial(g.svd, X),
    **{f"{name}.fit": _regress(name) for name in ("PCR", "PLSRegression")},
    **{f"{name}.predict": _use(_fitted(name), "predict") for name in ("PCR", "PLSRegression")},
    "TotalLeastSquares.fit": lambda g, X, k: partial(g.TotalLeastSquares().fit, X, _target(X)),
}
QUADRATIC = {
    **{
        f"pairwise_distances, {m}": lambda g, X, k, m=m: partial(g.pairwise_distances, X, metric=m)
        for m in METRICS
    },
    **{f"silhouette_score, {m}": _with_labels("silhouette_score", metric=m) for m in METRICS},
    "silhouette_samples": _with_labels("silhouette_samples"),
    "silhouette_score, precomputed": _precomputed,
    **{f"linkage, {m}": lambda g, X, k, m=m: partial(g.linkage, X, m) for m in METHODS},
    "linkage, average, cosine": lambda g, X, k: partial(g.linkage, X, "average", "cosine"),
    "linkage, condensed": _condensed,
    "cut_tree": lambda g, X, k: partial(g.cut_tree, g.linkage(X, "ward"), k),
    "AgglomerativeClustering.fit": _fit("AgglomerativeClustering"),
    "MiniBatchKMeans.fit": _fit("MiniBatchKMeans", random_state=0),
    "choose_k": lambda g, X, k: partial(g.choose_k, X, range(2, k + 2)),
}
JOBS = LINEAR | QUADRATIC
JOBS |= {
    "KMeans.predict, one row": _use(_kmeans, "predict", one_row=True),
    "PCA.transform, one row": _use(_fitted("PCA"), "transform", one_row=True),
    "PLSRegression.predict, one row": _use(_fitted("PLSRegression"), "predict", one_row=True),
    "PCA.fit, all components": lambda g, X, k: partial(g.PCA().fit, X),
    "PCA.get_covariance": lambda g, X, k: g.PCA(k).fit(X).get_covariance,
    "KMeans.fit, 5 iterations": lambda g, X, k: partial(g.KMeans(k, init=X[:k], n_init=1, max_iter=5).fit, X),
}
_COMMON = ("KMeans.fit", "KMeans.predict", "PCA.fit", "PCA.transform")
_PAIRS = ("silhouette_samples", "linkage, ward")

CASES = [
    *((job, 300, 6, "float64", 3) for job in LINEAR | QUADRATIC),
    *((job, 25, 4, "float64", 3) for job in (*_COMMON, *_PAIRS, "PLSRegression.fit", "linkage, average")),
    *((job, 150, 1500, "float64", 2) for job in (*_COMMON, *_PAIRS, "PLSRegression.fit", "svd")),
    *((f"pairwise_distances, {m}", 3000, 2, "float32", 2) for m in ("euclidean", "cosine", "correlation")),
    *((job, 2500, 17, "float32", 25) for job in ("KMeans.fit", "MiniBatchKMeans.fit")),
    *((job, 100, 3000, "float32", 3) for job in ("KMeans.fit", "MiniBatchKMeans.partial_fit")),
    *((job, 20, 50_000, "float64", 2) for job in (*_COMMON, *_PAIRS, "PLSRegression.fit")),
    *(
        (job, 1500, 260, "float64", 100)
        for job in ("KMeans.fit", "KMeans.fit, refine=False", "KMeans.fit, cosine")
    ),
    *(
        (job, 40_000, 700, form, 50)
        for form in ("float32", "float64")
        for job in ("PCA.fit, all components", "PCA.get_covariance")
    ),
    *((job, 12_000, 384, "float32", 16) for job in (*_COMMON, "KMeans.fit, cosine", "MiniBatchKMeans.fit")),
    *((job, 30_000, 45, "float32", 11) for job in LINEAR),
    *((job, 3_000_000, 9, "float64", 5) for job in LINEAR),
    *((job, 4000, 45, "float32", 7) for job in QUADRATIC),
    *((job, 30_000, 11, "float64", 7) for job in (*_PAIRS, "linkage, single", "MiniBatchKMeans.fit")),
    *((job, 300_000, 21, form, 7) for form in list(FORMS)[2:] for job in _COMMON),
    *((job, 4000, 21, form, 7) for form in ("Fortran order", "int32", "pandas") for job in _PAIRS),
    *((job, 1797, 64, "digits", 10) for job in (*_COMMON, *_PAIRS, "linkage, average", "svd")),
    *((job, 300_000, 13, "flights", 8) for job in _COMMON),
    *((job, 6000, 13, "flights", 8) for job in (*_PAIRS, "linkage, average", "linkage, single")),
    *((job, 3000, 45, "float32", 11) for job in JOBS if job.endswith("one row")),
    *((job, 200, 10_000, "float32", 9) for job in JOBS if job.endswith("one row")),
    *((job, 500_000, 21, "float32", 2) for job in ("KMeans.fit", "KMeans.predict", "KMeans.transform")),
    *((job, 60_000, 21, "float32", 10_000) for job in ("KMeans.fit, 5 iterations", "KMeans.predict")),
    ("silhouette_samples", 15_000, 21, "float32", 10_000),
    *(
        (job, 1_000_000, 1, "float64", 4)
        for job in ("KMeans.fit", "KMeans.predict", "calinski_harabasz_score")
    ),
    *((job, 1_000_000, 1, "float64", 1) for job in ("PCA.fit", "PCA.transform")),
    *((job, 6000, 1, "float64", 4) for job in _PAIRS),
    *(
        (job, 1000, 10_000, "float32", 9)
        for job in (*_COMMON, *_PAIRS, "pairwise_distances, euclidean", "PLSRegression.fit")
    ),
]


def prepare(library, job, n, d, form, k):
    warnings.simplefilter("ignore")
    return JOBS[job](library(), rows(n, d, form), k)


@pytest.mark.parametrize(("job", "n", "d", "form", "k"), CASES)
def test_sweep(race, job, n, d, form, k):
    peers = {"peer": Prepared(partial(prepare, theirs))}
    name = f"{job}: {n:,} x {d:,}, {form}, k={k:,}"
    race(name, (job, n, d, form, k), Prepared(partial(prepare, ours)), peers, shared=True)
