"""A lexicon's arrays: for each term, the documents that have it and where."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tachiomdb.kernels.compiled import number_terms, pack_lists, sort_entries
from tachiomdb.kernels.layout import LOW_HALF
from tachiomdb.kernels.word_layout import ALIGNED_ROWS, KEY_BITS, MOST_COUNTED

_TERMS_PER_BUCKET = 8  # at most, on average


class WordLists(NamedTuple):
    """`LEXICON` says what is in each."""

    first_row: int
    documents: np.ndarray  # uint32 [n], ascending: the rows that have text, less the first row
    lengths: np.ndarray  # uint32 [n]
    buckets: np.ndarray
    large_counts: np.ndarray
    terms: np.ndarray
    postings: np.ndarray
    positions: np.ndarray


def _numbered(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Entries uint64 [n] as uint32 [n] with numbers for their keys, and the keys int64 [terms]."""
    numbered, slots = np.empty(len(entries), np.uint32), 1 << (len(entries) // 16 + 64).bit_length()
    while True:
        keys, table = np.empty(slots // 2, np.int64), np.zeros(slots, np.uint32)
        if (terms := number_terms(entries.view(np.int64), table, keys, numbered)) >= 0:
            return numbered, keys[:terms]
        slots *= 4


def list_words(rows: Sequence[int], entries: list[bytes]) -> WordLists:
    """From each row's entries, as `words/vocabulary.py` makes them. It empties that list."""
    first_row, texts = rows[0] - rows[0] % ALIGNED_ROWS, np.empty((len(rows), 3), np.int64)
    texts[:, 0], texts[:, 1] = np.array(rows) - first_row, [len(own) // 8 for own in entries]
    joined, keys = _numbered(np.frombuffer(b"".join(entries), np.uint64))
    entries.clear()
    order = np.argsort(keys)
    counts = np.bincount(joined >> 1, minlength=len(keys))[order]

    terms, places = np.zeros((len(keys) + 1, 2), np.int64), np.empty(len(keys), np.int64)
    terms[:-1, 0], terms[:-1, 1] = keys[order], counts.cumsum()
    places[order] = terms[:-1, 1] - counts
    sort_entries(joined, texts, places, occurrences := np.empty(len(joined), np.int64))

    # One longer than needed, since an empty array cannot be stored.
    postings, positions = np.zeros(len(joined) + 1, np.uint32), np.zeros(4 * len(joined) + 1, "u1")
    large_counts = np.empty(len(joined) // MOST_COUNTED, np.int64)
    large = pack_lists(occurrences, terms, postings, positions, large_counts)

    bits = (len(keys) // _TERMS_PER_BUCKET).bit_length()
    buckets = (terms[:-1, 0] >> KEY_BITS - bits).searchsorted(np.arange((1 << bits) + 1))
    ends = int(terms[-1, 1])
    return WordLists(
        first_row,
        texts[:, 0].astype(np.uint32),
        texts[:, 2].astype(np.uint32),
        buckets.astype(np.uint32),
        large_counts[:large],
        terms,
        postings[: (ends & LOW_HALF) + 1],
        positions[: (ends >> 32) + 1],
    )
