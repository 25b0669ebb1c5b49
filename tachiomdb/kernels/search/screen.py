"""Rescoring: MaxSim from a copy that depends on the codes, decoding only the vectors that count.

Centroids and PQ give each vector an estimate in every lane, and its copy says how far off that may
be. Only vectors that could then be a lane's best are decoded.
"""

from typing import NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import F32_2D, I64_2D
from tachiomdb.kernels.build.pq import residual_scores
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import (
    GRID,
    LANES,
    LENGTH_MASK,
    STRETCHED,
    WORD,
    Index,
    Query,
    Rescoring,
)
from tachiomdb.kernels.search.maxsim import maxsim, product, sum_of_tops
from tachiomdb.kernels.search.refine import fill_tables, scale_of
from tachiomdb.kernels.search.walk import block_scores, meet_tokens, score_met
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    above,
    int64,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    to_float,
    total,
    where_above,
)
from tachiomdb.kernels.simd.memory import natural, prefetch, prefetch_span, view
from tachiomdb.kernels.simd.ranking import observe, offer, upper_bound
from tachiomdb.kernels.spaces import Scratch
from tachiomdb.kernels.stored.copies import (
    copy_bytes,
    decode_token,
    grid_word,
    kind_of,
    open_copy,
    stretch_of,
)
from tachiomdb.kernels.stored.grid import prediction_error, prefetch_prediction
from tachiomdb.kernels.stored.places import Place, place_at

_TOKENS_AHEAD = 16
# A vector is decoded if it is within this many standard deviations of a lane's best. About one
# score in a thousand then misses a best vector, by less than the copy's own error.
_MARGIN = 3.2
_ROUNDING = 0.0023  # the error of an 8-bit query token, at most, as a share of its length
_TIED_SHARE = 1e-7  # of a score: what rounding may leave between those of equal documents
_SETTLED = -1e30  # the margin of a vector that has been decoded


class Contest(NamedTuple):
    """One round of decoding for a block of the query."""

    vectors: np.ndarray  # float32 [tokens, width], the whole query
    used: int  # a bit for each of the block's lanes that has a token
    bar: Lanes
    reach: float  # a vector is decoded if it is within this many of its margins of the bar
    near: float  # and then scored in the lanes in which it is within this many


@inline
def _estimate(
    index: Index, place: Place, query: Query, block: int, keep: bool, scratch: Scratch
) -> Lanes:
    """Each lane's best estimate. To `keep` them is to fill the estimates, and fetch the copy."""
    scores = block_scores(scratch.walk, block)
    slots = scratch.refine.token_slots
    space = scratch.screen
    meet_tokens(index.centroids, place, scores, slots)
    score_met(
        index.centroids, query.blocks[block], np.float64(space.units[0]), scores, scratch.missing
    )
    tags, table = view(place.tags, place.tokens, np.uint32), scratch.refine.tables[block]
    weight, shift = space.units[1], load(space.mean_scores, block * LANES)
    stretched, subspaces = kind_of(place) == STRETCHED, len(table)
    top, copy_per_token = splat(-np.inf, np.float32), copy_bytes(place) // place.tokens + 1
    for token in range(place.tokens):
        prefetch(place.codes + (token + _TOKENS_AHEAD) * subspaces)
        upcoming = slots[natural(min(token + _TOKENS_AHEAD, place.tokens - 1))]
        prefetch(int64(scores.lanes.ctypes.data) + upcoming * 2 * LANES)
        codes = view(place.codes + token * subspaces, subspaces, np.uint8)
        length = np.float32(tags[token] & LENGTH_MASK) * weight
        estimates = to_float(load(scores.lanes, slots[token] * LANES)) + shift
        estimates = estimates + to_float(residual_scores(table, codes)) * length
        if stretched:
            estimates = estimates * stretch_of(place, token)
        if keep:
            prefetch(place.copy + token * copy_per_token)
            store(space.estimates, token * LANES, estimates)
        top = maximum(top, estimates)
    return top


@loop
def _estimated_maxsim(index: Index, place: Place, query: Query, scratch: Scratch) -> float:
    score = 0.0
    for block in range(len(query.blocks)):
        score += total(_estimate(index, place, query, block, False, scratch))
    return score / scratch.screen.units[0]


@loop
def _set_margins(index: Index, place: Place, shortest: float, scratch: Scratch) -> None:
    """`shortest` is the length of the block's shortest query token."""
    tags, margins = view(place.tags, place.tokens, np.uint32), scratch.screen.margins
    width = len(scratch.decode.vector)
    unit, weight = scratch.screen.units[0], scratch.screen.units[1]
    rounding = np.float32((_ROUNDING * index.centroids.largest_norm * unit) ** 2 + shortest**-2)
    table_error = np.float32(weight * np.sqrt(width / WORD / 12) / shortest)
    on_grid = kind_of(place) == GRID
    for token in range(place.tokens):
        from_table = np.float32(tags[token] & LENGTH_MASK) * table_error
        margins[token] = rounding + from_table * from_table
    for token in range(place.tokens if on_grid else 0):
        error = min(prediction_error(grid_word(place, token), width) * unit, np.float32(1e15))
        margins[token] += error * error
    for token in range(place.tokens):
        margins[token] = np.sqrt(margins[token]) * np.float32(_MARGIN)
    for token in range(0 if on_grid else place.tokens):
        margins[token] *= stretch_of(place, token)


