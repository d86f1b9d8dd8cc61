"""Saved models come back as they were, and files that are not sound are refused."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_unsup
from gpu_unsup import PCA, AgglomerativeClustering, KMeans, load, save
from gpu_unsup.io.shapes import ATTRIBUTES

X = np.random.default_rng(0).normal(size=(60, 3)) + np.arange(60)[:, None] % 2 * 9
ESTIMATORS = [name for name in gpu_unsup.__all__ if name[0].isupper()]


def apply(model, rows):
    return np.asarray((model.predict if hasattr(model, "predict") else model.transform)(rows))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_comes_back_whole(tmp_path, name):
    frame = pd.DataFrame(X, columns=["a", "é", "$c$"])
    model = getattr(gpu_unsup, name)().fit(frame, X @ [1, 2, 3])
    save(model, tmp_path / "m.npz")
    twin = load(tmp_path / "m.npz")
    assert type(twin) is type(model)
    assert {key: type(v) for key, v in vars(twin).items()} == {key: type(v) for key, v in vars(model).items()}
    np.testing.assert_equal(vars(twin), vars(model))
    np.testing.assert_array_equal(apply(twin, frame), apply(model, frame))
    with np.load(tmp_path / "m.npz", allow_pickle=False) as arrays:
        assert all(arrays[key].dtype != object for key in arrays if key != "model.json")


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(tmp_path, make):
    model = KMeans(2, random_state=make(0), tol=np.inf)
    save(model, tmp_path / "m")
    twin = load(tmp_path / "m")
    assert (twin.random_state.random(), twin.tol) == (model.random_state.random(), np.inf)


def test_a_model_from_a_gpu_opens_on_the_cpu(tmp_path, cuda, to_device, to_host):
    model = KMeans(2, random_state=0, device=cuda).fit(to_device(X))
    save(model, tmp_path / "m.npz")
    twin = load(tmp_path / "m.npz", device="cpu")
    assert twin.predict(X).tolist() == twin.labels_.tolist() == to_host(model.labels_).tolist()


@pytest.mark.parametrize("name", ["kmeans", "ward"])
def test_a_file_in_format_1_still_opens(name):
    """From ``cluster --scale --pca 1 --k 2`` on (0, 0), (1, 10), (2, 20), (10, 100), (12, 120)."""
    model = load(Path(__file__).with_name(f"format_1_{name}.npz"))
    new = pd.DataFrame({"y": [110, 5], "other": ["p", "q"], "x": [11, 0.5]})
    assert model.predict(new).tolist() == model.clusterer.labels_[[4, 0]].tolist()
    assert set(model.predict(new)) == {0, 1}
    np.testing.assert_allclose(model.transform(new)[:, 0], np.array([6, -4.5]) * np.sqrt(2 / 31))


def refusal(model, path):
    save(model, path)
    with pytest.raises(ValueError, match="damaged") as caught:
        load(path)
    return str(caught.value)


@pytest.mark.parametrize("targets", [X[:, 0] ** 2, X[:, :2] ** 2], ids=["one target", "two"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_array_that_does_not_fit_the_others_is_refused(tmp_path, name, targets):
    model, path = getattr(gpu_unsup, name)().fit(X, targets), tmp_path / "m.npz"
    save(model, path)
    np.testing.assert_equal(vars(load(path)), vars(model))
    arrays = {key: value for key, value in vars(model).items() if isinstance(value, np.ndarray)}
    assert arrays.keys() <= ATTRIBUTES[name].keys(), "describe the new attribute in io/shapes.py"
    for key, array in arrays.items():
        changes = [array[None, None], array.astype(str), array.astype(complex)]
        # Nothing else tells how many labels k-means had, or how many columns are far from 0.
        if array.size and key != "_far" and not (key == "labels_" and "KMeans" in name):
            changes.append(array[..., :-1])
        for changed in changes:
            setattr(model, key, changed)
            refusal(model, path)
        setattr(model, key, array)


@pytest.mark.parametrize(
    ("kind", "key", "change", "message"),
    [
        (KMeans, "cluster_centers_", lambda a: a[:, :2], r"cluster_centers_ has shape \(8, 2\).*\(8, 3\)"),
        (KMeans, "cluster_centers_", lambda a: a * np.nan, "NaN"),
        (KMeans, "cluster_centers_", lambda a: None, "cluster_centers_ is missing"),
        (KMeans, "labels_", lambda a: a - 1, "labels_ holds an index outside 0 to 7"),
        (KMeans, "n_features_in_", lambda d: 300, "cluster_centers_ has shape"),
        (PCA, "_far", lambda a: np.array([3]), "_far holds an index"),
        (AgglomerativeClustering, "children_", lambda a: a[::-1], "not a tree"),
        (AgglomerativeClustering, "rows_", lambda a: None, "rows_ is missing"),
        (AgglomerativeClustering, "rows_", lambda a: a[:5], "rows_ has shape"),
    ],
)
def test_the_attribute_at_fault_is_named(tmp_path, kind, key, change, message):
    model = kind().fit(X)
    setattr(model, key, change(getattr(model, key)))
    assert re.search(message, refusal(model, tmp_path / "m.npz"))


@pytest.mark.parametrize(
    ("key", "value"), [("columns", ["x"]), ("mean", None), ("scale", np.zeros(2)), ("pca", None), ("pca", 5)]
)
def test_a_pipeline_whose_steps_do_not_fit_is_refused(tmp_path, key, value):
    model = load(Path(__file__).with_name("format_1_kmeans.npz"))
    setattr(model, key, value)
    refusal(model, tmp_path / "m.npz")


@pytest.mark.parametrize(
    "fit",
    [
        lambda: PCA(3).partial_fit(X[:1]),
        lambda: PCA(2, scale=True).partial_fit(X),
        lambda: PCA(0).fit(X),
        lambda: PCA().fit(X.T.astype(np.float32)),
        lambda: PCA().fit(X * 1e200),
        lambda: gpu_unsup.PLSRegression("cv").fit(X, X[:, :1]),
        lambda: gpu_unsup.MiniBatchKMeans(2, compute_labels=False).partial_fit(X),
        lambda: AgglomerativeClustering().fit(X.astype(np.int8)).recut(5),
        lambda: AgglomerativeClustering().fit(X.astype(">f2")),
        lambda: AgglomerativeClustering(metric="precomputed", linkage="single").fit(1 - np.eye(4)),
    ],
)
def test_an_unusual_but_sound_model_opens(tmp_path, fit):
    save(model := fit(), tmp_path / "m.npz")
    np.testing.assert_equal(vars(load(tmp_path / "m.npz")), vars(model))


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "m.npz"
    save(KMeans(3), path)
    with pytest.raises(TypeError, match=r"model\.init"):
        save(KMeans(2, init=print), path)
    with pytest.raises(TypeError, match="estimators"):
        save({"k": 2}, path)
    assert (load(path).n_clusters, list(tmp_path.iterdir())) == (3, [path])


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    path, model = tmp_path / "m.npz", PCA().fit(X)
    save(model, path)
    whole = path.read_bytes()
    for content in (whole[:10], whole[:-30], whole.replace(model.mean_.tobytes(), bytes(24))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            load(path)
    path.write_text("a,b\n")
    np.savez(tmp_path / "other.npz", X=X)
    for foreign in (path, tmp_path / "other.npz"):
        with pytest.raises(ValueError, match="not a model file"):
            load(foreign)
    for version, message in ((2, r"format 2.*Upgrade"), (1, "unknown class 'save'")):
        manifest = {"format": "gpu-unsup model", "version": version, "model": {"class": "save", "state": {}}}
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model.json", json.dumps(manifest))
        with pytest.raises(ValueError, match=message):
            load(path)
