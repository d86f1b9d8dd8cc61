"""The steps of agglomerative clustering.

Clusters live in *slots*, one for each distinct row at the start. A merge keeps one of its two slots and
empties the other. Everything is float64, and scaled so that no value exceeds ``2**TOP_EXPONENT``.

The *cost* of a pair is their linkage distance. It is kept squared between points under the form
``EUCLIDEAN``, and in a matrix under the methods from ``WARD`` on. A backend may screen in any arithmetic, so
long as each cost that it reports is the least, and comes from float64 direct differences.
"""

from typing import NamedTuple, Protocol

from gpu_unsup._backends.protocol.backend import Array, HostArray

# Up to WEIGHTED, costs come from the clusters' members; from WARD on, from their centres. Up to WARD, the
# methods are reducible: a merged cluster is no nearer to any other than the nearer of its parts was.
SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN = range(7)

# Squares times counts of rows and columns stay finite, and gaps 1e295 times smaller do not vanish.
TOP_EXPONENT = 470


class Ledger(NamedTuple):
    """What is known of each slot, and the merges so far. Time is counted in merges.

    A slot is *stale* if ``changed[nearest] > checked``. Its ``cost`` is then only a lower bound.
    """

    size: Array
    """The rows in the cluster, as float64; 0 for an empty slot."""
    nearest: Array
    cost: Array
    """The cost to ``nearest``; infinite for an empty slot."""
    checked: Array
    """When ``nearest`` was found."""
    changed: Array
    """When the slot last took part in a merge."""
    pairs: Array
    """The kept and the emptied slot of each merge."""
    heights: Array
    """The cost of each merge."""


class Rounds(Protocol):
    """Work on many clusters at once. The caller keeps the ledger's sizes, times and merges."""

    def search(self, slots: Array) -> None:
        """Set ``nearest`` and ``cost`` for these slots, which are in increasing order."""

    def join(self, kept: Array, emptied: Array) -> None:
        """Merge disjoint pairs of clusters, whose sizes the ledger still holds."""


class Clusters(Protocol):
    """Clusters and their costs, beside a ledger."""

    def rounds(self, n_left: int) -> Rounds | None:
        """Return the means to work in rounds, unless single merges are cheaper for so few clusters."""

    def merge_in_turn(self, done: int, stop: int, limit: float) -> int | None:
        """Make the cheapest merge again and again, keep the ledger, and return the merges done in all.

        This searches for a stale slot only when its bound is the least of all. It ends at ``stop`` merges,
        or sooner to let Ctrl-C be heard. None says that it will make no more: a matrix has none left up to
        ``limit``, or points, which take no limit, find the searches among their members too dear.
        """


class Points(Clusters, Rounds, Protocol):
    """Clusters held as points, in linear memory. An empty slot can search, and cannot be found."""

    @property
    def shares(self) -> Array:
        """Each point's part in its cluster's mean distance, under the methods that use members."""

    def join_in_order(self, kept: Array, emptied: Array) -> None:
        """Merge pairs of clusters one after another, and keep the ledger's sizes."""

    def regroup(self, groups: Array) -> None:
        """From now on, let a slot find only slots of other groups. Each starts in a group of its own."""

    def search(self, slots: Array, limits: Array | None = None) -> None:
        """As for ``Rounds``, but a slot that cannot hold its group's least cost may be given up.

        That is so if its cost is not below its limit, or below another of its group's. It then gets
        itself as ``nearest``, and a lower bound as ``cost``.
        """


class LinkageOps(Protocol):
    @property
    def block_side(self) -> int:
        """The side of the blocks of distances that fill a matrix."""

    def matrix_budget(self) -> int:
        """Return the bytes that a matrix of costs may take."""

    def spatial_order(self, points: Array) -> Array:
        """Return a permutation that brings near points together. Searches are fastest in that order."""

    def points(self, method: int, form: int, points: Array, ledger: Ledger) -> Points:
        """Make a cluster of each point. ``form`` is one of ``distances``', but not ``HALF_SQUARE``."""

    def matrix(self, method: int, costs: Array, ledger: Ledger) -> Clusters:
        """Take over condensed costs, and overwrite them. For ``SINGLE``, the CPU has ``span_matrix``."""

    def measure_few(self, form: int, points: Array) -> Array | None:
        """Return the condensed distances between some points, unless to ``fold`` blocks of them is faster."""

    def link_few(self, method: int, costs: Array, n: int) -> HostArray | None:
        """Return SciPy's linkage matrix for ``n`` points' condensed costs, unless they need a ``matrix``."""

    def fold(
        self, method: int, block: Array, top: int, left: int, bounds: Array, shares: Array, costs: Array
    ) -> None:
        """Fold a block of distances between points into the condensed ``costs`` between their clusters.

        Cluster ``i`` is points ``bounds[i]:bounds[i + 1]``, and the block starts at the pair ``top, left``.
        A cost starts at 0, and becomes the greatest distance, or the mean weighted by ``shares``.
        The block may be overwritten.
        """


class HostLinkageOps(LinkageOps, Protocol):
    """The CPU's operations, with sequential passes over a list of merges that serve every backend."""

    def span_matrix(self, costs: HostArray, n: int) -> tuple[HostArray, HostArray]:
        """Return the pairs and the lengths of a minimum spanning tree, given finite condensed distances."""

    def number(self, pairs: HostArray, heights: HostArray, order: HostArray) -> HostArray:
        """Return SciPy's linkage matrix for merges of the clusters of pairs of rows, made in ``order``."""

    def lift(self, pairs: HostArray, heights: HostArray) -> None:
        """Raise each of a list of merges that rounding left below an earlier merge of either slot."""

    def only_copies(self, tree: HostArray, below: float, rows: HostArray) -> bool:
        """Tell whether the merges of a linkage matrix join equal rows, until one is as high as ``below``."""

    def order_leaves(self, tree: HostArray, costs: HostArray) -> None:
        """Turn a linkage matrix's branches in place, as SciPy's ``optimal_leaf_ordering`` does.

        ``costs`` are the condensed distances between the leaves, and any sum of them is finite.
        """
