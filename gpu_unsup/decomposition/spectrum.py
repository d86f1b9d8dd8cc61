"""What a decomposition is asked for, what it returns, and the rules that every solver shares."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from gpu_unsup._backends.dispatch import CPU
from gpu_unsup._backends.protocol import HostArray
from gpu_unsup._backends.protocol.linalg import Frame
from gpu_unsup.decomposition.moments import norm, unit_factor

EPS = {4: 2.0**-23, 8: 2.0**-52}
"""The gap between 1 and the next float, by its size in bytes."""
RELATIVE_ERROR = {4: 1e-4, 8: 1e-9}
"""The accuracy contract for singular values, by the size in bytes of the results' dtype."""
# Loadings this close to the largest count as tied with it: well above any solver's error.
_TIE = {4: 1e-3, 8: 1e-6}
# The rounding of a large mean can excuse columns that cancel to this share of their spread, and no more.
# A column that varies only in its last bits is still data.
_MEAN_ROUNDING = 1e-3


class Request(NamedTuple):
    wanted: int | float | str
    """A number of components, a share of the variance, or ``"mle"``."""
    center: bool = False
    scale: bool = False
    ddof: int = 1
    solver: str = "auto"
    seed: int = 0

    def computed(self, limit: int) -> int:
        """Return how many components a solver must find, out of ``limit``."""
        return max(self.wanted, 1) if isinstance(self.wanted, int) else limit

    def kept(self, squares: HostArray, total: float, n: int) -> int:
        """Return how many of the squared singular values answer the request."""
        if isinstance(self.wanted, int):
            return self.wanted
        if isinstance(self.wanted, str):
            return minka_dimension(squares, n)
        reached = np.cumsum(squares) >= min(self.wanted * total * (1 + 1e-12), squares.sum() * (1 - 1e-14))
        return int(reached.argmax()) + 1


class Columns(NamedTuple):
    """How the columns are read. Solvers work on ``frame``, whose values are ``unit`` times the user's."""

    n: int
    mean: Frame
    spread: HostArray
    """Each column's norm about its mean, in the input's units."""
    scale: HostArray | None
    frame: Frame
    unit: float
    total: float
    """The sum of all squares, through the frame."""

    @classmethod
    def of(cls, n: int, mean: Frame, spread: HostArray, request: Request) -> "Columns":
        frame, size, scale = Frame(mean.origin, mean.offset, np.ones(len(spread))), spread, None
        if not request.center:
            frame, size = Frame.identity(len(spread)), np.hypot(spread, (mean.origin + mean.offset) * n**0.5)
        if request.scale:
            scale = size / (n - request.ddof) ** 0.5
            scale[scale == 0] = 1
            frame, size = Frame(frame.origin, frame.offset, 1 / scale), size / scale
        length, unit = norm(size), 1.0
        if not 1e-4 < length < 1e8:
            unit = float(unit_factor(length))
            frame = frame._replace(factor=frame.factor * unit)
        return cls(n, mean, spread, scale, frame, unit, (length * unit) ** 2)

    @property
    def far(self) -> HostArray:
        """The columns whose mean passes their deviation. Over half their values are not 0."""
        return (self._level > self.spread).nonzero()[0]

    @property
    def _level(self) -> HostArray:
        return np.asarray(np.abs(self.mean.origin + self.mean.offset) * self.n**0.5)

    def noise(self, dtype: np.dtype[Any]) -> HostArray:
        """Return the norm, through the frame, that rounding to ``dtype`` can leave in each column."""
        eps = EPS[dtype.itemsize]
        of_mean = np.minimum(eps / 2 * self._level, _MEAN_ROUNDING * self.spread)
        return np.asarray((2 * eps * self.spread + of_mean) * self.frame.factor)


class Spectrum(NamedTuple):
    """At least the components asked for."""

    columns: Columns
    values: HostArray
    """Singular values, through the frame."""
    axes: HostArray
    """Right singular vectors, as rows."""
    floor: HostArray
    """The size below which the solver cannot tell each singular value from 0."""
    eps: float
    """The precision of the arithmetic on the rows."""
    solver: str

    def live(self, dtype: np.dtype[Any]) -> HostArray:
        """Tell which components are more than the rounding of input of ``dtype``, or of the solver."""
        noise = np.sqrt(np.square(self.axes) @ np.square(self.columns.noise(dtype)))
        return np.asarray(self.values > self.floor + noise)


def rounding_floor(values: HostArray, eps: float) -> HostArray:
    """Return ``Spectrum.floor`` for a solver that is as accurate as a direct SVD."""
    return np.full(len(values), 8 * eps * values[0])


def oriented(axes: HostArray, dtype: np.dtype[Any]) -> tuple[HostArray, HostArray]:
    """Return the rows with each one's largest entry positive (the first, under a tie), and the signs used."""
    return CPU.linalg.oriented(axes, _TIE[dtype.itemsize])


def minka_dimension(squares: HostArray, n: int) -> int:
    """Return the rank of greatest evidence, by T. Minka, "Automatic choice of dimensionality for PCA".

    It depends on the spectrum's shape alone. Values below 1e-15 of the largest count as 0.
    """
    d = len(squares)
    rank = int(np.sum(squares > 1e-15 * squares[0]))
    if d == 1 or rank <= 1:
        return 1
    values = np.maximum(squares / squares[0], 1e-15)
    k = np.arange(1, min(rank, d - 1) + 1)
    logs = np.log(values)
    noise = np.cumsum(values[::-1])[::-1][k] / (d - k)
    with np.errstate(divide="ignore"):
        # Sums over pairs i < j, with i among the first k: j anywhere, j among them too, and j as noise.
        gaps = np.log(np.abs(values[:, None] - values))
        kept_pairs = np.triu(gaps - logs - logs[:, None], 1).sum(axis=0)
        to_noise = np.log(np.abs(values[: len(k)] - noise[:, None])) - logs[: len(k)] - np.log(noise)[:, None]
    pairs = d * k - k * (k + 1) / 2
    curvature = np.cumsum(np.triu(gaps, 1).sum(axis=1) + kept_pairs)[k - 1] + pairs * np.log(n)
    curvature += (d - k) * np.tril(to_noise).sum(axis=1)
    halves = (d - k + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    fit = -n / 2 * (np.cumsum(logs)[k - 1] + (d - k) * np.log(noise))
    evidence = prior + fit + (pairs + k) / 2 * np.log(2 * np.pi) - curvature / 2 - k / 2 * np.log(n)
    # Equal values make the approximation infinite, which is no evidence for a cut among them.
    return int(k[np.where(np.isfinite(evidence), evidence, -np.inf).argmax()])
