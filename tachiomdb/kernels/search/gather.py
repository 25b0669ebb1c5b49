"""Gather: credit documents for the probed centroids they hold, and hand out the best first."""

from typing import Any

import numpy as np

from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, Index, Paged, Query
from tachiomdb.kernels.search.walk import HIGHEST, LOWEST, block_scores, largest_norm
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    above,
    count_bits,
    int64,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    rounded,
    splat,
    store,
    to_float,
    total,
    where_above,
)
from tachiomdb.kernels.simd.memory import chunk_of, natural, prefetch_span, record_address, view
from tachiomdb.kernels.simd.ranking import sort_keys
from tachiomdb.kernels.spaces import GatherSpace, Scores, Scratch
from tachiomdb.kernels.stored.places import row_of

MAX_CREDIT = 255 * LANES
_IMPUTED = 0.7  # a document that no probe reaches counts as this much of the last probe's score
_RADIUS_SHARE = 0.2  # the members of a loose centroid beat its score by this share of its radius


@inline
def _imputed(last: Lanes) -> Lanes:
    return last - maximum(last, last * -1) * (1 - _IMPUTED)


@loop
def _largest_gain(scores: Scores, best: np.ndarray, side: int) -> float:
    """The most that a lane's top score exceeds its imputed one. best is int16 [probes, 32]."""
    last = load(best, (len(best) - 1) * LANES)
    top = load(best, 0)
    for slot in range(side):
        top = maximum(top, load(scores.lanes, slot * LANES))
    gains = to_float(top) - _imputed(to_float(last))
    return largest(where_above(last, HIGHEST - 1, 0, gains))  # not in the unused lanes


@loop
def _choose_probes(
    scores: Scores,
    best: np.ndarray,
    radii: np.ndarray,
    norms: Lanes,
    factor: float,
    space: GatherSpace,
) -> int:
    """List in space.probed the centroids in some lane's top; return how many.

    best is int16 [probes, 32]; radii float32 [trained]; norms the query tokens', in lane units.
    Each one's gain over the imputed score, times `factor`, goes to space.gains for all lanes:
    a centroid probed for one query token often suits others too.
    """
    last = load(best, (len(best) - 1) * LANES)
    imputed = _imputed(to_float(last))
    bar = maximum(last - 1, rounded(maximum(imputed, LOWEST), np.int16))
    count = 0
    for slot in range(scores.counts[0]):
        lanes = load(scores.lanes, slot * LANES)
        if above(lanes, bar):
            centroid = scores.met[slot]
            radius = radii[centroid] if centroid < len(radii) else np.float32(0)
            gains = (to_float(lanes) + norms * (_RADIUS_SHARE * radius) - imputed) * factor
            store(space.gains, count * LANES, rounded(minimum(maximum(gains, 0), 255), np.uint8))
            space.probed[natural(count)] = centroid
            count += 1
    return count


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


@inline
def _credit_run(run: np.ndarray, bits: int, tag: int, gains: Lanes, space: GatherSpace) -> None:
    """For the postings of run uint16 or uint32 [*] that have the tag."""
    for i in range(len(run)):
        posting = int64(run[i])
        if posting >> bits == tag:
            document = posting & (1 << bits) - 1
            store(space.held, document * LANES, maximum(load(space.held, document * LANES), gains))
            space.marks[document] = 1


