"""Passes over rows that every use of centres shares: units, labels and squared distances."""

import math
from typing import Any, NoReturn

import numpy as np

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import Array, Block, HostArray
from gpu_unsup._backends.protocol.kmeans import Centers
from gpu_unsup._data.rows import Rows, require_finite

_UNIT_ROWS = 31


def _step(n_rows: int) -> int:
    return -(-n_rows // _UNIT_ROWS)


def unit_of(values: HostArray) -> float | None:
    """Return a power of two near the size of a typical row, in which squares neither overflow nor vanish.

    A few evenly spaced rows are read. If those are all zeros, there is no answer.
    """
    size = CPU.kmeans.typical_size(values, _step(len(values)))
    return math.ldexp(1.0, max(-1000, min(1000, math.frexp(size)[1]))) if size else None


def _magnitude(block: Block, _: None) -> float:
    values = block.X.data if block.sparse else block.X
    return max(float(values.max()), -float(values.min())) if values.size else 0.0


def unit_of_rows(rows: Rows) -> float:
    """Return the rows' unit or, failing that, their greatest value's."""
    some = rows.X if type(rows.X) is np.ndarray else rows.take(np.arange(0, rows.n_rows, _step(rows.n_rows)))
    return unit_of(some) or unit_of(np.full((1, 1), rows.reduce(_magnitude, max, None))) or 1.0


def refuse_values(rows: Rows) -> NoReturn:
    """Explain why a pass came out non-finite."""
    rows.require_finite()
    raise ValueError(_too_wide(rows.name))


def _too_wide(name: str) -> str:
    return f"Some values of {name} are over 1e150 times the others, so squared distances overflow. Drop them."


def label_block(block: Block, model: tuple[Centers, tuple[str, Any]]) -> Array:
    """Return each row's nearest centre, given the centres and how errors name the input."""
    centers, naming = model
    labels = block.backend.kmeans.nearest(block, centers)
    if int(labels.min()) < 0:
        require_finite(block, naming)
        raise ValueError(_too_wide(naming[0]))
    return labels


def weighted(block: Block, values: Array) -> Array:
    """Weigh per-row values. A row of weight 0 counts as absent, whatever its value."""
    if block.weight is None:
        return values
    return block.backend.xp.where(block.weight > 0, values, 0.0) * block.weight


def total_weight(block: Block) -> float:
    return float(block.X.shape[0] if block.weight is None else block.weight.sum())


def costs(block: Block, labels: Array, centers: Centers) -> Array:
    """Return each row's weighted squared distance to its centre, in the centres' unit."""
    return weighted(block, block.backend.kmeans.assigned_distances(block, labels, centers))


def label_and_cost(block: Block, _: None, model: tuple[Centers, tuple[str, Any]]) -> tuple[float, Array]:
    """Sum the block's costs at its nearest centres, and keep the labels as its state."""
    labels = label_block(block, model)
    return float(costs(block, labels, model[0]).sum()), labels


def kept_labels(block: Block, labels: Array, _: None) -> Array:
    return labels


def squares_about(block: Block, center: Centers) -> Array:
    """Return each row's squared distance to a single centre."""
    labels = block.backend.xp.zeros(block.X.shape[0], np.int32)
    return block.backend.kmeans.assigned_distances(block, labels, center)


def _inverse_lengths(block: Block, model: tuple[Centers, float, tuple[str, Any]]) -> Array:
    origin, unit, naming = model
    xp, squares = block.backend.xp, squares_about(block, origin)
    if not float(squares.max()) < np.inf:
        require_finite(block, naming)
        raise ValueError(_too_wide(naming[0]))
    if float(squares.min()) == 0:
        raise ValueError(
            f"Row {block.start + int(squares.argmin())} of {naming[0]} is all zeros, so it has no direction "
            "for metric='cosine'. Drop such rows, or use metric='euclidean'."
        )
    return (1 / unit) / xp.sqrt(squares)


def as_directions(rows: Rows) -> Rows:
    """Return the rows with the factors that give them length 1."""
    unit = unit_of_rows(rows)
    origin = rows.backend.kmeans.prepare(np.zeros((1, rows.n_columns)), unit)
    return rows.beside(factor=rows.map(_inverse_lengths, (origin, unit, rows.naming)))


def directions(values: HostArray) -> HostArray:
    """Scale a few host rows to length 1. Rows of zeros stay zeros."""
    values = values / np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    return np.asarray(values / np.where(lengths > 0, lengths, 1))
