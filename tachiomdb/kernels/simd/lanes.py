"""A numba type of 32 values in registers, one per query token, and its operations.

The IR is generic: LLVM lowers it to AVX-512, AVX2, SSE2 or NEON. The operators
`+ - * & | ^ << >>` take lanes on the left, and lanes or a scalar on the right.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tachiomdb.kernels.jit.compiler import BOUNDS_CHECKED, I32, I64, emit_call
from tachiomdb.kernels.layout import LANES

Lanes: TypeAlias = Any  # exists only inside compiled code
Real: TypeAlias = float | np.float32
Emit: TypeAlias = Callable[[Any, Any, Any, Any], Any]
Typed: TypeAlias = tuple[Any, Emit]

# A cast in compiled code, which also keeps numba from compiling a callee again for a literal.
int64: Callable[[Any], int] = cast(Any, np.int64)


class LanesType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes[{element}]")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def emit_shuffle(builder: Any, left: Any, right: Any, order: Iterable[int]) -> Any:
    picks = list(order)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(picks))(picks))


def emit_spread(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return emit_shuffle(builder, single, single, [0] * count)


def _operand(context: Any, builder: Any, value: Any, given: Any, wanted: LanesType) -> Any:
    if isinstance(given, LanesType):
        return value
    return emit_spread(builder, context.cast(builder, value, given, wanted.element))


def _pair(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    return args[0], _operand(context, builder, args[1], signature.args[1], signature.args[0])


def _greater(builder: Any, lanes: LanesType, left: Any, right: Any) -> Any:
    if isinstance(lanes.element, types.Float):
        return builder.fcmp_ordered(">", left, right)
    compare = builder.icmp_signed if lanes.element.signed else builder.icmp_unsigned
    return compare(">", left, right)


def _define_operator(symbol: Any, integer: str, real: str = "") -> None:
    @type_callable(symbol)
    def infer(typing: Any) -> Any:
        return lambda left, right: left if isinstance(left, LanesType) else None

    @lower_builtin(symbol, LanesType, LanesType)
    @lower_builtin(symbol, LanesType, types.Number)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _pair(context, builder, signature, args)
        if isinstance(signature.return_type.element, types.Float):
            return getattr(builder, real)(*operands, flags=["contract"])
        return getattr(builder, integer)(*operands)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "ashr")


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, at: Any, lanes: Any) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    if BOUNDS_CHECKED:
        for end in (at, builder.add(at, at.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [at]), lanes.as_pointer())


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Typed:
    """The 32 values from flat position `at` of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, array, args[0], args[1], lanes), align=1)

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, lanes: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = _pointer(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], target, align=1)

    return types.void(array, types.intp, LanesType(array.dtype)), emit


@intrinsic
def splat(typing: Any, scalar: Any, dtype: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operand(context, builder, args[0], signature.args[0], signature.return_type)

    return LanesType(dtype.instance_type)(scalar, dtype), emit


@intrinsic
def to_float(typing: Any, lanes: Any) -> Typed:
    """Signed integer lanes as float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], context.get_value_type(signature.return_type))

    return LanesType(types.float32)(lanes), emit


@intrinsic
def converted(typing: Any, lanes: Any, dtype: Any) -> Typed:
    """Integer lanes as wider ones, or as narrower ones that wrap around."""
    wider = dtype.instance_type.bitwidth > lanes.element.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widen = builder.sext if lanes.element.signed else builder.zext
        return (widen if wider else builder.trunc)(
            args[0], context.get_value_type(signature.return_type)
        )

    return LanesType(dtype.instance_type)(lanes, dtype), emit


@intrinsic
def rounded(typing: Any, lanes: Any, dtype: Any) -> Typed:
    """Float32 lanes as the nearest integers, which must fit `dtype`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = emit_call(builder, "llvm.lrint.v32i32.v32f32", ir.VectorType(I32, LANES), args[0])
        return builder.trunc(whole, context.get_value_type(signature.return_type))

    return LanesType(dtype.instance_type)(lanes, dtype), emit


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = _pair(context, builder, signature, args)
        return builder.select(_greater(builder, left, first, second), first, second)

    return left(left, right), emit


@intrinsic
def minimum(typing: Any, left: Any, right: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = _pair(context, builder, signature, args)
        return builder.select(_greater(builder, left, second, first), first, second)

    return left(left, right), emit


@intrinsic
def where_above(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Typed:
    """In each lane, `then` if left > right, else `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _greater(builder, left, *_pair(context, builder, signature, args))
        chosen = _operand(context, builder, args[2], signature.args[2], otherwise)
        return builder.select(mask, chosen, args[3])

    return otherwise(left, right, then, otherwise), emit


@intrinsic
def above(typing: Any, left: Any, right: Any) -> Typed:
    """A bit for each lane in which left > right."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _greater(builder, left, *_pair(context, builder, signature, args))
        return builder.zext(builder.bitcast(mask, I32), I64)

    return types.int64(left, right), emit


@intrinsic
def from_bits(typing: Any, bits: Any) -> Typed:
    """int16 lanes, each of which is its bit of a uint32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.zext(mask, context.get_value_type(signature.return_type))

    return LanesType(types.int16)(types.uint32), emit


@intrinsic
def total(typing: Any, lanes: Any) -> Typed:
    """The sum of float32, uint8 or int32 lanes."""
    real = isinstance(lanes.element, types.Float)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not real:
            wide = builder.zext(args[0], ir.VectorType(I32, LANES))
            return emit_call(builder, "llvm.vector.reduce.add.v32i32", I32, wide)
        sums = args[0]
        while (count := sums.type.count) > 1:
            low = emit_shuffle(builder, sums, sums, range(count // 2))
            sums = builder.fadd(low, emit_shuffle(builder, sums, sums, range(count // 2, count)))
        return builder.extract_element(sums, I32(0))

    return (types.float32 if real else types.int32)(lanes), emit


@intrinsic
def largest(typing: Any, lanes: Any) -> Typed:
    """The highest of float32 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_call(builder, "llvm.vector.reduce.fmax.v32f32", ir.FloatType(), args[0])

    return types.float32(lanes), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def count_bits(typing: Any, bits: Any) -> Typed:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(*args)
