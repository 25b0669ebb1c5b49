"""Refine: a document's MaxSim from its centroids alone, then with its PQ-coded residuals."""

import numpy as np

from tachiomdb.kernels.build.pq import fill_table, residual_scores, table_factor
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LENGTH_BITS, ONE, Index, Query
from tachiomdb.kernels.search.walk import (
    HIGHEST,
    LOWEST,
    block_scores,
    largest_norm,
    meet,
    score_met,
)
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
from tachiomdb.kernels.stored.places import Place

_LENGTH_MASK = (1 << LENGTH_BITS) - 1


@inline
def _table_factor(index: Index, query: Query) -> float:
    return min(table_factor(query, index.longest_code), ONE / largest_norm(query))


@loop
def table_weight(index: Index, query: Query, unit: float) -> float:
    """What an entry of the tables counts in lane units, per unit of a tag's length."""
    return index.decoder.length_step * unit / _table_factor(index, query)


@loop
def fill_tables(index: Index, query: Query, scratch: Scratch) -> None:
    factor, tables = _table_factor(index, query), scratch.refine.tables
    for block in range(len(query.blocks)):
        fill_table(index.decoder.codebook, query.columns[block], factor, tables[block])


@inline
def score_centroids(
    index: Index, place: Place, query: Query, block: int, unit: float, scratch: Scratch
) -> None:
    """Score a document's centroids for a block, and note its tokens' slots in scratch.refine."""
    tags, trained = view(place.tags, place.tokens, np.uint32), index.centroids.vectors.length
    scores, slots = block_scores(scratch.walk, block), scratch.refine.token_slots[block]
    count = scores.counts[0]
    for token in range(len(tags)):
        centroid = int64(tags[token]) >> LENGTH_BITS
        centroid += place.first_side if centroid >= trained else 0
        slots[token], count = meet(centroid, scores, count)
    scores.counts[0] = count
    score_met(index.centroids, query.blocks[block], unit, scores)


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
    index: Index, place: Place, query: Query, unit: float, margin: float, scratch: Scratch
) -> float:
    """MaxSim in lane units from centroids and residual lengths, without reading any code.

    A token counts as its centroid's score, plus `margin` times its length and the query token's.
    Leaves the best centroid scores, and the tokens' slots, in scratch.refine.
    """
    tags = view(place.tags, place.tokens, np.uint32)
    score = 0.0
    for block in range(len(query.blocks)):
        score_centroids(index, place, query, block, unit, scratch)
        scores, slots = block_scores(scratch.walk, block), scratch.refine.token_slots[block]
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
    index: Index, place: Place, query: Query, margin: float, weight: float, scratch: Scratch
) -> float:
    """MaxSim in lane units with residuals, after `centroid_maxsim` of the same document.

    A table entry counts `weight` per unit of residual length. Tokens that reach no lane's best
    centroid score, even with their margin, are skipped.
    """
    tags, subspaces = view(place.tags, place.tokens, np.uint32), index.decoder.codebook.length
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
            prefetch(place.codes + contenders[i] * subspaces)
        top = splat(-np.inf if count else 0, np.float32)
        for i in range(count):
            token = contenders[i]
            codes = view(place.codes + token * subspaces, subspaces, np.uint8)
            length = np.float32(tags[token] & _LENGTH_MASK) * np.float32(weight)
            residual = to_float(residual_scores(table, codes)) * length
            top = maximum(top, to_float(load(lanes, slots[token] * LANES)) + residual)
        score += total(top)
    return score
