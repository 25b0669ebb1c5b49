"""From gather's documents to a shortlist: sift the best by credit, and refine the best of those.

Each stage goes on until its next document is unlikely to reach the top.
"""

import numpy as np

from tachiomdb.kernels.arrays import U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import DONE, FUTILE, LOW_HALF, NARROW, SKEWED, Dials, Index, Query
from tachiomdb.kernels.search.candidates import (
    MAX_CREDIT,
    add_topics,
    credit_floor,
    fill_topic_table,
    take_band,
)
from tachiomdb.kernels.search.refine import estimate_batch, fill_tables, scale_of
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural, prefetch, prefetch_span
from tachiomdb.kernels.simd.ranking import (
    descending_key,
    forget,
    heapify,
    observe,
    offer,
    pop_lowest,
    sort_keys,
    upper_bound,
)
from tachiomdb.kernels.spaces import BATCH, Scratch
from tachiomdb.kernels.stored.places import ask_for_codes, locate_document, row_of, slab_of

_DOUBTLESS = 2.5  # times the confidence: enough to stop even where other signs advise against it
_TIED = 0.5  # lane units


@loop
def _is_skewed(
    index: Index, allowed: np.ndarray, reached: int, dials: Dials, scratch: Scratch
) -> bool:
    """Whether the filter, a bitmap uint8 [rows / 8], shuns the documents of the most credit."""
    band = credit_floor(scratch.gather, reached, dials.skew_sample), int64(MAX_CREDIT + 1)
    if band[0] == 0:
        return False
    return (
        take_band(index, allowed, band, reached, scratch.shortlist.waiting, scratch)
        < dials.skew_least
    )


@loop
def _ask_for_candidates(index: Index, candidates: np.ndarray, missing: np.ndarray) -> None:
    for i in range(len(candidates)):
        slab = slab_of(index.slabs, candidates[i] & LOW_HALF)
        prefetch(slab.places + 16 * ((candidates[i] & LOW_HALF) - slab.first_document))
    for i in range(len(candidates)):
        document = candidates[i] & LOW_HALF
        ask_for_codes(slab_of(index.slabs, document), document, missing)


@loop
def _read_ahead(index: Index, candidates: np.ndarray) -> None:
    for i in range(len(candidates)):
        place = locate_document(index.slabs, candidates[i] & LOW_HALF)
        prefetch_span(place.tags, min(4 * place.tokens, 2048))


@inline
def _emptied(heap: np.ndarray) -> np.ndarray:
    for i in range(len(heap)):
        heap[i] = -np.inf
    return heap


@loop
def _alpha_cut(candidates: np.ndarray, dials: Dials) -> int:
    """How many of candidates int64 [*] the paper's pruning leaves."""
    count = len(candidates)
    if dials.alpha >= 0 and count > dials.depth:
        least = -(candidates[dials.depth - 1] >> 32) * (1 - dials.alpha)
        while -(candidates[count - 1] >> 32) < least:
            count -= 1
    return count


