"""The thin singular value decomposition."""

from typing import Any

import numpy as np

from gpu_unsup._backends.blas import quiet_blas
from gpu_unsup._data.intake import open_rows
from gpu_unsup.decomposition.base import check_components, fit_work
from gpu_unsup.decomposition.solvers import principal_axes, singular_triplets
from gpu_unsup.decomposition.spectrum import Request, oriented
from gpu_unsup.decomposition.thin import thin_svd

_LARGEST = {size: float(np.finfo(f"f{size}").max) for size in (4, 8)}


def svd(X: Any, *, k: int | None = None, device: str = "auto") -> tuple[Any, Any, Any]:
    """Factor ``X`` as ``U @ diag(s) @ Vt``, or find its best approximation of rank ``k``.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Dense, or also sparse when ``k`` is given.
    k : int, optional
        How many singular triplets to return. By default all ``min(n, d)``.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to compute.

    Returns
    -------
    U : array of shape (n, k)
        Orthonormal columns, even past the rank of ``X``.
    s : array of shape (k,)
        The singular values, descending.
    Vt : array of shape (k, d)
        Orthonormal rows, each with its largest entry positive.

    All three live where ``X`` does, as float32 for float32 input and otherwise as float64.

    Examples
    --------
    >>> from gpu_unsup import svd
    >>> U, s, Vt = svd([[3, 0], [0, -4], [0, 0]])
    >>> s
    array([4., 3.])
    """
    with open_rows(X, device, fit_work, sparse=k is not None) as rows:
        limit, dtype = min(rows.n_rows, rows.n_columns), rows.dtype
        k = limit if k is None else check_components(k, rows, "k")
        if rows.sparse or 2 * k <= limit:
            with quiet_blas(rows.X.shape):
                U, s, Vt = singular_triplets(rows, principal_axes(rows, Request(k)).axes[:k])
        else:
            U, s, Vt = thin_svd(rows.resident("A thin SVD").X, dtype, True, rows.columns)
            if k < limit:
                U, s, Vt = U[:, :k].copy(), s[:k], Vt[:k]
        if not s[0] <= _LARGEST[dtype.itemsize]:
            raise OverflowError(f"The largest singular value of X is beyond {dtype}. Scale X down.")
        Vt, signs = oriented(Vt, dtype)
        if dtype != Vt.dtype:
            s, Vt, signs = s.astype(dtype), Vt.astype(dtype), signs.astype(dtype)
        U *= rows.backend.asarray(signs)
        return rows.deliver(U), rows.deliver(s), rows.deliver(Vt)
