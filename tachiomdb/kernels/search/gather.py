"""Gather: credit documents for the probed centroids that they hold.

Only the lists that are worth most, the *leads*, bring documents in. The other lists, which are
most of the postings, just add to the credit of those.
"""

from typing import Any

import numpy as np

from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LOW_HALF, Dials, Index, Paged
from tachiomdb.kernels.search.probes import sum_of_cuts
from tachiomdb.kernels.simd.lanes import above, int64, load, maximum, splat, store, total
from tachiomdb.kernels.simd.memory import (
    ask_for_span,
    in_one_chunk,
    natural,
    prefetch,
    prefetch_span,
    record_address,
    view,
)
from tachiomdb.kernels.simd.ranking import descending_key, heapify, pop_lowest
from tachiomdb.kernels.spaces import GatherSpace, Scratch

_LISTS_AHEAD = 4
_STRONG = 1e9  # more than any list is worth
_LIST_COST = 20  # of starting on a list, in postings


@inline
def _postings(segment: Any) -> Paged:
    count, per_chunk = segment.posting_count, segment.postings_per_chunk
    chunks = view(segment.postings, count // per_chunk + 1, np.int64)
    return Paged(chunks, segment.posting_bytes, count, per_chunk, segment.postings_reciprocal)


@inline
def _bucket(segment: Any, trained: int, centroid: int) -> tuple[int, int, int]:
    """The range of postings that holds a centroid's, and the tag that marks them."""
    if centroid >= trained:
        centroid -= segment.first_side
        if not trained <= centroid < trained + segment.side_count:
            return 0, 0, 0
    starts = view(segment.buckets, segment.bucket_count + 1, np.uint32)
    bucket = centroid >> segment.bucket_shift
    tag = centroid - (bucket << segment.bucket_shift)
    return int64(starts[natural(bucket)]), int64(starts[natural(bucket + 1)]), tag


@loop
def _measure_lists(segment: Any, trained: int, count: int, scratch: Scratch) -> None:
    """Add the lengths of the first `count` probes' lists to their sizes, and ask for the lists."""
    postings, probed, sizes = _postings(segment), scratch.probes.probed, scratch.gather.sizes
    for probe in range(count):
        prefetch(segment.buckets + 4 * (int64(probed[probe]) >> segment.bucket_shift))
    for probe in range(count):
        at, end, _ = _bucket(segment, trained, int64(probed[probe]))
        sizes[probe] += end - at
        ask_for_span(postings, at, end, scratch.missing)


@loop
def _choose_leads(count: int, dials: Dials, scratch: Scratch) -> int:
    """List the probes that are worth most for their length; return how many.

    One that is a strong match in some lane is a lead however long it is.
    """
    space = scratch.gather
    keys = scratch.gather.keys[:count]
    budget = np.float64(dials.lead_postings)
    for probe in range(count):
        gains, size = load(scratch.probes.gains, probe * LANES), space.sizes[probe]
        worth = total(gains) / np.sqrt(np.sqrt(np.float32(size + _LIST_COST)))
        keys[probe] = descending_key(_STRONG if above(gains, dials.strong_gain) else worth, probe)
        budget += dials.lead_share * size
    heapify(keys)
    leads, strong = 0, descending_key(_STRONG, count)
    while leads < count and (budget > 0 or keys[0] < strong):
        probe = pop_lowest(keys[: count - leads]) & LOW_HALF
        space.leads[leads] = scratch.probes.probed[probe]
        leads, budget = leads + 1, budget - space.sizes[probe]
    return int64(leads)


@inline
def _pick(run: np.ndarray, bits: int, tag: int, marked: int, count: int, space: GatherSpace) -> int:
    """Append to the `count` picked the documents whose mark is `marked`; return the new count.

    They are the postings of run uint16 or uint32 [*]: all if `bits` is zero, or else those that
    have the tag above so many bits.
    """
    marks, picked = space.marks, space.picked
    for i in range(len(run)):
        document = int64(run[i]) - (tag << bits)
        if bits == 0 or document >> bits == 0:
            picked[natural(count)] = document  # and keep it, or not, without a branch
            count += (marks[natural(document >> 6)] >> (document & 63) & 1) == marked
    return count


@inline
def _pick_from_list(
    segment: Any, trained: int, centroids: np.ndarray, number: int, marked: int, space: GatherSpace
) -> int:
    """`_pick` from the list of one of centroids uint32 [*], and prefetch that of a later one."""
    postings, bits, count = _postings(segment), segment.document_bits, int64(0)
    upcoming = int64(centroids[natural(min(number + _LISTS_AHEAD, len(centroids) - 1))])
    at, end, _ = _bucket(segment, trained, upcoming)
    if at < end:
        prefetch_span(record_address(postings, at), min(postings.stride * (end - at), 1024))
    at, end, tag = _bucket(segment, trained, int64(centroids[natural(number)]))
    while at < end:
        length = in_one_chunk(postings, at, end)
        address = record_address(postings, at)
        if postings.stride == 2:
            count = _pick(
                view(address, length, np.uint16), int64(0), int64(0), marked, count, space
            )
        elif segment.bucket_shift == 0:
            count = _pick(
                view(address, length, np.uint32), int64(0), int64(0), marked, count, space
            )
        else:
            count = _pick(view(address, length, np.uint32), bits, tag, marked, count, space)
        at += length
    return count


@loop
def _reach(segment: Any, trained: int, leads: int, reached: np.ndarray, space: GatherSpace) -> int:
    """Mark the documents of the leads' lists, and put them in reached uint32 [*]."""
    count = 0
    for lead in range(leads):
        for i in range(
            _pick_from_list(segment, trained, space.leads[:leads], lead, int64(0), space)
        ):
            document = int64(space.picked[i])
            space.marks[natural(document >> 6)] |= 1 << (document & 63)
            reached[natural(count)], space.positions[natural(document)] = document, count
            count += 1
    return int64(count)


@loop
def _hold_gains(segment: Any, trained: int, block: int, scratch: Scratch) -> None:
    """Keep each marked document's best gain in every lane of a block."""
    space = scratch.gather
    first = scratch.probes.starts[block]
    end = scratch.probes.starts[block + 1]
    for probe in range(first, end):
        gains, probed = load(scratch.probes.gains, probe * LANES), scratch.probes.probed[:end]
        for i in range(_pick_from_list(segment, trained, probed, probe, int64(1), space)):
            at = space.positions[space.picked[i]] * LANES
            store(space.held, at, maximum(load(space.held, at), gains))


@loop
def _credit_segment(segment: Any, trained: int, leads: int, first: int, scratch: Scratch) -> int:
    """List the documents reached from position `first` on; return how many.

    A credit is the sum of a document's best gains, averaged over the query's blocks.
    """
    space, blocks = scratch.gather, len(scratch.probes.floors)
    reached, credits = space.reached[first:], space.credits[first:]
    count = _reach(segment, trained, leads, reached, space)
    for block in range(blocks if count else 0):
        _hold_gains(segment, trained, block, scratch)
        for i in range(count):
            credit = total(load(space.held, i * LANES))
            credits[i] = credit if blocks == 1 else credit // blocks + (block > 0) * credits[i]
            store(space.held, i * LANES, splat(0, np.uint8))
    for i in range(count):
        space.marks[reached[i] >> 6] = 0
        reached[i] += segment.first_document
    return count


@loop
def gather(index: Index, dials: Dials, scratch: Scratch) -> int:
    """Fill scratch.gather, after `choose_probes`; return how many documents are reached."""
    probes = scratch.probes.starts[len(scratch.probes.cuts)]
    trained, segments, count = index.centroids.vectors.length, index.segments, int64(0)
    for probe in range(probes):
        scratch.gather.sizes[probe] = 0
    for number in range(len(segments)):
        _measure_lists(segments[number], trained, probes, scratch)
    if scratch.missing[0]:
        return count
    leads = _choose_leads(probes, dials, scratch)
    scratch.gather.unreached[0] = sum_of_cuts(scratch) if leads == probes else np.inf
    for number in range(len(segments)):
        count += _credit_segment(segments[number], trained, leads, count, scratch)
    store(scratch.gather.credits, count, splat(-1, np.int16))  # so that whole lanes can be read
    return count
