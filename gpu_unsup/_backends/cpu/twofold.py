"""Sums and products with exactly what their rounding lost, from which double-double arithmetic is built."""

from typing import Any

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu.jit import inline


@inline
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Add scalars or vectors (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@inline
def two_product(a: float, b: float) -> tuple[float, float]:
    return a * b, simd.exact_fma(simd.splat(a, 2), b, -(a * b))[0]
