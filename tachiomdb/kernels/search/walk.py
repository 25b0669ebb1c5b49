"""Scoring centroids for a block of query tokens: on demand, by a scan, or by a graph walk."""

import numpy as np

from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, ONE, Centroids, Paged, Query
from tachiomdb.kernels.simd.dot import block_scales, dot_four
from tachiomdb.kernels.simd.lanes import (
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
from tachiomdb.kernels.simd.memory import natural, prefetch_span, record_address, view
from tachiomdb.kernels.spaces import Scores, WalkSpace

LOWEST, HIGHEST = -32767, 32767
_VECTORS_AHEAD = 12


@inline
def block_scores(space: WalkSpace, block: int) -> Scores:
    at = natural(block)
    return Scores(space.slots[at], space.met[at], space.lanes[at], space.counts[at])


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
def _score_vectors(
    stored: Paged, scales: np.ndarray, first: int, block: np.ndarray, unit: float, scores: Scores
) -> None:
    """Score the unscored slots, whose centroids are vectors numbered from `first`."""
    met, start, last = scores.met, scores.counts[1], scores.counts[0] - 1
    factors, fetched = block_scales(block) * unit, start
    for slot in range(start, last + 1, 4):
        while fetched <= min(slot + _VECTORS_AHEAD, last):
            prefetch_span(record_address(stored, met[natural(fetched)] - first), stored.stride)
            fetched += 1
        four = (
            met[natural(slot)] - first,
            met[natural(min(slot + 1, last))] - first,
            met[natural(min(slot + 2, last))] - first,
            met[natural(min(slot + 3, last))] - first,
        )
        products = dot_four(
            record_address(stored, four[0]),
            record_address(stored, four[1]),
            record_address(stored, four[2]),
            record_address(stored, four[3]),
            block,
        )
        for i in range(4):
            scaled = products[i] * scales[natural(four[i])] * factors
            store(scores.lanes, (slot + i) * LANES, rounded(scaled, np.int16))
    scores.counts[1] = last + 1


@inline
def score_met(centroids: Centroids, block: np.ndarray, unit: float, scores: Scores) -> None:
    """Score the trained centroids met since the last call, times `unit`."""
    _score_vectors(centroids.vectors, centroids.scales, int64(0), block, unit, scores)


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
    graph: Paged, scores: Scores, best: np.ndarray, rank: int, pending: np.ndarray, waiting: int
) -> int:
    """Meet the neighbours of pending slots that some lane ranks `rank` or better.

    Slots that have fallen out of every beam are dropped. Returns how many still wait.
    """
    bar, floor = load(best, rank * LANES) - 1, load(best, (len(best) - 1) * LANES) - 1
    for i in range(waiting):
        if above(load(scores.lanes, pending[i] * LANES), bar):
            prefetch_span(record_address(graph, scores.met[pending[i]]), graph.stride)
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
    _score_vectors(centroids.side_vectors, centroids.side_scales, trained, packed, unit, scores)

    for i in range(trained if scan else len(centroids.entry_points)):
        _, count = meet(i if scan else int64(centroids.entry_points[i]), scores, count)
    scores.counts[0] = count
    waiting, rank = int64(0), int64(0)
    while True:
        first = scores.counts[1]
        score_met(centroids, packed, unit, scores)
        waiting = _admit(scores, first, best, space.pending, waiting)
        if scan or waiting == 0:
            return
        # Best first: go deeper into the beams only once their tops lead nowhere new.
        if first == scores.counts[0]:
            rank = min(2 * rank + 1, beam - 1)
        waiting = _expand(centroids.neighbours, scores, best[:beam], rank, space.pending, waiting)


@loop
def find_centroids(
    centroids: Centroids, query: Query, scan: bool, beam: int, ranks: int, space: WalkSpace
) -> float:
    """Fill each block's scores, and space.best with each lane's top `ranks` of them.

    One walk serves a block's 32 tokens: a visit scores a centroid in every lane. The side table
    is always scanned, and takes no place in a beam. Returns lane units per unit of score.
    """
    unit = ONE / (largest_norm(query) * centroids.largest_norm)
    for block in range(len(query.blocks)):
        _walk(centroids, query, block, scan, beam, ranks, unit, space)
    return unit
