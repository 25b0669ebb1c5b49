"""The one operation that builds slabs and segments: index a range of rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.pieces import Piece, pieces_of
from tachiomdb.engine.parts.segment import Inverter
from tachiomdb.engine.parts.slab import Sealed, Slab, SlabWriter
from tachiomdb.engine.reading import read_batch
from tachiomdb.engine.sealing import Sealer
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.index.workers import Workers
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Replacement, SegmentInfo, SlabInfo
from tachiomdb.storage.parts import PartWriter
from tachiomdb.storage.transaction import Transaction

_TAG_DOCUMENTS = 1024  # whose tags are read at once


class Job(NamedTuple):
    read: Read
    sealer: Sealer
    new_part: Callable[[], PartWriter]
    workers: Workers
    # Keep the slabs that need no change, and stop after writing about one new slab. The caller can
    # then free the old one before the next is written, and so the file does not double.
    stepwise: bool = False
    renumber: Callable[[np.ndarray], np.ndarray] = np.asarray  # from rows int64 [*] to the new ones


def slab_tokens(tokens: int) -> int:
    """How large a slab is made in a collection of that size."""
    fewest, most = limits.SLAB_TOKENS
    return min(max(tokens // limits.SLABS, fewest), most)


def invert_slab(txn: Transaction, slab: Slab, inverter: Inverter) -> None:
    for first in range(0, len(slab.rows), _TAG_DOCUMENTS):
        span = slice(first, first + _TAG_DOCUMENTS)
        inverter.append(slab.tags(txn, span), slab.lengths[span])


class _Feed:
    """What goes into one segment, in order: slabs to keep, and the work of sealing other rows."""

    def __init__(self, job: Job, first_row: int, end_row: int, snapshot: Snapshot) -> None:
        self._job, self.end_row, self._live = job, end_row, snapshot.live()
        self._pieces = pieces_of(snapshot.manifest().slabs, self._live, first_row, end_row)
        self.slab_tokens = slab_tokens(snapshot.head.tokens)
        self._budget = self.slab_tokens if job.stepwise else np.inf
        self.done = len(liveness.rows_in(self._live, 0, first_row))
        self.total = self.done + sum(piece.documents for piece in self._pieces)
        self.documents, self.tokens = 0, 0.0

    def _is_small(self, at: int) -> bool:
        return 0 <= at < len(self._pieces) and self._pieces[at].tokens < self.slab_tokens / 4

    def _can_keep(self, at: int) -> bool:
        piece, generation = self._pieces[at], self._job.sealer.generation
        if not self._job.stepwise or piece.info is None or generation is None:
            return False
        current = piece.info.generation == generation.part.number and piece.info.has_copies
        joins_a_neighbour = self._is_small(at) and (
            self._is_small(at - 1) or self._is_small(at + 1)
        )
        return current and piece.dead_share <= limits.DEAD_SHARE / 2 and not joins_a_neighbour

    def _has_room(self, documents: int, tokens: float) -> bool:
        return self.documents == 0 or (
            self.documents + documents <= limits.SEGMENT_DOCUMENTS
            and self.tokens + tokens <= limits.SEGMENT_TOKENS
        )

    def _read(
        self, rows: np.ndarray, snapshot: Snapshot
    ) -> tuple[Callable[[], Sealed] | None, int]:
        """The work of sealing the next batch, if any of it is live, and the rows dealt with."""
        room = rows[: limits.SEGMENT_DOCUMENTS - self.documents]
        most_tokens = min(limits.SEGMENT_TOKENS - self.tokens, self.slab_tokens)
        batch, consumed = read_batch(snapshot, room, most_tokens)
        self.documents += len(batch.rows)
        self.tokens += batch.tokens
        self._budget -= batch.tokens
        work = self._job.sealer.read(snapshot.txn, batch) if len(batch.rows) else None
        return work, consumed

    def _sealing(self, piece: Piece[SlabInfo]) -> Iterator[Callable[[], Sealed]]:
        """It sets `end_row` if it stops short. A slab of the usual size is not left half done."""
        rows = liveness.rows_in(self._live, piece.first_row, piece.end_row)
        may_cut = not piece.info or piece.tokens > 4 * self.slab_tokens
        while len(rows):
            untouched = len(rows) == piece.documents
            if (self._budget <= 0 and (untouched or may_cut)) or not self._has_room(1, 1):
                self.end_row = piece.first_row if untouched else int(rows[0])
                return
            work, consumed = self._job.read(partial(self._read, rows))
            rows = rows[consumed:]
            if work:
                yield work

    def __iter__(self) -> Iterator[Callable[[], Sealed] | SlabInfo]:
        for at, piece in enumerate(self._pieces):
            if piece.first_row >= self.end_row:
                return
            if piece.info is None or not self._can_keep(at):
                yield from self._sealing(piece)
            elif self._has_room(piece.documents, piece.tokens):
                self.documents += piece.documents
                self.tokens += piece.tokens
                yield piece.info
            else:
                self.end_row = piece.first_row


class _Output:
    def __init__(self, job: Job) -> None:
        self._job, generation = job, job.sealer.generation
        self.generation = generation.part.number if generation else None
        self._trained = generation.trained.vectors.length if generation else 0
        self.inverter, self.slabs = Inverter(self._trained), list[SlabInfo]()
        self.writer: SlabWriter | None = None

    def append(self, sealed: Sealed) -> None:
        job = self._job
        if self.writer is None:
            self.writer = SlabWriter(
                job.new_part(), job.sealer.mean(), self.generation, self._trained
            )
        tags = self.writer.append(sealed._replace(rows=job.renumber(sealed.rows)))
        if tags is not None:
            self.inverter.append(tags, sealed.lengths)

    def keep(self, info: SlabInfo) -> None:
        self.end_slab()
        self._job.read(lambda s: invert_slab(s.txn, s.open_part(Slab, info.part), self.inverter))
        self._add(info)

    def end_slab(self) -> None:
        if self.writer is not None:
            self._add(self.writer.finish())
            self.writer = None

    def _add(self, info: SlabInfo) -> None:
        self.slabs.append(info)
        self.inverter.end_slab(info)


def index_rows(job: Job, first_row: int, end_row: int) -> Replacement:
    """Put the live rows of a range into slabs and, if there is a generation, one segment.

    It stops short if the segment is full. What it returns is in the old rows' numbers, apart from
    the ranges of the new slabs and segment.
    """
    feed, output = job.read(partial(_Feed, job, first_row, end_row)), _Output(job)
    done = feed.done
    for item in job.workers.map(lambda given: given() if callable(given) else given, feed):
        if isinstance(item, SlabInfo):
            output.keep(item)
            continue
        if output.writer and output.writer.tokens >= feed.slab_tokens and not job.stepwise:
            output.end_slab()
        output.append(item)
        job.workers.report("indexing", done := done + len(item.rows), feed.total)
    output.end_slab()
    segment = None
    if output.slabs and output.generation is not None:
        output.inverter.write(part := job.new_part())
        first, end = job.renumber(np.array([first_row, feed.end_row])).tolist()
        sizes = feed.documents, round(feed.tokens), output.inverter.side_centroids
        segment = SegmentInfo(part.number, output.generation, first, end, *sizes)
    return Replacement(first_row, feed.end_row, segment, tuple(output.slabs))
