"""Refining gather's candidates, best credit first, until the top stops changing."""

import numpy as np

from tachiomdb.kernels.arrays import U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import (
    DONE,
    FUTILE,
    LOW_HALF,
    NARROW,
    SKEWED,
    UNVERIFIED,
    Dials,
    Index,
    Query,
)
from tachiomdb.kernels.search.gather import MAX_CREDIT, add_candidates, credit_floor
from tachiomdb.kernels.search.refine import centroid_maxsim, fill_tables, pq_maxsim, table_weight
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import prefetch, prefetch_span
from tachiomdb.kernels.simd.ranking import descending_key, observe, offer, sort_keys, upper_bound
from tachiomdb.kernels.spaces import GatherSpace, Scratch
from tachiomdb.kernels.stored.places import Place, locate_codes, row_of, slab_of


@loop
def _is_skewed(index: Index, allowed: np.ndarray, dials: Dials, space: GatherSpace) -> bool:
    """Whether the filter, a bitmap uint8 [rows / 8], shuns the documents of the most credit."""
    floor = credit_floor(space.credits[: index.documents], dials.skew_sample)
    if floor == 0:
        return False
    passed = add_candidates(index, allowed, floor, int64(MAX_CREDIT + 1), int64(0), space)
    return passed < dials.skew_least


@inline
def _locate(index: Index, candidate: int) -> Place:
    return locate_codes(slab_of(index.slabs, candidate & LOW_HALF), candidate & LOW_HALF)


@loop
def _read_ahead(index: Index, queue: np.ndarray) -> None:
    """Each candidate in queue int64 [*] is three dependent cache misses: start each one early."""
    document = queue[min(6, len(queue) - 1)] & LOW_HALF
    slab = slab_of(index.slabs, document)
    prefetch(slab.places + 16 * (document - slab.first_document))
    upcoming = _locate(index, queue[min(1, len(queue) - 1)])
    prefetch_span(upcoming.tags, min(4 * upcoming.tokens, 2048))


@loop
def _rank(index: Index, refined: int, unit: float, scratch: Scratch) -> None:
    """Turn the first `refined` of the keys into the rows and their estimates."""
    sort_keys(scratch.shortlist.keys[:refined])
    for i in range(refined):
        position = scratch.shortlist.keys[i] & LOW_HALF
        document = scratch.gather.candidates[position] & LOW_HALF
        scratch.shortlist.rows[i] = row_of(slab_of(index.slabs, document), document)
        scratch.shortlist.estimates[i] = scratch.shortlist.refined[position] / unit


@loop
def shortlist(
    index: Index, query: Query, allowed: U8_1D, dials: Dials, unit: float, scratch: Scratch
) -> tuple[int, int]:
    """Put the likeliest rows, best first, and their scores, all shifted alike, in the scratch.

    allowed is a bitmap [rows / 8]. Returns a status, and the number of those rows or, with
    UNVERIFIED, of the candidates whose chunks it needs.
    """
    if dials.skew_sample and _is_skewed(index, allowed, dials, scratch.gather):
        return int64(SKEWED), int64(0)
    fill_tables(index, query, scratch)
    margin, weight = (
        dials.reach * index.decoder.length_step * unit,
        table_weight(index, query, unit),
    )
    heap, gaps = scratch.shortlist.heap[: dials.depth], (0.0, 0.0, 0.0)
    for i in range(len(heap)):
        heap[i] = -np.inf

    candidates, credits = scratch.gather.candidates, scratch.gather.credits[: index.documents]
    count, wanted, ceiling = int64(0), dials.fewest + 8, int64(MAX_CREDIT + 1)
    position = refined = changed = changes = 0
    while position < min(dials.most, max(dials.fewest, changed * dials.patience)):
        while position == count and ceiling > 0:
            if ceiling == 1 and dials.reached_only:
                return int64(NARROW), int64(0)
            floor, wanted = max(credit_floor(credits, wanted), min(ceiling - 1, 1)), 2 * wanted
            count, ceiling = (
                add_candidates(index, allowed, floor, ceiling, count, scratch.gather),
                floor,
            )
        if position == count:
            break
        if dials.alpha >= 0 and position >= dials.depth:
            kth = -(candidates[dials.depth - 1] >> 32)
            if -(candidates[position] >> 32) < kth * (1 - dials.alpha):
                break
        place = _locate(index, candidates[position])
        if place.tags == 0:
            return int64(UNVERIFIED), count
        _read_ahead(index, candidates[position:count])

        coarse = centroid_maxsim(index, place, query, unit, margin, scratch)
        bound = coarse + max(upper_bound(gaps, dials.deviations), 0.0)
        if refined < dials.warm_up or bound >= heap[0]:
            estimate = pq_maxsim(index, place, query, margin, weight, scratch)
            gaps = observe(gaps, estimate - coarse)
            scratch.shortlist.refined[position] = estimate
            scratch.shortlist.keys[refined] = descending_key(estimate, position)
            refined += 1
            if offer(heap, estimate):
                scratch.shortlist.changes[changes] = position + 1
                changed, changes = (
                    scratch.shortlist.changes[max(changes - dials.spared, 0)],
                    changes + 1,
                )
                if changed > dials.futile:
                    return int64(FUTILE), int64(0)
        position += 1
    _rank(index, refined, unit, scratch)
    return int64(DONE), int64(refined)
