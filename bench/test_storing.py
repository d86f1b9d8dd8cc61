"""``save`` and ``load``, beside joblib on scikit-learn's models."""

from functools import partial

import pytest

import gpu_unsup
from bench.data import mixture, some_rows
from bench.harness import Prepared


def storing(library, step, name, options, X, path):
    """Fit a model, and return the call that saves or loads it."""
    if library == "gpu_unsup":
        kind, dump, load = getattr(gpu_unsup, name), gpu_unsup.save, gpu_unsup.load
    else:
        from joblib import dump, load
        from sklearn import cluster, decomposition

        kind = getattr(decomposition if name == "PCA" else cluster, name)
    model = kind(**options).fit(X)
    dump(model, path)
    return partial(dump, model, path) if step == "save" else partial(load, path)


@pytest.mark.parametrize("step", ["save", "load"])
@pytest.mark.parametrize(
    ("name", "n"),
    [
        *(("KMeans", n) for n in (300, 30_000, 3_000_000)),
        ("PCA", 30_000),
        *(("AgglomerativeClustering", n) for n in (300, 10_000)),
    ],
)
def test_storing(race, tmp_path, step, name, n):
    X = mixture(n, 6, "float64")
    options = {
        "KMeans": {"init": some_rows(X, 8), "max_iter": 1},
        "AgglomerativeClustering": {"linkage": "single"},
    }.get(name, {})
    ours, theirs = (Prepared(partial(storing, by, step, name, options)) for by in ("gpu_unsup", "sklearn"))
    job = f"{step}, {name} of {n:,} x 6"
    race(job, (X, tmp_path / "model"), ours, {"joblib": theirs}, target=1, shared=True)