@loop
def sift(
    index: Index,
    query: Query,
    allowed: U8_1D,
    reached: int,
    dials: Dials,
    unit: float,
    scratch: Scratch,
) -> tuple[int, int]:
    """Sift gather's documents in the bitmap allowed [rows / 8]. Returns a status, and how many.

    The later half of those sifted stands for the rest, which are no better. It is enough once the
    top is far above that half's estimates, and has not changed for a while.
    """
    if dials.skew_sample and _is_skewed(index, allowed, reached, dials, scratch):
        return int64(SKEWED), int64(0)
    fill_tables(index, query, scratch)
    fill_topic_table(index, query, unit, scratch)
    scale, space = scale_of(index, query, unit, dials.sift_reach), scratch.shortlist
    candidates, heap, later = space.candidates, _emptied(space.heap[: dials.depth]), (0.0, 0.0, 0.0)
    wanted, ceiling, most = dials.first_band, int64(MAX_CREDIT + 1), dials.most
    position = changed = changes = count = waiting = 0
    while position < most:
        if position >= dials.fewest:
            confidence = dials.confidence * (
                1 if position >= changed * dials.patience else _DOUBTLESS
            )
            if heap[0] + _TIED >= upper_bound(later, confidence):
                break
            if position >= dials.futile:
                return int64(FUTILE), int64(position)
        if count < position + 2 * BATCH:
            # A good many at once, since their codes may have to come from the disk.
            first, goal = count, min(max(count + count // 2, dials.fewest + 2 * BATCH), most)
            while ceiling > 0 and count + waiting < goal * dials.band:
                floor, new = credit_floor(scratch.gather, reached, wanted), space.waiting[waiting:]
                added = take_band(index, allowed, (floor, ceiling), reached, new, scratch)
                add_topics(new[:added], scratch.gather)
                waiting, ceiling, wanted = waiting + added, floor, 2 * wanted
                heapify(space.waiting[:waiting])
            while count < goal and waiting:
                candidates[count] = pop_lowest(space.waiting[:waiting])
                count, waiting = count + 1, waiting - 1
            left = _alpha_cut(candidates[:count], dials)
            most = min(most, left) if left < count else most
            if not scratch.missing[0]:
                _ask_for_candidates(index, candidates[first:count], scratch.missing)
            if scratch.missing[0]:
                break
        end = min(position + BATCH, count, most)
        if end <= position:
            beyond_doubt = upper_bound(later, _DOUBTLESS * dials.confidence) - upper_bound(
                later, 0.0
            )
            enough = (
                position >= dials.fewest and heap[0] >= scratch.gather.unreached[0] + beyond_doubt
            )
            return int64(DONE if end == most or enough else NARROW), int64(position)
        _read_ahead(index, candidates[end if position else 0 : min(end + BATCH, count)])
        estimate_batch(index, query, candidates[position:end], True, scale, scratch)
        for i in range(end - position):
            space.sifted[natural(position)] = estimate = scratch.refine.estimates[i]
            position, later = position + 1, observe(later, estimate)
            if position % 2 == 0:
                later = forget(later, space.sifted[natural(position // 2 - 1)])
            if offer(heap, estimate):
                space.changes[natural(changes)] = position
                changed, changes = space.changes[max(changes - dials.spared, 0)], changes + 1
    return int64(DONE), int64(position)


@loop
def refine(
    index: Index, query: Query, sifted: int, dials: Dials, unit: float, scratch: Scratch
) -> tuple[int, int]:
    """Refine the best of the sifted candidates; return how many, and the shortlist's length.

    Its rows, best first, and their estimates, all shifted alike, go to scratch.shortlist.
    """
    scale, space = scale_of(index, query, unit, dials.reach), scratch.shortlist
    waiting, heap, gaps = (
        space.waiting[:sifted],
        _emptied(space.heap[: dials.depth]),
        (0.0, 0.0, 0.0),
    )
    for position in range(sifted):
        waiting[position] = descending_key(space.sifted[position], position)
    heapify(waiting)
    count = 0
    while count < sifted:
        highest = space.sifted[waiting[0] & LOW_HALF] + upper_bound(gaps, dials.deviations)
        if count >= dials.warm_up and highest < heap[0] + _TIED:
            break
        size = min(BATCH, sifted - count)
        for i in range(size):
            space.keys[count + i] = position = pop_lowest(waiting[: sifted - count - i]) & LOW_HALF
            space.batch[i] = space.candidates[position]
        estimate_batch(index, query, space.batch[:size], False, scale, scratch)
        if scratch.missing[0]:
            return int64(0), int64(0)
        for i in range(size):
            position, estimate = space.keys[count], scratch.refine.estimates[i]
            space.refined[position], space.keys[count] = (
                estimate,
                descending_key(estimate, position),
            )
            count, gaps = count + 1, observe(gaps, estimate - space.sifted[position])
            offer(heap, estimate)
    # As many again follow unrefined, for rescoring to go on with if the codes turn out to err much.
    listed = min(2 * count, sifted)
    for i in range(count, listed):
        position = pop_lowest(waiting[: sifted - i]) & LOW_HALF
        space.refined[position] = estimate = space.sifted[position] + upper_bound(gaps, 0.0)
        space.keys[i] = descending_key(estimate, position)
    sort_keys(space.keys[:listed])
    for i in range(listed):
        position = space.keys[i] & LOW_HALF
        document = space.candidates[position] & LOW_HALF
        space.rows[i] = row_of(slab_of(index.slabs, document), document)
        space.estimates[i] = space.refined[position] / unit
    return int64(count), int64(listed)
