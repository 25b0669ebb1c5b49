"""MaxSim from the whole of a document's stored copy."""

import numpy as np

from tachiomdb.kernels.arrays import F32_2D, F64_1D, I64_2D
from tachiomdb.kernels.build.nearest import best_vectors, keep_best
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import (
    COPY_HEADER,
    FLOAT16,
    INT8,
    LANES,
    WORD,
    Decoder,
    Paged,
    Query,
)
from tachiomdb.kernels.simd.lanes import above, int64, load, lowest_bit, splat, store, total
from tachiomdb.kernels.simd.memory import natural, prefetch_span, view
from tachiomdb.kernels.spaces import DecodeSpace
from tachiomdb.kernels.stored.copies import decode_token, kind_of, open_copy, tokens_of
from tachiomdb.kernels.stored.places import Place, place_at


@loop
def product(first: np.ndarray, second: np.ndarray) -> np.float32:
    """Of two vectors float32 [width]. Every path that decodes ends here, and so they agree."""
    result = np.float32(0)
    for j in range(len(first)):
        result += first[j] * second[j]
    return result


@loop
def _maxsim_int8(place: Place, vectors: np.ndarray, query: Query, space: DecodeSpace) -> float:
    """The 8-bit query picks each token's best vector; the float query then scores that one."""
    address, tokens, width = place.copy + COPY_HEADER, tokens_of(place), len(space.vector)
    space.starts[0] = address
    stored = Paged(space.starts, width, tokens, int64(0), int64(0))
    scales = view(address + tokens * width, tokens, np.float32)
    score = 0.0
    for block in range(len(query.blocks)):
        picks = query.picks[block]
        best_vectors(stored, scales, scales[:0], int64(0), tokens, query.blocks[block], picks)
        for lane in range(min(LANES, len(vectors) - block * LANES)):
            vector, pick = vectors[natural(block * LANES + lane)], picks[lane]
            values, unscaled = view(address + pick * width, width, np.uint8), np.float32(0)
            for j in range(width):
                unscaled += (np.float32(values[j]) - np.float32(128)) * vector[j]
            score += unscaled * scales[natural(pick)]
    return score


@loop
def _pick_best(decoder: Decoder, place: Place, query: Query, space: DecodeSpace) -> None:
    """Decode every vector, and leave each lane's best in query.picks and query.tops."""
    vector = space.vector
    for block in range(len(query.columns)):
        store(query.tops, block * LANES, splat(-np.inf, np.float32))
        store(query.picks, block * LANES, splat(0, np.int32))
    for token in range(tokens_of(place)):
        decode_token(decoder, place, token, space)
        for block in range(len(query.columns)):
            columns, at = query.columns[block], block * LANES
            a = b = c = d = splat(0, np.float32)
            for word in range(len(vector) // WORD):
                j = word * WORD
                a = a + load(columns, j * LANES) * vector[j]
                b = b + load(columns, (j + 1) * LANES) * vector[j + 1]
                c = c + load(columns, (j + 2) * LANES) * vector[j + 2]
                d = d + load(columns, (j + 3) * LANES) * vector[j + 3]
            top, best = load(query.tops, at), load(query.picks, at)
            top, best = keep_best((a + b) + (c + d), token, top, best)
            store(query.tops, at, top)
            store(query.picks, at, best)


@loop
def sum_of_tops(query: Query, tokens: int) -> float:
    score = 0.0
    for lane in range(tokens):
        score += query.tops[natural(lane // LANES), natural(lane % LANES)]
    return score


@loop
def maxsim(
    decoder: Decoder, place: Place, vectors: np.ndarray, query: Query, space: DecodeSpace
) -> float:
    """vectors float32 [tokens, width] is the query."""
    if kind_of(place) == INT8:
        return _maxsim_int8(place, vectors, query, space)
    open_copy(place, space)
    _pick_best(decoder, place, query, space)
    decoded, score = int64(tokens_of(place) - 1), 0.0
    for block in range(len(query.picks)):
        if kind_of(place) == FLOAT16:
            score += total(load(query.tops, block * LANES))
            continue
        # Score the picks as `screen.py` does, so that a score does not depend on the way taken.
        picks = load(query.picks, block * LANES)
        left = (1 << min(LANES, len(vectors) - block * LANES)) - 1
        while left:
            token = int64(query.picks[block, lowest_bit(left)])
            if token != decoded:
                decode_token(decoder, place, token, space)
            lanes, decoded = above(picks, token - 1) & ~above(picks, token) & left, token
            left &= ~lanes
            while lanes:
                lane, lanes = lowest_bit(lanes), lanes & lanes - 1
                query.tops[block, lane] = product(space.vector, vectors[block * LANES + lane])
    return score if kind_of(place) == FLOAT16 else sum_of_tops(query, len(vectors))


@loop
def score_copies(
    decoder: Decoder,
    places: I64_2D,
    vectors: F32_2D,
    query: Query,
    space: DecodeSpace,
    scores: F64_1D,
) -> None:
    """Score the documents at places [n, 5] for vectors [tokens, width], into scores [n]."""
    for i in range(len(places)):
        prefetch_span(places[min(i + 1, len(places) - 1), 0], 1024)
        scores[i] = maxsim(decoder, place_at(places, i), vectors, query, space)