@loop
def _credit_segment(
    segment: Any, trained: int, probes: int, blocks: int, space: GatherSpace
) -> None:
    """Add to each document's credit its best gain in every lane, averaged over `blocks`."""
    per_chunk, held, marks = segment.postings_per_chunk, space.held, space.marks
    chunks = view(segment.postings, segment.posting_count // per_chunk + 1, np.int64)
    postings = Paged(
        chunks, segment.posting_bytes, segment.posting_count, per_chunk, segment.postings_reciprocal
    )
    for probe in range(probes):
        at, end, _ = _bucket(segment, trained, int64(space.probed[probe]))
        if at < end:
            prefetch_span(record_address(postings, at), min(postings.stride * (end - at), 256))
    for probe in range(probes):
        at, end, tag = _bucket(segment, trained, int64(space.probed[probe]))
        gains = load(space.gains, probe * LANES)
        while at < end:
            stop = min(end, (chunk_of(postings, at) + 1) * per_chunk)
            address = record_address(postings, at)
            if postings.stride == 2:
                _credit_run(
                    view(address, stop - at, np.uint16), segment.document_bits, tag, gains, space
                )
            else:
                _credit_run(
                    view(address, stop - at, np.uint32), segment.document_bits, tag, gains, space
                )
            at = stop
    credits, nothing = space.credits[segment.first_document :], splat(0, np.uint8)
    for first in range(0, segment.documents, LANES):
        marked = above(load(marks, first), 0)
        store(marks, first, nothing)
        while marked:
            document = first + lowest_bit(marked)
            marked &= marked - 1
            credit = total(load(held, document * LANES))
            credits[natural(document)] += credit if blocks == 1 else credit // blocks
            store(held, document * LANES, nothing)


@inline
def _reaching(credits: np.ndarray, credit: int) -> int:
    reached = 0
    for first in range(0, len(credits), LANES):
        reached += count_bits(above(load(credits, first), credit - 1))
    return reached


@loop
def gather(index: Index, query: Query, probes: int, unit: float, scratch: Scratch) -> int:
    """Fill the credits, given `find_centroids`' unit; return how many documents have any."""
    centroids, blocks, gain = index.centroids, len(query.blocks), 1.0
    ranks = min(probes, centroids.vectors.length)
    for block in range(blocks):
        scores, best = block_scores(scratch.walk, block), scratch.walk.best[block][:ranks]
        gain = max(gain, _largest_gain(scores, best, centroids.side_vectors.length))
    gain += _RADIUS_SHARE * index.usual_radius * largest_norm(query) * unit
    for first in range(0, index.documents, LANES):
        store(scratch.gather.credits, first, splat(0, np.int16))
    for block in range(blocks):
        scores, best = block_scores(scratch.walk, block), scratch.walk.best[block][:ranks]
        norms = load(query.norms, block * LANES) * unit
        chosen = _choose_probes(scores, best, index.radii, norms, 255 / gain, scratch.gather)
        for number in range(len(index.segments)):
            _credit_segment(
                index.segments[number], centroids.vectors.length, chosen, blocks, scratch.gather
            )
    return _reaching(scratch.gather.credits[: index.documents], int64(1))


@loop
def credit_floor(credits: np.ndarray, wanted: int) -> int:
    """The highest credit that at least `wanted` of credits int16 [32 n] reach, or zero."""
    low, high = 0, MAX_CREDIT + 1
    while high - low > 1:
        middle = (low + high) // 2
        if _reaching(credits, middle) >= wanted:
            low = middle
        else:
            high = middle
    return low


@loop
def add_candidates(
    index: Index, allowed: np.ndarray, floor: int, ceiling: int, count: int, space: GatherSpace
) -> int:
    """Append, best first, the documents with floor <= credit < ceiling; return the new count.

    allowed is a bitmap uint8 [rows / 8]. A candidate is -credit << 32 | document number.
    """
    start = count
    for number in range(len(index.slabs)):
        slab = index.slabs[number]
        end = slab.first_document + slab.documents
        for first in range(slab.first_document, end, LANES):
            credits = load(space.credits, first)
            chosen = above(credits, floor - 1) & ~above(credits, ceiling - 1)
            chosen &= (1 << min(LANES, end - first)) - 1
            while chosen:
                document = first + lowest_bit(chosen)
                chosen &= chosen - 1
                row = row_of(slab, document)
                if row >= slab.first_row and int64(allowed[row >> 3]) >> (row & 7) & 1:
                    credit = int64(space.credits[document])
                    space.candidates[count] = -credit << 32 | document
                    count += 1
    sort_keys(space.candidates[start:count])
    return count
