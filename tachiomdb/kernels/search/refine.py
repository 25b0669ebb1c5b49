"""Refine: a document's MaxSim from its centroids alone, then with its PQ-coded residuals."""

from typing import Any, NamedTuple

import numpy as np

from tachiomdb.kernels.build.pq import residual_scores
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LENGTH_BITS, Index, Query
from tachiomdb.kernels.search.gather import segment_of
from tachiomdb.kernels.search.walk import HIGHEST, LOWEST, block_scores, meet, score_met
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    above,
    int64,
    load,
    maximum,
    minimum,
    rounded,
    splat,
    store,
    to_float,
    total,
    where_above,
)
from tachiomdb.kernels.simd.memory import natural, prefetch, view
from tachiomdb.kernels.spaces import Scratch

_LENGTH_MASK = (1 << LENGTH_BITS) - 1


class Coded(NamedTuple):
    """Where one document's codes are."""

    tags: int  # -> uint32 [tokens]; zero if the chunk is not verified yet
    codes: int  # -> uint8 [tokens, subspaces]
    tokens: int
    first_side: int


@loop
def locate(segments: np.ndarray, document: int) -> Coded:
    segment: Any = segment_of(segments, document)
    places = view(segment.places, 4 * segment.documents, np.int32)
    at = 4 * (document - segment.first_document)
    chunk = view(segment.chunks, segment.chunk_count, np.int64)[places[at]]
    tags = chunk + places[at + 1] if chunk else 0
    return Coded(tags, chunk + places[at + 2], int64(places[at + 3]), segment.first_side)


@inline
def _gain_steps(query: Query, block: int, margin: float) -> Lanes:
    """What each sixteenth of the longest residual may add to a halved score."""
    return rounded(minimum(load(query.norms, block * LANES) * (8 * margin) + 1, 1000), np.int16)


@inline
def _halved_bound(lanes: np.ndarray, slot: int, tag: int, steps: Lanes) -> Lanes:
    """A token's centroid score and what its residual may add, halved to stay within int16."""
    return (load(lanes, slot * LANES) >> 1) + steps * ((tag & _LENGTH_MASK) // 16 + 1)


@loop
def centroid_maxsim(
    index: Index, coded: Coded, query: Query, unit: float, margin: float, scratch: Scratch
) -> float:
    """MaxSim in lane units from centroids and residual lengths, without reading any code.

    A token counts as its centroid's score, plus `margin` times its length and the query token's.
    Leaves the best centroid scores, and the tokens' slots, in scratch.refine.
    """
    tags = view(coded.tags, coded.tokens, np.uint32)
    trained, score = index.centroids.vectors.length, 0.0
    for block in range(len(query.blocks)):
        scores, slots = block_scores(scratch.walk, block), scratch.refine.token_slots[block]
        count = scores.counts[0]
        for token in range(len(tags)):
            centroid = int64(tags[token]) >> LENGTH_BITS
            centroid += coded.first_side if centroid >= trained else 0
            slots[token], count = meet(centroid, scores, count)
        scores.counts[0] = count
        score_met(index.centroids, query.blocks[block], unit, scores)
        top = bound = splat(LOWEST, np.int16)
        steps = _gain_steps(query, block, margin)
        for token in range(len(tags)):
            top = maximum(top, load(scores.lanes, slots[token] * LANES))
            bound = maximum(bound, _halved_bound(scores.lanes, slots[token], tags[token], steps))
        store(scratch.refine.tops, block * LANES, top)
        score += 2 * total(to_float(bound))
    return score


@loop
def pq_maxsim(
    index: Index, coded: Coded, query: Query, margin: float, weight: float, scratch: Scratch
) -> float:
    """MaxSim in lane units with residuals, after `centroid_maxsim` of the same document.

    A table entry counts `weight` per unit of residual length. Tokens that reach no lane's best
    centroid score, even with their margin, are skipped.
    """
    tags, subspaces = view(coded.tags, coded.tokens, np.uint32), index.codebook.length
    contenders, score = scratch.refine.contenders, 0.0
    for block in range(len(query.blocks)):
        lanes, table = scratch.walk.lanes[block], scratch.refine.tables[block]
        slots, bar = (
            scratch.refine.token_slots[block],
            load(scratch.refine.tops, block * LANES) >> 1,
        )
        bar = where_above(load(query.norms, block * LANES), 0, bar, splat(HIGHEST, np.int16))
        steps, count = _gain_steps(query, block, margin), 0
        for token in range(len(tags)):
            contenders[natural(count)] = token
            count += above(_halved_bound(lanes, slots[token], tags[token], steps), bar) != 0
        for i in range(count):
            prefetch(coded.codes + contenders[i] * subspaces)
        top = splat(-np.inf if count else 0, np.float32)
        for i in range(count):
            token = contenders[i]
            codes = view(coded.codes + token * subspaces, subspaces, np.uint8)
            length = np.float32(tags[token] & _LENGTH_MASK) * np.float32(weight)
            residual = to_float(residual_scores(table, codes)) * length
            top = maximum(top, to_float(load(lanes, slots[token] * LANES)) + residual)
        score += total(top)
    return score
