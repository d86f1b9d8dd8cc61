"""Cross-validation of every component count at once, from one reading of the rows.

Each fold's model is centred, scaled and fitted on the other folds alone.
"""

import itertools
import numbers
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from gpu_unsup._backends import slabs
from gpu_unsup._backends.blas import share_blas
from gpu_unsup._backends.dispatch import CPU, move
from gpu_unsup._backends.protocol import Block, HostArray
from gpu_unsup._data import checks
from gpu_unsup._data.local import ResidentRows
from gpu_unsup._data.rows import Rows
from gpu_unsup.decomposition import root
from gpu_unsup.decomposition.base import centring
from gpu_unsup.decomposition.moments import Folds, join, measure_folds
from gpu_unsup.decomposition.products import as_rows
from gpu_unsup.decomposition.root import Root
from gpu_unsup.decomposition.spectrum import Columns, Request
from gpu_unsup.decomposition.watch import REPORT
from gpu_unsup.regression.components import Method, principal_components
from gpu_unsup.regression.problem import Problem


class Plan(NamedTuple):
    """Which rows each fold holds: consecutive ones between ``edges``, or those with its label."""

    sizes: HostArray
    edges: Folds
    labels: HostArray | None


class Split(NamedTuple):
    """A fold's training problem, and stand-ins for its own rows, centred and scaled likewise."""

    train: Problem
    Z: HostArray
    Y: HostArray


def plan_folds(cv: Any, y: HostArray) -> Plan:
    n = len(y)
    if isinstance(cv, numbers.Number):
        count = min(checks.check_count(cv, "cv", 2), n)
        sizes = n // count + (np.arange(count) < n % count)
        plan = Plan(sizes, np.cumsum(sizes)[:-1], None)
    else:
        labels, sizes = np.full(n, -1, np.int32), np.empty(0, int)
        for fold, (train, test) in enumerate(check_cv(cv).split(np.broadcast_to(0, (n, 1)), y)):
            uses = np.bincount(np.r_[np.arange(n)[train], np.arange(n)[test]], minlength=n)
            if (uses != 1).any() or (labels[test] >= 0).any() or labels[test].size == 0:
                labels[:] = -1
                break
            labels[test] = fold
        if labels.min() < 0:
            raise ValueError(
                "cv must leave each row out exactly once and train on all other rows, as KFold does. "
                "For other schemes, search over n_components with GridSearchCV."
            )
        plan = Plan(np.bincount(labels), None, labels)
    if n - plan.sizes.max() < 2:
        raise ValueError(f"Cross-validation needs 2 training rows in each fold, but X has only {n} rows.")
    return plan


def fold_problems(rows: Rows, plan: Plan, scale_x: bool, scale_y: bool) -> tuple[Root, list[Split]]:
    """Return the root of all rows, and the folds' problems."""
    d = rows.n_columns
    if rows.n_rows <= d:
        whole = root.root_of(rows)
        labels = np.repeat(np.arange(len(plan.sizes)), plan.sizes) if plan.labels is None else plan.labels
        # The root's own X will not do: centring on a held-out outlier costs the training rows their digits.
        X, Y = as_rows(rows.resident("Cross-validating wide rows").X), move(whole.matrix[:, d:], CPU)
        return whole, list(_wide_splits(X, Y, labels, scale_x, scale_y))
    parts, others, whole = root.fold_roots(rows.beside(fold=plan.labels), plan.edges, len(plan.sizes))
    splits = []
    for part, train in zip(parts, others, strict=True):
        own, problem = root.shifted(part, train.mean), Problem.of(train, d, rows.dtype, scale_x, scale_y)
        splits.append(
            Split(problem, own[:, :d] * problem.x.frame.factor, own[:, d:] * problem.y.frame.factor)
        )
    return whole, splits


def _wide_splits(
    rows: ResidentRows, Y: HostArray, labels: HostArray, scale_x: bool, scale_y: bool
) -> Iterator[Split]:
    """Rotate the rows, as each fold scales them, into as many columns as there are rows."""
    backend, dtype = rows.backend, rows.dtype
    parts = measure_folds(rows.beside(fold=labels), None, scale_x)
    seen = root.all_but_each(parts, partial(reduce, join)) if scale_x else iter([reduce(join, parts)])
    for fold in range(len(parts)):
        inside = labels != fold
        if (moments := next(seen, None)) is not None:
            x = Columns.of(moments.n, moments.frame, moments.spread, Request(1, True, scale_x))
            # About their mean the rows would be dependent, which costs a second pass. About one of them,
            # the others are not.
            origin = rows.take(inside.argmax(keepdims=True))[0].astype(np.float64)
            frame = centring(origin)._replace(factor=x.frame.factor)
            coordinates = root.compress(backend.linalg.standardize(rows.resident(), frame, np.float64).T).T
            noise = np.sqrt(np.mean(np.square(x.noise(dtype))))
        table = np.hstack([coordinates, Y])
        n = coordinates.shape[1]
        train = root.root_of(as_rows(table[inside]))
        own = slabs.standardize(Block(CPU, table[~inside]), train.mean, np.float64)
        problem = Problem.of(train, n, table.dtype, False, scale_y)
        problem = problem._replace(noise=problem.noise + noise * problem.x.unit, dtype=dtype)
        yield Split(problem, own[:, :n] * problem.x.frame.factor, own[:, n:] * problem.y.frame.factor)


def error_curve(splits: list[Split], method: Method, k: int, unit: float) -> HostArray:
    """Return the summed squared error of 1 to k components, for targets multiplied by ``unit``."""
    errors, report, scored = np.zeros((len(splits), k)), REPORT.get(), itertools.count(1)

    def score(fold: int) -> None:
        train, Z, Y = splits[fold]
        found = method(train, k).padded(k)
        T = found.rotations @ Z.T
        for target, slopes, factor in zip(Y.T, found.y_loadings.T, train.y.frame.factor, strict=True):
            residuals = np.cumsum(T * slopes[:, None], axis=0) - target
            errors[fold] += np.einsum("ij,ij->i", residuals, residuals) * (unit / factor) ** 2
        report(next(scored) / len(splits))

    # Threads share eigendecompositions well. They only fight over the many short calls of PLS.
    work = 1e3 * splits[0].train.noise.size ** 2 if method is principal_components else 0
    share_blas(score, len(splits), work)
    return np.asarray(errors.sum(axis=0))
