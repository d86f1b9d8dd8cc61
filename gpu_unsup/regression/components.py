"""The two sequences of components to regress on: principal components and partial least squares."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gpu_unsup._backends.protocol import HostArray
from gpu_unsup.decomposition.spectrum import EPS, oriented
from gpu_unsup.regression.problem import Problem


class Components(NamedTuple):
    """One row for each component. Its scores, ``Z @ rotation``, are orthogonal to the others'."""

    rotations: HostArray
    weights: HostArray
    x_loadings: HostArray
    y_loadings: HostArray
    """The targets' slopes on the scores."""
    squares: HostArray
    """The scores' sums of squares: 0 for a component past the rank, which has no slopes."""

    def padded(self, k: int) -> "Components":
        """Return exactly k components, adding empty ones."""
        missing = max(0, k - len(self.squares))
        if len(self.squares) == k:
            return self
        return Components(*(np.concatenate([a[:k], np.zeros((missing, *a.shape[1:]))]) for a in self))


Method: TypeAlias = Callable[[Problem, int], Components]
"""Finds at most k components. Fewer are the first of more."""


def principal_components(problem: Problem, k: int) -> Components:
    k = min(k, len(problem.Y), len(problem.noise))
    size, axes, floor = problem.Z.decompose(k)
    axes = oriented(axes, problem.dtype)[0]
    live = size > floor + np.sqrt(np.square(axes) @ np.square(problem.noise))
    T = problem.Z.times(axes.T)
    inverse = np.where(live, size, np.inf)[:, None] ** -2
    slopes = T.T @ problem.Y * inverse
    # Rounding leaves a trace of the large components in the small ones' scores. This takes it out.
    slopes += T.T @ (problem.Y - T @ slopes) * inverse
    return Components(axes, axes, axes, slopes, np.square(size) * live)


def partial_least_squares(problem: Problem, k: int) -> Components:
    """NIPALS with exact weight vectors, orthogonalising the scores in place of deflating Z."""
    Z, (m, q), d = problem.Z, problem.Y.shape, len(problem.noise)
    k = min(k, m, d)
    rotations, weights, x_loadings = np.zeros((3, k, d))
    y_loadings, lengths, units = np.zeros((k, q)), np.zeros(k), np.zeros((k, m))
    # The newest unit scores, above what is left of each target: one product with Z serves both.
    probes = np.vstack([np.zeros(m), problem.Y.T])
    covariances = Z.after(probes[1:])
    sizes = problem.x.spread * problem.x.frame.factor
    noise = problem.noise + 8 * EPS[8] * sizes
    found, rounding = 0, 4 * EPS[8] * np.sqrt(problem.y.total) * sizes
    while found < k and (np.abs(covariances) > rounding).any():
        w = covariances[0] if q == 1 else np.linalg.eigh(covariances @ covariances.T)[1][:, -1] @ covariances
        w = _orthogonal(w, weights[:found])[0]
        w /= np.sqrt(w @ w) or 1
        t, parts = _orthogonal(Z.times(w), units[:found])
        rotation, length = w - (parts / lengths[:found]) @ rotations[:found], np.sqrt(t @ t)
        if length <= np.linalg.norm(rotation * noise):
            break
        probes[0] = units[found] = t / length
        explained = probes[1:] @ probes[0]
        probes[1:] -= explained[:, None] * probes[0]
        products = Z.after(probes)
        rotations[found], weights[found], lengths[found] = rotation, w, length
        x_loadings[found], y_loadings[found] = products[0] / length, explained / length
        covariances = products[1:]
        found += 1
    flips = oriented(weights[:found], problem.dtype)[1][:, None]
    vectors = (a[:found] * flips for a in (rotations, weights, x_loadings, y_loadings))
    return Components._make([*vectors, np.square(lengths[:found])])


def _orthogonal(vector: HostArray, basis: HostArray) -> tuple[HostArray, HostArray]:
    """Return what is left of a vector beside orthonormal rows, and its parts along them. Twice is enough."""
    first = basis @ vector
    if not len(basis):
        return vector.copy(), first
    vector = vector - first @ basis
    second = basis @ vector
    return vector - second @ basis, first + second
