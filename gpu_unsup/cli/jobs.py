"""What each command does: check, read, compute, write, and return a summary."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

import gpu_unsup
from gpu_unsup.cli import files, fitting
from gpu_unsup.cli.options import Outputs, Recipe, Source
from gpu_unsup.cli.summary import Summary
from gpu_unsup.cli.terminal import is_watched, working
from gpu_unsup.hardware import with_device
from gpu_unsup.io.atomic import replacing
from gpu_unsup.io.binary import NpyTable
from gpu_unsup.io.features import Features, read_labels
from gpu_unsup.io.formats import open_table
from gpu_unsup.io.models import write_model
from gpu_unsup.io.pipeline import TablePipeline
from gpu_unsup.io.table import Table, position_name
from gpu_unsup.io.writing import check_output, write_table


def _score_names(count: int) -> list[str]:
    return [f"PC{at + 1}" for at in range(count)]


def _check_labels_fit(table: Table, outputs: Outputs) -> None:
    if outputs.out:
        check_output(table, outputs.out, [outputs.label_column], "Name the new one with --label-column.")


def _check_scores_fit(table: Table, outputs: Outputs, count: int) -> None:
    if outputs.out:
        way_out = "Rename it, or write the scores alone to a .npy file."
        check_output(table, outputs.out, _score_names(count), way_out)


def _finish(
    table: Table,
    features: Features,
    fit: fitting.Fit,
    recipe: Recipe,
    outputs: Outputs,
    summary: Summary,
    names: Sequence[str],
    values: Any,
) -> Summary:
    def write_report(file: IO[bytes], _: Path) -> None:
        from gpu_unsup.cli.report import render

        file.write(render(features, fit, recipe, summary).encode(errors="replace"))

    fit.pipeline.array_width = len(table.names) if isinstance(table, NpyTable) else None
    summary["outputs"] = files.write(
        outputs,
        out=lambda file, path: write_table(file, path, table, features, names, values),
        model=lambda file, _: write_model(fit.pipeline, file),
        report=write_report,
    )
    return summary


def cluster(source: Source, recipe: Recipe, outputs: Outputs) -> Summary:
    table = open_table(source.path, source.text)
    files.check_outputs(outputs, source.path)
    _check_labels_fit(table, outputs)
    fitting.check_recipe(recipe)
    features = files.read(table, source, {})
    summary = files.describe(table, features)
    fit = fitting.prepare(features, recipe, summary)
    with files.naming_rows(table, features):
        fitting.find_clusters(fit, recipe, summary)
    labels = fit.pipeline.clusterer.labels_
    return _finish(table, features, fit, recipe, outputs, summary, [outputs.label_column], labels)


def pca(source: Source, recipe: Recipe, outputs: Outputs) -> Summary:
    table = open_table(source.path, source.text)
    files.check_outputs(outputs, source.path)
    most = recipe.components if isinstance(recipe.components, int) else len(table.names)
    _check_scores_fit(table, outputs, most)
    fitting.check_recipe(recipe)
    features = files.read(table, source, {})
    summary = files.describe(table, features)
    fit = fitting.prepare(features, recipe, summary, always_pca=True)
    names = _score_names(fit.space.shape[1])
    return _finish(table, features, fit, recipe, outputs, summary, names, fit.space)


def _load_pipeline(path: Path, device: str) -> TablePipeline:
    """Load the command's own model, or an estimator that was saved from Python."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    model = gpu_unsup.load(path, device=device)
    if isinstance(model, TablePipeline):
        return model
    step = {"clusterer": "clusterer", None: "pca"}.get(model.__sklearn_tags__().estimator_type)
    if step is None or not model.__sklearn_is_fitted__():
        raise ValueError(f"{path} holds no fitted clustering or PCA. Use gpu_unsup.load in Python.")
    # The pipeline matches the names, and hands the estimator bare numbers.
    names = vars(model).pop("feature_names_in_", map(position_name, range(model.n_features_in_)))
    vars(model).pop("_sklearn_output_config", None)
    return TablePipeline(list(names), array_width=model.n_features_in_, **{step: model})


