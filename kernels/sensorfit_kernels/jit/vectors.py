"""A SIMD vector of `LANES` doubles for kernels, with `+`, `-`, `*` and `/` between vectors and numbers.

Numba vectorises short loops of unknown length poorly. LLVM lowers these vectors to whatever the CPU has, so one
code path serves AVX-512, AVX2 and NEON. Arrays are C-contiguous float64, or float32 for `load` and `store`. An index
is an integer or a tuple of them, and nothing checks bounds: a row that is stored to must be `padded`.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils
from numba.core import types as numba_types
from numba.extending import lower_builtin, models, register_model, type_callable

from sensorfit_kernels.estimator import Floats

# Numba's stubs leave out much of what an extension needs.
types: Any = numba_types
intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], extending.intrinsic)

LANES = 8

Vector = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_LANE = ir.IntType(32)
_FUSE = ("contract",)


class _VectorType(numba_types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


_vector = _VectorType()


def padded(count: int) -> int:
    """The least whole number of vectors that holds `count` values, in values."""
    return -(-count // LANES) * LANES


def aligned_zeros(rows: int, columns: int) -> Floats:
    """Zeros with padded rows that start on cache lines, so that no vector straddles two."""
    size = rows * padded(columns)
    memory = np.zeros(size + LANES)
    first = -memory.ctypes.data // memory.itemsize % LANES
    return memory[first : first + size].reshape(rows, padded(columns))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
        index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    else:
        index = [context.cast(builder, arguments[1], index_type, types.intp)]
    array = context.make_array(array_type)(context, builder, arguments[0])
    address = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(address, (_SINGLES if array_type.dtype == types.float32 else _DOUBLES).as_pointer())


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(None)
    first = builder.insert_element(empty, value, _LANE(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_LANE, LANES)(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == _vector else _repeated(builder, context.cast(builder, value, kind, types.float64))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`splat(value)`: the number in every lane."""
    return _vector(value), lambda context, builder, _, arguments: _as_vector(context, builder, arguments[0], value)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`load(array, index)`: the values from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.load(_address(context, builder, signature, arguments), align=4), _DOUBLES)

    return _vector(array, index), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`load_first(array, index, count)`: as `load`, but lanes from `count` on are zero and their memory is not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        limit = _repeated(builder, context.cast(builder, arguments[2], count, types.int64))
        mask = builder.icmp_signed("<", limit.type(list(range(LANES))), limit)
        kind = ir.FunctionType(_DOUBLES, [address.type, _LANE, mask.type, _DOUBLES])
        masked_load = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{LANES}f64.p0")
        return builder.call(masked_load, [address, _LANE(8), mask, _DOUBLES(None)])

    return _vector(array, index, count), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)`: start to fetch a cache line, which need not lie within the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _LANE, _LANE, _LANE])
        read, keep, data = _LANE(0), _LANE(3), _LANE(1)
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, read, keep, data]
        )

    return types.void(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store(array, index, vector)`: write the lanes from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(builder.fptrunc(arguments[2], address.type.pointee), address, align=4)

    return types.void(array, index, vector), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """`total(vector)`: the sum of the lanes, by halves, so in the same order on every CPU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, half = arguments[0], LANES // 2
        while half:
            lanes = ir.VectorType(_LANE, half)
            low, high = (builder.shuffle_vector(value, value, lanes(list(range(i, i + half)))) for i in (0, half))
            value, half = builder.fadd(low, high), half // 2
        return builder.extract_element(value, _LANE(0))

    return types.float64(vector), generate


@intrinsic
def all_below(_: Any, vector: Any, limit: Any) -> Any:
    """`all_below(vector, limit)`: whether every lane is less than a number. NaN is not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = builder.fcmp_ordered("<", arguments[0], _as_vector(context, builder, arguments[1], limit))
        return builder.icmp_unsigned("==", builder.bitcast(below, ir.IntType(LANES)), ir.IntType(LANES)(-1))

    return types.boolean(vector, limit), generate


@intrinsic
def exceeds(_: Any, left: Any, right: Any) -> Any:
    """`exceeds(left, right)`: 1 in the lanes where the first vector is the greater, and 0 in the others."""
    return _vector(left, right), lambda _, builder, __, pair: builder.uitofp(builder.fcmp_ordered(">", *pair), _DOUBLES)


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """`rarely(condition)`: the condition, with a hint to keep vectors in registers for the other branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flag = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(flag, [flag, flag]), "llvm.expect.i1")
        return builder.call(expect, [arguments[0], flag(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def keep_loops_rolled(_: Any) -> Any:
    """`keep_loops_rolled()`: optimise this kernel for size. Loops over a few vectors run slower when unrolled."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), generate


def _choosing(comparison: str) -> Callable[..., Any]:
    @intrinsic
    def choose(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            one, other = (_as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
            return builder.select(builder.fcmp_ordered(comparison, one, other), one, other)

        return _vector(left, right), generate

    return choose


minimum, maximum = _choosing("<"), _choosing(">")
"""`minimum(left, right)`: lane by lane, of vectors or numbers. Where either is NaN, it is `right`."""


def _define(instruction: str, *operators: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (_as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=_FUSE)

    for each in operators:
        type_callable(each)(lambda _: lambda left, right: _vector if _vector in (left, right) else None)
        for operands in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(each, *operands)(generate)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
