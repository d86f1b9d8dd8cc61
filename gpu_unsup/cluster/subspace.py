"""Wide rows in the few directions that hold their clusters, where a search is many times cheaper.

Few rows span few directions. Of many, what a clustering saves lies nearly all in the leading 2k or so
principal ones (Cohen et al., "Dimensionality reduction for k-means clustering and low rank approximation"),
which one power step finds well enough. Lloyd's algorithm on the rows finishes whatever a search finds.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpu_unsup._backends.blas import quiet_blas
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup.cluster.lloyd import Problem, as_centers

# Directions beyond two for each centre, before rounding up to whole registers.
_SPARE = 24
# A subspace has at most one direction for this many columns.
_WIDE = 4
# Up to this many rows for each centre, the products of all rows cost less than a power step or a search.
_FEW = 40
# The values times k that repay those products, and the values times k² that repay a power step.
_WORTH_PRODUCTS, _WORTH_A_STEP = 1e5, 2e7
# Directions with less than this share of the largest one's squares are lost in float32.
_FAINT = 1e-8


class Axes(NamedTuple):
    """Orthonormal rows, as ``mix @ vectors``."""

    mix: HostArray
    vectors: HostArray
    coordinates: HostArray
    """Those of the vectors themselves."""


class Subspace(NamedTuple):
    """A problem's rows as coordinates along ``axes``, or with no axes the problem itself."""

    problem: Problem
    axes: Axes | None = None
    origin: HostArray | float = 0.0
    unit: float = 1.0
    complete: bool = True
    """Whether the axes span the rows, and so keep their distances."""

    def project(self, centers: HostArray) -> HostArray:
        if self.axes is None:
            return centers
        with quiet_blas():
            products = (centers - self.origin) / self.unit @ self.axes.vectors.T
            return as_centers(self.problem, products @ self.axes.mix.T)

    def restore(self, centers: HostArray) -> HostArray:
        if self.axes is None:
            return centers
        with quiet_blas():
            return np.asarray(centers @ self.axes.mix @ self.axes.vectors * self.unit + self.origin)


def subspace(problem: Problem, k: int) -> Subspace:
    """Return the space in which to search for k centres of resident rows."""
    n, d, count = problem.rows.n_rows, problem.rows.n_columns, -(-(2 * k + _SPARE) // 16) * 16
    few, wide = n <= min(_FEW * k, d // _WIDE), count <= d // _WIDE
    worth = n * d * k >= _WORTH_PRODUCTS if few else wide and n * d * k * k >= _WORTH_A_STEP
    if problem.rows.sparse or not worth:
        return Subspace(problem)
    if k not in problem.subspaces:
        with quiet_blas(), np.errstate(all="ignore"):
            problem.subspaces[k] = _span(problem) if few else _leading(problem, count)
    return problem.subspaces[k] or Subspace(problem)


def _axes(vectors: HostArray, least: int) -> Axes | None:
    """Span the clear part of ``vectors``, or give up if a few directions dwarf the rest."""
    products = vectors @ vectors.T
    factor, pivots, rank, _ = lapack.dpstrf(products, tol=_FAINT * products.diagonal().max(), lower=1)
    if rank < max(1, least) or not np.isfinite(products).all():
        return None
    factor, mix = np.tril(factor[:, :rank]), np.zeros((rank, len(vectors)))
    mix[:, pivots[:rank] - 1] = lapack.dtrtri(factor[:rank], lower=1)[0]
    return Axes(mix, vectors, factor[pivots.argsort()])


def _vectors(problem: Problem, picks: HostArray) -> tuple[HostArray, HostArray]:
    """Return an origin, and some rows about it in the unit. Directions keep theirs."""
    rows = as_centers(problem, problem.rows.take(picks))
    origin = np.zeros(rows.shape[1]) if problem.spherical else rows[len(rows) // 2].copy()
    rows -= origin
    rows /= problem.unit
    return origin, rows


def _narrowed(problem: Problem, coordinates: HostArray) -> Problem:
    block = problem.rows.resident("Seeding")
    aside = dict(block.aside) | ({"factor": np.ones(len(coordinates))} if problem.spherical else {})
    return problem.on(Block(block.backend, block.backend.asarray(coordinates), 0, aside), unit=1.0)


def _span(problem: Problem) -> Subspace | None:
    origin, vectors = _vectors(problem, np.arange(problem.rows.n_rows))
    axes = _axes(vectors, len(vectors) // 2)
    return axes and Subspace(_narrowed(problem, axes.coordinates), axes, origin, problem.unit)


def _leading(problem: Problem, count: int) -> Subspace | None:
    """Start from evenly spaced rows, multiply by the weighted products of all, and project on the result."""
    rows, backend, block = problem.rows, problem.rows.backend, problem.rows.resident("Seeding")
    n, d = rows.n_rows, rows.n_columns
    aside = {name: backend.to_host(values) for name, values in block.aside.items()}
    weight, factor = aside.get("weight", np.ones(n)), aside.get("factor", np.ones(n))[:, None]
    picks, root = np.flatnonzero(weight), np.sqrt(weight / weight.max())[:, None]
    origin, vectors = _vectors(problem, picks[np.linspace(0, len(picks) - 1, count).astype(np.intp)])
    frame, least = Frame(origin, np.zeros(d), np.full(d, 1 / problem.unit)), count // 2

    def coordinates(axes: Axes) -> HostArray:
        out = backend.xp.empty((n, len(axes.mix)), rows.dtype)
        backend.linalg.project(block, frame, axes.vectors.T @ axes.mix.T, rows.dtype, out)
        return np.asarray(backend.to_host(out) * factor)

    axes = _axes(vectors, least)
    scores = axes and _axes((coordinates(axes) * root).T, least)
    if scores is None:
        return None
    shares = backend.asarray(scores.vectors.T @ scores.mix.T * root * factor)
    axes = _axes(backend.linalg.cross(block, frame, shares, rows.dtype, steady=True).T, least)
    return axes and Subspace(
        _narrowed(problem, coordinates(axes)), axes, origin, problem.unit, complete=False
    )
