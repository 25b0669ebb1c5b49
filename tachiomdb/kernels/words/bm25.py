"""BM25: the top rows, or the scores of given ones.

Documents are scored a window at a time. Once the top is full, the weakest terms together can no
longer lift a document into it. Their lists, which are the longest, are then only looked into for
documents that the other terms have brought near.
"""

from typing import Any

import numpy as np

from tachiomdb.kernels.arrays import F64_1D, I64_1D, I64_2D, I64_3D, U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LOW_HALF
from tachiomdb.kernels.simd.lanes import above, int64, load, lowest_bit, splat, store
from tachiomdb.kernels.simd.memory import in_one_chunk, natural, record_address, view
from tachiomdb.kernels.simd.ranking import descending_key, last_at_most, sort_keys
from tachiomdb.kernels.word_layout import (
    DOCUMENT_SHIFT,
    END,
    FIRST,
    LEXICONS,
    SCORE_UNIT,
    WINDOW,
    Leaders,
    Weighted,
)
from tachiomdb.kernels.words.lists import count_of, holds, paged_of, posting_at, seek

# The rows of `Leaders.terms`: the terms by falling weight, the most that a term and those after it
# can add, and how far each one's list has been read.
_ORDER, _REST, _AT = range(3)
# Weak terms may add up to this share of the lowest top score. With more, too many come near.
_WEAK_SHARE = 0.3


@inline
def _earned(query: Weighted, weight: float, count: int, words: int) -> int:
    return int64(weight * count / (count + query.damping + query.per_word * words)) + 1


@inline
def _words_in(lexicon: Any, document: int) -> int:
    return int64(view(lexicon.lengths, lexicon.documents, np.uint32)[natural(document)])


@inline
def _gain(lexicon: Any, query: Weighted, weight: float, posting: int, at: int) -> int:
    words = _words_in(lexicon, posting >> DOCUMENT_SHIFT)
    return _earned(query, weight, count_of(lexicon, posting, at), words)


@loop
def _look_up(
    lexicon: Any, query: Weighted, term: int, document: int, at: int, end: int
) -> tuple[int, int]:
    """A term's gain for a document, and where its list has then been read to."""
    postings = paged_of(lexicon.postings)
    at = seek(postings, at, end, document)
    if not holds(postings, at, end, document):
        return int64(0), at
    return _gain(lexicon, query, query.weights[term], posting_at(postings, at), at), at


@loop
def _add_gains(
    lexicon: Any, query: Weighted, term: int, span: Any, start: int, least: int, scores: np.ndarray
) -> int:
    """To scores int64 [WINDOW] from `start`, of postings span = (at, end). Returns the new at.

    A score that is not above `least` is out of the running, and stays as it is.
    """
    postings, (at, end), weight = paged_of(lexicon.postings), span, query.weights[term]
    while at < end:
        run = view(record_address(postings, at), in_one_chunk(postings, at, end), np.uint32)
        for i in range(len(run)):
            posting = int64(run[i])
            place = (posting >> DOCUMENT_SHIFT) - start
            if place >= WINDOW:
                return at + i
            if scores[natural(place)] > least:
                scores[natural(place)] += _gain(lexicon, query, weight, posting, at + i)
        at += len(run)
    return at


@inline
def _is_worse(top: np.ndarray, at: int, score: int, row: int) -> bool:
    return top[at, 0] < score or (top[at, 0] == score and top[at, 1] > row)


@loop
def _replace_worst(top: np.ndarray, score: int, row: int) -> None:
    """In a heap top int64 [k, 2], which has the worst first."""
    at = 0
    while 2 * at + 1 < len(top):
        child = 2 * at + 1
        child += child + 1 < len(top) and _is_worse(top, child + 1, top[child, 0], top[child, 1])
        if not _is_worse(top, child, score, row):
            break
        top[at, 0], top[at, 1], at = top[child, 0], top[child, 1], child
    top[at, 0], top[at, 1] = score, row


