"""Estimating documents' MaxSim from their centroids and PQ-coded residuals.

*Sifting* looks only at the tokens whose centroids the walk has found promising. *Refining* scores
every token's centroid. Either then adds the residuals of the tokens that are in contention, which
for sifting are only those with the best centroid in some lane.
"""

from typing import NamedTuple

import numpy as np

from tachiomdb.kernels.build.pq import fill_table, residual_scores, table_factor
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LENGTH_MASK, LOW_HALF, ONE, Index, Query
from tachiomdb.kernels.search.probes import is_promising
from tachiomdb.kernels.search.walk import (
    HIGHEST,
    LOWEST,
    block_scores,
    largest_norm,
    meet_tokens,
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
    to_float,
    total,
    where_above,
)
from tachiomdb.kernels.simd.memory import natural, prefetch, view
from tachiomdb.kernels.spaces import Scratch
from tachiomdb.kernels.stored.places import (
    Place,
    centroid_in,
    locate_codes,
    locate_document,
    slab_of,
    topic_of,
)


class Scale(NamedTuple):
    """What things count in lane units."""

    unit: float  # a score of one
    margin: float  # what a residual may add, per unit of its tag's length and of a query token's
    weight: float  # an entry of the tables, per unit of a tag's length


@inline
def _table_factor(index: Index, query: Query) -> float:
    return min(table_factor(query, index.longest_code), ONE / largest_norm(query))


@loop
def scale_of(index: Index, query: Query, unit: float, reach: float) -> Scale:
    length = index.decoder.length_step * unit
    return Scale(unit, reach * length, length / _table_factor(index, query))


@loop
def fill_tables(index: Index, query: Query, scratch: Scratch) -> None:
    factor, tables = _table_factor(index, query), scratch.refine.tables
    for block in range(len(query.blocks)):
        fill_table(index.decoder.codebook, query.columns[block], factor, tables[block])


@inline
def _topic_scores(topic: int, table: np.ndarray, weight: float) -> Lanes:
    """In lane units, of the topic at an address, or of none. table is int8 [subspaces, 256, 32]."""
    if topic == 0:
        return splat(0, np.float32)
    stored = view(topic, len(table) + 1, np.uint8)
    return to_float(residual_scores(table, stored[: len(table)])) * (stored[len(table)] * weight)


@loop
def _list_promising(index: Index, place: Place, block: int, scratch: Scratch) -> int:
    """List the tokens with a promising centroid, and their slots; return how many."""
    tags, trained = view(place.tags, place.tokens, np.uint32), index.centroids.vectors.length
    words, tokens, marked = scratch.probes.promising[block], scratch.refine.tokens, 0
    for token in range(len(tags)):
        tokens[natural(marked)] = token
        marked += is_promising(words, centroid_in(place, int64(tags[token]), trained))
    slots, known, count = scratch.walk.slots[block], scratch.probes.known[block], 0
    for i in range(marked):
        token = tokens[i]
        slot = int64(slots[natural(centroid_in(place, int64(tags[token]), trained))])
        tokens[natural(count)], scratch.refine.token_slots[natural(count)] = token, slot
        count += (slot >= 0) & (slot < known)
    return count


@loop
def _add_contenders(
    place: Place,
    listed: int,
    bar: Lanes,
    steps: Lanes,
    lanes: np.ndarray,
    end: int,
    scratch: Scratch,
) -> int:
    """Append the listed tokens that may beat both the bar and the best centroid in some lane.

    lanes is the block's scores int16 [slots, 32]. Scores are halved here, to stay within int16, and
    `steps` is what each sixteenth of the longest residual may add. Returns the contenders' new end.
    """
    space, tags = scratch.refine, view(place.tags, place.tokens, np.uint32)
    for i in range(listed):
        bar = maximum(bar, load(lanes, space.token_slots[i] * LANES))
    bar, first = bar >> 1, end
    for i in range(listed):
        token, slot = int64(space.tokens[i]), int64(space.token_slots[i])
        length = int64(tags[natural(token)]) & LENGTH_MASK
        space.contenders[natural(end)] = slot << 32 | token
        end += above((load(lanes, slot * LANES) >> 1) + steps * (length // 16 + 1), bar) != 0
    subspaces = space.tables.shape[1]
    for i in range(first, end):
        prefetch(place.codes + (space.contenders[natural(i)] & LOW_HALF) * subspaces)
    return end


@loop
def _pq_maxsim(
    place: Place, contenders: np.ndarray, top: Lanes, block: int, weight: float, scratch: Scratch
) -> float:
    """The sum of each lane's best of contenders int64 [*], or of `top` where that is higher."""
    lanes, table = scratch.walk.lanes[block], scratch.refine.tables[block]
    tags, subspaces = view(place.tags, place.tokens, np.uint32), len(table)
    for i in range(len(contenders)):
        slot, token = contenders[i] >> 32, contenders[i] & LOW_HALF
        codes = view(place.codes + token * subspaces, subspaces, np.uint8)
        length = np.float32(tags[natural(token)] & LENGTH_MASK) * np.float32(weight)
        residual = to_float(residual_scores(table, codes)) * length
        top = maximum(top, to_float(load(lanes, slot * LANES)) + residual)
    return total(top)


@loop
def estimate_batch(
    index: Index, query: Query, batch: np.ndarray, sifting: bool, scale: Scale, scratch: Scratch
) -> None:
    """Put the MaxSims of a few candidates, batch int64 [n], in scratch.refine.estimates.

    All contenders are chosen before any is scored, so that their codes have time to arrive.
    It stops if a centroid's chunk is missing.
    """
    space = scratch.refine
    for i in range(len(batch)):
        space.estimates[i] = 0
    for block in range(len(query.blocks)):
        scores, norms = block_scores(scratch.walk, block), load(query.norms, block * LANES)
        steps = rounded(minimum(norms * (8 * scale.margin) + 1, 1000), np.int16)
        bar = load(scratch.probes.bars, block * LANES)
        floors = load(scratch.probes.floors, block * LANES)
        if not sifting:
            bar = where_above(bar, HIGHEST - 1, HIGHEST, splat(LOWEST, np.int16))
            floors = splat(-np.inf, np.float32)
        floors = where_above(norms, 0, floors, splat(0, np.float32))
        for i in range(len(batch)):
            place = locate_document(index.slabs, batch[i] & LOW_HALF)
            if sifting:
                listed = _list_promising(index, place, block, scratch)
            else:
                meet_tokens(index.centroids, place, scores, space.token_slots)
                packed = query.blocks[block]
                if not score_met(index.centroids, packed, scale.unit, scores, scratch.missing):
                    return
                listed = place.tokens
                for token in range(listed):
                    space.tokens[token] = token
            end = space.ends[i]
            space.ends[i + 1] = _add_contenders(
                place, listed, bar, steps, scores.lanes, end, scratch
            )
        for i in range(len(batch)):
            document = batch[i] & LOW_HALF
            slab, table = slab_of(index.slabs, document), space.tables[block]
            topic = topic_of(slab, document, len(table), scratch.missing) if sifting else 0
            place = locate_codes(slab, document)
            top = floors + _topic_scores(topic, table, scale.weight)
            own = space.contenders[space.ends[i] : space.ends[i + 1]]
            space.estimates[i] += _pq_maxsim(place, own, top, block, scale.weight, scratch)
