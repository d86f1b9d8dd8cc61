"""The progress bar of the fit that this thread is running.

The number of passes is not known beforehand, so the bar shows the present stage: the rows read, the
iteration's convergence, or the folds scored. Steps on another process find no bar.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from gpu_unsup._data.progress import Report, progress, silent

REPORT: ContextVar[Report] = ContextVar("report", default=silent)
"""Takes the share of the present stage that is done."""


def watched(name: str, verbose: bool | int) -> AbstractContextManager[None]:
    return _bar(name) if verbose else nullcontext()


@contextmanager
def _bar(name: str) -> Iterator[None]:
    with progress(name, 1, True) as report:
        token = REPORT.set(report)
        try:
            yield
        finally:
            REPORT.reset(token)
