"""The steps of k-means.

Every operation reads row ``i`` as ``float64(X[i]) * factor[i]`` when the block has a float64
``aside["factor"]``. That is how spherical k-means sees unit rows without a copy.

"Nearest" is by float64 direct differences, with ties going to the lowest index. A backend may screen
in any arithmetic, so long as it returns that answer. Labels are int32. Blocks may be sparse.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias

from gpu_unsup._backends.protocol.backend import Array, Block, HostArray

Sums: TypeAlias = Any
"""A backend's summary of rows that joined and left each cluster. Exact enough to survive cancellation."""


class Centers(Protocol):
    """Centres, packed as the backend likes, with the totals of the rows summed into them so far."""

    @property
    def values(self) -> Array:
        """The centres: float64, k x d."""

    @property
    def sizes(self) -> Array:
        """Each cluster's total weight: float64, and exactly 0 where it has no row of positive weight."""


class LloydState(Protocol):
    """What a block remembers between iterations: its labels, and any bounds."""

    @property
    def labels(self) -> Array: ...


class Movement(NamedTuple):
    """What the stopping test needs from one iteration: the only data that reaches the host."""

    changed: int
    """Rows of positive weight whose label changed."""
    shift: float
    """The sum of the squared distances that the centres moved, in the centres' unit."""
    empty: int
    """Clusters with no row of positive weight."""
    invalid: int
    """Rows that hold a NaN or an infinity. If there are any, nothing else is meaningful."""


class KMeansOps(Protocol):
    def prepare(self, values: HostArray, unit: float) -> Centers:
        """Pack float64 centres, with no rows summed yet.

        ``unit`` is a power of two near the size of the data. Squared distances are always returned in
        that unit, as ``sum(((x - c) / unit) ** 2)``, so that they neither overflow nor vanish.
        """

    def lloyd_step(
        self, block: Block, state: LloydState | None, centers: Centers, lean: bool
    ) -> tuple[Sums, LloydState]:
        """Label each row with its nearest centre, and sum the rows whose label changed.

        With no state, every row counts as changed. Otherwise the state, which may be updated in place,
        is from the centres that ``centers`` came from by one ``update`` and any number of ``replace``.
        A ``lean`` state takes at most 16 bytes a row; another, the block's size plus 48 bytes a row.
        """

    def cluster_sums(self, block: Block, labels: Array, centers: Centers) -> Sums:
        """Sum every row into the cluster that ``labels`` gives it."""

    def merge(self, first: Sums, second: Sums) -> Sums:
        """Join the summaries of two blocks. Neither is modified."""

    def update(self, centers: Centers, sums: Sums, spherical: bool) -> tuple[Centers, Movement]:
        """Add ``sums`` to the totals and move each centre to its rows' weighted mean.

        The mean of identical rows is that row, exactly. ``spherical`` scales means to length 1. A centre
        with no rows, or a spherical one whose mean is 0, stays put. ``centers`` is not modified.
        """

    def replace(self, centers: Centers, values: HostArray) -> Centers:
        """Move the centres to ``values``, keeping the totals and keeping the blocks' states usable."""

    def nearest(self, block: Block, centers: Centers) -> Array:
        """Return each row's label, or -1 for a row that holds a NaN or an infinity."""

    def assigned_distances(self, block: Block, labels: Array, centers: Centers) -> Array:
        """Return each row's float64 squared distance to the centre that ``labels`` gives it."""

    def spreads(self, block: Block, labels: Array, centers: Centers) -> HostArray:
        """Sum by label the weights, and the weighted squared and plain distances to the centres: 3 x k.

        A row whose squared distance is not finite makes the second sum so, even at weight 0.
        """

    def runner_up_distances(self, block: Block, labels: Array, centers: Centers) -> Array:
        """Return each row's float64 squared distance to the nearest centre other than its own."""

    def center_distances(self, block: Block, centers: Centers, dtype: Any) -> Array:
        """Return a sparse block's n x k Euclidean distances, unsquared and in the input's own units."""

    def label_totals(self, labels: Array, values: Array, k: int) -> HostArray:
        """Sum float64 ``values`` by label, with the same bits on every run."""

    def seed(self, block: Block, draws: HostArray, unit: float) -> HostArray:
        """Choose k finite rows by greedy k-means++ and return their indices.

        ``draws`` is k x trials, uniform on [0, 1). A draw ``u`` picks the first row at which the running
        sum of ``weight * squared distance to the nearest chosen row`` exceeds ``u`` times its total.
        Each step keeps the trial that leaves the least total, the earliest under ties. The first step,
        and any whose total is 0, picks by weight alone, with its first draw.
        """


class Sketched(NamedTuple):
    """The end of a run on a sketch. Costs are in the unit."""

    values: HostArray
    sizes: HostArray
    cost: float
    n_moves: int
    """How many times the centres were moved."""
    utilities: HostArray
    """What the cost would grow by without each centre, if nothing else moved."""


class Sketch(Protocol):
    """A small, rounded copy of some rows. It answers None where rounding may have blurred the answer."""

    def seed(self, draws: HostArray) -> HostArray | None:
        """Choose rows as ``KMeansOps.seed`` does."""

    def lloyd(self, start: HostArray, max_iter: int, tolerance: float) -> Sketched | None:
        """Run Lloyd's algorithm, leaving empty centres be."""


class HostKMeansOps(KMeansOps, Protocol):
    """The CPU's operations, with some on few rows that serve every backend."""

    def typical_size(self, values: HostArray, step: int) -> float:
        """Return the median, over every ``step``-th row, of its greatest absolute value.

        Rows for which that is 0 or infinite are left out, and if none remain the result is 0.
        """

    def sketch(self, block: Block, unit: float) -> Sketch:
        """Copy a dense block."""

    def hartigan(self, sketch: Sketch, values: HostArray) -> HostArray | None:
        """Give each row to its nearest centre, and move single rows while that lowers the inertia.

        Return the new centres, or None if no row moved. They are means, even of directions.
        """
