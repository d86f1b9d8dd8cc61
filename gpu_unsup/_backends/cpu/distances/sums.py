"""Distances summed by cluster, a strip at a time."""

from typing import Any

import numpy as np

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.distances.strip import BLOCKS, STRIP, fill
from gpu_unsup._backends.cpu.jit import kernel


@kernel
def add_distance_sums(
    form: int,
    panel: Any,
    groups: tuple[int, int],
    points: Any,
    weights: Any,
    bounds: Any,
    clusters: Any,
    out: Any,
    query_weights: Any,
    back: Any,
    strip: Any,
    folds: Any,
) -> None:
    """Add to ``out[cluster, query]`` the weighted distances from some groups of queries to runs of points.

    Unless ``back`` is empty, also write each point's weighted distances to those queries there. The caller
    gives each task its own part of ``out`` and ``back``, and zeros in ``folds``. No more than ``STRIP``
    terms, or one for each group, are added in the points' dtype before the sum moves to float64.
    """
    lanes = simd.lanes_of(panel)
    zero = simd.convert(simd.splat(0.0, lanes), panel)
    first_run, stop = 0, bounds[len(bounds) - 1]
    for top in range(bounds[0], stop, STRIP):
        count = min(STRIP, stop - top)
        while bounds[first_run + 1] <= top:
            first_run += 1
        for group in range(groups[0], groups[1]):
            fill(form, points, top, count, panel, group, strip)
            query = group * BLOCKS * lanes
            done, run = 0, first_run
            while done < count:
                end = min(bounds[run + 1] - top, count)
                a = b = zero
                for row in range(done, end):
                    weight = weights[np.uint64(top + row)]
                    a = simd.fma(simd.load(strip, row * lanes, lanes), weight, a)
                    b = simd.fma(simd.load(strip, (STRIP + row) * lanes, lanes), weight, b)
                for clustering in range(clusters.shape[1]):
                    at = clusters[run, clustering] * out.shape[1] + query
                    simd.store(out, at, simd.load(out, at, lanes) + simd.convert(a, out))
                    simd.store(out, at + lanes, simd.load(out, at + lanes, lanes) + simd.convert(b, out))
                done, run = end, run + 1
            if len(back):
                u, v = simd.load(query_weights, query, lanes), simd.load(query_weights, query + lanes, lanes)
                for row in range(count):
                    at = row * lanes
                    fold = simd.fma(simd.load(strip, at, lanes), u, simd.load(folds, at, lanes))
                    simd.store(folds, at, simd.fma(simd.load(strip, at + STRIP * lanes, lanes), v, fold))
        if len(back):
            for row in range(count):
                back[top + row] = simd.total(simd.load(folds, row * lanes, lanes))
                simd.store(folds, row * lanes, zero)
