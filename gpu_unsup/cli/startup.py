"""Settings for a process that exists for one command. Imports take most of a short run, so it trims them."""

import atexit
import gc
import io
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _WithoutPandas:
    """An import hook. Arrow and scikit-learn load pandas wherever they find it, and no command uses it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The gpu-unsup command runs without pandas.", name=name)


class _Deferred(ModuleType):
    """Stands in for a module until something in it is asked for.

    ``importlib.util.LazyLoader`` does not serve: a second ``import`` statement makes it load.
    """

    def __getattr__(self, name: str) -> Any:
        if name == "__file__":  # Tools such as inspect ask this of every module.
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def prepare_process() -> None:
    # Being told to stop removes unfinished files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.meta_path.insert(0, _WithoutPandas())
    # Scikit-learn's base classes import this largest part of SciPy, and do not use it.
    sys.modules.setdefault("scipy.stats", _Deferred("scipy.stats"))
    # Imports make a great many objects that stay. Searching them for cycles only takes time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
