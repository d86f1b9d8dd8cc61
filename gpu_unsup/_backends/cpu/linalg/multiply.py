"""The matrix-product tile: ``ROWS`` broadcast values against up to three registers, held in registers."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpu_unsup._backends.cpu import simd
from gpu_unsup._backends.cpu import vector as llvm
from gpu_unsup._backends.cpu.vector import I32, I64, N_REGISTERS, REGISTER_BYTES

VECTORS = 3
"""Registers across a strip of columns."""
# The sums, one strip and one broadcast value must fit the register file, and ROWS must divide a strip.
ROWS = {(64, 32): 8, (32, 16): 4, (16, 32): 6, (16, 16): 3}[REGISTER_BYTES, N_REGISTERS]


def strip_width(itemsize: int) -> int:
    return VECTORS * REGISTER_BYTES // itemsize


def _emit_sums(builder: Any, vectors: int, lanes: int, a: Any, b: Any, sizes: list[Any]) -> list[list[Any]]:
    """Return the tile's registers, row by row."""
    (a_step, a_gap, depth), element = sizes, a.type.pointee
    zero = ir.Constant(ir.VectorType(element, lanes), None)
    sums = [[cgutils.alloca_once(builder, zero.type) for _ in range(vectors)] for _ in range(ROWS)]
    for row in sums:
        for slot in row:
            builder.store(zero, slot)
    with cgutils.for_range(builder, depth) as loop:
        at = builder.gep(b, [builder.mul(loop.index, I64(VECTORS * lanes))])
        strip = [
            llvm.read(builder, builder.gep(at, [I64(v * lanes)]), element, lanes) for v in range(vectors)
        ]
        at = builder.gep(a, [builder.mul(loop.index, a_step)])
        for i, row in enumerate(sums):
            value = llvm.broadcast(
                builder, builder.load(builder.gep(at, [builder.mul(a_gap, I64(i))])), lanes
            )
            for slot, other in zip(row, strip, strict=True):
                builder.store(llvm.lanewise(builder, "fmuladd", value, other, builder.load(slot)), slot)
    return [[builder.load(slot) for slot in row] for row in sums]


def _each_width(builder: Any, columns: Any, lanes: int) -> Iterator[int]:
    """Branch on the fewest registers that cover ``columns``, at most a strip, and yield in each branch."""
    needed = builder.sdiv(builder.add(columns, I64(lanes - 1)), I64(lanes))
    needed = llvm.lanewise(builder, "smin", needed, I64(VECTORS))
    for vectors in range(1, VECTORS + 1):
        with builder.if_then(builder.icmp_signed("==", needed, I64(vectors))):
            yield vectors


def _place(builder: Any, start: Any, gap: Any, row: int, column: int, lanes: int) -> Any:
    at = builder.gep(start, [builder.add(builder.mul(gap, I64(row)), I64(column))])
    return builder.bitcast(at, ir.VectorType(start.type.pointee, lanes).as_pointer())


def _as_stored(builder: Any, value: Any, place: Any) -> Any:
    kind = place.type.pointee
    if value.type == kind:
        return value
    return (builder.fpext if isinstance(kind.element, ir.DoubleType) else builder.fptrunc)(value, kind)


@simd.primitive
def add_product(
    _: Any,
    a: Any,
    a_at: Any,
    a_step: Any,
    a_gap: Any,
    b: Any,
    b_at: Any,
    depth: Any,
    c: Any,
    c_at: Any,
    c_gap: Any,
    columns: Any,
) -> Any:
    """Do ``c[c_at + i * c_gap + j] += sum(a[a_at + p * a_step + i * a_gap] * b[b_at + p * strip + j])``.

    ``p`` runs to ``depth``, ``i`` to ``ROWS``, and ``j`` over the fewest registers that cover ``columns``,
    at most a strip. The sum is made in the dtype of ``a`` and ``b``; ``c`` may be wider.
    """
    lanes = REGISTER_BYTES * 8 // a.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        left, right, target = (
            llvm.element_pointer(context, builder, signature.args[at], *args[at : at + 2]) for at in (0, 4, 7)
        )
        for vectors in _each_width(builder, args[10], lanes):
            for i, row in enumerate(_emit_sums(builder, vectors, lanes, left, right, [*args[2:4], args[6]])):
                for v, value in enumerate(row):
                    at = _place(builder, target, args[9], i, v * lanes, lanes)
                    total = builder.fadd(builder.load(at, align=1), _as_stored(builder, value, at))
                    builder.store(total, at, align=1)

    n = types.intp
    return types.void(a, n, n, n, b, n, n, c, n, n, n), emit


@simd.primitive
def store_product(
    _: Any, a: Any, a_gap: Any, b: Any, depth: Any, base: Any, base_gap: Any, c: Any, c_gap: Any, shape: Any
) -> Any:
    """Write ``base`` plus the tile of ``add_product`` to ``c``, of either float dtype. All are pointers.

    Only the rows and columns within ``shape`` are written. Return a register that is 0 if they are finite.
    """
    lanes = REGISTER_BYTES * 8 // a.dtype.bitwidth
    result = llvm.Vector(c.dtype, lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, left_gap, right, terms, start, start_gap, target, target_gap, sides = args
        rows, columns = cgutils.unpack_tuple(builder, sides)
        zero = ir.Constant(context.get_value_type(result), None)
        poison = cgutils.alloca_once_value(builder, zero)
        store_some = f"llvm.masked.store.{llvm.suffix(zero.type)}.p0"
        for vectors in _each_width(builder, columns, lanes):
            count = builder.trunc(llvm.lanewise(builder, "smin", columns, I64(vectors * lanes)), I32)
            places = llvm.constants(range((vectors - 1) * lanes, vectors * lanes))
            mask = builder.icmp_signed("<", places, llvm.broadcast(builder, count, lanes))
            for i, row in enumerate(
                _emit_sums(builder, vectors, lanes, left, right, [I64(1), left_gap, terms])
            ):
                with builder.if_then(builder.icmp_signed("<", I64(i), rows), likely=True):
                    for v, value in enumerate(row):
                        before = builder.load(_place(builder, start, start_gap, i, v * lanes, lanes), align=1)
                        at = _place(builder, target, target_gap, i, v * lanes, lanes)
                        total = _as_stored(builder, builder.fadd(before, value), at)
                        if v < vectors - 1:
                            builder.store(total, at, align=1)
                        else:
                            total = builder.select(mask, total, zero)
                            llvm.call(builder, store_some, ir.VoidType(), [total, at, I32(1), mask])
                        builder.store(builder.fadd(builder.load(poison), builder.fsub(total, total)), poison)
        return builder.load(poison)

    n = types.intp
    return result(a, n, b, n, base, n, c, n, types.UniTuple(n, 2)), emit
