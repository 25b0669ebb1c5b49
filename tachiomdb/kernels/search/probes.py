"""Choosing the centroids to probe, and what holding each one is worth to a document.

A lane's *floor* is what a document usually gets there from the centroids that are not probed. It
is low for a rare word, and hardly below the probes' scores for one that every document has.
"""

import numpy as np

from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, Dials, Index, Query
from tachiomdb.kernels.search.walk import (
    HIGHEST,
    LOWEST,
    block_scores,
    find_centroids,
    largest_norm,
    meet,
    meet_tokens,
    score_met,
)
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    above,
    int64,
    largest,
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
from tachiomdb.kernels.simd.memory import natural
from tachiomdb.kernels.simd.ranking import last_at_most, sort_keys
from tachiomdb.kernels.spaces import PROMISING_WORDS, Scores, Scratch
from tachiomdb.kernels.stored.places import Place, ask_for_codes, locate_codes, slab_of

_RADIUS_SHARE = 0.2  # of its radius, by which the members of a loose centroid beat its score
_MINOR_LANE = 0.3  # a lane that can add under this share of what another can is not widened


@loop
def _sampled(index: Index, number: int, count: int, missing: np.ndarray) -> Place:
    """One of `count` evenly spaced documents."""
    document = index.documents * (2 * number + 1) // (2 * count)
    slab = slab_of(index.slabs, document)
    document = slab.first_document + (document - slab.first_document) % slab.documents
    ask_for_codes(slab, document, missing)
    return locate_codes(slab, document)


@loop
def _measure_floors(
    index: Index, query: Query, block: int, sample: int, unit: float, scratch: Scratch
) -> None:
    scores, slots = block_scores(scratch.walk, block), scratch.refine.token_slots
    cut, sums = load(scratch.probes.cuts, block * LANES), splat(0, np.float32)
    for number in range(sample):
        place = _sampled(index, number, sample, scratch.missing)
        if place.tags == 0:
            continue
        meet_tokens(index.centroids, place, scores, slots)
        if score_met(index.centroids, query.blocks[block], unit, scores, scratch.missing):
            top = splat(LOWEST, np.int16)
            for token in range(place.tokens):
                lanes = load(scores.lanes, slots[token] * LANES)
                top = maximum(top, where_above(lanes, cut, LOWEST, lanes))
            sums = sums + to_float(where_above(top, LOWEST, top, cut))
    store(scratch.probes.floors, block * LANES, sums * (1 / sample))


@inline
def _above_floor(block: int, scores: Lanes, share: float, scratch: Scratch) -> Lanes:
    """The float32 scores that lie a share of the way from the floors up to int16 ones."""
    floors = load(scratch.probes.floors, block * LANES)
    return floors + (to_float(scores) - floors) * share


@inline
def _spans(block: int, top: Lanes, share: float, scratch: Scratch) -> Lanes:
    """By how much int16 scores exceed a share of the way to the cuts. Zero in unused lanes."""
    cut = load(scratch.probes.cuts, block * LANES)
    spans = to_float(top) - _above_floor(block, cut, share, scratch)
    return where_above(cut, HIGHEST - 1, 0, spans)


@loop
def _meet_siblings(index: Index, bar: Lanes, most: int, scores: Scores) -> None:
    """Meet up to `most` more centroids: all those of the tokens that have one above the bar.

    The graph links such near twins too sparsely for a walk to find them all.
    """
    starts, tokens, found = index.token_starts, scores.addresses, 0
    for slot in range(index.centroids.side_vectors.length, scores.counts[0]):
        if above(load(scores.lanes, slot * LANES), bar):
            tokens[found] = last_at_most(starts, int64(scores.met[slot]))
            found += 1
    sort_keys(tokens[:found])
    count, end = scores.counts[0], scores.counts[0] + most
    for i in range(found):
        if i == 0 or tokens[i] != tokens[i - 1]:
            first = starts[tokens[i]]
            for centroid in range(first, min(starts[tokens[i] + 1], first + end - count)):
                _, count = meet(centroid, scores, count)
    scores.counts[0] = count


