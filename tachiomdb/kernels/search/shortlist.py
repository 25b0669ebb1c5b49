"""Refining gather's candidates, best credit first, until the top stops changing."""

import numpy as np

from tachiomdb.kernels.arrays import U8_1D
from tachiomdb.kernels.build.pq import fill_table, table_factor
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import (
    FUTILE,
    LOW_HALF,
    NARROW,
    ONE,
    SKEWED,
    Dials,
    Index,
    Query,
    Scratch,
)
from tachiomdb.kernels.search.gather import (
    MAX_CREDIT,
    add_candidates,
    credit_floor,
    row_of,
    segment_of,
)
from tachiomdb.kernels.search.refine import Coded, centroid_maxsim, locate, pq_maxsim
from tachiomdb.kernels.search.walk import largest_norm
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import prefetch, prefetch_span
from tachiomdb.kernels.simd.ranking import descending_key, observe, offer, sort_keys, upper_bound

# Of the best documents, a filter should let 64 through. Chance leaves it under 38 once in 3,000.
_EXPECTED, _LEAST_SHARE = 64, 0.6


@loop
def _is_skewed(index: Index, allowed: np.ndarray, fair_share: float, scratch: Scratch) -> bool:
    """Whether the filter, a bitmap uint8 [rows / 8], shuns the documents of the most credit."""
    floor = credit_floor(scratch.credits[: index.documents], int64(_EXPECTED / fair_share))
    if floor == 0:
        return False
    passed = add_candidates(index, allowed, floor, int64(MAX_CREDIT + 1), int64(0), scratch)
    return passed < _LEAST_SHARE * _EXPECTED


@loop
def _read_ahead(index: Index, coded: Coded, queue: np.ndarray) -> None:
    """Each candidate in queue int64 [*] is three dependent cache misses: start each one early."""
    document = queue[min(6, len(queue) - 1)] & LOW_HALF
    segment = segment_of(index.segments, document)
    prefetch(segment.places + 16 * (document - segment.first_document))
    upcoming = locate(index.segments, queue[min(1, len(queue) - 1)] & LOW_HALF)
    prefetch_span(upcoming.tags, min(4 * upcoming.tokens, 2048))


@loop
def _rank(index: Index, refined: int, unit: float, scratch: Scratch) -> None:
    """Turn the first `refined` of scratch.keys into scratch.rows and scratch.estimates."""
    sort_keys(scratch.keys[:refined])
    for i in range(refined):
        position = scratch.keys[i] & LOW_HALF
        document = scratch.candidates[position] & LOW_HALF
        scratch.rows[i] = row_of(segment_of(index.segments, document), document)
        scratch.estimates[i] = scratch.refined[position] / unit


@loop
def shortlist(
    index: Index, query: Query, allowed: U8_1D, dials: Dials, unit: float, scratch: Scratch
) -> int:
    """Put the likeliest rows in scratch.rows, best first; return how many.

    allowed is a bitmap uint8 [rows / 8]. scratch.estimates gets their scores, all shifted alike.
    A result of -n asks for the chunks of the first n scratch.candidates, and another call.
    FUTILE says that gather's order is too poor, and that scoring everything is cheaper.
    NARROW says that the probes reach too few documents.
    SKEWED says that the filter leaves only weak matches, which lie close together.
    """
    if dials.fair_share > 0 and _is_skewed(index, allowed, dials.fair_share, scratch):
        return SKEWED
    factor = min(table_factor(query, index.longest_code), ONE / largest_norm(query))
    for block in range(len(query.blocks)):
        fill_table(index.codebook, query.columns[block], factor, scratch.tables[block])
    margin = dials.reach * index.length_step * unit
    weight = index.length_step * unit / factor
    heap, gaps = scratch.heap[: dials.depth], (0.0, 0.0, 0.0)
    for i in range(len(heap)):
        heap[i] = -np.inf

    candidates, credits = scratch.candidates, scratch.credits[: index.documents]
    count, wanted, ceiling = int64(0), dials.fewest + 8, int64(MAX_CREDIT + 1)
    position = refined = changed = changes = 0
    spared = max(dials.depth // 10 - 1, 0)  # a long top's last few changes are too few to matter
    while position < min(dials.most, max(dials.fewest, changed * dials.patience)):
        while position == count and ceiling > 0:
            if ceiling == 1 and dials.reached_only:
                return NARROW
            floor, wanted = max(credit_floor(credits, wanted), min(ceiling - 1, 1)), 2 * wanted
            count, ceiling = add_candidates(index, allowed, floor, ceiling, count, scratch), floor
        if position == count:
            break
        if dials.alpha >= 0 and position >= dials.depth:
            kth = -(candidates[dials.depth - 1] >> 32)
            if -(candidates[position] >> 32) < kth * (1 - dials.alpha):
                break
        coded = locate(index.segments, candidates[position] & LOW_HALF)
        if coded.tags == 0:
            return -count
        _read_ahead(index, coded, candidates[position:count])

        coarse = centroid_maxsim(index, coded, query, unit, margin, scratch)
        bound = coarse + max(upper_bound(gaps, dials.deviations), 0.0)
        if refined < 2 * dials.depth or bound >= heap[0]:
            estimate = pq_maxsim(index, coded, query, margin, weight, scratch)
            gaps = observe(gaps, estimate - coarse)
            scratch.refined[position] = estimate
            scratch.keys[refined] = descending_key(estimate, position)
            refined += 1
            if offer(heap, estimate):
                scratch.changes[changes] = position + 1
                changed, changes = scratch.changes[max(changes - spared, 0)], changes + 1
                if changed > dials.futile:
                    return FUTILE
        position += 1
    _rank(index, refined, unit, scratch)
    return refined
