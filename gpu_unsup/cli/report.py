"""The report: one HTML file with no scripts, whose plots are embedded images."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

import gpu_unsup
from gpu_unsup import plot
from gpu_unsup.cli.fitting import Fit, sample_rows
from gpu_unsup.cli.options import Recipe
from gpu_unsup.cli.summary import Grid, Summary, component_grid, facts, k_grid, size_grid
from gpu_unsup.io.features import Features
from gpu_unsup.plot.data import clusters_of, figure_text, profiles_of

_SILHOUETTE_SAMPLE = 10_000
# Tables of clusters or components by columns stop here, to keep the page light.
_MOST_ACROSS, _MOST_DOWN = 50, 200
# The scree plot shows some of the components that were not kept.
_LEAST_IN_SCREE = 20
# Text stays text in the images, so the browser's fonts draw every script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "gpu-unsup"}
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))


@dataclass
class Section:
    """``pictures`` are base64 SVG images by caption, and ``grids`` are tables by caption."""

    title: str
    text: str
    pictures: dict[str, str] = field(default_factory=dict)
    grids: dict[str, Grid] = field(default_factory=dict)


def _picture(draw: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, svg = Figure((6.4, 4.6), layout="constrained"), io.BytesIO()
        draw(*arguments, ax=figure.subplots(), **options)
        figure.savefig(svg, format="svg", dpi=150, metadata=_NO_METADATA)
    return base64.b64encode(svg.getvalue()).decode()


def _shown(count: int, total: int, what: str) -> str:
    return f" ({count} of {total:,} {what})" if count < total else ""


def _components(
    features: Features, fit: Fit, recipe: Recipe, summary: Summary, wider: Any, labels: Any
) -> Section:
    pca = fit.pipeline.pca
    kept, d = pca.components_.shape
    if recipe.components is None:
        why = "All components are kept."
    elif recipe.components < 1:
        why = f"No fewer than {kept} component(s) hold {100 * recipe.components:g}% of the variance."
    else:
        why = f"The {kept} asked for hold {pca.explained_variance_ratio_.sum():.1%} of the variance."
    section = Section("Components", why)
    section.pictures["Variance by component"] = _picture(plot.scree, wider, kept=kept)
    if len(wider.components_) > 1:
        rows = fit.pipeline.scaled(features.X)
        caption = "Rows, and the columns that weigh most"
        section.pictures[caption] = _picture(plot.biplot, wider, rows, labels, names=features.names)
    section.grids["Variance"] = component_grid(summary)
    axes = pca.components_[:_MOST_ACROSS]
    columns = np.sort(np.argsort(-np.abs(axes).max(axis=0))[:_MOST_DOWN])
    caption = "Loadings" + _shown(len(axes), kept, "components") + _shown(len(columns), d, "columns")
    section.grids[caption] = Grid(
        ["Column", *(f"PC{at + 1}" for at in range(len(axes)))],
        [[features.names[at], *(f"{value:z.3f}" for value in axes[:, at])] for at in columns],
    )
    return section


def _evidence_for_k(fit: Fit, recipe: Recipe, summary: Summary) -> Section:
    model, k = fit.pipeline.clusterer, summary["clusters"]["k"]
    section = Section("Number of clusters", "")
    caption = "Each row's silhouette: below 0, it is nearer another cluster"
    if fit.choice is not None:
        section.text = f"Of the values tried, k = {k} has the highest mean silhouette."
        section.pictures["Silhouette by k"] = _picture(plot.elbow, fit.choice, "silhouette")
        section.pictures["Inertia by k"] = _picture(plot.elbow, fit.choice)
        section.pictures[caption] = _picture(plot.silhouette, fit.choice)
        section.grids["Scores"] = k_grid(summary)
    else:
        section.text = f"k = {k} was given. To compare several, pass a range such as --k 2:10."
        rows = sample_rows(len(model.labels_), _SILHOUETTE_SAMPLE, recipe.seed)
        labels = model.labels_[rows]
        if 1 < len(np.unique(labels)) < len(labels):
            values = gpu_unsup.silhouette_samples(
                fit.space[rows], labels, metric=recipe.metric, device=recipe.device
            )
            sampled = f" in a random sample of {len(values):,} rows" if len(values) < len(fit.space) else ""
            section.text += f" The mean silhouette{sampled} is {values.mean():.3f}."
            section.pictures[caption] = _picture(plot.silhouette, values, labels)
    if len(getattr(model, "linkage_matrix_", ())):
        section.pictures["The last merges of the tree"] = _picture(plot.dendrogram, model)
    return section


def _clusters(features: Features, fit: Fit, summary: Summary, wider: Any, labels: Any) -> Section:
    section = Section("Clusters", "Means are in the file's own units.")
    if len(features.names) == 2:
        section.pictures["The rows"] = _picture(plot.scatter, features.X[:], labels, names=features.names)
    elif wider is not None and len(wider.components_) > 1:
        plane = wider.transform(fit.pipeline.scaled(features.X))
        share = wider.explained_variance_ratio_[:2].sum()
        caption = f"Rows on two components ({share:.0%} of variance)"
        section.pictures[caption] = _picture(plot.scatter, plane, labels)
    section.pictures["What sets each cluster apart"] = _picture(
        plot.profiles, features.X, labels, names=features.names
    )
    section.grids["Sizes"] = size_grid(summary)
    clusters = clusters_of(labels, len(labels))
    found = profiles_of(features.X, clusters)
    shown, columns = clusters.largest(_MOST_ACROSS), found.telling(clusters.sizes, _MOST_DOWN)
    k, d = found.means.shape
    rows = []
    for at in columns:
        means = np.r_[found.overall[at], found.means[shown, at]]
        rows.append([features.names[at], *map(partial(figure_text, step=np.ptp(means) / 10), means)])
    caption = "Means" + _shown(len(shown), k, "clusters") + _shown(len(columns), d, "columns")
    section.grids[caption] = Grid(
        ["Column", "All rows", *(f"Cluster {clusters.names[at]}" for at in shown)], rows
    )
    return section


def _wider_pca(features: Features, fit: Fit, device: str) -> Any:
    """Return a PCA to draw with: of two components, or of more than the pipeline keeps."""
    pca, most = fit.pipeline.pca, min(features.X.shape)
    count = min(most, 2 if pca is None else max(2 * pca.n_components_, _LEAST_IN_SCREE))
    if pca is not None and count == pca.n_components_:
        return pca
    return gpu_unsup.PCA(count, device=device).fit(fit.pipeline.scaled(features.X)) if most > 1 else None


def render(features: Features, fit: Fit, recipe: Recipe, summary: Summary) -> str:
    clusterer, wider = fit.pipeline.clusterer, _wider_pca(features, fit, recipe.device)
    labels = None if clusterer is None else clusterer.labels_
    sections = []
    if clusterer is not None:
        sections += [_clusters(features, fit, summary, wider, labels), _evidence_for_k(fit, recipe, summary)]
    if fit.pipeline.pca is not None:
        sections.append(_components(features, fit, recipe, summary, wider, labels))
    source = resources.files("gpu_unsup.cli").joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    subject = "Principal components" if clusterer is None else "Clusters"
    return environment.from_string(source).render(
        title=f"{subject} of {Path(summary['file']).name}",
        facts=facts(summary, _MOST_DOWN),
        notes=summary["notes"],
        sections=sections,
        version=metadata.version("gpu-unsup"),
    )
