"""A segment on disk: inverted lists, a side table, and chunks of whole documents' codes.

A chunk is its tokens' PQ codes uint8 [tokens, subspaces], then their tags uint32 [tokens].
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tachiomdb.errors import OperationalError
from tachiomdb.index import postings
from tachiomdb.index.byte_vectors import ByteVectors, starts_of
from tachiomdb.index.coding import MAX_CENTROIDS, Codes, largest_norm
from tachiomdb.kernels.layout import WORD
from tachiomdb.storage import parts
from tachiomdb.storage.parts import PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction

_CHUNK, _TAGS_AT, _CODES_AT, _TOKENS = range(4)
_CHUNK_COST = 128  # about the bytes of its key and address, so that small chunks do not win


class CodedRows(NamedTuple):
    rows: np.ndarray  # int64 [n], ascending
    lengths: np.ndarray  # int64 [n], in tokens
    codes: Codes


class SegmentWriter:
    def __init__(self, part: PartWriter, trained: int, width: int) -> None:
        self._part, self._trained, self._width = part, trained, width
        self.documents = self.tokens = self.side_centroids = 0
        self._rows: list[np.ndarray] = []
        self._pairs: list[np.ndarray] = []
        self._side: list[ByteVectors] = []
        self._places: list[np.ndarray] = []
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []  # documents of the next chunk
        self._waiting_bytes = 0

    def append(self, coded: CodedRows) -> None:
        codes = coded.codes.with_side_from(self._trained, self._trained + self.side_centroids)
        self._rows.append(coded.rows)
        self._side.append(codes.side)
        self._pairs.append(postings.document_pairs(codes.tags, coded.lengths, self.documents))
        self.documents += len(coded.rows)
        self.tokens += len(codes.tags)
        self.side_centroids += len(codes.side)
        if self._trained + self.side_centroids > MAX_CENTROIDS:
            raise OperationalError(f"the index would need more than {MAX_CENTROIDS} centroids")
        starts = starts_of(coded.lengths).tolist()
        for first, end in pairwise(starts):
            tags, pq_codes = codes.tags[first:end], codes.codes[first:end]
            self._waiting.append((tags, pq_codes))
            self._waiting_bytes += tags.nbytes + pq_codes.nbytes
            while self._waiting_bytes > parts.CHUNK_BYTES:
                self._write_chunk(self._fullest_cut())

    def _fullest_cut(self) -> int:
        """How many of the waiting documents make the chunk that fills its pages best."""
        sizes = np.cumsum([tags.nbytes + codes.nbytes for tags, codes in self._waiting])
        sizes = sizes[: max(1, np.count_nonzero(sizes <= parts.CHUNK_BYTES))]
        return int(np.argmax(sizes / (parts.disk_bytes(sizes) + _CHUNK_COST))) + 1

    def _write_chunk(self, count: int) -> None:
        tags, codes = zip(*self._waiting[:count], strict=True)
        lengths = np.array([len(document) for document in tags])
        starts, subspaces = starts_of(lengths), self._width // WORD
        tags_at = -(-int(starts[-1]) * subspaces // 4) * 4
        places = np.empty((len(lengths), 4), np.int32)
        places[:, _CHUNK], places[:, _TOKENS] = len(self._places), lengths
        places[:, _TAGS_AT] = tags_at + 4 * starts[:-1]
        places[:, _CODES_AT] = subspaces * starts[:-1]
        data = b"".join(codes).ljust(tags_at, b"\0") + b"".join(tags)
        self._part.write_chunk("codes", len(self._places), data)
        self._places.append(places)
        del self._waiting[:count]
        self._waiting_bytes -= int(starts[-1]) * (4 + subspaces)

    def finish(self) -> None:
        if self._waiting:
            self._write_chunk(len(self._waiting))
        lists = postings.invert(np.concatenate(self._pairs), self._trained + self.side_centroids)
        side = ByteVectors.join(self._side, self._width)
        self._part.write_summary(
            {
                "postings": self._part.write_paged("postings", lists.values),
                "buckets": lists.buckets,
                "bucket_shift": lists.shift,
                "rows": np.concatenate(self._rows),
                "places": np.concatenate(self._places),
                "side": [side.values, side.scales],
                "side_norm": largest_norm(side),
            }
        )


class Segment:
    """Inverted lists and codes are read in place; a chunk of codes once a search first needs it."""

    def __init__(self, txn: Transaction, number: int) -> None:
        self._part = PartReader(number)
        summary = self._part.read_summary(txn)
        self._postings = self._part.read_paged(txn, "postings", summary["postings"])
        self._buckets, self._bucket_shift = summary["buckets"], summary["bucket_shift"]
        self._places = summary["places"]
        self._chunks = np.zeros(self._places[-1, _CHUNK] + 1, np.int64)
        self.rows: np.ndarray = summary["rows"]
        self.side = ByteVectors(*summary["side"])
        self.side_norm: float = summary["side_norm"]
        self.lengths: np.ndarray = self._places[:, _TOKENS]
        self.tokens, self.longest = int(self.lengths.sum()), int(self.lengths.max())

    def lists(self, txn: Transaction) -> postings.Postings:
        """A copy of the inverted lists."""
        values = self._part.copy_paged(txn, "postings", self._postings, np.uint32)
        return postings.Postings(values, self._buckets, self._bucket_shift)

    def describe(self, first_document: int, first_side: int) -> tuple[int, ...]:
        """The fields of a kernel's SEGMENT record."""
        return (
            first_document,
            len(self.rows),
            self.rows.ctypes.data,
            self._places.ctypes.data,
            self._chunks.ctypes.data,
            len(self._chunks),
            self._buckets.ctypes.data,
            len(self._buckets) - 1,
            self._bucket_shift,
            self._postings.addresses.ctypes.data,
            self._postings.length,
            self._postings.shift,
            first_side,
            len(self.side),
        )

    def resolve(self, txn: Transaction, documents: np.ndarray) -> None:
        """Verify the chunks of documents int64 [*] and give kernels their addresses."""
        chunks = self._places[documents, _CHUNK]
        for chunk in set(chunks[self._chunks[chunks] == 0].tolist()):
            self._chunks[chunk] = self._part.chunk_address(txn, "codes", chunk)

    def read_codes(self, txn: Transaction, rows: np.ndarray, most_tokens: int) -> CodedRows:
        """Copy out the codes of the first of rows int64 [*]: at least one, and about that many."""
        places = self._places[np.searchsorted(self.rows, rows[:most_tokens])]
        places = places[: np.searchsorted(places[:, _TOKENS].cumsum(), most_tokens) + 1]
        numbers = set(places[:, _CHUNK].tolist())
        chunks = {number: self._part.read_chunk(txn, "codes", number) for number in numbers}
        subspaces, tags, codes = self.side.values.shape[1] // WORD, [], []
        for chunk, tags_at, codes_at, tokens in places.tolist():
            tags.append(chunks[chunk][tags_at : tags_at + 4 * tokens])
            codes.append(chunks[chunk][codes_at : codes_at + subspaces * tokens])
        copied = Codes(
            np.frombuffer(b"".join(tags), np.uint32),
            np.frombuffer(b"".join(codes), np.uint8).reshape(-1, subspaces),
            self.side,
        )
        return CodedRows(rows[: len(places)], places[:, _TOKENS].astype(np.int64), copied)
