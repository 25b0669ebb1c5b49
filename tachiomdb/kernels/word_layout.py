"""What the kernels of keyword search are handed."""

from typing import Annotated, NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import F64_1D, I64_1D, I64_2D, I64_3D

# A posting is a uint32: document << 12 | form << 10 | count. In form 0 the term is there once, and
# the count is its position. Otherwise its positions are listed apart, in 1, 2 or 4 bytes each.
DOCUMENT_SHIFT, FORM_SHIFT = 12, 10
MOST_COUNTED = (1 << FORM_SHIFT) - 1  # from this count on, the true one is in a table
ALIGNED_ROWS = 32  # the row of a lexicon's document 0 is a multiple, so that bitmaps line up
LEXICON_ROWS = (1 << 32 - DOCUMENT_SHIFT) - ALIGNED_ROWS  # at most
KEY_BITS = 63
WINDOW = 4096  # documents that are scored at once, so that their scores stay in the first cache
SCORE_UNIT = 2.0**-36  # scores are whole numbers of this, whose sum is the same in any order

# A lexicon's arrays, by address. Those of five numbers are the table and fields of a `Paged`.
LEXICON = np.dtype(
    [
        ("first_row", np.int64),  # of document 0
        ("documents", np.int64),  # one more than the highest document
        ("lengths", np.int64),  # -> uint32 [documents], in words
        ("buckets", np.int64),  # -> uint32 [2 ** bucket_bits + 1], by a key's top bits its terms
        ("bucket_bits", np.int64),
        ("terms", np.int64, 5),  # int64 [terms + 1, 2]: key, first position << 32 | first posting
        ("postings", np.int64, 5),  # uint32 [*]
        ("positions", np.int64, 5),  # uint8 [*]
        ("large_counts", np.int64),  # -> int64 [large_count], posting << 32 | its count
        ("large_count", np.int64),
        ("dead", np.int64),  # -> int64 [dead_count], its documents that are no longer live
        ("dead_count", np.int64),
    ]
)
LEXICONS = Annotated[np.ndarray, LEXICON, 1]
FIRST, END, FIRST_POSITION, END_POSITION = range(4)  # of a term's list in one lexicon


class Weighted(NamedTuple):
    """A query's terms, as BM25 scores them."""

    lists: I64_3D  # [lexicons, terms, 4]
    weights: F64_1D  # [terms], the most that each can add, in SCORE_UNITs
    damping: float  # a count c in a document of n words earns c / (c + damping + n * per_word)
    per_word: float


class Leaders(NamedTuple):
    """The top rows, and the space for finding them. All of it starts as zeros."""

    top: I64_2D  # [k, 2]: a score and a row
    terms: I64_2D  # [3, terms + 1]
    scores: I64_1D  # [WINDOW]
