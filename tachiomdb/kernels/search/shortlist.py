"""From gather's documents to a shortlist: sift the best by credit, and refine the best of those.

Each stage goes on until its next document is unlikely to reach the top.
"""

import numpy as np

from tachiomdb.kernels.arrays import U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import DONE, FUTILE, LOW_HALF, NARROW, SKEWED, Dials, Index, Query
from tachiomdb.kernels.search.candidates import fill_topic_table, hand_out, is_skewed, new_queue
from tachiomdb.kernels.search.refine import estimate_batch, fill_tables, scale_of
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural, prefetch_span
from tachiomdb.kernels.simd.ranking import (
    descending_key,
    deviation,
    forget,
    heapify,
    observe,
    offer,
    pop_lowest,
    sort_keys,
    upper_bound,
)
from tachiomdb.kernels.spaces import BATCH, Scratch
from tachiomdb.kernels.stored.places import locate_document, row_of, slab_of

_DOUBTLESS = 2.5  # times the confidence: enough to stop even where other signs advise against it
_TIED = 0.5  # lane units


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
def _is_pruned(candidates: np.ndarray, position: int, dials: Dials) -> bool:
    """By the paper's rule: one of candidates int64 [*] is too far below the k-th."""
    if dials.alpha < 0 or position < dials.depth:
        return False
    return -(candidates[position] >> 32) < -(candidates[dials.depth - 1] >> 32) * (1 - dials.alpha)


@loop
def _statistics(estimates: np.ndarray) -> tuple[float, float, float]:
    """As `observe` keeps them, of estimates float64 [*]."""
    seen = 0.0, 0.0, 0.0
    for i in range(len(estimates)):
        seen = observe(seen, estimates[i])
    return seen


@inline
def _is_far_above(
    top: float, centre: float, seen: tuple[float, float, float], deviations: float
) -> bool:
    """By that many standard deviations of the estimates seen."""
    return top + _TIED >= centre + deviations * deviation(seen)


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
    top is far above that half's estimates, and has not changed for a while. If they run out, it
    is enough that the top is far above all that the other documents' centroids can score.
    """
    if dials.skew_sample and is_skewed(index, allowed, reached, dials, scratch):
        return int64(SKEWED), int64(0)
    fill_tables(index, query, scratch)
    fill_topic_table(index, query, unit, scratch)
    scale, space = scale_of(index, query, unit, 0.0), scratch.shortlist
    candidates, heap, later = space.candidates, _emptied(space.heap[: dials.depth]), (0.0, 0.0, 0.0)
    queue, doubtless = new_queue(dials), _DOUBTLESS * dials.confidence
    position = changed = changes = 0
    while position < dials.most:
        may_stop, has_settled = position >= dials.fewest, position >= changed * dials.patience
        if may_stop and _is_far_above(
            heap[0], later[1], later, dials.confidence if has_settled else doubtless
        ):
            break
        if position >= dials.futile:
            return int64(FUTILE), int64(position)
        if queue.handed < position + 2 * BATCH:
            queue = hand_out(index, allowed, reached, dials, queue, scratch)
        if scratch.missing[0]:
            break
        if position == queue.handed:
            # The first ones show the residuals' whole spread. Floors hide some of it in later ones.
            first = _statistics(space.sifted[: position // 4])
            enough = may_stop and _is_far_above(
                heap[0], scratch.gather.unreached[0], first, doubtless
            )
            return int64(DONE if enough else NARROW), int64(position)
        end = position
        while end < min(position + BATCH, queue.handed) and not _is_pruned(candidates, end, dials):
            end += 1
        if end == position:
            break
        _read_ahead(index, candidates[end if position else 0 : min(end + BATCH, queue.handed)])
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
    waiting = space.waiting[:sifted]
    heap = _emptied(space.heap[: dials.depth])
    gaps = (0.0, 0.0, 0.0)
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
            space.refined[position] = estimate
            space.keys[count] = descending_key(estimate, position)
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
