"""Save and load models as a ZIP archive of JSON and ``.npy`` arrays. Nothing is pickled."""

import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

import gpu_unsup
from gpu_unsup.io.atomic import replacing
from gpu_unsup.io.pipeline import TablePipeline
from gpu_unsup.io.shapes import ATTRIBUTES, check_estimator, check_pipeline

FORMAT, VERSION = "gpu-unsup model", 1
_MANIFEST = "model.json"
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _model_class(name: str) -> Any:
    """Return the class of ours that a file may name, or None. No other is ever built."""
    if name == TablePipeline.__name__:
        return TablePipeline
    return getattr(gpu_unsup, name) if name in ATTRIBUTES else None


def _is_model(value: Any) -> bool:
    return _model_class(type(value).__name__) is type(value)


def _encode(value: Any, name: str, archive: zipfile.ZipFile) -> Any:
    """Return ``value`` as JSON. What JSON cannot hold becomes an object whose one key tells its kind."""

    if type(value) is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value

    def each(items: Any) -> dict[str, Any]:
        return {key: _encode(item, f"{name}.{key}", archive) for key, item in items}

    if _is_model(value):
        # An estimator's state has its arrays on the host.
        return {"model": {"class": type(value).__name__, "state": each(value.__getstate__().items())}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": list(each(enumerate(value)).values())}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": each(value.items())}
    if isinstance(value, np.random.Generator):
        return {"generator": each(value.bit_generator.state.items())}
    if isinstance(value, np.random.RandomState):
        return {"random_state": each(value.get_state(legacy=False).items())}
    if not hasattr(value, "__array__"):
        raise TypeError(
            f"Cannot save {name}, a {type(value).__name__}: a model file holds data and no code. "
            "Replace it with set_params first, or use pickle."
        )
    array = np.asarray(value)
    if array.dtype == object:
        return {"objects": list(each(enumerate(array.tolist())).values())}
    member = zipfile.ZipInfo(f"{name}.npy")
    with archive.open(member, "w", force_zip64=True) as file:
        np.lib.format.write_array(file, array, allow_pickle=False)
    return {"scalar" if isinstance(value, np.generic) else "array": member.filename}


def _bit_generator(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"unknown generator {state['bit_generator']!r}")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator


def _build(name: str, state: dict[str, Any], device: str | None) -> Any:
    if (kind := _model_class(name)) is None:
        raise ValueError(f"unknown class {name!r}")
    if kind is TablePipeline:
        check_pipeline(pipeline := TablePipeline(**state))
        return pipeline
    # Starting from the defaults gives a value to any parameter that is newer than the file.
    model = kind()
    model.__setstate__(state)
    check_estimator(model)
    return model if device is None else model.set_params(device=device)


def _decode(value: Any, archive: zipfile.ZipFile, device: str | None) -> Any:
    if not isinstance(value, dict):
        return value

    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, archive, device) for key, item in items.items()}

    ((kind, content),) = value.items()
    match kind:
        case "model":
            return _build(content["class"], each(content["state"]), device)
        case "array" | "scalar":
            with archive.open(content) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                # The archive compares checksums only at a member's end.
                file.read()
            return array if kind == "array" else array[()]
        case "list" | "tuple" | "objects":
            items = [_decode(item, archive, device) for item in content]
            return np.array(items, object) if kind == "objects" else items if kind == "list" else tuple(items)
        case "float":
            return float(content)
        case "dict":
            return each(content)
        case "generator":
            return np.random.Generator(_bit_generator(each(content)))
        case "random_state":
            state = each(content)
            legacy = np.random.RandomState(_bit_generator(state))
            legacy.set_state(state)
            return legacy
    raise ValueError(f"unknown kind of value {kind!r}")


def write_model(model: Any, file: IO[bytes]) -> None:
    if not _is_model(model):
        raise TypeError(
            f"save takes one of gpu_unsup's estimators and then a path, not a {type(model).__name__}."
        )
    with zipfile.ZipFile(file, "w") as archive:
        manifest = {"format": FORMAT, "version": VERSION, **_encode(model, "model", archive)}
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to ``path`` as arrays and JSON, whole or not at all.

    Parameters
    ----------
    model : any estimator of this package, or a pipeline that the command made
    path : str or path
        Used as given. The usual suffix is ``.npz``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpu_unsup import PCA, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(PCA(1).fit([[0, 0], [2, 4]]), pathlib.Path(folder, "pca.npz"))
    ...     load(pathlib.Path(folder, "pca.npz")).mean_
    array([1., 2.])
    """
    with replacing(Path(path)) as file:
        write_model(model, file)


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """Read a model that :func:`save` or the command wrote, on whatever backend.

    Parameters
    ----------
    path : str or path
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        Where the model runs from now on. By default it keeps its setting, or takes ``"auto"`` if that
        names a GPU that this machine lacks.

    Raises
    ------
    ValueError
        If the file is damaged, has arrays that do not fit each other, is not a model, or is in a newer
        format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gpu_unsup import KMeans, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(KMeans(2, init=[[0], [9]]).fit([[0], [1], [9]]), pathlib.Path(folder, "k.npz"))
    ...     load(pathlib.Path(folder, "k.npz"), device="cpu").predict([[8]]).tolist()
    [1]
    """
    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
    nonsense = (ValueError, LookupError, TypeError, AttributeError)
    with open(path, "rb") as file:
        is_archive = file.read(2) == b"PK"
        try:
            if is_archive and _MANIFEST in (archive := zipfile.ZipFile(file)).namelist():
                manifest = json.loads(archive.read(_MANIFEST))
                ours = isinstance(manifest, dict) and manifest.get("format") == FORMAT
                if ours and manifest["version"] <= VERSION:
                    return _decode({"model": manifest["model"]}, archive, device)
            else:
                ours = False
        except damage + nonsense as error:
            raise ValueError(f"{path} is truncated or damaged: {error}. Copy or save it again.") from error
    if not ours:
        raise ValueError(f"{path} is not a model file. Those come from gpu_unsup.save or from --model.")
    raise ValueError(
        f"{path} is in model format {manifest['version']}, newer than {VERSION}. Upgrade gpu-unsup."
    )
