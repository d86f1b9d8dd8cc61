"""Check that a loaded model's arrays agree with each other. The kernels that read them check no bounds."""

from typing import Any

import numpy as np

from gpu_unsup.io.pipeline import TablePipeline

# Each fitted attribute has a kind of value and a name for each axis. Axes of one name are of one length.
# The kinds are f (finite floats), r (floats that may have overflowed), n (finite numbers), b (booleans),
# i (an integer that is the length of its axis) and <x (indices into the axis x). With ? it may be absent.
_CENTERS = {"cluster_centers_": "f k d", "labels_": "<k? n"}
_SPECTRUM = {
    "n_components_": "i k",
    "components_": "f k d",
    "singular_values_": "r k",
    "explained_variance_": "r k",
    "explained_variance_ratio_": "r k",
}
_LINE = {"_x_mean": "f d", "_x_rest": "f d", "_y_mean": "f t", "coef_": "r t d"}
_COMPONENT_LINE = _LINE | {
    "intercept_": "r t",
    "n_components_": "i k",
    "cv_errors_": "r? tried",
    "x_variance_explained_": "r k",
    "y_variance_explained_": "r k",
    "_x_scale": "f d",
}
ATTRIBUTES = {
    "KMeans": _CENTERS,
    "MiniBatchKMeans": _CENTERS | {"_means": "f k d", "_counts": "n k"},
    "AgglomerativeClustering": {
        "n_clusters_": "i k",
        "n_leaves_": "i n",
        "rows_": "n? n d",
        "labels_": "<k n",
        "linkage_matrix_": "r merges four",
        "children_": "<nodes merges two",
        "distances_": "r merges",
    },
    "TruncatedSVD": _SPECTRUM,
    "PCA": _SPECTRUM
    | {
        "mean_": "f d",
        "_mean_rest": "f d",
        "scale_": "f? d",
        "_deviations": "r k",
        "_live": "b k",
        "_varies": "b d",
        "_far": "<d far",
        "_dropped": "r? dropped d",
        "_root": "r? root d",
    },
    "PCR": _COMPONENT_LINE | {"components_": "f k d"},
    "PLSRegression": _COMPONENT_LINE
    | dict.fromkeys(("x_weights_", "x_loadings_", "x_rotations_"), "r d k")
    | dict.fromkeys(("y_weights_", "y_loadings_", "y_rotations_"), "r t k")
    | {"_y_scale": "f t", "_x_scores": "r? n k", "_y_scores": "r? n k"},
    "TotalLeastSquares": _LINE | {"intercept_": "r t"},
}
_DTYPES = {"f": "fd", "r": "fd", "n": np.typecodes["AllInteger"] + "?efd", "b": "?", "<": "ilq"}


def _check_array(name: str, array: Any, kind: str, axes: list[str], sizes: dict[str, int]) -> None:
    if not (isinstance(array, np.ndarray) and array.dtype.isnative and array.dtype.char in _DTYPES[kind[0]]):
        raise ValueError(f"{name} holds {getattr(array, 'dtype', type(array).__name__)}")
    if array.ndim != len(axes):
        raise ValueError(f"{name} has {array.ndim} axes and not {len(axes)}")
    expected = tuple(map(sizes.setdefault, axes, array.shape))
    if array.shape != expected:
        raise ValueError(f"{name} has shape {array.shape}, and the rest of the model asks for {expected}")
    if kind in "fn" and not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    # Read as unsigned, a negative index is too large.
    if kind[0] == "<" and array.size and array.view(f"u{array.itemsize}").max() >= sizes[kind[1:]]:
        raise ValueError(f"{name} holds an index outside 0 to {sizes[kind[1:]] - 1}")


def _check_attributes(state: dict[str, Any], attributes: dict[str, str], sizes: dict[str, int]) -> None:
    for name, description in attributes.items():
        kind, *axes = description.split()
        if (value := state.get(name)) is None:
            if not kind.endswith("?"):
                raise ValueError(f"{name} is missing")
        elif kind != "i":
            _check_array(name, value, kind.rstrip("?"), axes, sizes)
        elif not isinstance(value, int | np.integer) or sizes.setdefault(axes[0], int(value)) != value:
            raise ValueError(f"{name} is {value!r}, which does not fit the rest of the model")


def _check_tree(state: dict[str, Any], sizes: dict[str, int]) -> None:
    n, children = sizes["n"], state["children_"]
    # Each node but the root is merged once, after it is made.
    if (children >= np.arange(n, 2 * n - 1)[:, None]).any() or np.bincount(children.ravel()).max() > 1:
        raise ValueError("children_ is not a tree")
    if state["rows_"] is None and sizes["d"] != n:
        raise ValueError("rows_ is missing")


def check_estimator(model: Any) -> None:
    """Raise a ``ValueError`` that names the first fitted attribute that does not fit the others."""
    state, name, sizes = vars(model), type(model).__name__, {}
    attributes = ATTRIBUTES[name]
    if "n_features_in_" not in state and not attributes.keys() & state.keys():
        return
    if name == "PCA" and "components_" not in state:
        # So far, partial_fit has had too few rows for components.
        attributes = {key: attributes[key] for key in ("mean_", "_mean_rest", "_root")}
    elif name == "AgglomerativeClustering":
        n = state["n_leaves_"]
        sizes = {"merges": n - 1, "nodes": 2 * n - 1, "two": 2, "four": 4}
    elif state.get("_one_target"):
        # One target's line may be stored without the axis of targets.
        sizes = {"t": 1}
        state = state | {
            "coef_": np.atleast_2d(state["coef_"]),
            "intercept_": np.atleast_1d(state["intercept_"]),
        }
    _check_attributes(state, {"n_features_in_": "i d"} | attributes, sizes)
    if sizes["d"] < 1 or ("cluster_centers_" in attributes and sizes["k"] < 1):
        raise ValueError("it has no columns or no centres")
    if np.shape(state.get("feature_names_in_", range(sizes["d"]))) != (sizes["d"],):
        raise ValueError(f"feature_names_in_ does not name {sizes['d']} columns")
    if "children_" in attributes:
        _check_tree(state, sizes)


def check_pipeline(pipeline: TablePipeline) -> None:
    """Raise a ``ValueError`` unless each step takes what the one before it gives."""
    width = len(pipeline.columns)
    if not width or not all(isinstance(name, str) for name in pipeline.columns):
        raise ValueError("columns is not a list of names")
    if pipeline.mean is not None or pipeline.scale is not None:
        _check_attributes(vars(pipeline), {"mean": "f d", "scale": "f d"}, {"d": width})
        if not np.all(pipeline.scale):
            raise ValueError("scale holds 0")
    if pipeline.pca is None and pipeline.clusterer is None:
        raise ValueError("it has neither pca nor clusterer")
    for name, step, needed in (
        ("pca", pipeline.pca, "transform"),
        ("clusterer", pipeline.clusterer, "fit_predict"),
    ):
        if step is not None:
            if not hasattr(step, needed) or getattr(step, "n_features_in_", None) != width:
                raise ValueError(f"{name} is not a step that is fitted to {width} column(s)")
            width = step.n_components_ if name == "pca" else width
