"""The one operation that builds segments: index a range of rows under the newest generation."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.pieces import Piece, pieces_of
from tachiomdb.engine.parts.segment import CodedRows, Segment, SegmentWriter
from tachiomdb.engine.parts.vectors import Batch, read_batch, to_floats, to_tokens
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.index.workers import BATCH_VALUES, Workers
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import SegmentInfo
from tachiomdb.storage.parts import PartWriter


class Built(NamedTuple):
    end_row: int  # short of the end asked for if the segment filled up
    segment: SegmentInfo | None  # None if no row was live


class _Feed:
    """The live rows of a range, in batches, as far as one segment holds them."""

    def __init__(
        self, read: Read, snapshot: Snapshot, first_row: int, end_row: int, under: Generation | None
    ) -> None:
        manifest, self._live = snapshot.manifest(), snapshot.live()
        self._read, self.end_row = read, end_row
        self._pieces = pieces_of(manifest, self._live, first_row, end_row)
        self.generation = under or snapshot.open_part(Generation, manifest.generations[-1].part)
        self.coder = under and under.coder  # for what must be encoded
        self.expected = min(sum(p.documents for p in self._pieces), limits.SEGMENT_DOCUMENTS)
        self._documents = self._tokens = 0

    def _has_room(self, documents: int, tokens: float) -> bool:
        return self._documents == 0 or (
            self._documents + documents <= limits.SEGMENT_DOCUMENTS
            and self._tokens + tokens <= limits.SEGMENT_TOKENS
        )

    def _next_batch(
        self, piece: Piece, rows: np.ndarray, snapshot: Snapshot
    ) -> tuple[CodedRows | Batch, int]:
        if piece.segment and piece.segment.generation == self.generation.part.number:
            segment = snapshot.open_part(Segment, piece.segment.part)
            most = 4 * BATCH_VALUES // len(self.generation.coder.mean)
            coded = segment.read_codes(snapshot.txn, rows, most)
            self._documents += len(coded.rows)
            self._tokens += len(coded.codes.tags)
            return coded, len(coded.rows)
        if self.coder is None:  # a copy, since encoding goes on while the map may move
            self.coder = Generation(snapshot.txn, self.generation.part.number, True).coder
        if piece.segment:
            batch = read_batch(snapshot.txn, rows)
        else:
            room = rows[: limits.SEGMENT_DOCUMENTS - self._documents]
            batch = read_batch(snapshot.txn, room, limits.SEGMENT_TOKENS - self._tokens)
        self._documents += len(batch.rows)
        self._tokens += sum(len(copy.scales) for copy in batch.copies)
        return batch, batch.consumed

    def __iter__(self) -> Iterator[CodedRows | Batch]:
        for piece in self._pieces:
            # An old segment is replaced whole or not at all; unindexed rows can be cut anywhere.
            if piece.segment and not self._has_room(piece.documents, piece.tokens):
                self.end_row = piece.first_row
                return
            rows = liveness.rows_in(self._live, piece.first_row, piece.end_row)
            while len(rows):
                if not piece.segment and not self._has_room(1, 1):
                    self.end_row = int(rows[0])
                    return
                batch, consumed = self._read(partial(self._next_batch, piece, rows))
                rows = rows[consumed:]
                if len(batch.rows):
                    yield batch


def index_rows(
    read: Read,
    first_row: int,
    end_row: int,
    part: PartWriter,
    workers: Workers,
    generation: Generation | None = None,
) -> Built:
    """Write a segment, copying the codes that the generation has and encoding the rest.

    The generation is the newest. A caller whose map cannot move meanwhile passes it, and so saves
    a copy of the centroids.
    """
    feed = read(lambda snapshot: _Feed(read, snapshot, first_row, end_row, generation))
    coder = feed.generation.coder

    def code(batch: CodedRows | Batch) -> CodedRows:
        if isinstance(batch, CodedRows):
            return batch
        lengths = np.array([len(copy.scales) for copy in batch.copies])
        assert feed.coder is not None
        codes = feed.coder.encode(to_floats(batch.copies), to_tokens(batch.copies))
        return CodedRows(batch.rows, lengths, codes)

    writer = SegmentWriter(part, coder.centroids.vectors.length, len(coder.mean))
    for coded in workers.map(code, feed):
        writer.append(coded)
        workers.report("indexing", writer.documents, feed.expected)
    if not writer.documents:
        return Built(feed.end_row, None)
    writer.finish()
    sizes = (writer.documents, writer.tokens, writer.side_centroids)
    info = SegmentInfo(part.number, feed.generation.part.number, first_row, feed.end_row, *sizes)
    return Built(feed.end_row, info)