@loop
def _settle(
    index: Index, place: Place, block: int, contest: Contest, query: Query, scratch: Scratch
) -> None:
    """Decode the vectors that reach the bar, and score them in the lanes where they come near."""
    estimates = scratch.screen.estimates
    margins = scratch.screen.margins
    listed = scratch.refine.tokens
    norms, count = load(query.norms, block * LANES), 0
    reach, near = norms * contest.reach, norms * contest.near
    for token in range(place.tokens):
        listed[natural(count)] = token
        short = above(contest.bar, load(estimates, token * LANES) + reach * margins[token])
        count += (~short & contest.used != 0) & (margins[token] > 0)
    for i in range(count):
        prefetch_prediction(index.decoder, place, int64(listed[i]))
    for i in range(count):
        token = int64(listed[i])
        highest = load(estimates, token * LANES) + near * margins[natural(token)]
        lanes, margins[natural(token)] = ~above(contest.bar, highest) & contest.used, _SETTLED
        decode_token(index.decoder, place, token, scratch.decode)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & lanes - 1
            score = product(scratch.decode.vector, contest.vectors[natural(block * LANES + lane)])
            query.tops[block, natural(lane)] = max(query.tops[block, natural(lane)], score)


@loop
def _screened_maxsim(
    index: Index, place: Place, vectors: np.ndarray, query: Query, scratch: Scratch
) -> float:
    unit = scratch.screen.units[0]
    for block in range(len(query.blocks)):
        norms = load(query.norms, block * LANES)
        used = (1 << min(LANES, len(vectors) - block * LANES)) - 1
        best = _estimate(index, place, query, block, True, scratch)
        shortest = -largest(where_above(norms, 0, norms * -1, splat(-1e15, np.float32)))
        _set_margins(index, place, np.float64(shortest), scratch)
        if block == 0:
            open_copy(place, scratch.decode)
        store(query.tops, block * LANES, splat(-np.inf, np.float32))
        # First each lane's favourite. Its true score then rules out most of the others, but counts
        # only half where it beats the estimate, since its near rivals often err the same way.
        _settle(index, place, block, Contest(vectors, used, best, 0.0, 1.5), query, scratch)
        true = load(query.tops, block * LANES) * unit
        bar = minimum(true, (true + best) * 0.5)
        _settle(index, place, block, Contest(vectors, used, bar, 1.0, 1.0), query, scratch)
    return sum_of_tops(query, len(vectors))


@loop
def _prepare(index: Index, query: Query, unit: float, scratch: Scratch) -> None:
    mean, space = index.decoder.mean, scratch.screen
    space.units[0], space.units[1] = unit, scale_of(index, query, unit, 0.0).weight
    for block in range(len(query.blocks)):
        scores = splat(0, np.float32)
        for j in range(len(mean)):
            scores = scores + load(query.columns[block], j * LANES) * mean[j]
        store(space.mean_scores, block * LANES, scores * unit)


@loop
def rescore(
    index: Index, places: I64_2D, vectors: F32_2D, query: Query, task: Rescoring, scratch: Scratch
) -> int:
    """Score places [n, 5] for vectors [tokens, width] until the task is done; return how many.

    `find_centroids` must have run for this query.
    """
    heap, errors, estimates, scores = task.heap, (0.0, 0.0, 0.0), task.estimates, task.scores
    if not len(estimates):
        fill_tables(index, query, scratch)  # as `sift` has, where it gave estimates
    _prepare(index, query, task.unit, scratch)
    for i in range(task.first):
        errors = observe(errors, scores[i] - estimates[i])
    for i in range(task.first, len(places)):
        place, upcoming = place_at(places, i), place_at(places, min(i + 1, len(places) - 1))
        prefetch_span(upcoming.copy, 256 if len(estimates) else 1)
        prefetch_span(upcoming.tags, min(4 * upcoming.tokens, 1024))
        prefetch_span(upcoming.codes, min(upcoming.tokens * index.decoder.codebook.length, 512))
        estimate = (
            estimates[i] if len(estimates) else _estimated_maxsim(index, place, query, scratch)
        )
        highest = estimate + upper_bound(errors, task.deviations)
        if errors[0] >= task.least and highest - _TIED_SHARE * abs(highest) <= heap[0]:
            if len(estimates):
                return i
            scores[i] = -np.inf
            continue
        if kind_of(place) in (GRID, STRETCHED):
            scores[i] = _screened_maxsim(index, place, vectors, query, scratch)
        else:
            scores[i] = maxsim(index.decoder, place, vectors, query, scratch.decode)
        errors = observe(errors, scores[i] - estimate)
        offer(heap, scores[i])
    return len(places)
