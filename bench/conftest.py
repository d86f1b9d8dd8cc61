"""The ``race`` fixture, and the table that a run prints and records."""

import os
from collections import defaultdict
from contextlib import closing, nullcontext

import pytest

from bench import chart, report
from bench.harness import Contender

_ROWS = defaultdict(list)
# Of these benchmarks, the cases that have a target are the headlines.
_HEADLINES = ("test_lloyd", "test_silhouette", "test_mixture", "test_fit", "test_thin_svd", "test_pls")


def _is_headline(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return item.originalname in _HEADLINES and parameters.get("target", 1) is not None


class _ReplayClock:
    """Hands pytest-benchmark the times that were measured in another process."""

    now = 0.0

    def __call__(self):
        return self.now

    def advance(self, times):
        self.now += next(times)


_CLOCK = _ReplayClock()


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store the figures and rewrite docs/benchmarks.md")
    parser.addoption("--ours-only", action="store_true", help="skip the peers")
    parser.addoption("--headlines", action="store_true", help="run only the jobs in the README's chart")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--headlines"):
        items[:] = filter(_is_headline, items)
    for item in items:
        if "race" in item.fixturenames:
            item.add_marker(pytest.mark.benchmark(timer=_CLOCK))


@pytest.fixture(scope="module")
def kept_contenders():
    kept = defaultdict(Contender)
    yield kept
    for contender in kept.values():
        contender.close()


@pytest.fixture
def race(benchmark, request, kept_contenders):
    """Time ``ours(*data)`` and each of ``peers``, each in its own process.

    ``accuracy(result, *data)`` gives a number or a short text for each contender. ``target`` is the ratio
    to the fastest peer that we aim for, or a text. ``warm_up`` is smaller data to warm up on, for a job
    too long to run twice. Import a peer inside its function: one that is not installed is left out. A
    ``shared`` job runs in processes that the module's jobs share. Rounds last ``seconds``.
    """

    def run(
        job, data, ours, peers=None, *, accuracy=None, target=None, warm_up=None, shared=False, seconds=1
    ):
        contenders = {report.OURS: ours} | ({} if request.config.getoption("--ours-only") else peers or {})
        results = {}
        for name, function in contenders.items():
            with nullcontext(kept_contenders[name]) if shared else closing(Contender()) as contender:
                result = contender.measure(function, data, accuracy, warm_up, name != report.OURS, seconds)
            assert "error" not in result, f"{name} failed:\n{result['error']}"
            if "missing" in result:
                assert name != report.OURS, f"{result['missing']} is not installed"
                continue
            times = result.pop("times")
            results[name] = {"seconds": min(times), **result}
            if name == report.OURS and benchmark.stats is None:
                benchmark.pedantic(_CLOCK.advance, (iter(times),), rounds=len(times))
        benchmark.extra_info.update(results)
        topic = request.module.__name__.rpartition("test_")[2]
        if "NUMBA_CPU_NAME" in os.environ:
            # Another instruction set has one table, and one target for its mean.
            topic, target = os.environ["NUMBA_CPU_NAME"], None
        row = {"job": job, "target": target, "headline": _is_headline(request.node), "results": results}
        _ROWS[topic].append(row)
        return results

    return run


def pytest_terminal_summary(terminalreporter, config):
    for topic, rows in _ROWS.items():
        terminalreporter.section(topic)
        terminalreporter.write_line(report.table(rows))
        if config.getoption("--record"):
            report.record(topic, rows)
            chart.draw()
