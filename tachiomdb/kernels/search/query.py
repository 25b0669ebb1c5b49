"""A query in the forms that the search kernels read: blocks of 32 tokens."""

import numpy as np

from tachiomdb.kernels.arrays import F32_2D
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import LANES, Query
from tachiomdb.kernels.simd.lanes import load, splat, store
from tachiomdb.kernels.simd.quantise import pack_block, to_columns


@loop
def fill_query(vectors: F32_2D, query: Query) -> None:
    """Lay out vectors float32 [tokens, width]."""
    for block in range(len(query.blocks)):
        columns, norms = query.columns[block], query.norms[block]
        end = min(len(vectors), (block + 1) * LANES)
        to_columns(vectors, query.tokens[block * LANES : end], columns)
        pack_block(columns, query.blocks[block])
        squares = splat(0, np.float32)
        for j in range(len(columns)):
            squares = squares + load(columns, j * LANES) * load(columns, j * LANES)
        store(norms, 0, squares)
        for lane in range(LANES):
            norms[lane] = np.sqrt(norms[lane])
