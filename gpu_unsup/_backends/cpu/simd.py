"""Explicit SIMD for Numba kernels: one small facade over AVX-512, AVX2, NEON and the rest.

Vectors take ``+ - * /``, comparisons, ``& |`` and ``v[lane]``, with scalars converted to the vector's
dtype. ``memory`` is a contiguous array, indexed flat, or a ``pointer``; nothing is bounds-checked. A
count of ``lanes`` is a compile-time constant: a literal, a module-level name or ``lanes_of``.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from gpu_unsup._backends.cpu import vector as llvm
from gpu_unsup._backends.cpu.vector import I32, I64, REGISTER_BYTES, Vector

LANES = REGISTER_BYTES // 4
"""float32 values in a register."""
DOUBLE_LANES = REGISTER_BYTES // 8

Emit = Callable[..., Any]


def primitive(typer: Callable[..., Any]) -> Any:
    """Make an intrinsic from a function of argument types that returns ``(signature, emit)``."""
    return intrinsic(prefer_literal=True)(typer)


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any, like: Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, Vector)
        else llvm.broadcast(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _common(*kinds: Any) -> Any:
    """Return the one vector type among the operands, or None."""
    found = {kind for kind in kinds if isinstance(kind, Vector)}
    return found.pop() if len(found) == 1 else None


def _lanewise(emit: Emit, *kinds: Any) -> tuple[Any, Emit]:
    like = _common(*kinds)
    return like(*kinds), lambda c, b, s, a: emit(b, *_as_vectors(c, b, kinds, a, like))


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _compare(builder: Any, sign: str, a: Any, b: Any) -> Any:
    if not _is_float(a):
        return builder.icmp_signed(sign, a, b)
    return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)


def _define(function: Any, emit: Emit, compares: bool = False) -> None:
    def typer(a: Any, b: Any) -> Any:
        like = _common(a, b)
        return Vector(types.boolean, like.lanes) if like is not None and compares else like

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature.args, values, _common(*signature.args)))

    type_callable(function)(lambda context: typer)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


for _name, _on_floats, _on_integers in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
):
    for _function in (getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")):
        _define(
            _function,
            lambda b, x, y, f=_on_floats, i=_on_integers: getattr(b, f if _is_float(x) else i)(x, y),
        )

for _name, _sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")):
    _define(getattr(operator, _name), lambda b, x, y, sign=_sign: _compare(b, sign, x, y), compares=True)

type_callable(operator.getitem)(lambda context: lambda v, lane: v.dtype if isinstance(v, Vector) else None)
lower_builtin(operator.getitem, Vector, types.Integer)(lambda c, b, s, a: b.extract_element(*a))


@primitive
def lanes_of(_: Any, memory: Any) -> Any:
    """How many of this memory's elements fill a register."""
    lanes = REGISTER_BYTES * 8 // memory.dtype.bitwidth
    return types.literal(lanes)(memory), lambda c, b, s, a: I64(lanes)


@primitive
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """A pointer to ``dtype`` (``np.float32``, say) at an integer address. It takes ``p[i]`` too."""
    kind = types.CPointer(dtype.dtype)
    return kind(types.intp, dtype), lambda c, b, s, a: b.inttoptr(a[0], c.get_value_type(kind))


@primitive
def raw(_: Any, array: Any) -> Any:
    """A pointer to a contiguous array. Indexing it skips Numba's test for negative indices."""
    return types.CPointer(array.dtype)(array), lambda c, b, s, a: c.make_array(array)(c, b, a[0]).data


@primitive
def tail(_: Any, memory: Any, offset: Any) -> Any:
    """A pointer to the values from ``offset`` on."""
    signature = types.CPointer(memory.dtype)(memory, types.intp)
    return signature, lambda c, b, s, a: llvm.element_pointer(c, b, memory, *a)


@primitive
def address_of(_: Any, memory: Any, offset: Any) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        return b.ptrtoint(llvm.element_pointer(c, b, memory, *a), I64)

    return types.intp(memory, types.intp), emit


@primitive
def prefetch(_: Any, address: Any) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> None:
        at = b.inttoptr(a[0], ir.IntType(8).as_pointer())
        llvm.call(b, "llvm.prefetch.p0", ir.VoidType(), [at, I32(0), I32(3), I32(1)])

    return types.void(types.intp), emit


def _leading(builder: Any, count: Any, lanes: int) -> Any:
    count = builder.trunc(llvm.lanewise(builder, "smin", count, I64(lanes)), I32)
    return builder.icmp_signed("<", llvm.constants(range(lanes)), llvm.broadcast(builder, count, lanes))


