"""Each plot of a million rows, from the call to a finished PNG."""

import io

import numpy as np
import pytest

from bench.data import mixture
from bench.harness import Prepared

ROWS = 1_000_000
PLOTS = ["scree", "scatter", "biplot", "elbow", "silhouette", "dendrogram", "profiles", "validation"]


def arguments(name, X):
    import gpu_unsup as gu

    if name == "elbow":
        return (gu.choose_k(X, range(2, 6), sample_size=500, random_state=0),)
    if name == "dendrogram":
        return (gu.AgglomerativeClustering(8, linkage="single").fit(X[:, :2]),)
    if name == "validation":
        return (gu.PCR("cv").fit(X, X[:, 0]),)
    pca = gu.PCA().fit(X)
    if name == "scree":
        return (pca,)
    labels = gu.KMeans(8, init=X[:8], max_iter=5).fit_predict(X)
    if name == "silhouette":
        # Drawing costs the same for any values, and a million exact silhouettes take minutes.
        return np.random.default_rng(0).uniform(-0.2, 0.8, len(X)), labels
    return {"scatter": (pca.transform(X), labels), "biplot": (pca, X, labels), "profiles": (X, labels)}[name]


def drawing(X, name):
    from matplotlib.figure import Figure

    from gpu_unsup import plot

    given = arguments(name, X)

    def draw():
        figure = Figure(layout="constrained")
        getattr(plot, name)(*given, ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    return draw


@pytest.mark.parametrize("name", PLOTS)
def test_plot(race, name):
    data = (mixture(ROWS, 16, "float32"), name)
    race(f"plot.{name}, {ROWS:,} x 16", data, Prepared(drawing), target="under 3 s", shared=True)
