"""The one way in for user data: check it, choose its backend and its executor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpu_unsup._backends.dispatch import choose_backend, home_of
from gpu_unsup._backends.protocol import is_sparse
from gpu_unsup._data import checks
from gpu_unsup._data.local import local_rows
from gpu_unsup._data.rows import Rows


@contextmanager
def open_rows(
    X: Any,
    device: str,
    work: Callable[[int, int], float],
    *,
    sample_weight: Any = None,
    name: str = "X",
    sparse: bool = False,
) -> Iterator[Rows]:
    """Yield ``X`` as rows, with their backend active.

    ``work(n_rows, n_columns)`` estimates the job's arithmetic operations for each input value, which
    tells ``device="auto"`` whether an upload pays. ``sparse`` admits sparse input, as CSR.
    """
    columns = getattr(X, "columns", None)
    if checks.is_dask(X):
        rows = _dask_rows(X, device, sample_weight, name, sparse, columns)
        with rows.backend.activate():
            yield rows
        return
    X = checks.check_matrix(X, name, sparse=sparse)
    n_rows, n_columns = int(X.shape[0]), int(X.shape[1])
    weight = checks.check_weights(sample_weight, n_rows)
    backend = choose_backend(device, home_of(X), n_rows * n_columns, work(n_rows, n_columns))
    with backend.activate():
        rows = local_rows(X, backend, name, columns)
        yield rows if weight is None else rows.beside(weight=weight)


def _dask_rows(X: Any, device: str, sample_weight: Any, name: str, sparse: bool, columns: Any) -> Rows:
    from gpu_unsup._data import distributed

    X = distributed.as_array(X)
    checks.check_layout(X.shape, is_sparse(X._meta), name, sparse)
    check_weights = distributed.check_weights if checks.is_dask(sample_weight) else checks.check_weights
    # "auto" works where the chunks are: an upload on every pass would not pay.
    backend = choose_backend(device, home_of(X._meta), 0, 0)
    return distributed.DaskRows(X, backend, name, columns).beside(
        weight=check_weights(sample_weight, X.shape[0])
    )
