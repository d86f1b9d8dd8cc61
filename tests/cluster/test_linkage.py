"""``linkage`` against SciPy where nothing ties, and by replay where things do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from gpu_unsup import cut_tree, linkage
from gpu_unsup._backends.cpu.linkage import ops as cpu_ops
from gpu_unsup._backends.cpu.linkage import points as cpu_points
from gpu_unsup._backends.cuda.linkage import points as cuda_points
from gpu_unsup._backends.cuda.linkage import turns as cuda_turns
from gpu_unsup.cluster import members
from tests.cluster.trees import MEMBER_METHODS, METHODS, assert_same_tree, blobs, distances, replay
from tests.memory import traced
from tests.metrics.reference import narrow_angle

OTHER_METRICS = ("sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation")


@pytest.fixture
def from_points(monkeypatch):
    """Keep small inputs from their shortcut through a matrix."""
    monkeypatch.setattr("gpu_unsup.cluster.hierarchy._matrix_is_small", lambda *_: False)


@pytest.fixture
def no_room(monkeypatch, from_points):
    """Make small inputs go the way of large ones: rounds, and a matrix for the last few clusters alone."""
    monkeypatch.setattr(members, "matrix_capacity", lambda backend: 12)
    monkeypatch.setattr(cpu_points, "_ROUND_WORK", 0)
    monkeypatch.setattr(cpu_points, "_LEAST_REBUILT", 16)
    monkeypatch.setattr(cpu_ops, "block_side", 50)


@pytest.fixture(params=["turns", "stages", "stages by members"])
def past_the_budget(request, monkeypatch, no_room):
    monkeypatch.setattr(cpu_points, "_CROWDED_SHARE", np.inf if request.param == "turns" else 0)
    monkeypatch.setattr(cpu_points, "_prefer_members", lambda *_: request.param == "stages by members")


@pytest.fixture(params=["tree", "tile"])
def cpu_search(request, monkeypatch, no_room):
    monkeypatch.setattr(cpu_points, "_prefer_tiles", lambda *_: request.param == "tile")


def hard_inputs():
    r = np.random.default_rng(0)
    three = np.eye(3)[np.arange(90) % 3] + 0.05 * r.normal(size=(90, 3))
    four = np.array([-1, -1, 1, 1])[np.arange(80) % 4, None], np.arange(80)[:, None] % 2
    noise = 0.05 * r.normal(size=(80, 2))
    grid = np.indices((9, 9)).reshape(2, -1).T
    return {
        "offset float32": (three + 1e4).astype(np.float32),
        "offset float64": three + 1.7e9,
        "two far places float32": (1e4 * four[0] + four[1] + noise).astype(np.float32),
        "two far places float64": 1e12 * four[0] + four[1] + noise,
        "huge float32": (three * 1e20).astype(np.float32),
        "tiny float32": (three * 1e-25).astype(np.float32),
        "outlier": np.r_[three, [[1e30, 0, 0]]],
        "farthest outlier": np.r_[three, [[1e250, 0, 0]]],
        "grid": r.permutation(grid),
        "duplicates": r.integers(4, size=(150, 3)),
        "equidistant": np.eye(40),
        "geometric": r.permutation(3.0 ** np.arange(-40, 40))[:, None],
        "hub": np.diag(1.05 ** np.arange(50)),
    }


HARD = hard_inputs()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("d", [1, 3, 40])
def test_untied_rows_give_scipys_tree(device, emulated, from_points, method, d):
    X = blobs(70 if emulated else 1500, d)
    assert_same_tree(linkage(X, method, device=device), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", METHODS)
def test_condensed_distances_give_scipys_tree_and_are_left_alone(device, emulated, method):
    y = pdist(blobs(70 if emulated else 700, 5))
    y.flags.writeable = False
    assert_same_tree(linkage(y, method, device=device), hierarchy.linkage(y.copy(), method))


@given(st.integers(0, 2**31), st.integers(2, 40), st.sampled_from([3, 9, 300]), st.booleans())
def test_every_merge_of_a_few_rows_is_a_minimum_under_every_metric(seed, n, d, single):
    X = blobs(n, d, seed).astype(np.float32 if single else np.float64)
    for metric in ("euclidean", *OTHER_METRICS):
        D = distances(X, metric)
        for method in METHODS if metric == "euclidean" else ("single", "average"):
            replay(linkage(X, method, metric, device="cpu"), D, method)


@pytest.mark.parametrize("method", METHODS)
def test_a_matrix_too_large_for_one_call_gives_scipys_tree(method):
    y = pdist(blobs(1100, 5))
    assert_same_tree(linkage(y, method, device="cpu"), hierarchy.linkage(y, method))


@given(arrays(np.float64, st.sampled_from([1, 3, 45, 190, 820]), elements=st.integers(0, 3)))
def test_tied_distances_never_spoil_a_merge(y):
    for method in ("single", *MEMBER_METHODS):
        replay(linkage(y, method, device="cpu"), squareform(y), method)


@pytest.mark.parametrize(("metric", "d"), [("cosine", 1), ("correlation", 2), ("cosine", 4)])
def test_rows_of_two_directions_are_no_distance_apart_within_each(device, metric, d):
    r = np.random.default_rng(0)
    X = r.normal(size=(30, d)) if d < 4 else np.outer(r.choice([-1, 1], 30), r.normal(size=d))
    heights = linkage(X, "average", metric, device=device)[:, 2]
    np.testing.assert_allclose(heights, [0] * 28 + [2], rtol=1e-9)


@pytest.mark.parametrize("metric", OTHER_METRICS)
@pytest.mark.parametrize("method", ["single", *MEMBER_METHODS])
def test_other_metrics_give_scipys_tree_from_the_points(device, emulated, no_room, method, metric):
    X = blobs(60 if emulated else 500, 11)
    Z = linkage(X, method, metric, device=device)
    if metric == "chebyshev" and method == "complete":  # One gap in one column can be the greatest twice.
        replay(Z, distances(X, metric), method)
    else:
        assert_same_tree(Z, hierarchy.linkage(X, method, metric.replace("manhattan", "cityblock")))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "d"), [(5000, 2), (1200, 19), (600, 100)])
def test_each_cpu_search_gives_scipys_tree(cpu_search, method, n, d):
    X = blobs(n if method in ("single", "ward") else n // 3, d)
    assert_same_tree(linkage(X, method, device="cpu"), hierarchy.linkage(X, method))


def test_a_pair_whose_two_costs_differ_by_rounding_closes_no_cycle(from_points, monkeypatch):
    search, r = cpu_points.CpuPoints.search, np.random.default_rng(0)

    def rough_search(self, slots, limits):
        search(self, slots, limits)
        self._ledger.cost[slots] *= 1 - 2.0**-52 * r.integers(2, size=len(slots))

    monkeypatch.setattr(cpu_points.CpuPoints, "search", rough_search)
    X = HARD["grid"]
    replay(linkage(X, device="cpu"), distances(X), "single")


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
@pytest.mark.parametrize("method", ["single", "average"])
def test_each_cpu_search_takes_other_norms_far_from_the_origin(cpu_search, method, metric):
    X = blobs(400, 100) + 1e5 * (np.arange(400) % 2)[:, None]
    assert_same_tree(linkage(X, method, metric, device="cpu"), hierarchy.linkage(X, method, metric))


@pytest.mark.parametrize("method", ["single", "average", "ward"])
@pytest.mark.parametrize(
    "capability", [pytest.param(card, marks=pytest.mark.card(capability=card)) for card in (75, 90)]
)
def test_each_cuda_screen_gives_scipys_tree_over_many_tiles(
    cuda, from_points, monkeypatch, method, capability
):
    monkeypatch.setattr(members, "matrix_capacity", lambda backend: 150)
    monkeypatch.setattr(cuda_points, "_WAVES", 0)
    monkeypatch.setattr(cuda_points, "_LAUNCH_WORK", 3e7)
    X = blobs(1300, 2) if method == "single" else blobs(700 if capability == 90 else 300, 35)
    assert_same_tree(linkage(X, method, device=cuda), hierarchy.linkage(X, method))


@pytest.mark.parametrize("condensed", [False, True])
def test_cuda_takes_turns_across_several_blocks(cuda, from_points, monkeypatch, condensed):
    monkeypatch.setattr(cuda_turns, "_ONE_BLOCK_VALUES", 0)
    monkeypatch.setattr(cuda_turns, "THREADS", 32)
    X = blobs(80, 4)
    Z = linkage(pdist(X) if condensed else X, "centroid", device=cuda)
    assert_same_tree(Z, hierarchy.linkage(X, "centroid"))


@pytest.mark.parametrize("name", HARD)
def test_every_merge_is_a_minimum_on_hard_inputs(device, emulated, no_room, name):
    D = distances(HARD[name])
    for method in ("single", "average", "ward", "centroid") if emulated else METHODS:
        replay(linkage(HARD[name], method, device=device), D, method)


@pytest.mark.card(capability=75)
@pytest.mark.parametrize("name", ["two far places float64", "farthest outlier", "grid"])
@pytest.mark.parametrize(
    ("method", "metric"), [("ward", "euclidean"), ("average", "manhattan"), ("single", "chebyshev")]
)
def test_every_merge_is_a_minimum_without_tensor_cores(cuda, no_room, name, method, metric):
    replay(linkage(HARD[name], method, metric, device=cuda), distances(HARD[name], metric), method)


@pytest.mark.parametrize("name", HARD)
def test_every_merge_is_a_minimum_in_the_matrix_of_a_small_input(device, name):
    D = distances(HARD[name])
    for method in METHODS:
        replay(linkage(HARD[name], method, device=device), D, method)


@pytest.mark.parametrize("name", HARD)
def test_every_merge_is_a_minimum_in_each_cpu_search(cpu_search, name):
    D = distances(HARD[name])
    for method in METHODS:
        replay(linkage(HARD[name], method, device="cpu"), D, method)


@pytest.mark.parametrize("method", METHODS)
def test_every_merge_is_a_minimum_on_a_small_grid_in_any_order(device, emulated, method):
    for seed in range(2 if emulated else 10):
        X = np.random.default_rng(seed).permutation(np.indices((4, 4)).reshape(2, -1).T)
        replay(linkage(X, method, device=device), distances(X), method)
        replay(linkage(pdist(X), method, device=device), distances(X), method)


@pytest.mark.parametrize("factor", [2.0**-1000, 2.0**1000])
@pytest.mark.parametrize("method", ["single", "average", "ward"])
def test_the_ends_of_the_float64_range_change_only_the_unit(device, no_room, method, factor):
    X = blobs(30, 3)
    expected = hierarchy.linkage(X, method) * [1, 1, factor, 1]
    assert_same_tree(linkage(X * factor, method, device=device), expected)
    assert_same_tree(linkage(pdist(X) * factor, method, device=device), expected)


@pytest.mark.parametrize("method", METHODS)
def test_many_copies_of_three_points_leave_three_clusters(device, method):
    truth = np.repeat([0, 1, 2], [5000, 2, 2])
    Z = linkage(np.array([[0.0, 0], [1, 0], [0, 3]])[truth], method, device=device)
    assert not Z[:-2, 2].any()
    np.testing.assert_array_equal(cut_tree(Z, 3)[:, 0], truth)
    identical = linkage(np.ones((2000, 2)), method, device=device)
    assert hierarchy.is_valid_linkage(identical)
    assert not identical[:, 2].any()


@given(
    arrays(np.float64, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.integers(-3, 3)),
    st.sampled_from([0, 2.0**40]),
    st.sampled_from([2.0**-70, 1, 2.0**70]),
    st.randoms(),
)
def test_ties_copies_order_shift_and_scale_never_spoil_a_merge(past_the_budget, X, shift, scale, random):
    X = np.r_[X, X[:1] + 1, X[:2]]
    X = (X[random.sample(range(len(X)), len(X))] + shift) * scale
    D = distances(X)
    for method in METHODS:
        replay(linkage(X, method, device="cpu"), D, method)


@given(st.integers(0, 2**31), st.sampled_from(METHODS), st.sampled_from([40, 400]), st.integers(-300, 300))
def test_a_shift_and_a_scale_change_only_the_unit_of_the_heights(no_room, seed, method, n, exponent):
    # Multiples of 2^-20 keep all their digits under this shift.
    X, factor = np.round(blobs(n, 3, seed) * 2**20) / 2**20, 2.0**exponent
    expected = hierarchy.linkage(X, method) * [1, 1, factor, 1]
    assert_same_tree(linkage((X + 2.0**30) * factor, method, device="cpu"), expected)


@given(st.integers(0, 2**31), st.sampled_from(METHODS), st.sampled_from([30, 400]), st.integers(2, 4))
def test_copies_of_every_row_merge_first_and_then_act_as_weights(seed, method, n, copies):
    X = blobs(n, 3, seed)
    heights = linkage(np.random.default_rng(seed).permutation(X.repeat(copies, axis=0)), method)[:, 2]
    expected = hierarchy.linkage(X, method)[:, 2] * (copies**0.5 if method == "ward" else 1)
    np.testing.assert_allclose(heights, np.append(np.zeros(n * (copies - 1)), expected), rtol=1e-9)


@given(st.integers(0, 2**31), st.sampled_from(METHODS))
def test_the_order_of_untied_rows_does_not_change_the_tree(seed, method):
    X, order = blobs(120, 4, seed), np.random.default_rng(seed).permutation(120)
    plain, shuffled = (squareform(hierarchy.cophenet(linkage(rows, method))) for rows in (X, X[order]))
    np.testing.assert_allclose(shuffled, plain[order][:, order], rtol=1e-9)


@pytest.mark.parametrize(("method", "d"), [("single", 3), ("single", 24), ("ward", 24), ("average", 24)])
def test_tied_rows_give_the_same_bits_at_any_thread_count(monkeypatch, method, d):
    X = np.random.default_rng(0).integers(40 if d == 3 else 2, size=(30_000 if d == 3 else 3000, d))
    several = linkage(X, method, device="cpu")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(linkage(X, method, device="cpu"), several)


def test_threads_can_call_at_once():
    X = blobs(2000, 12)
    with ThreadPoolExecutor(4) as pool:
        trees = list(pool.map(lambda method: linkage(X, method, device="cpu"), METHODS))
    for method, Z in zip(METHODS, trees, strict=True):
        np.testing.assert_array_equal(Z, linkage(X, method, device="cpu"))


@pytest.mark.parametrize("method", ["single", "ward", "centroid", "median"])
def test_memory_is_linear_past_the_32_bit_count_of_pairs(method):
    x = np.random.default_rng(0).random(70_000)
    Z, peak = traced(linkage, x[:, None], method, device="cpu")
    assert peak < 400 * len(x)
    assert hierarchy.is_valid_linkage(Z)
    if method == "single":
        np.testing.assert_allclose(Z[:, 2], np.sort(np.diff(np.sort(x))), rtol=1e-9)
    elif method == "ward":  # Each merge adds half its squared height to the sum of squares.
        assert (Z[:, 2] ** 2).sum() / 2 == pytest.approx(len(x) * x.var(), rel=1e-9)


def test_average_linkage_keeps_to_its_budget(monkeypatch):
    X = blobs(3000, 4)
    expected = linkage(X, "average", device="cpu")
    monkeypatch.setattr(cpu_ops, "_MATRIX_BYTES", 10**6)
    monkeypatch.setattr(cpu_ops, "block_side", 256)
    Z, peak = traced(linkage, X, "average", device="cpu")
    assert peak < 4 * 10**6
    assert_same_tree(Z, expected)


@pytest.mark.parametrize("method", MEMBER_METHODS)
def test_large_clusters_that_absorb_rows_one_by_one_stay_exact(device, no_room, method):
    r = np.random.default_rng(0)
    X = r.normal(size=(120, 64)) * r.lognormal(size=(120, 1)) + 50 * (np.arange(120) % 2)[:, None]
    assert_same_tree(linkage(X, method, device=device), hierarchy.linkage(X, method))


@given(
    st.integers(0, 2**31),
    st.sampled_from(MEMBER_METHODS),
    st.sampled_from(["euclidean", "sqeuclidean", "cityblock", "cosine"]),
    st.sampled_from([1, 3, 9]),
)
def test_large_clusters_merge_with_each_other_on_time(past_the_budget, seed, method, metric, apart):
    r = np.random.default_rng(seed)
    X = r.normal(size=(400, 30)) * r.lognormal(size=(400, 1)) + apart * r.normal(size=(5, 30)).repeat(80, 0)
    assert_same_tree(linkage(X, method, metric, device="cpu"), hierarchy.linkage(X, method, metric))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
def test_wide_rows_far_from_the_origin_give_scipys_tree_past_the_budget(past_the_budget, metric):
    X = blobs(200, 100) + 1e3 * (np.arange(200) % 2)[:, None]
    assert_same_tree(linkage(X, "average", metric, device="cpu"), hierarchy.linkage(X, "average", metric))


@pytest.mark.parametrize("name", HARD)
def test_every_merge_is_a_minimum_past_the_budget(past_the_budget, name):
    for metric in ("euclidean", "manhattan"):
        D = distances(HARD[name], metric)
        for method in MEMBER_METHODS:
            replay(linkage(HARD[name], method, metric, device="cpu"), D, method)


@pytest.mark.parametrize("method", MEMBER_METHODS)
def test_stages_pass_on_the_costs_between_several_large_clusters(device, no_room, monkeypatch, method):
    monkeypatch.setattr(members, "matrix_capacity", lambda backend: 40)
    monkeypatch.setattr(members, "_LARGE_SHARE", 0.7)
    r = np.random.default_rng(0)
    X = r.normal(size=(200, 40)) * r.lognormal(size=(200, 1)) + r.normal(size=(4, 40)).repeat(50, 0)
    assert_same_tree(linkage(X, method, device=device), hierarchy.linkage(X, method))


@pytest.mark.card(memory=2**20)
def test_a_small_card_works_from_the_points_until_a_matrix_fits(cuda, from_points):
    X = blobs(600, 2)
    assert_same_tree(linkage(X, "complete", device=cuda), hierarchy.linkage(X, "complete"))


def test_directions_that_crowd_a_circle_get_their_true_gaps():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    X = X[np.arctan2(*X.T).argsort()]
    gaps = np.sort([narrow_angle(x, y, "cosine") for x, y in zip(X, np.roll(X, 1, axis=0), strict=True)])
    np.testing.assert_allclose(linkage(X, "single", "cosine", device="cpu")[:, 2], gaps[:-1], rtol=1e-9)
