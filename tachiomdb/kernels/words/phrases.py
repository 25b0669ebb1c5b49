"""Reading positions: to find the documents that have a phrase, and to check a lexicon."""

from typing import Any

import numpy as np

from tachiomdb.kernels.arrays import I64_2D, I64_3D, U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LOW_HALF
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import in_one_chunk, natural, record_address, view
from tachiomdb.kernels.word_layout import (
    DOCUMENT_SHIFT,
    END,
    FIRST,
    FIRST_POSITION,
    LEXICONS,
    MOST_COUNTED,
)
from tachiomdb.kernels.words.lists import (
    count_of,
    form_of,
    has_row,
    holds,
    paged_of,
    posting_at,
    seek,
    term_at,
)

# A word's cursor: its posting, the first one whose positions have not been passed, and their byte.
_AT, _PASSED, _BYTE = range(3)
_MIXERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)  # odd, with their bits well spread


@inline
def _listed_bytes(lexicon: Any, posting: int, at: int) -> int:
    return count_of(lexicon, posting, at) * (1 << form_of(posting) >> 1)


@inline
def _position(lexicon: Any, posting: int, first_byte: int, number: int) -> int:
    width, positions = 1 << form_of(posting) >> 1, paged_of(lexicon.positions)
    position = 0 if width else posting & MOST_COUNTED
    for byte in range(width):
        address = record_address(positions, first_byte + number * width + byte)
        position |= int64(view(address, 1, np.uint8)[0]) << 8 * byte
    return position


@loop
def _reach(lexicon: Any, cursor: np.ndarray, end: int, document: int) -> int:
    """Move a cursor int64 [3] to a document; return how often it has the word."""
    postings, at, byte = paged_of(lexicon.postings), cursor[_PASSED], cursor[_BYTE]
    cursor[_AT] = stop = seek(postings, cursor[_AT], end, document)
    if not holds(postings, stop, end, document):
        return int64(0)
    posting = posting_at(postings, stop)
    while at < stop and form_of(posting):
        run = view(record_address(postings, at), in_one_chunk(postings, at, stop), np.uint32)
        for i in range(len(run)):
            byte += _listed_bytes(lexicon, int64(run[i]), at + i)
        at += len(run)
    cursor[_PASSED], cursor[_BYTE] = at, byte
    return count_of(lexicon, posting, stop)


@loop
def _is_at(lexicon: Any, cursor: np.ndarray, count: int, position: int) -> bool:
    posting = posting_at(paged_of(lexicon.postings), cursor[_AT])
    low, high = int64(0), count
    while high - low > 1:
        middle = (low + high) // 2
        before = _position(lexicon, posting, cursor[_BYTE], middle) <= position
        low, high = (middle, high) if before else (low, middle)
    return _position(lexicon, posting, cursor[_BYTE], low) == position


@loop
def _has_phrase(lexicon: Any, lists: np.ndarray, rarest: int, cursors: np.ndarray) -> bool:
    """Of the document that the rarest word's cursor is at. `mark_phrase` describes the arrays."""
    posting = posting_at(paged_of(lexicon.postings), cursors[rarest, _AT])
    document, mismatch = posting >> DOCUMENT_SHIFT, int64(-1)
    for number in range(_reach(lexicon, cursors[rarest], lists[rarest, END], document)):
        start = _position(lexicon, posting, cursors[rarest, _BYTE], number) - rarest
        # Where the last try failed, this one most likely will, as in a long row of one word.
        word, matched = max(mismatch - start, 0) % len(lists), 0
        while matched < len(lists):
            count = _reach(lexicon, cursors[word], lists[word, END], document)
            if not count:
                return False
            if not _is_at(lexicon, cursors[word], count, start + word):
                break
            word, matched = (word + 1) * (word + 1 < len(lists)), matched + 1
        if matched == len(lists):
            return True
        mismatch = start + word
    return False


@loop
def mark_phrase(
    lexicons: LEXICONS, lists: I64_3D, among: U8_1D, found: U8_1D, cursors: I64_2D
) -> None:
    """Set in a bitmap those rows of another that have a phrase of lists [lexicons, words, 4].

    cursors [words, 3] is working space. The lists' positions must be verified.
    """
    for number in range(len(lexicons)):
        lexicon, own, rarest = lexicons[number], lists[number], int64(0)
        for word in range(len(own)):
            cursors[word, _AT] = cursors[word, _PASSED] = own[word, FIRST]
            cursors[word, _BYTE] = own[word, FIRST_POSITION]
            if own[word, END] - own[word, FIRST] < own[rarest, END] - own[rarest, FIRST]:
                rarest = word
        postings = paged_of(lexicon.postings)
        for at in range(own[rarest, FIRST], own[rarest, END]):
            row = lexicon.first_row + (posting_at(postings, at) >> DOCUMENT_SHIFT)
            cursors[rarest, _AT] = at
            if has_row(among, row) and (
                len(own) == 1 or _has_phrase(lexicon, own, rarest, cursors)
            ):
                found[natural(row >> 3)] |= 1 << (row & 7)


@loop
def digest_words(lexicons: LEXICONS, live: U8_1D) -> int:
    """A sum over every term and position of the live rows, whose chunks must all be verified.

    It is the same however the rows are divided among lexicons.
    """
    digest = int64(0)
    for number in range(len(lexicons)):
        lexicon = lexicons[number]
        terms, postings = paged_of(lexicon.terms), paged_of(lexicon.postings)
        for term in range(terms.length - 1):
            own, following = term_at(terms, term), term_at(terms, term + 1)
            byte = own[1] >> 32
            for at in range(own[1] & LOW_HALF, following[1] & LOW_HALF):
                posting = posting_at(postings, at)
                row = lexicon.first_row + (posting >> DOCUMENT_SHIFT)
                for i in range(count_of(lexicon, posting, at) * has_row(live, row)):
                    mixed = (own[0] ^ row) * _MIXERS[0] ^ _position(lexicon, posting, byte, i)
                    digest += (mixed ^ mixed >> 29) * _MIXERS[1] >> 31
                byte += _listed_bytes(lexicon, posting, at)
    return digest
