"""Inverted lists from centroids to the documents that hold them."""

from dataclasses import dataclass

import numpy as np

from tachiomdb.index.byte_vectors import starts_of
from tachiomdb.kernels.layout import DOCUMENT_BITS


@dataclass(frozen=True)
class Postings:
    """2**shift centroids share a bucket, so a small segment is small however many there are."""

    values: np.ndarray  # uint32 or uint16 [pairs]: the centroid's low `shift` bits << 16 | document
    buckets: np.ndarray  # uint32 [buckets + 1], starts in `values`
    shift: int

    def pairs(self) -> np.ndarray:
        """centroid << 16 | document, int64 [pairs], in the order stored."""
        buckets = np.repeat(np.arange(len(self.buckets) - 1), self.buckets[1:] - self.buckets[:-1])
        return buckets << self.shift + DOCUMENT_BITS | self.values


def document_pairs(centroids: np.ndarray, lengths: np.ndarray, first: int) -> np.ndarray:
    """The distinct centroid << 16 | document int64 [*] of documents numbered from `first`.

    centroids int64 [tokens] belong to consecutive documents of lengths int64 [documents].
    """
    documents = np.repeat(np.arange(first, first + len(lengths)), lengths)
    pairs = np.sort(centroids << DOCUMENT_BITS | documents)
    return pairs[np.diff(pairs, prepend=-1) != 0]


def invert(pairs: np.ndarray, centroids: int) -> Postings:
    """From pairs int64 [*] made by `document_pairs`, which are sorted in place."""
    pairs.sort()
    shift = min((centroids // (2 * len(pairs))).bit_length(), 32 - DOCUMENT_BITS)
    sizes = np.bincount(pairs >> shift + DOCUMENT_BITS, minlength=(centroids - 1 >> shift) + 1)
    values = pairs & (1 << shift + DOCUMENT_BITS) - 1
    return Postings(
        values.astype(np.uint32 if shift else np.uint16), starts_of(sizes).astype(np.uint32), shift
    )
