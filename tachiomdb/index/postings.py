"""Inverted lists from centroids to the documents that hold them.

A pair is centroid << DOCUMENT_BITS | document.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tachiomdb.kernels.layout import DOCUMENT_BITS

_BUCKETS_AT_ONCE = 4096


@dataclass(frozen=True)
class Postings:
    """2**shift centroids share a bucket, so a small segment is small however many there are."""

    values: np.ndarray  # uint16 or uint32 [pairs]: the centroid's low `shift` bits, the document
    buckets: np.ndarray  # uint32 [buckets + 1], starts in `values`
    shift: int
    document_bits: int = DOCUMENT_BITS

    def pairs(self) -> Iterator[np.ndarray]:
        """All pairs in the order stored, a part int64 [*] at a time."""
        for first in range(0, len(self.buckets) - 1, _BUCKETS_AT_ONCE):
            starts = self.buckets[first : first + _BUCKETS_AT_ONCE + 1]
            buckets = first + np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            values = self.values[starts[0] : starts[-1]].astype(np.int64)
            low_bits, documents = np.divmod(values, 1 << self.document_bits)
            yield (buckets << self.shift | low_bits) << DOCUMENT_BITS | documents


def document_pairs(centroids: np.ndarray, lengths: np.ndarray, first: int) -> np.ndarray:
    """The distinct pairs int64 [*] of documents numbered from `first`.

    centroids int64 [tokens] belong to consecutive documents of lengths int64 [documents].
    """
    documents = np.repeat(np.arange(first, first + len(lengths)), lengths)
    pairs = np.sort(centroids << DOCUMENT_BITS | documents)
    return pairs[np.diff(pairs, prepend=-1) != 0]


def invert(pairs: np.ndarray, centroids: int, documents: int) -> Postings:
    """From sorted pairs int64 [*]."""
    shift = min((centroids // len(pairs)).bit_length(), 32 - DOCUMENT_BITS)
    bounds = np.arange((centroids - 1 >> shift) + 2) << shift + DOCUMENT_BITS
    if shift == 0 and documents <= 1 << 16:
        values = pairs.astype(np.uint16)
    else:
        values = pairs.astype(np.uint32)
        values &= (1 << shift + DOCUMENT_BITS) - 1
    return Postings(values, pairs.searchsorted(bounds).astype(np.uint32), shift)
