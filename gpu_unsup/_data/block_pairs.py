"""Steps over pairs of a Dask array's blocks."""

from collections.abc import Callable, Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpu_unsup._backends.dispatch import home_of, move
from gpu_unsup._backends.protocol import Array, Block
from gpu_unsup._data.distributed import DaskRows, Piece, block_of


class PairSteps:
    """``add(band, block, total, model)`` returns a new total, which starts as None, for each block in turn.

    ``finish(band, total, model)`` then gives a float64 value for each row of the band. This is a plain
    object, so that Dask does not take the model apart.
    """

    def __init__(
        self,
        add: Callable[[Block, Block, Any, Any], Any],
        finish: Callable[[Block, Any, Any], Array],
        model: Any,
    ) -> None:
        self.add, self.finish, self.model = add, finish, model


def _cut(start: int, chunk: Any, aside: Mapping[str, Any], band: slice) -> Piece:
    return Piece(start, chunk, aside).rows(band)


def _add(kind: str, steps: PairSteps, band: Piece, total: Any, *piece: Any) -> Any:
    block = block_of(kind, *piece)
    with block.backend.activate():
        return steps.add(block_of(kind, *band), block, total, steps.model)


def _finish(kind: str, steps: PairSteps, band: Piece, total: Any) -> Array:
    block = block_of(kind, *band)
    with block.backend.activate():
        return move(steps.finish(block, total, steps.model), home_of(band.chunk))


def map_pairs(rows: DaskRows, steps: PairSteps, bands_of: Callable[[int], list[slice]]) -> Any:
    """Meet each band of rows with every block, and return the per-row results as a lazy array.

    ``bands_of(height)`` divides a block. A band and its total are small, so they travel from block to block
    and the blocks stay put. Each starts at its own block, which keeps every worker busy and the order fixed.
    """
    pieces = rows.block_arguments()
    shared = dask.delayed(steps, traverse=False, pure=False)
    cut, add, finish = (dask.delayed(task, pure=False) for task in (_cut, _add, _finish))
    meta, results = rows.home.xp.empty(0, np.float64), []
    for at, (start, stop) in enumerate(rows.spans):
        for span in bands_of(stop - start):
            band, total = cut(*pieces[at], span), None
            for piece in pieces[at:] + pieces[:at]:
                total = add(rows.kind, shared, band, total, *piece)
            values = finish(rows.kind, shared, band, total)
            results.append(da.from_delayed(values, (span.stop - span.start,), meta=meta))
    heights = tuple(stop - start for start, stop in rows.spans)
    return da.concatenate(results).rechunk((heights,))
