"""A slab on disk: the codes and stored copies of a range of rows, in chunks of whole documents."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, starts_of
from tachiomdb.index.coding import Codes
from tachiomdb.index.grid import whole_mean
from tachiomdb.kernels.compiled import copy_spans
from tachiomdb.kernels.layout import LENGTH_BITS, WORD
from tachiomdb.storage.chunking import ChunkPacker
from tachiomdb.storage.manifest import SlabInfo
from tachiomdb.storage.parts import Chunks, PagedChunks, PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction

_CHUNK, _TAGS_AT, _CODES_AT, _TOKENS = range(4)  # the columns of a slab's places
_TOPIC_TOKENS = 8  # shorter documents are sifted so fast that their topics are not worth storing
_LONG_TOKENS = 16  # such documents' codes start on half a cache line, so that no code straddles two


class Sealed(NamedTuple):
    """Documents as a slab stores them."""

    rows: np.ndarray  # int64 [n], ascending
    lengths: np.ndarray  # int64 [n], in tokens
    codes: Codes | None  # None before there is a generation
    copies: list[bytes]
    topics: np.ndarray | None = None  # uint8 [n, subspaces + 1], if there are codes


def _padded(record: bytes, multiple: int) -> bytes:
    return record + bytes(-len(record) % multiple)


class SlabWriter:
    def __init__(
        self, part: PartWriter, mean: np.ndarray, generation: int | None, trained: int
    ) -> None:
        """mean float32 [width] predicts the vectors if there is no generation."""
        self._part, self._mean, self._generation, self._trained = part, mean, generation, trained
        self._codes, self._copies = ChunkPacker(part, "codes"), ChunkPacker(part, "copies")
        self._rows: list[np.ndarray] = []
        self._lengths: list[np.ndarray] = []
        self._side: list[ByteVectors] = []
        self._topics: list[np.ndarray] = []
        self.tokens = 0

    def append(self, sealed: Sealed) -> np.ndarray | None:
        """Returns the tags uint32 [tokens] as stored, with side centroids numbered in this slab."""
        self._rows.append(sealed.rows)
        self._lengths.append(sealed.lengths)
        self.tokens += int(sealed.lengths.sum())
        for copy in sealed.copies:
            self._copies.append(_padded(copy, 8))
        if sealed.codes is None or sealed.topics is None:
            return None
        self._topics.append(sealed.topics)
        first_side = self._trained + sum(map(len, self._side))
        tags, codes, side = sealed.codes.with_side_from(self._trained, first_side)
        self._side.append(side)
        for first, end in pairwise(starts_of(sealed.lengths).tolist()):
            record = _padded(codes[first:end].tobytes(), 4) + tags[first:end].tobytes()
            self._codes.append(_padded(record, 32 if end - first >= _LONG_TOKENS else 4))
        return tags

    def finish(self) -> SlabInfo:
        rows, lengths = np.concatenate(self._rows), np.concatenate(self._lengths)
        places = np.zeros((len(rows), 4), np.int32)
        side = ByteVectors.join(self._side, len(self._mean))
        places[:, _TOKENS] = lengths
        summary: dict[str, Any] = {
            "rows": rows,
            "places": places,
            "copy_places": self._copies.finish(),
        }
        if self._generation is not None:
            places[:, [_CHUNK, _CODES_AT]] = self._codes.finish()
            code_bytes = lengths * (len(self._mean) // WORD)
            places[:, _TAGS_AT] = places[:, _CODES_AT] + -(-code_bytes // 4) * 4
            if self.tokens >= _TOPIC_TOKENS * len(rows):
                summary["topics"] = self._part.write_paged("topics", np.concatenate(self._topics))
        else:
            summary["mean"] = self._mean
        self._part.write_summary(
            summary | {"side": [side.values, side.scales], "side_norm": side.largest_norm()}
        )
        span, sizes = (int(rows[0]), int(rows[-1]) + 1), (len(rows), self.tokens, len(side))
        return SlabInfo(self._part.number, self._generation, *span, *sizes)


class Slab:
    """A chunk is verified when it is first needed, and read in place from then on."""

    def __init__(self, txn: Transaction, number: int) -> None:
        summary = (part := PartReader(number)).read_summary(txn)
        self.rows: np.ndarray = summary["rows"]
        self._places = summary["places"]
        self._copy_places = summary.get("copy_places", np.empty((0, 2), np.int32))
        self._whole_mean = whole_mean(summary["mean"]) if "mean" in summary else None
        chunks = self._places[:, _CHUNK].max() + 1 if self._whole_mean is None else 0
        self.codes = Chunks(part, "codes", chunks)
        self.copies = Chunks(part, "copies", self._copy_places[:, 0].max(initial=-1) + 1)
        self.topics = (
            PagedChunks(part, "topics", summary["topics"]) if "topics" in summary else None
        )
        self.side, self.side_norm = ByteVectors(*summary["side"]), summary["side_norm"]
        self._outsized: np.ndarray | None = None
        self.lengths: np.ndarray = self._places[:, _TOKENS]
        self.longest = int(self.lengths.max())

    def describe(self) -> dict[str, int]:
        """Its own fields of a kernel's SLAB record."""
        return {
            "documents": len(self.rows),
            "rows": self.rows.ctypes.data,
            "places": self._places.ctypes.data,
            "chunks": self.codes.table,
            "chunk_count": len(self.codes),
            "copy_places": self._copy_places.ctypes.data,
            "copy_chunks": self.copies.table,
            "copy_chunk_count": len(self.copies),
            "topics": self.topics.table if self.topics else 0,
            "topics_per_chunk": self.topics.paged.per_chunk if self.topics else 0,
            "whole_mean": 0 if self._whole_mean is None else self._whole_mean.ctypes.data,
        }

    def rows_with_side_over(self, txn: Transaction, norm: float, trained: int) -> np.ndarray:
        """The rows int64 [*] with a side centroid longer than that. Its generation fixes both."""
        if self.side_norm <= norm:
            return self.rows[:0]
        if self._outsized is None:
            long_ones = trained + np.flatnonzero(self.side.squared_norms() > norm**2)
            holds = np.isin(self.tags(txn, slice(None)) >> LENGTH_BITS, long_ones)
            self._outsized = self.rows[np.logical_or.reduceat(holds, starts_of(self.lengths)[:-1])]
        return self._outsized

    def tags(self, txn: Transaction, span: slice) -> np.ndarray:
        """The tags uint32 [tokens] of a span of its documents, live or not."""
        places = self._places[span]
        self.codes.verify(txn, places[:, _CHUNK])
        addresses = self.codes.addresses[places[:, _CHUNK]] + places[:, _TAGS_AT]
        return copied(addresses, 4 * places[:, _TOKENS].astype(np.int64)).view(np.uint32)


def copied(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The sizes int64 [n] bytes at addresses int64 [n], one after another, as uint8 [*]."""
    out = np.empty(sizes.sum(), np.uint8)
    copy_spans(np.ascontiguousarray(addresses), np.ascontiguousarray(sizes), out)
    return out
