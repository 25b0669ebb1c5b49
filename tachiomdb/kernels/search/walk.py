"""Scoring centroids for a block of query tokens: on demand, by a scan, or by a graph walk."""

import numpy as np

from tachiomdb.kernels.arrays import I64_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import CACHE_LINE, LANES, ONE, Centroids, Paged, Query
from tachiomdb.kernels.simd.dot import block_scales, dot_four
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
    where_above,
)
from tachiomdb.kernels.simd.memory import (
    ask_for_record,
    natural,
    prefetch,
    prefetch_span,
    record_address,
    view,
)
from tachiomdb.kernels.spaces import VECTORS_AHEAD, Scores, WalkSpace
from tachiomdb.kernels.stored.places import Place, centroid_in

LOWEST, HIGHEST = -32767, 32767


@inline
def block_scores(space: WalkSpace, block: int) -> Scores:
    at = natural(block)
    return Scores(
        space.slots[at], space.met[at], space.lanes[at], space.counts[at], space.addresses
    )


@loop
def largest_norm(query: Query) -> float:
    norm = 0.0
    for block in range(len(query.norms)):
        norm = max(norm, largest(load(query.norms, block * LANES)))
    return norm


@inline
def meet(centroid: int, scores: Scores, count: int) -> tuple[int, int]:
    """A centroid's slot, the next one unless it has one, and the new count of slots."""
    slot = int64(scores.slots[natural(centroid)])
    new = slot >> 63  # all ones or zero: a branch here would not be predicted
    slot += count + 1 & new
    scores.slots[natural(centroid)], scores.met[natural(count)] = slot, centroid
    return slot, count - new


@loop
def meet_tokens(centroids: Centroids, place: Place, scores: Scores, slots: np.ndarray) -> None:
    """Meet a document's centroids, and put its tokens' slots in slots uint32 [tokens or more]."""
    tags, count = view(place.tags, place.tokens, np.uint32), scores.counts[0]
    for token in range(len(tags)):
        centroid = centroid_in(place, int64(tags[token]), centroids.vectors.length)
        slots[token], count = meet(centroid, scores, count)
    scores.counts[0] = count


@loop
def _score_vectors(
    stored: Paged,
    scales: np.ndarray,
    first: int,
    block: np.ndarray,
    unit: float,
    scores: Scores,
    missing: np.ndarray,
) -> bool:
    """Score the unscored slots, whose vectors are numbered from `first`, if none is missing."""
    met = scores.met[scores.counts[1] : scores.counts[0]]
    addresses = scores.addresses
    present = True
    for i in range(len(met)):
        present &= ask_for_record(stored, met[i] - first, missing)
        addresses[i] = record_address(stored, met[i] - first)
        prefetch(int64(scales.ctypes.data) + 4 * (met[i] - first))
    if not present or not len(met):
        return present
    for i in range(len(met), len(met) + VECTORS_AHEAD + 4):  # so that no loop needs to stop short
        addresses[i] = addresses[len(met) - 1]
    for i in range(VECTORS_AHEAD):
        prefetch_span(addresses[i], stored.stride)
    factors, out = block_scales(block) * unit, scores.lanes[scores.counts[1] :]
    for at in range(0, len(met), 4):
        four = addresses[natural(at) :]
        for offset in range(0, stored.stride, CACHE_LINE):
            for i in range(4):
                prefetch(four[VECTORS_AHEAD + i] + offset)
        products = dot_four(four[0], four[1], four[2], four[3], block)
        for i in range(4):
            scale = scales[natural(met[natural(min(at + i, len(met) - 1))] - first)]
            store(out, (at + i) * LANES, rounded(products[i] * scale * factors, np.int16))
    scores.counts[1] = scores.counts[0]
    return True


@inline
def score_met(
    centroids: Centroids, block: np.ndarray, unit: float, scores: Scores, missing: np.ndarray
) -> bool:
    """Score the trained centroids met since the last time, times `unit`, if none is missing."""
    return _score_vectors(
        centroids.vectors, centroids.scales, int64(0), block, unit, scores, missing
    )