@loop
def _set_cuts(
    index: Index, query: Query, block: int, dials: Dials, unit: float, scratch: Scratch
) -> None:
    """Each lane probes its best centroids, and any more that score nearly as well as its top.

    A common word has many such, and to probe only some would credit its documents by chance.
    """
    best, ranks = scratch.walk.best[block], min(dials.probes, index.centroids.vectors.length)
    top, last = load(best, 0), load(best, (ranks - 1) * LANES)
    cut = where_above(last, HIGHEST - 1, HIGHEST, maximum(last, LOWEST + 1) - 1)
    store(scratch.probes.cuts, block * LANES, cut)
    _measure_floors(index, query, block, dials.sample, unit, scratch)
    spans = _spans(block, top, 0.0, scratch)
    plateau = rounded(_above_floor(block, top, dials.plateau, scratch), np.int16)
    plateau = where_above(spans, _MINOR_LANE * largest(spans), plateau, splat(HIGHEST, np.int16))
    crowd = load(best, (min(dials.crowd, ranks) - 1) * LANES) - 1
    if dials.plateau < 1 and above(crowd, plateau) and not scratch.missing[0]:
        store(scratch.probes.cuts, block * LANES, minimum(cut, plateau))
        bar = where_above(crowd, plateau, plateau, splat(HIGHEST, np.int16))
        _meet_siblings(index, bar, dials.siblings, block_scores(scratch.walk, block))
        _measure_floors(index, query, block, dials.sample, unit, scratch)


@loop
def sum_of_cuts(scratch: Scratch) -> float:
    result = 0.0
    for block in range(len(scratch.probes.cuts)):
        cut = load(scratch.probes.cuts, block * LANES)
        result += total(where_above(cut, HIGHEST - 1, 0, to_float(cut)))
    return result


@inline
def is_promising(words: np.ndarray, centroid: int) -> int:
    """One or zero, from a block's words int64 [PROMISING_WORDS]. A few others share each bit."""
    return words[natural(centroid >> 6 & PROMISING_WORDS - 1)] >> (centroid & 63) & 1


@loop
def _choose(
    index: Index, block: int, dials: Dials, norms: Lanes, factor: float, scratch: Scratch
) -> None:
    """List the centroids above some lane's cut, and mark those that come near as promising.

    norms are the query tokens', in lane units. A probe's gains, times `factor`, are kept for all
    lanes: a centroid probed for one query token often suits others too.
    """
    scores, space, radii = block_scores(scratch.walk, block), scratch.probes, index.radii
    cut, words = load(space.cuts, block * LANES), space.promising[block]
    bar = minimum(rounded(_above_floor(block, cut, dials.promising, scratch), np.int16), cut)
    bar = where_above(cut, HIGHEST - 1, HIGHEST, bar)
    store(space.bars, block * LANES, bar)
    for i in range(PROMISING_WORDS):
        words[i] = 0
    first = end = space.starts[block]
    for slot in range(scores.counts[0]):
        lanes, centroid = load(scores.lanes, slot * LANES), int64(scores.met[slot])
        bit = int64(above(lanes, bar) != 0) << (centroid & 63)
        words[natural(centroid >> 6 & PROMISING_WORDS - 1)] |= bit
        space.probed[natural(end)] = slot
        end += above(lanes, cut) != 0
    imputed = _above_floor(block, cut, dials.imputed, scratch)
    for probe in range(first, end):
        slot = space.probed[natural(probe)]
        space.probed[natural(probe)] = centroid = int64(scores.met[slot])
        looseness = (radii[natural(centroid)] if centroid < len(radii) else 0) - index.mean_radius
        gain = to_float(load(scores.lanes, slot * LANES)) + norms * (_RADIUS_SHARE * looseness)
        gain = minimum(maximum((gain - imputed) * factor, 0), 255)
        store(space.gains, probe * LANES, rounded(gain, np.uint8))
    space.starts[block + 1], space.known[block] = end, scores.counts[0]


@loop
def choose_probes(index: Index, query: Query, dials: Dials, scratch: Scratch) -> tuple[float, int]:
    """Walk the graph, and fill scratch.probes.

    Returns lane units per unit of score, and the number of centroids scored.
    """
    centroids, blocks, gain, met = index.centroids, len(query.blocks), 1.0, int64(0)
    walk, missing = scratch.walk, scratch.missing
    unit = find_centroids(centroids, query, dials.scan, dials.beam, dials.probes, walk, missing)
    for block in range(0 if missing[0] else blocks):
        _set_cuts(index, query, block, dials, unit, scratch)
        top = load(walk.best[block], 0)
        for slot in range(centroids.side_vectors.length):
            top = maximum(top, load(walk.lanes[block], slot * LANES))
        gain = max(gain, largest(_spans(block, top, dials.imputed, scratch)))
    gain += (
        _RADIUS_SHARE * max(index.usual_radius - index.mean_radius, 0) * largest_norm(query) * unit
    )
    scratch.probes.credit_per_unit[0] = 255 / gain / blocks
    for block in range(0 if missing[0] else blocks):
        _choose(index, block, dials, load(query.norms, block * LANES) * unit, 255 / gain, scratch)
        met += walk.counts[block, 0]
    return unit, met
