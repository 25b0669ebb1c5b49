"""The int8 dot product of four vectors with 32 query tokens: the one target-specific primitive.

A vector is uint8 values offset by 128, read four at a time as int32 words. A block is 32 query
tokens as int32 [words + 2, 32]: their signed words, each sum's start, and float32 scales.
"""

from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tachiomdb.kernels.jit import compiler
from tachiomdb.kernels.jit.compiler import FEATURES, I8, I16, I32, emit_call, inline
from tachiomdb.kernels.layout import LANES
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    Typed,
    emit_shuffle,
    emit_spread,
    int64,
    load,
    to_float,
)
from tachiomdb.kernels.simd.memory import view


def _as(builder: Any, value: Any, element: Any) -> Any:
    count = value.type.count * value.type.element.width // element.width
    return builder.bitcast(value, ir.VectorType(element, count))


def _signed_bytes(builder: Any, vector: Any) -> Any:
    vector = _as(builder, vector, I8)
    return builder.xor(vector, vector.type([-128] * vector.type.count))


def _vnni(builder: Any, sums: Any, vector: Any, query: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{sums.type.count * 32}"
    return emit_call(
        builder, name, sums.type, sums, _as(builder, vector, I8), _as(builder, query, I8)
    )


def _avx2(builder: Any, sums: Any, vector: Any, query: Any) -> Any:
    # vpmaddubsw saturates on 255 * 127 * 2, so the vector's signs move over to the query.
    vector, shorts = _signed_bytes(builder, vector), ir.VectorType(I16, 16)
    size = emit_call(builder, "llvm.abs.v32i8", vector.type, vector, ir.IntType(1)(0))
    query = emit_call(
        builder, "llvm.x86.avx2.psign.b", vector.type, _as(builder, query, I8), vector
    )
    pairs = emit_call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, size, query)
    fours = emit_call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16))
    return builder.add(sums, fours)


def _sdot(builder: Any, sums: Any, vector: Any, query: Any) -> Any:
    # As assembly, since LLVM refuses its intrinsic wherever it has not recognised the processor.
    llvm.initialize_native_asmparser()
    operands = sums, _signed_bytes(builder, vector), _as(builder, query, I8)
    signature = ir.FunctionType(sums.type, [operand.type for operand in operands])
    text = ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b"
    return builder.asm(signature, text, "=w,0,w,w", operands, side_effect=False)


def _generic(builder: Any, sums: Any, vector: Any, query: Any) -> Any:
    def halves(value: Any, element: Any) -> tuple[Any, Any]:
        value = _as(builder, value, element)
        bits = value.type([element.width // 2] * value.type.count)
        return builder.ashr(builder.shl(value, bits), bits), builder.ashr(value, bits)

    products = map(builder.mul, halves(_signed_bytes(builder, vector), I16), halves(query, I16))
    return builder.add(sums, builder.add(*halves(builder.add(*products), I32)))


if "avx512vnni" in FEATURES:
    TARGET, _multiply, _REGISTER = "avx512-vnni", _vnni, 16
elif "avxvnni" in FEATURES:
    TARGET, _multiply, _REGISTER = "avx-vnni", _vnni, 8
elif "avx2" in FEATURES:
    TARGET, _multiply, _REGISTER = "avx2", _avx2, 8
elif compiler.TARGET.has_sdot:
    TARGET, _multiply, _REGISTER = "sdot", _sdot, 4
else:
    TARGET, _multiply, _REGISTER = "generic", _generic, 4

# VNNI multiplies bytes with their offset still on, and a block's starting sums take it off again.
# Every target makes the same blocks, so that kernels compiled for different ones can be mixed.
_OFFSET_STAYS_ON = int(_multiply is _vnni)
_TWO_AT_A_TIME = _REGISTER < 16  # narrower registers cannot hold the sums of four vectors


@intrinsic
def dot(typing: Any, sums: Any, vector_word: Any, query_words: Any) -> Typed:
    """Add, in each lane, a vector's four bytes times that lane's four bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, parts = emit_spread(builder, args[1], _REGISTER), []
        for first in range(0, LANES, _REGISTER):
            picks = range(first, first + _REGISTER)
            so_far, query = (emit_shuffle(builder, v, v, picks) for v in (args[0], args[2]))
            parts.append(_multiply(builder, so_far, vector, query))
        while len(parts) > 1:
            left, right, *parts = parts
            parts.append(emit_shuffle(builder, left, right, range(2 * left.type.count)))
        return parts[0]

    return sums(sums, types.int32, query_words), emit


@inline
def scales_address(block: np.ndarray) -> int:
    """Where the float32 [32] scales of a block int32 [words + 2, 32] are."""
    return int64(block.ctypes.data) + (len(block) - 1) * LANES * 4


@inline
def block_scales(block: np.ndarray) -> Lanes:
    return load(view(scales_address(block), LANES, np.float32), 0)


@inline
def _dot_two(a: int, b: int, block: np.ndarray) -> tuple[Lanes, Lanes]:
    words = len(block) - 2
    vector_a, vector_b = view(a, words, np.int32), view(b, words, np.int32)
    sum_a = sum_b = load(block, words * LANES) * _OFFSET_STAYS_ON
    for word in range(words):
        query = load(block, word * LANES)
        sum_a, sum_b = dot(sum_a, vector_a[word], query), dot(sum_b, vector_b[word], query)
    return to_float(sum_a), to_float(sum_b)


@inline
def dot_four(a: int, b: int, c: int, d: int, block: np.ndarray) -> tuple[Lanes, ...]:
    """Unscaled products of the vectors at four addresses with a block int32 [words + 2, 32].

    Four at a time, so that each load of the query serves four independent sums.
    """
    if _TWO_AT_A_TIME:
        return _dot_two(a, b, block) + _dot_two(c, d, block)
    words = len(block) - 2
    vector_a, vector_b = view(a, words, np.int32), view(b, words, np.int32)
    vector_c, vector_d = view(c, words, np.int32), view(d, words, np.int32)
    sum_a = sum_b = sum_c = sum_d = load(block, words * LANES) * _OFFSET_STAYS_ON
    for word in range(words):
        query = load(block, word * LANES)
        sum_a = dot(sum_a, vector_a[word], query)
        sum_b = dot(sum_b, vector_b[word], query)
        sum_c = dot(sum_c, vector_c[word], query)
        sum_d = dot(sum_d, vector_d[word], query)
    return to_float(sum_a), to_float(sum_b), to_float(sum_c), to_float(sum_d)
