"""A segment on disk: the inverted lists of some consecutive slabs.

It numbers their documents, and their side centroids, one slab after another.
"""

import numpy as np

from tachiomdb.errors import OperationalError
from tachiomdb.index import postings
from tachiomdb.index.coding import MAX_CENTROIDS
from tachiomdb.kernels.layout import DOCUMENT_BITS, LENGTH_BITS
from tachiomdb.storage.manifest import SlabInfo
from tachiomdb.storage.parts import PagedChunks, PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction


class Inverter:
    """Collects the tags of one slab after another, and makes their inverted lists."""

    def __init__(self, trained: int, documents: int = 0, side_centroids: int = 0) -> None:
        self._trained, self._documents, self.side_centroids = trained, documents, side_centroids
        self._pairs: list[np.ndarray] = []

    def append(self, tags: np.ndarray, lengths: np.ndarray) -> None:
        """The tags uint32 [tokens] of the slab's next documents, of lengths int [documents]."""
        assert self._documents + len(lengths) <= 1 << DOCUMENT_BITS
        centroids = (tags >> LENGTH_BITS).astype(np.int64)
        if self.side_centroids:
            centroids[centroids >= self._trained] += self.side_centroids
        self._pairs.append(postings.document_pairs(centroids, lengths, self._documents))
        self._documents += len(lengths)

    def end_slab(self, info: SlabInfo) -> None:
        self.side_centroids += info.side_centroids
        if self._trained + self.side_centroids > MAX_CENTROIDS:
            raise OperationalError(f"the index would need more than {MAX_CENTROIDS} centroids")

    def take_pairs(self) -> np.ndarray:
        """The sorted pairs int64 [*], as `postings.py` makes them. It gives them only once."""
        pairs = np.empty(end := sum(map(len, self._pairs)), np.int64)
        while self._pairs:  # freeing each part as it is copied, which halves the memory needed
            part = self._pairs.pop()
            pairs[end - len(part) : end] = part
            end -= len(part)
        pairs.sort()
        return pairs

    def write(self, part: PartWriter) -> None:
        centroids = self._trained + self.side_centroids
        lists = postings.invert(self.take_pairs(), centroids, self._documents)
        stored = part.write_paged("postings", lists.values)
        part.write_summary(
            {
                "postings": stored,
                "buckets": lists.buckets,
                "bucket_shift": lists.shift,
                "document_bits": lists.document_bits,
            }
        )


class Segment:
    """The lists are read in place, and verified as searches first need them."""

    def __init__(self, txn: Transaction, number: int) -> None:
        summary = (part := PartReader(number)).read_summary(txn)
        self.chunks = PagedChunks(part, "postings", summary["postings"])
        self._buckets, self._bucket_shift = summary["buckets"], summary["bucket_shift"]
        self._document_bits = summary.get("document_bits", 16)  # format 1 did not say

    def lists(self, txn: Transaction) -> postings.Postings:
        """A copy of the inverted lists."""
        kind = np.uint16 if self.chunks.paged.stride == 2 else np.uint32
        values = self.chunks.copy(txn, kind)
        return postings.Postings(values, self._buckets, self._bucket_shift, self._document_bits)

    def describe(self) -> dict[str, int]:
        """Its own fields of a kernel's SEGMENT record."""
        paged = self.chunks.paged
        return {
            "buckets": self._buckets.ctypes.data,
            "bucket_count": len(self._buckets) - 1,
            "bucket_shift": self._bucket_shift,
            "document_bits": self._document_bits,
            "postings": self.chunks.table,
            "posting_count": paged.length,
            "postings_per_chunk": paged.per_chunk,
            "postings_reciprocal": paged.reciprocal,
            "posting_bytes": paged.stride,
        }
