"""Fit a range of cluster counts, score them all and keep the best."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.intake import open_rows
from gpu_unsup._data.progress import progress
from gpu_unsup._data.rows import PIECE_VALUES, Rows
from gpu_unsup.cluster.agglomerative import AgglomerativeClustering
from gpu_unsup.cluster.kmeans import KMeans
from gpu_unsup.cluster.linkage import METHODS
from gpu_unsup.metrics.partition import gathered
from gpu_unsup.metrics.points import finite_magnitudes
from gpu_unsup.metrics.spaces import ANGULAR, check_metric, unit_rows
from gpu_unsup.selection import notes
from gpu_unsup.selection.result import KChoice
from gpu_unsup.selection.scores import shared_silhouettes, spread_scores, standard_error

# Each criterion, and whether more of it is better.
_CRITERIA = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1}
# All rows are scored up to 50,000 of them. Beyond, as many as make this many pairs, a second or so.
_PAIRS = 50_000**2
# This many rows give a standard error near 0.003, however many there are in all.
_LEAST_SAMPLE = 5_000
# A row's label in the model and in three tables, for each k.
_BYTES_PER_LABEL = 16


def choose_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    method: str = "kmeans",
    *,
    criterion: str = "silhouette",
    metric: str = "euclidean",
    sample_size: int | str | None = "auto",
    random_state: Any = None,
    device: str = "auto",
    verbose: bool | int = False,
    **options: Any,
) -> KChoice:
    """Cluster ``X`` for each k, score the results, and return the best with the table of scores.

    A linkage method builds one tree and cuts it for every k. All the silhouettes come from one pass over
    the distances.

    Parameters
    ----------
    X : array-like of shape (n, d)
    ks : iterable of int
        The cluster counts to try, each below n. 1 may be among them, for an elbow plot, but never wins.
    method : str
        ``"kmeans"``, or a linkage: ``"ward"``, ``"average"``, ``"complete"``, ``"single"`` and the others.
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin"}
        The score that decides. Ties go to the smaller k.
    metric : str
        For both the clustering and the silhouette. Under ``"cosine"`` and ``"correlation"`` the other
        scores are those of the rows at length 1.
    sample_size : int, "auto" or None
        How many random rows get a silhouette, each against all rows. None scores every row. ``"auto"``
        does so up to 50,000 rows, and beyond them takes a sample of at least 5,000.
    random_state : int, Generator or RandomState, optional
        Seeds k-means and the sample.
    device : {"auto", "cpu", "cuda", "cuda:N"}
    verbose : bool
        Show progress bars.
    **options
        Passed to :class:`KMeans` or :class:`AgglomerativeClustering`, such as ``n_init``.

    Returns
    -------
    KChoice
        With ``best_k``, the fitted ``model``, the ``table`` of scores, and ``notes`` that say when the
        structure is weak. Print it to see them all.

    Examples
    --------
    >>> from gpu_unsup import choose_k
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [9.0], [9.1], [9.2]]
    >>> choice = choose_k(X, range(2, 6), random_state=0)
    >>> choice.best_k, choice.weak
    (3, False)
    """
    counts, metric = _check_ks(ks), check_metric(metric)
    checks.check_option(method, "method", ("kmeans", *METHODS))
    checks.check_option(criterion, "criterion", _CRITERIA)
    if sample_size not in (None, "auto"):
        checks.check_count(sample_size, "sample_size", least=2)
    generator = checks.check_generator(random_state)

    with open_rows(X, device, lambda n, d: 3 * _n_scored(sample_size, n, metric)) as rows:
        n, magnitudes = rows.n_rows, finite_magnitudes(rows)
        _require_distinct_rows(rows, counts[-1], metric)
        n_scored = _n_scored(sample_size, n, metric)
        size = len(counts) * (n * _BYTES_PER_LABEL + n_scored * 8)
        way_out = "Try fewer values of k at a time."
        checks.require_memory(CPU, size, f"Keeping {len(counts)} clusterings", way_out)
        scored = np.arange(n) if n_scored == n else np.sort(generator.choice(n, n_scored, replace=False))

        options |= {"metric": metric, "device": device}
        labels, model_for = _fit_all(X, counts, method, random_state, verbose, options)
        for k, codes in zip(counts, labels, strict=True):
            if (n_found := np.count_nonzero(np.bincount(codes))) < k:
                raise ValueError(
                    f"The fit for k={k} filled only {n_found} clusters: some rows of X are too alike to tell "
                    "apart, or the fit stopped early. Try smaller values of k."
                )
        scores = spread_scores(rows, labels, counts, metric)
        first = int(counts[0] == 1)
        rivals = counts[first:]
        with progress("silhouettes", 1, verbose) as report:
            values = shared_silhouettes(rows, labels[first:], rivals, scored, metric, magnitudes, report)

    table = {
        "k": np.array(counts),
        "inertia": scores.pop("inertia"),
        "distortion": scores.pop("distortion"),
        "silhouette": np.append([np.nan] * first, values.mean(axis=1)),
        "silhouette_error": np.append([np.nan] * first, standard_error(values, n)),
        **scores,
    }
    merit = _CRITERIA[criterion] * table[criterion]
    if criterion == "calinski_harabasz":
        # With no spread left the ratio is infinite, though by convention it is reported as 1.
        merit[(table["davies_bouldin"] == 0) & (table["inertia"] == 0)] = np.inf
    best = int(merit[first:].argmax())
    best_k, silhouette = rivals[best], float(values[best].mean())
    remarks = (
        *notes.structure_notes(silhouette, labels[first + best], rivals, best_k),
        *notes.sampling_notes(values, n, rivals, best if criterion == "silhouette" else None),
    )
    weak = silhouette <= notes.WEAK
    return KChoice(
        best_k, model_for(best_k), table, method, criterion, n, scored, values[best].copy(), weak, remarks
    )


def _check_ks(ks: Any) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the cluster counts to try, such as range(2, 11), not {ks!r}.")
    counts = sorted({checks.check_count(k, "Each k in ks") for k in ks})
    if not counts:
        raise ValueError(f"ks is empty: {ks!r}. Give the cluster counts to try, such as range(2, 11).")
    if counts == [1]:
        raise ValueError("ks needs a k of 2 or more: one cluster has no other to compare with.")
    return counts


def _n_scored(sample_size: Any, n_rows: int, metric: str) -> int:
    if sample_size == "auto":
        sample_size = None if metric in ANGULAR else max(_LEAST_SAMPLE, _PAIRS // n_rows)
    return min(n_rows, int(sample_size or n_rows))


def _distinct_rows(block: Block, model: tuple[int, str]) -> set[bytes]:
    """Return the block's distinct rows, or at least ``enough`` of them. Most data has those at its top."""
    (enough, metric), top = model, 0
    found: set[bytes] = set()
    while len(found) < enough and top < len(block.X):
        height = min(2 * enough + top, max(1, PIECE_VALUES // block.X.shape[1]))
        piece = Block(block.backend, block.X[top : top + height], block.start + top)
        values = block.backend.to_host(unit_rows(piece, metric) if metric in ANGULAR else piece.X)
        # Adding 0 gives -0 the bits of 0.
        values = np.ascontiguousarray(values, np.float64) + 0.0
        found.update(values.view(f"V{values.shape[1] * 8}").ravel().tolist())
        top += height
    return found


def _require_distinct_rows(rows: Rows, k: int, metric: str) -> None:
    n_distinct = len(rows.reduce(_distinct_rows, operator.or_, (k, metric)))
    if n_distinct < k:
        what = f"distinct rows by {metric} distance" if metric in ANGULAR else "distinct rows"
        raise ValueError(
            f"ks includes {k}, but X has only {n_distinct} {what}. Keep every k at or below that."
        )
    if k == rows.n_rows:
        raise ValueError(f"ks goes up to {k}, which is a cluster for each row. The scores need k below that.")


def _fit_all(
    X: Any, ks: list[int], method: str, random_state: Any, verbose: bool | int, options: dict[str, Any]
) -> tuple[HostArray, Callable[[int], Any]]:
    """Return a row of labels for each k, and a function that gives the fitted model for one."""
    if method != "kmeans":
        tree = AgglomerativeClustering(ks[-1], linkage=method, verbose=bool(verbose), **options).fit(X)
        return np.array([tree.cut(k) for k in ks], np.int32), tree.recut
    models = {}
    with progress("k-means", sum(ks), verbose) as report:
        for k in ks:
            models[k] = KMeans(k, random_state=random_state, **options).fit(X)
            report(sum(models))
    labels = [move(gathered(model.labels_), CPU) for model in models.values()]
    return np.array(labels, np.int32), models.__getitem__
