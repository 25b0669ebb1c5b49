"""MaxSim from a document's stored copy.

A copy lies at one address: its token count as int64 in the 8 bytes before it, then the rows
(uint8, or float16) [tokens, width], then their scales float32 [tokens].
"""

import numpy as np

from tachiomdb.kernels.arrays import F32_2D, F64_1D, I64_1D
from tachiomdb.kernels.build.nearest import best_vectors, keep_best
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import LANES, ONE_CHUNK, WORD, Paged, Query
from tachiomdb.kernels.simd.lanes import int64, load, splat, store, total
from tachiomdb.kernels.simd.memory import natural, prefetch_span, view
from tachiomdb.kernels.simd.quantise import decode_vector
from tachiomdb.kernels.simd.ranking import observe, offer, upper_bound


@loop
def _maxsim_int8(place: np.ndarray, tokens: int, vectors: np.ndarray, query: Query) -> float:
    """The 8-bit query picks each token's best row; the float query then scores that row."""
    address, width = place[0], len(query.vector)
    rows = Paged(place, ONE_CHUNK, width, tokens)
    scales = view(address + tokens * width, tokens, np.float32)
    score = 0.0
    for block in range(len(query.blocks)):
        picks = query.picks[block]
        best_vectors(rows, scales, scales[:0], int64(0), tokens, query.blocks[block], picks)
        for lane in range(min(LANES, len(vectors) - block * LANES)):
            vector, pick = vectors[natural(block * LANES + lane)], picks[lane]
            row, product = view(address + pick * width, width, np.uint8), np.float32(0)
            for j in range(width):
                product += (np.float32(row[j]) - np.float32(128)) * vector[j]
            score += product * scales[natural(pick)]
    return score


@loop
def _maxsim_float16(address: int, tokens: int, query: Query) -> float:
    row, score = query.vector, 0.0
    scales = view(address + tokens * 2 * len(row), tokens, np.float32)
    for block in range(len(query.columns)):
        columns, top = query.columns[block], splat(-np.inf, np.float32)
        best = splat(0, np.int32)
        for token in range(tokens):
            decode_vector(address + token * 2 * len(row), True, scales[token], row)
            a = b = c = d = splat(0, np.float32)
            for word in range(len(row) // WORD):
                j = word * WORD
                a = a + load(columns, j * LANES) * row[j]
                b = b + load(columns, (j + 1) * LANES) * row[j + 1]
                c = c + load(columns, (j + 2) * LANES) * row[j + 2]
                d = d + load(columns, (j + 3) * LANES) * row[j + 3]
            top, best = keep_best((a + b) + (c + d), token, top, best)
        store(query.picks, block * LANES, best)
        score += total(top)
    return score


@loop
def rescore(
    addresses: I64_1D,
    half: bool,
    vectors: F32_2D,
    query: Query,
    estimates: F64_1D,
    deviations: float,
    least: int,
    heap: F64_1D,
    scores: F64_1D,
) -> int:
    """Score the copies at addresses int64 [n] into scores float64 [n]; return how many.

    vectors float32 [tokens, width] is the query. With estimates float64 [>= n], best first, stop
    after `least` once the next is too low to reach the top len(heap), even if it is off by
    `deviations` standard deviations of the errors seen. With estimates [0], score them all.
    """
    errors = (0.0, 0.0, 0.0)
    for i in range(len(heap)):
        heap[i] = -np.inf
    for i in range(len(addresses)):
        judging = len(estimates) > 0 and i >= least
        if judging and estimates[i] + upper_bound(errors, deviations) < heap[0]:
            return i
        prefetch_span(addresses[min(i + 1, len(addresses) - 1)] - 8, 1024)
        tokens = view(addresses[i] - 8, 1, np.int64)[0]
        if half:
            scores[i] = _maxsim_float16(addresses[i], tokens, query)
        else:
            scores[i] = _maxsim_int8(addresses[i : i + 1], tokens, vectors, query)
        if len(estimates):
            errors = observe(errors, scores[i] - estimates[i])
            offer(heap, scores[i])
    return len(addresses)
