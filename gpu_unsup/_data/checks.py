"""Check and convert what users pass. Values are checked later, in passes over blocks."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, home_of, move
from gpu_unsup._backends.protocol import Array, Backend, HostArray, is_sparse

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def is_on_disk(X: Any) -> bool:
    """Tell whether ``X`` is read by slicing: a memory map, or a chunked array such as HDF5's or Zarr's."""
    return isinstance(X, np.memmap) if isinstance(X, np.ndarray) else _is_chunked(type(X))


def _is_chunked(kind: type) -> bool:
    # Asked of the type, since a data frame has an attribute for each of its columns.
    return hasattr(kind, "chunks") and hasattr(kind, "dtype") and not hasattr(kind, "coords")


def is_dask(X: Any) -> bool:
    return type(X) is not np.ndarray and type(X).__module__.partition(".")[0] == "dask"


def float_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype of results for input of ``dtype``: float32 for narrow floats, else float64."""
    return _SINGLE if dtype.kind == "f" and dtype.itemsize <= 4 else _DOUBLE


def check_matrix(X: Any, name: str = "X", *, sparse: bool = False) -> Any:
    """Return ``X`` as a non-empty 2-D array of real numbers, where it lives and uncopied if possible."""
    if not is_sparse(X):
        X = X if is_on_disk(X) and X.dtype.kind in "biuf" else as_numbers(X, name)
        check_layout(tuple(X.shape), False, name, sparse)
        return X
    check_layout(X.shape, True, name, sparse)
    _require_real(X.dtype, name)
    X = X.tocsr()
    X = move(X, home_of(X))  # On a GPU, this narrows 64-bit indices to what the kernels take.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_layout(shape: tuple[int, ...], sparse: bool, name: str, takes_sparse: bool) -> None:
    if sparse and not takes_sparse:
        raise TypeError(f"{name} is sparse, and this needs dense rows. Pass {name}.toarray() if it fits.")
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, rows by columns, but its shape is {shape}. Reshape your data: "
            f"{name}.reshape(-1, 1) for one column, or {name}.reshape(1, -1) for one row."
        )
    if 0 in shape:
        what = "feature" if shape[0] else "sample"
        raise ValueError(
            f"{name} is empty: it has 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )


def as_numbers(values: Any, name: str) -> Array:
    """Return an array of any shape whose dtype the kernels read. Missing cells become NaN."""
    if type(values) is np.ndarray and values.dtype in (_DOUBLE, _SINGLE):
        return values
    home = home_of(values)
    if home is not CPU:
        array = move(values, home)
        _require_real(array.dtype, name)
        return array
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular table: its rows differ in length.") from error
    if array.dtype.kind in "OUST":
        array = _objects_as_numbers(values, array, name)
    _require_real(array.dtype, name)
    if array.dtype.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_real(dtype: Any, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, but its dtype is {dtype}.")


def _objects_as_numbers(given: Any, array: HostArray, name: str) -> HostArray:
    if hasattr(given, "isna"):
        array = given.to_numpy(dtype=object, na_value=np.nan)
    elif not isinstance(given, np.ndarray):
        # NumPy turns a list of numbers and words into all words, which would blame the wrong cell.
        array = np.asarray(given, dtype=object)
    for at, cell in enumerate(array.flat):
        if isinstance(cell, str | bytes):
            place = describe_cell(np.unravel_index(at, array.shape), getattr(given, "columns", None))
            raise ValueError(
                f"{name} must hold numbers, but has the text {str(cell)!r} at {place}. "
                "Drop or encode text columns first."
            )
    return array.astype(np.float64)


def describe_cell(index: tuple[Any, ...], columns: Any = None) -> str:
    """Name a position for an error message, with the column's label if it has one."""
    place = ", ".join(f"{axis} {int(at)}" for axis, at in zip(("row", "column"), index, strict=False))
    return place if columns is None or len(index) < 2 else f"{place} ({columns[int(index[1])]!r})"


def non_finite_error(name: str, value: float, place: str) -> ValueError:
    what = "NaN" if np.isnan(value) else "infinity"
    return ValueError(f"{name} contains {what} at {place}. Drop or fill such values first.")


def check_length(values: Any, n_rows: int, name: str) -> None:
    if values.ndim == 0 or values.shape[0] != n_rows:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but X has {n_rows} rows.")


def check_finite(values: Any, name: str) -> HostArray:
    """Return a small array, such as centres or targets, as finite float64 values on the host."""
    array: HostArray = np.asarray(move(as_numbers(values, name), CPU), dtype=np.float64, order="C")
    finite = np.isfinite(array)
    if np.count_nonzero(finite) < finite.size:
        index = np.unravel_index(finite.argmin(), array.shape)
        raise non_finite_error(name, array[index], describe_cell(index))
    return array


def check_weights(sample_weight: Any, n_rows: int) -> HostArray | None:
    """Return one float64 weight for each row, or None where none were given."""
    if sample_weight is None:
        return None
    weight = check_finite(sample_weight, "sample_weight")
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but X has {n_rows} rows.")
    if weight.min() < 0:
        row = int((weight < 0).argmax())
        raise ValueError(f"sample_weight must not be negative, but row {row} has {weight[row]}.")
    if not weight.any():
        raise ValueError("sample_weight is zero for every row. At least one weight must be positive.")
    return weight


def encode_labels(labels: Any, n_rows: int) -> tuple[HostArray, HostArray]:
    """Return the distinct labels, sorted where they can be, and each row's int32 index into them."""
    given = labels
    labels = move(labels, CPU)
    if labels.dtype.kind in "US" and isinstance(given, list | tuple):
        labels = np.asarray(given, dtype=object)  # Keeps 1 and "1" apart.
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (n_rows,):
        raise ValueError(f"labels has shape {labels.shape}, but X has {n_rows} rows.")
    if labels.dtype.kind in "iu" and labels[labels.argmin()] >= 0 and labels[labels.argmax()] < n_rows:
        return _encode_small_integers(labels)
    missing = np.asarray(given.isna() if hasattr(given, "isna") else labels != labels)
    if missing.any():
        raise ValueError(f"labels has a missing value at row {int(missing.argmax())}. Drop such rows first.")
    if labels.dtype.kind == "O":
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(label, len(seen)) for label in labels), np.int32, n_rows)
        classes = np.fromiter(seen, object, len(seen))
        if len({type(label) for label in seen}) > 1:
            return classes, codes
        order = np.argsort(classes)
        return classes[order], np.argsort(order).astype(np.int32)[codes]
    classes, inverse = np.unique(labels, return_inverse=True)
    return classes, inverse.astype(np.int32)


