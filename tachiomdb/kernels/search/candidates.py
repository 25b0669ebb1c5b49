"""Handing out the documents that gather has reached, best first.

A document's *topic* is the mean of its residuals. It says much of what its centroids miss, since
all of a text's vectors lean the same way. So those with the most credit are ranked again with it.
"""

import numpy as np

from tachiomdb.kernels.build.pq import subspace_of
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import CODES, LANES, LOW_HALF, WORD, Index, Query
from tachiomdb.kernels.simd.lanes import above, count_bits, int64, load, lowest_bit, total
from tachiomdb.kernels.simd.memory import natural, prefetch, record_address, view
from tachiomdb.kernels.spaces import GatherSpace, Scratch
from tachiomdb.kernels.stored.places import row_of, slab_of, topic_of

MAX_CREDIT = 255 * LANES


@inline
def _reaching(credits: np.ndarray, reached: int, credit: int) -> int:
    count = 0
    for first in range(0, reached, LANES):
        count += count_bits(above(load(credits, first), credit - 1))
    return count


@loop
def credit_floor(space: GatherSpace, reached: int, wanted: int) -> int:
    """The highest credit that at least `wanted` documents have, or zero."""
    low, high = 0, MAX_CREDIT + 1
    while high - low > 1:
        middle = (low + high) // 2
        if _reaching(space.credits, reached, middle) >= wanted:
            low = middle
        else:
            high = middle
    return low


@loop
def take_band(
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
            a, b, c, d = (
                a + total(parts[0]),
                b + total(parts[1]),
                c + total(parts[2]),
                d + total(parts[3]),
            )
        book = view(record_address(index.decoder.codebook, subspace), CODES * WORD, np.float32)
        scores = table[subspace]
        for code in range(CODES):
            at = code * WORD
            scores[code] = a * book[at] + b * book[at + 1] + c * book[at + 2] + d * book[at + 3]


@loop
def add_topics(candidates: np.ndarray, space: GatherSpace) -> None:
    """Raise or lower the credits of candidates int64 [*], which `take_band` has just given."""
    table = space.topic_table
    for i in range(len(candidates)):
        if space.topics[i]:
            topic, even, odd = (
                view(space.topics[i], len(table) + 1, np.uint8),
                np.float32(0),
                np.float32(0),
            )
            for pair in range(len(table) // 2):
                even += table[2 * pair, topic[2 * pair]]
                odd += table[2 * pair + 1, topic[2 * pair + 1]]
            if len(table) % 2:
                even += table[len(table) - 1, topic[len(table) - 1]]
            candidates[i] -= int64((even + odd) * np.float32(topic[len(table)])) << 32
