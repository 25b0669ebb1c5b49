"""Reading arrays in place, by address, wherever their chunks lie."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tachiomdb.kernels.jit.compiler import BOUNDS_CHECKED, I8, I32, I64, emit_call, inline
from tachiomdb.kernels.layout import CACHE_LINE, RECIPROCAL_BITS, Paged
from tachiomdb.kernels.simd.lanes import Typed, int64

_I128 = ir.IntType(128)


@intrinsic
def view(typing: Any, address: Any, length: Any, dtype: Any) -> Typed:
    """The array dtype [length] at an address."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(array_type.dtype)
        size = context.get_constant(types.intp, context.get_abi_sizeof(element))
        array = context.make_array(array_type)(context, builder)
        data = builder.inttoptr(args[0], element.as_pointer())
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return array_type(types.int64, types.intp, dtype), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], I8.as_pointer())
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(types.int64), emit


@intrinsic
def natural(typing: Any, index: Any) -> Typed:
    """An index known not to be negative, which spares numba's wrap-around test."""
    return types.uint64(types.int64), lambda context, builder, signature, args: args[0]


@intrinsic
def chunk_of(typing: Any, array: Any, index: Any) -> Typed:
    """Which chunk of a Paged array holds record `index`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, _, length, _, reciprocal = cgutils.unpack_tuple(builder, args[0])
        if BOUNDS_CHECKED:
            cgutils.do_boundscheck(context, builder, args[1], length)
        product = builder.mul(builder.zext(args[1], _I128), builder.zext(reciprocal, _I128))
        return builder.trunc(builder.lshr(product, _I128(RECIPROCAL_BITS)), I64)

    return types.int64(array, types.int64), emit


@inline
def record_address(array: Paged, index: int) -> int:
    chunk = chunk_of(array, index)
    return array.addresses[natural(chunk)] + (index - chunk * array.per_chunk) * array.stride


@inline
def in_one_chunk(array: Paged, at: int, end: int) -> int:
    """How many of the records from `at` up to `end` lie together."""
    return min(end, (chunk_of(array, at) + 1) * array.per_chunk) - at


@inline
def prefetch_span(address: int, size: int) -> None:
    offset = 0
    while offset < size:
        prefetch(address + offset)
        offset += CACHE_LINE


@inline
def ask_for(table: int, chunk: int, missing: np.ndarray) -> bool:
    """Whether a chunk has its address in the table int64 [chunks] at `table`.

    If not, it has yet to be verified, and its entry joins missing int64 [*], which starts with its
    own count. The kernel's result is then void, and its caller runs it again.
    """
    entry = table + 8 * chunk
    if view(entry, 1, np.int64)[0]:
        return True
    if missing[0] < len(missing) - 1 and missing[missing[0]] != entry:
        missing[0] += 1
        missing[missing[0]] = entry
    return False


@inline
def ask_for_record(array: Paged, index: int, missing: np.ndarray) -> bool:
    return ask_for(int64(array.addresses.ctypes.data), chunk_of(array, index), missing)


@inline
def ask_for_span(array: Paged, first: int, end: int, missing: np.ndarray) -> bool:
    """Whether the chunks of some records are all verified. See `ask_for`."""
    verified = True
    if first < end:
        for chunk in range(chunk_of(array, first), chunk_of(array, end - 1) + 1):
            verified &= ask_for(int64(array.addresses.ctypes.data), chunk, missing)
    return verified
