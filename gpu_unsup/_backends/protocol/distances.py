"""Distances between all pairs, whole or summed by cluster.

A distance comes from direct differences in the points' own dtype, unless a bound shows that faster
arithmetic will do. So a close pair is as accurate as a far one, and an offset costs nothing.

*Points* are C-contiguous, finite, of one float dtype, and scaled so that their squared differences neither
overflow nor vanish. Their weights, at most 1, have that dtype too.
Sums are float64 and have the same bits on every run, at any thread count.
"""

from typing import NamedTuple, Protocol

from gpu_unsup._backends.protocol.backend import Array, HostArray

# The forms of distance. HALF_SQUARE is for unit rows, and is capped at 2.
EUCLIDEAN, SQEUCLIDEAN, HALF_SQUARE, MANHATTAN, CHEBYSHEV = range(5)

PAIR_OVERHEAD = 16
"""A pair's square root and its share of the sums cost about as much as this many columns."""


class Runs(NamedTuple):
    """Points divided into runs that share their cluster in each of several clusterings."""

    bounds: HostArray
    """int64 and increasing, from 0 to the number of points: run ``r`` is ``bounds[r]:bounds[r + 1]``."""
    clusters: HostArray
    """int32, runs x clusterings. Clusters are numbered on from one clustering to the next."""
    n_clusters: int


class DistancesOps(Protocol):
    @property
    def band_height(self) -> int:
        """The most queries that ``mutual_distance_sums`` takes."""

    @property
    def band_work(self) -> float:
        """The pairs times columns below which a call of its own costs more than it saves."""

    def magnitudes(self, X: Array) -> tuple[float, float]:
        """Return the least absolute value above 0, or infinity, and the greatest, for rows of any kind.

        The greatest is not finite if any value is not.
        """

    def unit_rows(self, X: Array, centered: bool, out: Array) -> int:
        """Write finite rows of any kind to ``out`` at length 1, working in float64, centred first if asked.

        Return the first row that has no length to scale, or the number of rows.
        """

    def pairwise(self, form: int, X: Array, Y: Array, out: Array) -> None:
        """Write the distances between two sets of points, or one set twice, to C-contiguous ``out``."""

    def cluster_distance_sums(
        self, form: int, queries: Array, points: Array, weights: Array, runs: Runs
    ) -> Array:
        """Return, clusters x queries, the weighted sum of the distances to each cluster's points."""

    def mutual_distance_sums(
        self, form: int, points: Array, weights: Array, height: int, bounds: HostArray
    ) -> tuple[Array, Array]:
        """Measure the first ``height`` points against all, and use each distance in both directions.

        Return their weighted sums over each run of ``bounds``, runs x height, and for every point the
        weighted sum of its distances to them.
        """

    def row_sums(self, values: Array, weights: Array, clusters: Array, n_clusters: int) -> Array:
        """Sum rows of any kind by their int32 cluster, with float64 weights."""


class HostDistancesOps(DistancesOps, Protocol):
    """The CPU's operations, with two on *fine* unit rows, n x 2 x d sums of float64, for every backend."""

    def fine_rows(self, X: HostArray, centered: bool) -> HostArray:
        """Return finite rows of any kind at length 1, centred first if asked. Each has a length to scale."""

    def remeasure(self, X: HostArray, Y: HostArray, below: float, out: HostArray) -> None:
        """Replace each value under ``below`` in ``out`` with half the squared distance of its fine rows."""
