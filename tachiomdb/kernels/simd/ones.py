"""Listing where a word's ones are: one instruction on recent x86 processors, else a table."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tachiomdb.kernels.jit.compiler import FEATURES, I16, I32, I64, emit_call
from tachiomdb.kernels.layout import LANES
from tachiomdb.kernels.simd.lanes import Typed, emit_spread

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_ONES_OF_BYTE = np.argsort(1 - _BITS, axis=1, kind="stable").tolist()


def _store(builder: Any, address: Any, positions: Any, first: Any) -> None:
    shifted = builder.add(
        positions, emit_spread(builder, builder.trunc(first, I16), positions.type.count)
    )
    builder.store(shifted, builder.inttoptr(address, shifted.type.as_pointer()), align=2)


def _by_instruction(builder: Any, address: Any, bits: Any, first: Any) -> None:
    lanes = ir.VectorType(I16, LANES)
    mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    name, counting = "llvm.x86.avx512.mask.compress.v32i16", lanes(list(range(LANES)))
    _store(builder, address, emit_call(builder, name, lanes, counting, counting, mask), first)


def _by_table(builder: Any, address: Any, bits: Any, first: Any) -> None:
    eight = ir.VectorType(I16, 8)
    rows = ir.ArrayType(eight, 256)([eight(ones) for ones in _ONES_OF_BYTE])
    table = builder.module.globals.get("ones") or cgutils.global_constant(
        builder.module, "ones", rows
    )
    for shift in range(0, LANES, 8):
        byte = builder.zext(builder.and_(builder.lshr(bits, I32(shift)), I32(255)), I64)
        _store(
            builder,
            address,
            builder.load(builder.gep(table, [I64(0), byte])),
            builder.add(first, I64(shift)),
        )
        address = builder.add(address, builder.shl(builder.ctpop(byte), I64(1)))


@intrinsic
def list_ones(typing: Any, address: Any, bits: Any, first: Any) -> Typed:
    """Write where the ones of a uint32 are, counting from `first`, as up to 32 int16."""
    write = _by_instruction if "avx512vbmi2" in FEATURES else _by_table

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(builder, *args)

    return types.void(types.int64, types.uint32, types.int64), emit