def _encode_small_integers(labels: HostArray) -> tuple[HostArray, HostArray]:
    present = np.zeros(int(labels[labels.argmax()]) + 1, bool)
    present[labels] = True
    classes = present.nonzero()[0]
    codes = labels if len(classes) == len(present) else (np.cumsum(present, dtype=np.int32) - 1)[labels]
    return classes, np.ascontiguousarray(codes, np.int32)


def check_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def check_non_negative(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")
    return float(value)


def check_option(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name}={value!r} is not supported. Choose from {', '.join(map(repr, options))}.")
    return value


def require_memory(backend: Backend, n_bytes: float, what: str, way_out: str) -> None:
    """Refuse work that cannot fit, before it starts."""
    # Asking for the free memory takes longer than a small job does.
    if n_bytes > 2**24 and n_bytes > (free := backend.free_memory()):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.2f} GB on {backend.name}, and {free / 1e9:,.2f} GB is free. "
            + way_out
        )


def check_generator(random_state: Any) -> np.random.Generator:
    """Return the host generator for a seed, a generator, a ``RandomState``, or None for NumPy's own."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = (random_state or np.random).randint(2**31 - 1, size=4)
    elif not isinstance(random_state, np.random.Generator):
        check_count(random_state, "random_state", least=0)
    return np.random.default_rng(random_state)
