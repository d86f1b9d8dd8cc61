"""Time the installed package beside scikit-learn. Here alone its algorithms run, as the peer."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, decomposition, metrics
from sklearn.datasets import make_blobs

import gpu_unsup
from gpu_unsup.cli.summary import Summary
from gpu_unsup.cli.terminal import working
from gpu_unsup.hardware import with_device

_COLUMNS, _K = 32, 64
# Scikit-learn's Ward keeps all distances, 400 MB of them at this size.
_MOST_PAIRED_ROWS = 10_000
_ROUNDS, _ENOUGH_SECONDS = 4, 2
# The idle threads of one contender's BLAS spin for this long, and would slow the next.
_SETTLING_SECONDS = 0.1


def _best_time(call: Callable[[], Any]) -> float:
    """Return the least of a few rounds. There are at least two, since the first may compile."""
    time.sleep(_SETTLING_SECONDS)
    times: list[float] = []
    while len(times) < 2 or (len(times) < _ROUNDS and sum(times[1:]) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def race(n_rows: int, device: str) -> Summary:
    """Give both packages the same work, from host arrays, on overlapping clusters."""
    X, labels = make_blobs(n_rows, _COLUMNS, centers=50, cluster_std=5, random_state=0)
    X = X.astype(np.float32)
    few = min(n_rows // 10, _MOST_PAIRED_ROWS)
    lloyd: dict[str, Any] = {"init": X[:_K], "n_init": 1, "max_iter": 20, "tol": 0}
    kmeans, pca = gpu_unsup.KMeans(_K, device=device, **lloyd), gpu_unsup.PCA(5, device=device)
    ward = gpu_unsup.AgglomerativeClustering(device=device)
    silhouette = partial(gpu_unsup.silhouette_score, labels=labels[:few], device=device)
    jobs: list[tuple[str, Any, Any, Any]] = [
        (f"K-means, k={_K}, 20 iterations", X, kmeans.fit, cluster.KMeans(_K, **lloyd).fit),
        ("PCA to 5", X, pca.fit, decomposition.PCA(5).fit),
        ("Ward", X[:few], ward.fit, cluster.AgglomerativeClustering().fit),
        ("Silhouette", X[:few], silhouette, partial(metrics.silhouette_score, labels=labels[:few])),
    ]
    timings = []
    for name, data, ours, theirs in jobs:
        job = f"{name}, {len(data):,} x {_COLUMNS}"
        with working(f"Timing {job}"):
            seconds, ran_on = with_device(partial(_best_time, partial(ours, data)))
            peer = _best_time(partial(theirs, data))
        times = {"seconds": seconds, "scikit_learn_seconds": peer, "ratio": peer / seconds}
        timings.append({"job": job, "device": ran_on} | times)
    return {"timings": timings}