@primitive
def load(_: Any, memory: Any, offset: Any, lanes: Any) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        at = llvm.element_pointer(c, b, memory, a[0], a[1])
        return llvm.read(b, at, c.get_value_type(memory.dtype), lanes.literal_value)

    return Vector(memory.dtype, lanes.literal_value)(memory, types.intp, lanes), emit


@primitive
def load_some(_: Any, memory: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Load the first ``count`` lanes, and zeros after them, touching no memory beyond."""
    result = Vector(memory.dtype, lanes.literal_value)

    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        kind = c.get_value_type(result)
        at = b.bitcast(llvm.element_pointer(c, b, memory, a[0], a[1]), kind.as_pointer())
        arguments = [at, I32(1), _leading(b, a[2], result.lanes), ir.Constant(kind, None)]
        return llvm.call(b, f"llvm.masked.load.{llvm.suffix(kind)}.p0", kind, arguments)

    return result(memory, types.intp, types.intp, lanes), emit


@primitive
def gather(_: Any, memory: Any, offsets: Any) -> Any:
    """Load the element at each of a vector of offsets."""
    result = Vector(memory.dtype, offsets.lanes)

    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        out = ir.Constant(c.get_value_type(result), None)
        for lane in map(I32, range(result.lanes)):
            at = llvm.element_pointer(c, b, memory, a[0], b.extract_element(a[1], lane))
            out = b.insert_element(out, b.load(at, align=1), lane)
        return out

    return result(memory, offsets), emit


@primitive
def pick(_: Any, table: Any, lanes: Any) -> Any:
    """``table[lanes]``, for a table and indices that each fill one register with 32-bit values."""

    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        if REGISTER_BYTES == 64 and table.dtype == types.float32:
            return llvm.call(b, "llvm.x86.avx512.permvar.sf.512", a[0].type, list(a))
        out = a[0]
        for lane in map(I32, range(table.lanes)):
            out = b.insert_element(out, b.extract_element(a[0], b.extract_element(a[1], lane)), lane)
        return out

    return table(table, lanes), emit


def _target(c: Any, b: Any, s: Any, a: Any) -> Any:
    assert s.args[0].dtype == s.args[2].dtype, "convert the vector to the memory's dtype first"
    return b.bitcast(llvm.element_pointer(c, b, s.args[0], a[0], a[1]), a[2].type.as_pointer())


@primitive
def store(_: Any, memory: Any, offset: Any, v: Any) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> None:
        b.store(a[2], _target(c, b, s, a), align=1)

    return types.void(memory, types.intp, v), emit


@primitive
def store_some(_: Any, memory: Any, offset: Any, v: Any, count: Any) -> Any:
    """Store the first ``count`` lanes."""

    def emit(c: Any, b: Any, s: Any, a: Any) -> None:
        arguments = [a[2], _target(c, b, s, a), I32(1), _leading(b, a[3], v.lanes)]
        llvm.call(b, f"llvm.masked.store.{llvm.suffix(a[2].type)}.p0", ir.VoidType(), arguments)

    return types.void(memory, types.intp, v, types.intp), emit


@primitive
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    result = Vector(scalar, lanes.literal_value)
    return result(result.dtype, lanes), lambda c, b, s, a: llvm.broadcast(b, a[0], result.lanes)


@primitive
def iota(_: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on, as int32."""
    count = lanes.literal_value
    return Vector(types.int32, count)(lanes), lambda c, b, s, a: llvm.constants(range(count))


@primitive
def convert(_: Any, v: Any, like: Any) -> Any:
    """Convert to the dtype of ``like``: a scalar type such as ``np.float32``, an array or a pointer."""
    result = Vector(like.dtype, v.lanes)

    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        old, new = v.dtype, result.dtype
        if old == new:
            return a[0]
        wider = new.bitwidth > old.bitwidth
        if isinstance(old, types.Float):
            how = ("fpext" if wider else "fptrunc") if isinstance(new, types.Float) else "fptosi"
        elif isinstance(new, types.Float):
            how = "sitofp" if old.signed else "uitofp"
        else:
            how = ("sext" if old.signed else "zext") if wider else "trunc"
        return getattr(b, how)(a[0], c.get_value_type(result))

    return result(v, like), emit


@primitive
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``, rounded once where the host can and twice elsewhere."""
    return _lanewise(lambda b, *v: llvm.lanewise(b, "fmuladd", *v), x, y, z)


@primitive
def exact_fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``, rounded once on any host."""
    return _lanewise(lambda b, *v: llvm.lanewise(b, "fma", *v), x, y, z)


@primitive
def minimum(_: Any, x: Any, y: Any) -> Any:
    """The lesser of each pair, or ``y`` if either is NaN."""
    return _lanewise(lambda b, p, q: b.select(_compare(b, "<", p, q), p, q), x, y)


@primitive
def maximum(_: Any, x: Any, y: Any) -> Any:
    """The greater of each pair, or ``y`` if either is NaN."""
    return _lanewise(lambda b, p, q: b.select(_compare(b, ">", p, q), p, q), x, y)


@primitive
def sqrt(_: Any, v: Any) -> Any:
    return _lanewise(lambda b, p: llvm.lanewise(b, "sqrt", p), v)


@primitive
def absolute(_: Any, v: Any) -> Any:
    return _lanewise(lambda b, p: llvm.lanewise(b, "fabs", p), v)


@primitive
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    like = _common(yes, no)
    return like(mask, yes, no), lambda c, b, s, a: b.select(a[0], *_as_vectors(c, b, (yes, no), a[1:], like))


def _rearrange(v: Vector, picks: Any, *others: Any) -> Any:
    picks = list(picks)
    return Vector(v.dtype, len(picks))(v, *others), lambda c, b, s, a: llvm.shuffle(b, a[0], a[0], picks)


@primitive
def evens(_: Any, v: Any) -> Any:
    """Lanes 0, 2, 4 and so on. With ``odds``, this folds each row of a tile in half."""
    return _rearrange(v, range(0, v.lanes, 2))


@primitive
def odds(_: Any, v: Any) -> Any:
    return _rearrange(v, range(1, v.lanes, 2))


@primitive
def part(_: Any, v: Any, index: Any, lanes: Any) -> Any:
    """The ``index``-th run of ``lanes`` lanes, for a constant ``index``."""
    first = index.literal_value * lanes.literal_value
    return _rearrange(v, range(first, first + lanes.literal_value), index, lanes)


@primitive
def repeat(_: Any, v: Any, times: Any) -> Any:
    """Each lane ``times`` times over: one value for each row, spread over a tile."""
    return _rearrange(v, (lane for lane in range(v.lanes) for _ in range(times.literal_value)), times)


@primitive
def cycle(_: Any, v: Any, times: Any) -> Any:
    """The whole vector ``times`` times over: one value for each column, spread over a tile."""
    return _rearrange(v, list(range(v.lanes)) * times.literal_value, times)


def _reduction(v: Vector, join: Emit) -> Any:
    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        left = a[0]
        while (half := left.type.count // 2) > 0:
            left = join(b, *(llvm.shuffle(b, left, left, range(at, at + half)) for at in (0, half)))
        return b.extract_element(left, I32(0))

    return v.dtype(v), emit


@primitive
def total(_: Any, v: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    return _reduction(v, lambda b, p, q: b.fadd(p, q) if _is_float(p) else b.add(p, q))


@primitive
def least(_: Any, v: Any) -> Any:
    return _reduction(v, lambda b, p, q: b.select(_compare(b, "<", p, q), p, q))


@primitive
def greatest(_: Any, v: Any) -> Any:
    return _reduction(v, lambda b, p, q: b.select(_compare(b, ">", p, q), p, q))


@primitive
def bits(_: Any, mask: Any) -> Any:
    """A comparison of up to 32 lanes as an integer, with lane 0 in the lowest bit."""
    return types.int64(mask), lambda c, b, s, a: b.zext(b.bitcast(a[0], ir.IntType(mask.lanes)), I64)


@primitive
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda c, b, s, a: b.cttz(a[0], ir.IntType(1)(0))


@primitive
def append(_: Any, memory: Any, count: Any, v: Any, mask: Any) -> Any:
    """Add the masked lanes of a register to a list of ``count`` items, and return its new length.

    Up to a register's worth of memory after the list is overwritten.
    """

    def emit(c: Any, b: Any, s: Any, a: Any) -> Any:
        if REGISTER_BYTES == 64 and v.lanes * v.dtype.bitwidth == 512:
            name = f"llvm.x86.avx512.mask.compress.{llvm.suffix(a[2].type)}"
            b.store(llvm.call(b, name, a[2].type, [a[2], a[2], a[3]]), _target(c, b, s, a), align=1)
            return b.add(a[1], b.ctpop(b.zext(b.bitcast(a[3], ir.IntType(v.lanes)), I64)))
        end = a[1]
        for lane in map(I32, range(v.lanes)):
            b.store(b.extract_element(a[2], lane), llvm.element_pointer(c, b, memory, a[0], end))
            end = b.add(end, b.zext(b.extract_element(a[3], lane), I64))
        return end

    return types.intp(memory, types.intp, v, mask), emit
