"""Fixtures that run one test on every backend: the CPU, an emulated card and a real one."""

from contextlib import nullcontext
from importlib.util import find_spec
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from gpu_unsup._backends.cuda import backend as cuda_backend
from gpu_unsup._backends.dispatch import CPU, move
from tests import emulator

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_CARDS = [
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail every test that would be skipped")
    parser.addoption(
        "--sanitizing",
        action="store_true",
        help="for compute-sanitizer: use the emulator's sizes, and give each array an allocation of its own",
    )


def pytest_configure(config):
    for marker in (
        "gpu: needs a real GPU",
        "emulated: runs on the CUDA emulator",
        "card(capability=90, memory=2**30, multiprocessors=2): settings of the emulated card",
        "screens: run once more on the CPU, with k-means' float32 screen at every size",
        "needs(package): on a card, deselected where that package is missing",
    ):
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        screened = ["screened"] if metafunc.definition.get_closest_marker("screens") else []
        metafunc.parametrize("device", ["cpu", *screened, *_CARDS], indirect=True)


def pytest_collection_modifyitems(config, items):
    """The same tests on the CPU stay, so a missing package cannot go unnoticed in a whole run."""
    lacking = {
        item
        for item in items
        if item.get_closest_marker("gpu") or item.get_closest_marker("emulated")
        if not all(find_spec(marker.args[0]) for marker in item.iter_markers("needs"))
    }
    config.hook.pytest_deselected(items=list(lacking))
    items[:] = [item for item in items if item not in lacking]


def pytest_runtest_setup(item):
    for marker, missing in (("gpu", cuda_backend.why_unavailable), ("emulated", emulator.why_unavailable)):
        if item.get_closest_marker(marker) and (reason := missing()):
            pytest.skip(reason)


def _forbid_skip(report, config):
    if report.skipped and config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


def _open(request, kind):
    if kind == "gpu" and request.config.getoption("sanitizing"):
        # Inside CuPy's pool, an access past the end of an array would land in valid memory.
        cuda_backend.open_device(None).xp.cuda.set_allocator(None)
    marker = request.node.get_closest_marker("card")
    card, context = marker.kwargs if marker else {}, nullcontext()
    if kind == "emulated":
        context = emulator.emulated_card(**card)
    elif kind == "screened":
        context = mock.patch.object(CPU.kmeans, "_SCREEN_VALUES", -float("inf"))
    elif card.get("capability", 90) < 80:
        # A newer card can run the kernels that an older one would.
        context = mock.patch.object(cuda_backend.Runtime, "tensor_cores", False)
    with context:
        yield "cpu" if kind in ("cpu", "screened") else "cuda"


@pytest.fixture
def device(request):
    """The ``device`` argument for each backend."""
    yield from _open(request, request.param)


@pytest.fixture(params=_CARDS)
def cuda(request):
    """The ``device`` argument for each card, to compare with ``"cpu"``."""
    yield from _open(request, request.param)


@pytest.fixture
def backend(request):
    """The active backend of the test's ``cuda`` or ``device`` fixture, which it must also name."""
    name = request.getfixturevalue("cuda" if "cuda" in request.fixturenames else "device")
    chosen = CPU if name == "cpu" else cuda_backend.open_device(None)
    with chosen.activate():
        yield chosen


@pytest.fixture
def emulated(request):
    """Whether this run is emulated, or as slow under a sanitizer, and so needs small sizes."""
    return request.node.get_closest_marker("emulated") is not None or request.config.getoption("sanitizing")


@pytest.fixture
def to_device(backend):
    """Puts a NumPy array or a SciPy CSR matrix on the test's device."""
    return backend.asarray


@pytest.fixture
def to_host():
    """Brings an array from any device to the host."""
    return lambda array: move(array, CPU)


@pytest.fixture(scope="session")
def client():
    """A cluster of two worker processes on this machine."""
    from distributed import Client, LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    options = {"n_workers": 2, "threads_per_worker": 1, **local}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(client):
    """Runs the test's Dask work on that cluster."""
    import dask

    client.wait_for_workers(2, timeout=120)
    # Not the client itself: the configuration is pickled for any worker that restarts.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield client