@loop
def _admit(scores: Scores, first: int, best: np.ndarray, pending: np.ndarray, waiting: int) -> int:
    """Merge slots from `first` into best int16 [ranks, 32], all lanes at once.

    Those that get in are appended to pending uint32 [*], whose new length is returned.
    """
    floor = load(best, (len(best) - 1) * LANES)
    for slot in range(first, scores.counts[0]):
        lanes = load(scores.lanes, slot * LANES)
        if above(lanes, floor):
            for rank in range(len(best)):
                held = load(best, rank * LANES)
                floor, lanes = maximum(held, lanes), minimum(held, lanes)
                store(best, rank * LANES, floor)
            pending[natural(waiting)] = slot
            waiting += 1
    return waiting


@loop
def _expand(
    graph: Paged, scores: Scores, bar: Lanes, floor: Lanes, pending: np.ndarray, missing: np.ndarray
) -> int:
    """Meet the neighbours of those slots of pending uint32 [*] that beat the bar in some lane.

    Of the others, those that beat the floor stay. Returns how many, or -1 if links are missing.
    """
    waiting = len(pending)
    present = True
    for i in range(waiting):
        if above(load(scores.lanes, pending[i] * LANES), bar):
            present &= ask_for_record(graph, int64(scores.met[pending[i]]), missing)
            prefetch_span(record_address(graph, scores.met[pending[i]]), graph.stride)
    if not present:
        return -1
    count, kept = scores.counts[0], 0
    for i in range(waiting):
        slot = pending[i]
        lanes = load(scores.lanes, slot * LANES)
        if above(lanes, bar):
            links = view(record_address(graph, scores.met[slot]), graph.stride // 4, np.uint32)
            for j in range(len(links)):
                _, count = meet(int64(links[j]), scores, count)
        else:
            pending[natural(kept)] = slot
            kept += above(lanes, floor) != 0
    scores.counts[0] = count
    return kept


@inline
def _walk(
    centroids: Centroids,
    query: Query,
    block: int,
    scan: bool,
    beam: int,
    ranks: int,
    unit: float,
    space: WalkSpace,
    missing: np.ndarray,
) -> None:
    scores, best = block_scores(space, block), space.best[block][: max(beam, ranks)]
    packed, trained = query.blocks[block], centroids.vectors.length
    for slot in range(scores.counts[0]):
        scores.slots[scores.met[slot]] = -1
    # Unused lanes start unbeatable, so that they steer nothing.
    empty = where_above(load(query.norms, block * LANES), 0, LOWEST, splat(HIGHEST, np.int16))
    for rank in range(len(best)):
        store(best, rank * LANES, empty)

    count = 0
    for side in range(centroids.side_vectors.length):
        _, count = meet(trained + side, scores, count)
    scores.counts[0], scores.counts[1] = count, 0
    _score_vectors(
        centroids.side_vectors, centroids.side_scales, trained, packed, unit, scores, missing
    )

    for i in range(trained if scan else len(centroids.entry_points)):
        _, count = meet(i if scan else int64(centroids.entry_points[i]), scores, count)
    scores.counts[0] = count
    waiting, rank = int64(0), int64(0)
    while waiting >= 0:
        first = scores.counts[1]
        if not score_met(centroids, packed, unit, scores, missing):
            return
        waiting = _admit(scores, first, best, space.pending, waiting)
        if scan or waiting == 0:
            return
        # Best first: go deeper into the beams only once their tops lead nowhere new.
        if first == scores.counts[0]:
            rank = min(2 * rank + 1, beam - 1)
        bar, floor = load(best, rank * LANES) - 1, load(best, (beam - 1) * LANES) - 1
        waiting = _expand(
            centroids.neighbours, scores, bar, floor, space.pending[:waiting], missing
        )


@loop
def find_centroids(
    centroids: Centroids,
    query: Query,
    scan: bool,
    beam: int,
    ranks: int,
    space: WalkSpace,
    missing: I64_1D,
) -> float:
    """Fill each block's scores, and space.best with each lane's top `ranks` of them.

    One walk serves a block's 32 tokens: a visit scores a centroid in every lane. The side table
    is always scanned, and takes no place in a beam. Returns lane units per unit of score.
    """
    unit = ONE / (largest_norm(query) * centroids.largest_norm)
    for block in range(len(query.blocks)):
        _walk(centroids, query, block, scan, beam, ranks, unit, space, missing)
    return unit