@loop
def _finish_window(
    lexicon: Any,
    query: Weighted,
    lists: np.ndarray,
    strong: int,
    start: int,
    allowed: np.ndarray,
    space: Leaders,
) -> None:
    """Add the weak terms where they could matter, and clear it. allowed is a bitmap uint32 [*]."""
    top = space.top
    order, rest, read = space.terms[_ORDER], space.terms[_REST], space.terms[_AT]
    for place in range(0, min(WINDOW, lexicon.documents - start), LANES):
        first, marked = start + place, above(load(space.scores, place), top[0, 0] - rest[strong])
        marked &= allowed[natural((lexicon.first_row + first) // LANES)]
        while marked:
            document, marked = first + lowest_bit(marked), marked & marked - 1
            score, rank = space.scores[natural(document - start)], strong
            while rank < len(lists) and score + rest[rank] > top[0, 0]:
                term = order[rank]
                gain, read[rank] = _look_up(
                    lexicon, query, term, document, read[rank], lists[term, END]
                )
                score, rank = score + gain, rank + 1
            if score > top[0, 0]:
                _replace_worst(top, score, lexicon.first_row + document)
        store(space.scores, place, splat(0, np.int64))


@loop
def _search(
    lexicon: Any, query: Weighted, lists: np.ndarray, allowed: np.ndarray, space: Leaders
) -> None:
    """One lexicon, whose lists are int64 [terms, 4]."""
    order, rest, read = space.terms[_ORDER], space.terms[_REST], space.terms[_AT]
    postings, strong = paged_of(lexicon.postings), len(lists)
    for rank in range(len(lists)):
        read[rank] = lists[order[rank], FIRST]
    while True:
        while strong and rest[strong - 1] <= _WEAK_SHARE * space.top[0, 0]:
            strong -= 1
        start = lexicon.documents
        for rank in range(strong):
            if read[rank] < lists[order[rank], END]:
                start = min(start, posting_at(postings, read[rank]) >> DOCUMENT_SHIFT)
        if start == lexicon.documents:
            return
        start &= -LANES
        for rank in range(strong):
            span, least = (read[rank], lists[order[rank], END]), space.top[0, 0] - rest[rank]
            read[rank] = _add_gains(lexicon, query, order[rank], span, start, least, space.scores)
        _finish_window(lexicon, query, lists, strong, start, allowed, space)


@loop
def top_rows(lexicons: LEXICONS, query: Weighted, allowed: U8_1D, space: Leaders) -> None:
    """Fill space.top from a bitmap of rows, best first. What is left over keeps a score of zero."""
    order, rest, terms = space.terms[_ORDER], space.terms[_REST], len(query.weights)
    for term in range(terms):
        order[term] = descending_key(query.weights[term], term)
    sort_keys(order[:terms])
    for rank in range(terms - 1, -1, -1):
        order[rank] &= LOW_HALF
        rest[rank] = rest[rank + 1] + int64(query.weights[order[rank]]) + 1
    words, top = view(int64(allowed.ctypes.data), len(allowed) // 4, np.uint32), space.top
    for number in range(len(lexicons)):
        _search(lexicons[number], query, query.lists[number], words, space)
    for last in range(len(top) - 1, 0, -1):
        score, row = top[last, 0], top[last, 1]
        top[last, 0], top[last, 1] = top[0, 0], top[0, 1]
        _replace_worst(top[:last], score, row)


@loop
def count_terms(lexicons: LEXICONS, lists: I64_3D, rows: I64_1D, counts: I64_2D) -> None:
    """Fill counts [n, terms + 1] where sorted rows [n] have a term. The last is their length."""
    terms = lists.shape[1]
    for number in range(len(lexicons)):
        lexicon, postings = lexicons[number], paged_of(lexicons[number].postings)
        for term in range(terms):
            at, end = lists[number, term, FIRST], lists[number, term, END]
            for i in range(last_at_most(rows, lexicon.first_row), len(rows)):
                document = rows[i] - lexicon.first_row
                at = seek(postings, at, end, document)
                if at == end:
                    break
                if holds(postings, at, end, document):
                    counts[i, term] = count_of(lexicon, posting_at(postings, at), at)
                    counts[i, terms] = _words_in(lexicon, document)


@loop
def score_counts(query: Weighted, counts: I64_2D, scores: F64_1D) -> None:
    """Fill scores [n] from what `count_terms` gave."""
    for i in range(len(counts)):
        score, words = 0, counts[i, len(query.weights)]
        for term in range(len(query.weights)):
            if counts[i, term]:
                score += _earned(query, query.weights[term], counts[i, term], words)
        scores[i] = score * SCORE_UNIT


@loop
def weigh(terms: I64_2D, texts: int, most: float, weights: F64_1D) -> float:
    """Fill weights [n]. terms [2, n] has how often the query has each, and how many texts do.

    A gain approaches `most` times the term's rarity. Returns the sum of the rarities.
    """
    rarities = 0.0
    for term in range(len(weights)):
        rarity = terms[0, term] * np.log((texts + 1) / (terms[1, term] + 0.5))
        weights[term] = rarity * most / SCORE_UNIT if terms[1, term] else 0.0
        rarities += rarity
    return rarities
