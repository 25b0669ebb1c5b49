"""Writing one collection afresh into a draft: its live rows under new numbers, and a new index."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from tachiomdb.engine import limits
from tachiomdb.engine.indexing import Job, index_rows
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.maintenance.sample import train_on
from tachiomdb.engine.offline.copying import walk_values
from tachiomdb.engine.parts.codecs import codec_of
from tachiomdb.engine.parts.generation import Generation, write_generation
from tachiomdb.engine.sealing import Sealer
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.engine.word_indexing import index_words
from tachiomdb.errors import ProgrammingError
from tachiomdb.index.byte_vectors import padded_width
from tachiomdb.index.sampling import sample_size
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.layout import WORD
from tachiomdb.storage import copies, liveness, records
from tachiomdb.storage.contents import Selection
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.fields import BLOCK_ROWS
from tachiomdb.storage.manifest import GenerationInfo, LexiconInfo, Manifest, SegmentInfo, SlabInfo
from tachiomdb.storage.parts import PartWriter
from tachiomdb.storage.transaction import Transaction

Conversion = Literal["compact", "none"] | None


class Rewrite:
    """What compaction will do to a collection. It raises at once if it cannot."""

    def __init__(
        self, read: Read, recluster: bool, vectors: Conversion, language: str | None
    ) -> None:
        self._read = read
        self.old, self._manifest, live = read(lambda s: (s.head, s.manifest(), s.live()))
        self._rows = liveness.rows_in(live, 0, self.old.next_row)
        self.head = head = replace(self.old, next_row=len(self._rows))
        head.language = language or head.language
        if recluster:
            policy.check_trainable(head)
        if vectors == "compact":
            if head.copies_dropped:
                raise ProgrammingError("cannot convert: the stored copy of the vectors was dropped")
            head.stored_as = "compact"
        due, newest = policy.training_is_due(head, self._manifest), self._manifest.generations[-1:]
        self._kept = None if recluster or due or not newest else newest[0]
        dropping = vectors == "none" and head.tokens > 0
        self.retrains = (
            not self._kept
            and not head.copies_dropped
            and head.tokens >= (1 if recluster or dropping else limits.TRAIN_TOKENS)
        )
        head.copies_dropped |= dropping

    def sample_bytes(self) -> int:
        width = padded_width(self.head.dimension)
        return width * sample_size(self.head.tokens, width) if self.retrains else 0

    def change_in_bytes(self, page_size: int) -> int:
        """About how much larger the collection becomes."""
        old, slabs, width = self.old, self._manifest.slabs, padded_width(self.old.dimension)
        per_code = width // WORD + 6  # bytes: the codes, a tag of 4, and about 2 of postings
        before = sum(slab.tokens * per_code for slab in slabs if slab.generation is not None)
        before += sum(
            codec_of(old).sealed_bytes(s.documents, s.tokens, width) for s in slabs if s.has_copies
        )
        if not old.copies_dropped:  # copies that are values of their own waste part of a page each
            apart = max(old.tokens - sum(slab.tokens for slab in slabs if slab.has_copies), 0)
            size = apart * (width * (1 if old.stored_as == "int8" else 2) + 6)  # a scale, an id
            documents = apart * old.documents // max(old.tokens, 1)
            before += size + min(size, documents * page_size // 2) // 2
        after = codec_of(self.head).sealed_bytes(old.documents, old.tokens, width)
        return after + old.tokens * per_code * bool(self._kept or self.retrains) - before

    def _copy_documents(self, txn: Transaction, workers: Workers) -> None:
        selection = Selection(frozenset([self._kept.part] if self._kept else []), rows=False)
        for key, value in walk_values(self._read, selection, workers):
            txn.put(key, records.renumbered(key, value, self._rows))
        liveness.write_first_rows(txn, len(self._rows))
        for first in range(0, len(self._rows), BLOCK_ROWS):
            rows = self._rows[first : first + BLOCK_ROWS].tolist()
            self._read(partial(_copy_block, rows, txn, first))
            workers.report("copying documents", first + len(rows), len(self._rows))

    def _generation(self, txn: Transaction, folder: str, workers: Workers) -> GenerationInfo | None:
        head = self.head
        if self._kept:
            return self._kept._replace(end_row=int(self._rows.searchsorted(self._kept.end_row)))
        if not self.retrains or (trained := train_on(self._read, folder, workers)) is None:
            return None
        centroids = len(trained.clustering.centroids)
        info = GenerationInfo(head.take_part(), centroids, head.tokens, head.churn, head.next_row)
        write_generation(PartWriter(info.part, txn.put), trained)
        head.trainings += 1
        return info

    def _lexicons(
        self, txn: Transaction, new_part: Callable[[], PartWriter], workers: Workers
    ) -> Iterator[LexiconInfo]:
        """From the records that have been copied."""
        head, live = self.head, liveness.read_bitmap(txn, self.head.next_row)
        may_have_text = self._manifest.lexicons or self.old.texts_from < self.old.next_row
        head.texts_from, head.unsealed_characters = 0 if may_have_text else head.next_row, 0
        while head.texts_from < head.next_row:
            span = head.texts_from, head.next_row
            new = index_words(lambda work: work(txn), live, span, head.language, new_part, workers)
            head.texts_from = new.end_row
            if new.part is not None:
                yield new

    def write(self, draft: Draft, txn: Transaction, folder: str, workers: Workers) -> None:
        """`txn` is the draft's, within this collection."""
        head, rows = self.head, self._rows
        self._copy_documents(txn, workers)
        info = self._generation(txn, folder, workers)
        draft.txn.flush()
        sealer = Sealer(codec_of(head), Generation(txn, info.part).whole(txn) if info else None)
        new_part = lambda: PartWriter(head.take_part(), txn.put)  # noqa: E731
        job = Job(self._read, sealer, new_part, workers, renumber=rows.searchsorted)
        # Without an index there is nothing to seal the tail for, so it stays as precise as it is.
        end_row = (
            self.old.next_row if info else max((s.end_row for s in self._manifest.slabs), default=0)
        )
        first_row, segments, slabs = 0, list[SegmentInfo](), list[SlabInfo]()
        while first_row < end_row:
            _, first_row, segment, built = index_rows(job, first_row, end_row)
            segments += [segment] if segment else []
            slabs += built
        head.seal_from = int(rows.searchsorted(end_row))
        head.unsealed_tokens = head.tokens - sum(slab.tokens for slab in slabs)
        for new_row, row in enumerate(rows[head.seal_from :].tolist(), head.seal_from):
            copies.write_value(txn, new_row, self._read(partial(_tail_copy, row)))
        lexicons = tuple(self._lexicons(txn, new_part, workers))
        Manifest((info,) if info else (), tuple(segments), tuple(slabs), lexicons).write(txn)
        head.write(txn)


def _copy_block(rows: list[int], target: Transaction, first_row: int, snapshot: Snapshot) -> None:
    records.copy_block(snapshot.txn, rows, target, first_row)


def _tail_copy(row: int, snapshot: Snapshot) -> bytes:
    return bytes(copies.read_value(snapshot.txn, row))