def _match_columns(table: Table, pipeline: TablePipeline) -> list[int]:
    """Columns are matched by name, or in order where one side has no names and the counts agree."""
    names, width = pipeline.columns, pipeline.array_width
    by_position = [position_name(at) for at in range(len(table.names))]
    if names == by_position or (table.names == by_position and len(names) == len(by_position)):
        return list(range(len(names)))
    if isinstance(table, NpyTable) and width not in (None, len(table.names)):
        raise ValueError(f"{table.path} has {len(table.names)} columns, and the model's input had {width}.")
    return [table.find(name) for name in names]


def predict(model: Path, source: Source, device: str, outputs: Outputs) -> Summary:
    table = open_table(source.path, source.text)
    files.check_outputs(outputs, source.path, model)
    pipeline = _load_pipeline(model, device)
    if pipeline.clusterer is None:
        _check_scores_fit(table, outputs, pipeline.pca.n_components_)
    else:
        _check_labels_fit(table, outputs)
    features = files.read(table, source, {}, _match_columns(table, pipeline))
    features.left_out = dict.fromkeys(features.left_out, "not in the model")
    summary = files.describe(table, features) | fitting.describe_pipeline(pipeline)
    apply = pipeline.transform if pipeline.clusterer is None else pipeline.predict
    with working("Applying the model"), files.naming_rows(table, features):
        values, summary["device"] = with_device(partial(apply, features.X))
    if pipeline.clusterer is None:
        names = _score_names(values.shape[1])
    else:
        names = [outputs.label_column]
        summary["clusters"] = fitting.describe_clusters(pipeline.clusterer, values)
    summary["outputs"] = files.write(
        outputs, out=lambda file, path: write_table(file, path, table, features, names, values)
    )
    return summary


def silhouette(source: Source, recipe: Recipe, label_column: str, sample: int | None) -> Summary:
    table = open_table(source.path, source.text)
    at = table.find(label_column, by_number=True)
    fitting.check_recipe(recipe)
    features = files.read(table, source, {at: "the labels"})
    names, codes = read_labels(table, at)
    labelled = codes[features.complete] >= 0
    if not labelled.any():
        raise ValueError(f"Column {table.names[at]!r} of {table.path} has no labels in the complete rows.")
    if not labelled.all():
        missing = features.missing | {table.names[at]: int((codes < 0).sum())}
        complete = features.complete & (codes >= 0)
        X = features.X[np.flatnonzero(labelled)]
        features = replace(features, X=X, complete=complete, missing=missing)
    summary = files.describe(table, features)
    space = fitting.prepare(features, recipe, summary).space
    rows = fitting.sample_rows(len(space), sample, recipe.seed)
    codes = codes[features.complete][rows]
    score_rows = partial(
        gpu_unsup.silhouette_samples, metric=recipe.metric, device=recipe.device, verbose=is_watched()
    )
    with files.naming_rows(table, features, rows):
        values, device = with_device(partial(score_rows, space if sample is None else space[rows], codes))
    sizes, sums = np.bincount(codes), np.bincount(codes, values)
    groups = [
        {"label": names[c], "rows": int(sizes[c]), "mean": sums[c] / sizes[c]} for c in np.flatnonzero(sizes)
    ]
    score = {"mean": sums.sum() / len(values), "rows": len(values), "groups": groups}
    return summary | {"silhouette": score, "device": device}


def demo(folder: Path, device: str) -> Summary:
    from sklearn.datasets import load_digits

    digits, path = load_digits(), folder / "digits.csv"
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        header = ",".join(["digit", *digits.feature_names])
        np.savetxt(file, np.c_[digits.target, digits.data], "%d", ",", header=header, comments="")
    outputs = Outputs(folder / "labelled.csv", folder / "model.npz", folder / "report.html")
    source, recipe = Source(path, exclude=["digit"]), Recipe(components=0.9, ks=range(2, 16), device=device)
    summary = cluster(source, recipe, outputs)
    line = f"gpu-unsup cluster {shlex.quote(str(path))} --exclude digit --pca 0.9 --k 2:15"
    summary["notes"].append(f"To do the same: {line}")
    return summary
