"""Finding a term's list in a lexicon, and reading its postings."""

from typing import Any

import numpy as np

from tachiomdb.kernels.arrays import I64_1D, I64_3D, U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LOW_HALF, Paged
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import (
    ask_for_span,
    in_one_chunk,
    natural,
    prefetch,
    record_address,
    view,
)
from tachiomdb.kernels.simd.ranking import last_at_most
from tachiomdb.kernels.word_layout import (
    DOCUMENT_SHIFT,
    END,
    END_POSITION,
    FIRST,
    FIRST_POSITION,
    FORM_SHIFT,
    KEY_BITS,
    LEXICONS,
    MOST_COUNTED,
)

_STEPS_PER_SEEK = 16  # a seek costs about as much as reading so many postings in a row


@inline
def paged_of(fields: Any) -> Paged:
    """From a LEXICON's five numbers."""
    chunks = view(fields[0], fields[2] // fields[3] + 1, np.int64)
    return Paged(chunks, fields[1], fields[2], fields[3], fields[4])


@inline
def posting_at(postings: Paged, at: int) -> int:
    return int64(view(record_address(postings, at), 1, np.uint32)[0])


@inline
def form_of(posting: int) -> int:
    return posting >> FORM_SHIFT & 3


@loop
def _large_count(lexicon: Any, at: int) -> int:
    table = view(lexicon.large_counts, lexicon.large_count, np.int64)
    return table[last_at_most(table, at << 32 | LOW_HALF)] & LOW_HALF


@inline
def count_of(lexicon: Any, posting: int, at: int) -> int:
    """How often the term is in the document, for the posting at `at`."""
    count = 1 + ((posting & MOST_COUNTED) - 1) * (form_of(posting) > 0)
    return _large_count(lexicon, at) if count == MOST_COUNTED else count


@inline
def seek(postings: Paged, at: int, end: int, document: int) -> int:
    """The first posting from `at` on that is of this document or a later one, or else `end`."""
    wanted, step = document << DOCUMENT_SHIFT, 1
    while at + step <= end and posting_at(postings, at + step - 1) < wanted:
        at, step = at + step, 2 * step
    left = min(step - 1, end - at)
    while left > 0:
        half = left >> 1
        before = posting_at(postings, at + half) < wanted
        at, left = at + before * (left - half), half
    return at


@inline
def holds(postings: Paged, at: int, end: int, document: int) -> bool:
    return at < end and posting_at(postings, at) >> DOCUMENT_SHIFT == document


@inline
def has_row(bitmap: np.ndarray, row: int) -> int:
    """The bit of bitmap uint8 [*]."""
    return bitmap[natural(row >> 3)] >> (row & 7) & 1


@inline
def term_at(terms: Paged, number: int) -> tuple[int, int]:
    """Its key, and where its lists start, as in a LEXICON."""
    both = view(record_address(terms, number), 2, np.int64)
    return both[0], both[1]


@loop
def _find(lexicon: Any, key: int, found: np.ndarray, missing: np.ndarray) -> bool:
    """Fill found int64 [4] with a term's list, and say whether it can be read."""
    terms, postings = paged_of(lexicon.terms), paged_of(lexicon.postings)
    bucket = view(lexicon.buckets + 4 * (key >> KEY_BITS - lexicon.bucket_bits), 2, np.uint32)
    found[FIRST] = found[END] = found[FIRST_POSITION] = found[END_POSITION] = 0
    if not ask_for_span(terms, int64(bucket[0]), int64(bucket[1]) + 1, missing):
        return False
    for number in range(int64(bucket[0]), int64(bucket[1])):
        if term_at(terms, number)[0] == key:
            starts, ends = term_at(terms, number)[1], term_at(terms, number + 1)[1]
            found[FIRST], found[END] = starts & LOW_HALF, ends & LOW_HALF
            found[FIRST_POSITION], found[END_POSITION] = starts >> 32, ends >> 32
            prefetch(record_address(postings, found[FIRST]))
    return ask_for_span(postings, found[FIRST], found[END], missing)


@loop
def _live_postings(lexicon: Any, at: int, end: int, live: np.ndarray) -> int:
    postings, count = paged_of(lexicon.postings), end - at
    if lexicon.dead_count * _STEPS_PER_SEEK <= count:
        for document in view(lexicon.dead, lexicon.dead_count, np.int64):
            at = seek(postings, at, end, document)
            count -= holds(postings, at, end, document)
        return count
    while at < end:
        run = view(record_address(postings, at), in_one_chunk(postings, at, end), np.uint32)
        for i in range(len(run)):
            count -= 1 - has_row(live, lexicon.first_row + (int64(run[i]) >> DOCUMENT_SHIFT))
        at += len(run)
    return count


@loop
def find_lists(
    lexicons: LEXICONS, keys: I64_1D, live: U8_1D, lists: I64_3D, holders: I64_1D, missing: I64_1D
) -> None:
    """Fill lists [lexicons, terms, 4] for keys [terms], and count their live holders [terms]."""
    for term in range(len(keys)):
        holders[term] = 0
        for number in range(len(lexicons)):
            found = lists[number, term]
            if _find(lexicons[number], keys[term], found, missing):
                holders[term] += _live_postings(lexicons[number], found[FIRST], found[END], live)


@loop
def ask_for_positions(lexicons: LEXICONS, lists: I64_3D, missing: I64_1D) -> None:
    """Of lists [lexicons, terms, 4]. See `ask_for`."""
    for number in range(len(lexicons)):
        positions = paged_of(lexicons[number].positions)
        for term in range(lists.shape[1]):
            own = lists[number, term]
            ask_for_span(positions, own[FIRST_POSITION], own[END_POSITION], missing)
