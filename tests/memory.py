"""How much memory a call takes."""

import tracemalloc


def traced(function, *arguments, **options):
    """Return a call's result and its peak in bytes.

    The same call is made once before, since compiling takes memory, and other sizes need other kernels.
    """
    function(*arguments, **options)
    tracemalloc.start()
    try:
        return function(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
