"""Fit the pipeline's steps through the public API, and summarise each."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpu_unsup
from gpu_unsup.cli.options import Recipe
from gpu_unsup.cli.summary import Summary
from gpu_unsup.cli.terminal import is_watched, working
from gpu_unsup.cluster.linkage import METHODS
from gpu_unsup.io.blocks import held
from gpu_unsup.io.features import Features
from gpu_unsup.io.pipeline import TablePipeline, column_scales

# A column with this share of all the variance decides the result alone.
_DOMINANT = 0.9


@dataclass
class Fit:
    """A fitted pipeline, and the complete rows as its last step sees them."""

    pipeline: TablePipeline
    space: Any
    choice: Any = None


def _clusterer(recipe: Recipe, k: int, verbose: bool) -> Any:
    shared: dict[str, Any] = {"metric": recipe.metric, "device": recipe.device, "verbose": verbose}
    if recipe.method == "kmeans":
        return gpu_unsup.KMeans(k, random_state=recipe.seed, **shared)
    return gpu_unsup.AgglomerativeClustering(k, linkage=recipe.method, **shared)


def check_recipe(recipe: Recipe) -> None:
    """Meet a wrong method, metric or device now, and not after reading a large file."""
    if recipe.method not in ("kmeans", *METHODS):
        raise ValueError(f"--method must be one of kmeans, {', '.join(METHODS)}, not {recipe.method!r}.")
    tiny = [[0.0, 1.0], [1.0, 0.0]]
    if (recipe.device, recipe.metric) == ("auto", "euclidean"):
        return
    if recipe.ks:
        _clusterer(recipe, 1, verbose=False).fit(tiny)
    else:
        gpu_unsup.pairwise_distances(tiny, metric=recipe.metric, device=recipe.device)


def _dominance_notes(features: Features) -> list[str]:
    sample = np.asarray(features.X[:: len(features.X) // 1000 + 1], np.float64)
    variances = (sample / (np.abs(sample).max() or 1)).var(axis=0)
    if len(variances) == 1 or variances.max() <= _DOMINANT * variances.sum():
        return []
    name, share = features.names[variances.argmax()], variances.max() / variances.sum()
    return [
        f"Column {name!r} has about {share:.0%} of the variance. If the columns' units differ, pass --scale."
    ]


def prepare(features: Features, recipe: Recipe, summary: Summary, *, always_pca: bool = False) -> Fit:
    """Fit the scaling and the PCA that ``recipe`` asks for."""
    pipeline = TablePipeline(features.names)
    if recipe.scale:
        with working("Scaling"):
            pipeline.mean, pipeline.scale = column_scales(features.X)
    else:
        summary["notes"] += _dominance_notes(features)
    space = held(pipeline.scaled(features.X))
    if always_pca or recipe.components is not None:
        if (recipe.components or 0) > min(space.shape):
            n, d = space.shape
            raise ValueError(
                f"{n:,} rows of {d:,} columns have at most {min(n, d):,} components. Ask for fewer."
            )
        with working("Finding components"):
            pipeline.pca = gpu_unsup.PCA(recipe.components, device=recipe.device).fit(space)
            space = pipeline.pca.transform(space)
    summary |= describe_pipeline(pipeline)
    return Fit(pipeline, space)


def describe_pipeline(pipeline: TablePipeline) -> Summary:
    summary: Summary = {"scaled": pipeline.scale is not None}
    if (pca := pipeline.pca) is not None:
        summary["device"] = pca.device_
        summary["pca"] = {
            "components": int(pca.n_components_),
            "standard_deviations": _plain(_deviations(pca)),
            "variance_shares": _plain(pca.explained_variance_ratio_),
        }
    return summary


def _deviations(pca: Any) -> Any:
    """A PCA's summary has them even where their squares overflow. A TruncatedSVD has no summary."""
    return np.asarray(pca.summary())[:, 0] if hasattr(pca, "summary") else np.sqrt(pca.explained_variance_)


def _plain(values: Any) -> list[Any]:
    """JSON has no NaN or infinity."""
    return [value if math.isfinite(value) else None for value in np.ravel(values).tolist()]


def describe_clusters(model: Any, labels: NDArray[Any]) -> Summary:
    k = int(getattr(model, "n_clusters_", model.n_clusters))
    method = getattr(model, "linkage", "kmeans")
    return {"method": method, "k": k, "sizes": np.bincount(labels, minlength=k).tolist()}


def find_clusters(fit: Fit, recipe: Recipe, summary: Summary) -> None:
    ks, n = recipe.ks, len(fit.space)
    if ks[-1] > (most := n if len(ks) == 1 else n - 1):
        raise ValueError(f"There are only {n:,} complete row(s). Keep --k at or below {max(most, 1):,}.")
    if len(ks) == 1:
        model = _clusterer(recipe, ks[0], is_watched()).fit(fit.space).set_params(verbose=False)
    else:
        fit.choice = gpu_unsup.choose_k(
            fit.space,
            ks,
            recipe.method,
            metric=recipe.metric,
            random_state=recipe.seed,
            device=recipe.device,
            verbose=is_watched(),
        )
        model = fit.choice.model.set_params(verbose=False)
        summary["k_scores"] = {name: _plain(values) for name, values in fit.choice.table.items()}
        summary["notes"] += fit.choice.notes
    fit.pipeline.clusterer = model
    summary["device"], summary["clusters"] = model.device_, describe_clusters(model, model.labels_)
    if hasattr(model, "inertia_"):
        (summary["clusters"]["inertia"],) = _plain(model.inertia_)


def sample_rows(n_rows: int, count: int | None, seed: int) -> Any:
    """Return an index for ``count`` random rows, or for all if there are no more."""
    if count is None or count >= n_rows:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(n_rows, count, replace=False))
