"""Handing out the documents that gather has reached, best first.

A document's *topic* is the mean of its residuals. It says much of what its centroids miss, since
all of a text's vectors lean the same way. So those with the most credit are ranked again with it.
"""

from typing import NamedTuple

import numpy as np

from tachiomdb.kernels.build.pq import subspace_of, sum_at_codes
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import CODES, LANES, LOW_HALF, WORD, Dials, Index, Query
from tachiomdb.kernels.simd.lanes import above, count_bits, int64, load, lowest_bit, total
from tachiomdb.kernels.simd.memory import natural, prefetch, record_address, view
from tachiomdb.kernels.simd.ranking import heapify, pop_lowest
from tachiomdb.kernels.spaces import BATCH, GatherSpace, Scratch
from tachiomdb.kernels.stored.places import ask_for_codes, row_of, slab_of, topic_of

_CEILING = 255 * LANES + 1  # above any credit


class Queue(NamedTuple):
    """How far the handing out has come. The documents are in scratch.shortlist."""

    handed: int  # are among the candidates
    waiting: int  # have been ranked, and are in a heap
    ceiling: int  # those with this credit or more have been looked at
    wanted: int  # about how many that should be after the next band


@inline
def _reaching(credits: np.ndarray, reached: int, credit: int) -> int:
    count = 0
    for first in range(0, reached, LANES):
        count += count_bits(above(load(credits, first), credit - 1))
    return count


@loop
def _credit_floor(space: GatherSpace, reached: int, wanted: int) -> int:
    """The highest credit that at least `wanted` documents have, or zero."""
    low, high = 0, _CEILING
    while high - low > 1:
        middle = (low + high) // 2
        if _reaching(space.credits, reached, middle) >= wanted:
            low = middle
        else:
            high = middle
    return low


@loop
def _take_band(
    index: Index,
    allowed: np.ndarray,
    band: tuple[int, int],
    reached: int,
    out: np.ndarray,
    scratch: Scratch,
) -> int:
    """Put in out int64 [*] the documents whose credit is in a range; return how many.

    allowed is a bitmap uint8 [rows / 8]. Each is a candidate: -credit << 32 | document number.
    Their topics' addresses go to scratch.gather.topics.
    """
    (floor, ceiling), found, kept = band, 0, 0
    space, subspaces = scratch.gather, index.decoder.codebook.length
    for first in range(0, reached, LANES):
        credits = load(space.credits, first)
        chosen = above(credits, floor - 1) & ~above(credits, ceiling - 1)
        while chosen:
            at, chosen = natural(first + lowest_bit(chosen)), chosen & chosen - 1
            out[natural(found)] = -int64(space.credits[at]) << 32 | int64(space.reached[at])
            found += 1
    for i in range(found):
        out[natural(kept)] = candidate = out[i]
        document = candidate & LOW_HALF
        slab = slab_of(index.slabs, document)
        if not 0 <= document - slab.first_document < slab.documents:
            continue  # its slab has been replaced, but its segment still lists it
        row = row_of(slab, document)
        if row >= slab.first_row and int64(allowed[row >> 3]) >> (row & 7) & 1:
            space.topics[natural(kept)] = topic = topic_of(
                slab, document, subspaces, scratch.missing
            )
            prefetch(topic)
            prefetch(topic + subspaces)
            kept += 1
    return int64(kept)


@loop
def fill_topic_table(index: Index, query: Query, unit: float, scratch: Scratch) -> None:
    table = scratch.gather.topic_table
    factor = index.decoder.length_step * unit * scratch.probes.credit_per_unit[0]
    for subspace in range(len(table)):
        a = b = c = d = np.float32(0)
        for block in range(len(query.columns)):
            parts = subspace_of(query.columns[block], subspace, factor)
            a += total(parts[0])
            b += total(parts[1])
            c += total(parts[2])
            d += total(parts[3])
        book = view(record_address(index.decoder.codebook, subspace), CODES * WORD, np.float32)
        scores = table[subspace]
        for code in range(CODES):
            at = code * WORD
            scores[code] = a * book[at] + b * book[at + 1] + c * book[at + 2] + d * book[at + 3]


@loop
def _add_topics(candidates: np.ndarray, space: GatherSpace) -> None:
    """Raise or lower the credits of candidates int64 [*], which `_take_band` has just given."""
    table = space.topic_table
    for i in range(len(candidates)):
        if space.topics[i]:
            topic = view(space.topics[i], len(table) + 1, np.uint8)
            score = sum_at_codes(table, topic) * np.float32(topic[len(table)])
            candidates[i] -= int64(score) << 32


@loop
def is_skewed(
    index: Index, allowed: np.ndarray, reached: int, dials: Dials, scratch: Scratch
) -> bool:
    """Whether the filter, a bitmap uint8 [rows / 8], shuns the documents of the most credit."""
    band = _credit_floor(scratch.gather, reached, dials.skew_sample), int64(_CEILING)
    if band[0] == 0:
        return False
    passed = _take_band(index, allowed, band, reached, scratch.shortlist.waiting, scratch)
    return passed < dials.skew_least


@loop
def _ask_for_candidates(index: Index, candidates: np.ndarray, missing: np.ndarray) -> None:
    for i in range(len(candidates)):
        slab = slab_of(index.slabs, candidates[i] & LOW_HALF)
        prefetch(slab.places + 16 * ((candidates[i] & LOW_HALF) - slab.first_document))
    for i in range(len(candidates)):
        document = candidates[i] & LOW_HALF
        ask_for_codes(slab_of(index.slabs, document), document, missing)


@inline
def new_queue(dials: Dials) -> Queue:
    return Queue(int64(0), int64(0), int64(_CEILING), dials.first_band)


@loop
def hand_out(
    index: Index, allowed: np.ndarray, reached: int, dials: Dials, queue: Queue, scratch: Scratch
) -> Queue:
    """Add a good many candidates at once, since their codes may have to come from the disk."""
    handed, waiting, ceiling, wanted = queue
    candidates, heap = scratch.shortlist.candidates, scratch.shortlist.waiting
    goal = min(max(handed + handed // 2, dials.fewest + 2 * BATCH), dials.most)
    while ceiling > 0 and handed + waiting < goal * dials.band:
        floor = _credit_floor(scratch.gather, reached, wanted)
        added = _take_band(index, allowed, (floor, ceiling), reached, heap[waiting:], scratch)
        _add_topics(heap[waiting : waiting + added], scratch.gather)
        waiting, ceiling, wanted = waiting + added, floor, 2 * wanted
        heapify(heap[:waiting])
    while handed < goal and waiting:
        candidates[handed] = pop_lowest(heap[:waiting])
        handed, waiting = handed + 1, waiting - 1
    if not scratch.missing[0]:
        _ask_for_candidates(index, candidates[queue.handed : handed], scratch.missing)
    return Queue(handed, waiting, ceiling, wanted)
