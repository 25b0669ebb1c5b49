"""The changes that a write transaction can make."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tachiomdb.engine import gate, limits
from tachiomdb.engine.caches import Caches
from tachiomdb.engine.indexing import Job, index_rows
from tachiomdb.engine.parts.codecs import Codec, codec_of
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.sealing import Sealer
from tachiomdb.engine.search.selection import Scope, rows_of
from tachiomdb.engine.snapshot import Committed, Snapshot
from tachiomdb.engine.word_indexing import index_words
from tachiomdb.errors import DataError, DroppedError, IntegrityError, ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage import catalogue, records
from tachiomdb.storage.copies import copy_address, drop_copies, read_value, write_value
from tachiomdb.storage.fields import Entries, entries_of
from tachiomdb.storage.manifest import Head, LexiconInfo, Manifest, Replacement, write_model
from tachiomdb.storage.parts import PartWriter
from tachiomdb.storage.records import Record
from tachiomdb.storage.transaction import Transaction
from tachiomdb.types import Id, ModelInfo

_PARALLEL_TOKENS = 50_000


class Prepared(NamedTuple):
    """A checked document as the bytes to store, made before any lock is taken."""

    id: Id
    tokens: int
    characters: int
    dimension: int
    record: bytes
    copy: bytes
    entries: Entries
    codec: Codec


def prepare(
    record: Record, vectors: np.ndarray, token_ids: np.ndarray | None, codec: Codec
) -> Prepared:
    """vectors is contiguous float32 [tokens, dim]; token_ids is int [tokens]."""
    copy = codec.tail_copy(vectors, token_ids)
    (tokens, dimension), entries = vectors.shape, entries_of(record.metadata)
    sizes = tokens, len(record.text or ""), dimension
    return Prepared(record.id, *sizes, record.encode(), copy, entries, codec)


def check_dimension(document_id: Id, own: int, dimension: int) -> None:
    if dimension not in (0, own):
        raise DataError(
            f"document {document_id!r} has dimension {own}, but the database has {dimension}"
        )


class Writer(Snapshot):
    """Each change refuses bad input before it writes anything."""

    __slots__ = ("_unwritten",)

    def __init__(self, txn: Transaction, caches: Caches, began: dict[bytes, Committed]) -> None:
        super().__init__(txn, caches, began)
        self._unwritten: dict[int, bytes] = {}  # by row, the copies that go straight to a slab

    def apart_copies(self, rows: np.ndarray) -> np.ndarray:
        values = (self._unwritten.get(row) or read_value(self.txn, row) for row in rows.tolist())
        return np.array(list(map(copy_address, values)))

    def apply(self, work: Callable[["Writer"], Result]) -> Result:
        """Run `work`, and store its changes to the heads."""
        result = work(self)
        for writer in (self, *self._named.values()):
            if writer._head is not None:
                writer.defer_uncounted_texts()
                writer._head.write(writer.txn)
        return result

    def insert(self, documents: Sequence[Prepared], replace: bool, in_bulk: bool = False) -> None:
        """`in_bulk`, they are not indexed yet, since a re-clustering may follow."""
        head, ids = self.head, set()
        if documents and not (head.is_chosen and documents[0].codec is codec_of(head)):
            raise DroppedError("the collection's creation was rolled back: connect to it again")
        for document in documents:
            check_dimension(
                document.id, document.dimension, head.dimension or documents[0].dimension
            )
            if not replace and (document.id in ids or self.contains(document.id)):
                raise IntegrityError(f"document {document.id!r} exists already; upsert replaces it")
            ids.add(document.id)
        # The file never shrinks, so many tail copies, which are large, must never be written.
        tokens = head.unsealed_tokens + sum(document.tokens for document in documents)
        most = limits.PACK_VALUES // (16 if in_bulk and head.tokens >= limits.TRAIN_TOKENS else 1)
        pack = bool(documents) and tokens * documents[0].dimension >= most
        self.defer_uncounted_texts()
        for document in documents:
            if replace:
                self.delete(Scope([document.id]))
            records.add_row(self.txn, head.next_row, document.id, document.record, document.entries)
            if pack:
                self._unwritten[head.next_row] = document.copy
            else:
                write_value(self.txn, head.next_row, document.copy)
            head.dimension = document.dimension
            head.next_row += 1
            head.documents += 1
            head.tokens += document.tokens
            head.churn += document.tokens
            head.unsealed_tokens += document.tokens
            head.unsealed_characters += document.characters
            head.has_had_text |= document.characters > 0
            if not head.unsealed_characters:
                head.texts_from = head.next_row
        if pack:
            self._seal(indexed=not in_bulk or head.copies_dropped)
        if head.unsealed_characters >= limits.PACK_CHARACTERS and not in_bulk:
            self._seal_texts()
        elif head.unsealed_characters and in_bulk:
            self._defer_texts()

    def delete(self, scope: Scope) -> int:
        head, before = self.head, self.head.documents
        if scope.where is None and scope.ids is not None:  # without reading the whole bitmap
            rows = (records.find_row(self.txn, document_id) for document_id in scope.ids)
        else:
            rows = rows_of(self, scope).tolist()
        for row in rows:
            if row is not None:
                record = records.read_record(self.txn, row)
                records.remove_row(self.txn, row, record)
                head.documents -= 1
                head.tokens -= record.tokens
                head.churn += record.tokens
                head.unsealed_tokens -= record.tokens if row >= head.seal_from else 0
        return before - head.documents

    def clear(self) -> None:
        """Rows and parts are numbered on, since other processes cache them by their numbers."""
        self.delete(Scope())
        old = self.head
        drop_copies(self.txn, 0, old.next_row)
        Manifest().write(self.txn)
        self._head = new = Head(old.stored_as, next_part=old.next_part, language=old.language)
        new.next_row = new.seal_from = new.texts_from = old.next_row

    def _row_of(self, document_id: Id) -> int:
        row = records.find_row(self.txn, document_id)
        if row is None:
            raise IntegrityError(f"document {document_id!r} does not exist")
        return row

    def update(self, document_id: Id, metadata: dict[str, Any] | None) -> None:
        record = records.read_record(self.txn, row := self._row_of(document_id))
        records.replace_metadata(self.txn, row, record, metadata)
        if record.texts() != record._replace(metadata=metadata).texts():
            self.head.names_stamp = secrets.randbits(63)  # a count would repeat after a rollback
            if row < self.head.texts_from:
                self.manifest().awaiting_words(row, row + 1).write(self.txn)

    def rename(self, document_id: Id, new_id: Id) -> None:
        row = self._row_of(document_id)
        if records.find_row(self.txn, new_id) not in (None, row):
            raise IntegrityError(f"document {new_id!r} exists already")
        records.replace_id(self.txn, row, new_id)

    def record_model(self, model: ModelInfo, replacing: ModelInfo | None) -> None:
        """Record a model, unless another connection has changed the record since `replacing`."""
        if self.model() != replacing:
            return
        if model.dimension and self.head.dimension not in (0, model.dimension):
            named = f"the model {model.name!r}" if model.name else "the model"
            raise ProgrammingError(
                f"{named} has dimension {model.dimension}, "
                f"but the database has {self.head.dimension}"
            )
        write_model(self.txn, model)

    def publish(self, new: Replacement) -> None:
        """Put slabs and their segment in place of whatever held their rows."""
        self.manifest().replacing(new).write(self.txn)
        drop_copies(self.txn, new.first_row, new.end_row)

    def publish_lexicon(self, new: LexiconInfo) -> None:
        self.manifest().with_lexicon(new).write(self.txn)

    def _new_part(self) -> PartWriter:
        return PartWriter(self.head.take_part(), self.txn.put)

    def _seal_texts(self) -> None:
        head, live = self.head, self.live()
        while head.texts_from < head.next_row:
            span, read = (head.texts_from, head.next_row), lambda work: work(self.txn)
            new = index_words(read, live, span, head.language, self._new_part, Workers())
            self.publish_lexicon(new)
            head.texts_from = new.end_row
        head.unsealed_characters = 0

    def _defer_texts(self) -> None:
        """Leave the tail's words to maintenance."""
        head = self.head
        self.manifest().awaiting_words(head.texts_from, head.next_row).write(self.txn)
        head.texts_from, head.unsealed_characters = head.next_row, 0

    def defer_uncounted_texts(self) -> None:
        """Format 1 had no lexicons, so all of its texts are left to maintenance."""
        if self.head.has_uncounted_texts:
            self._defer_texts()

    def _rebuild(self, first_row: int, end_row: int, generation: Generation | None) -> None:
        head = self.head
        threads = available_cores() if head.unsealed_tokens > _PARALLEL_TOKENS else 1
        job = Job(
            lambda work: work(self),
            Sealer(codec_of(head), generation),
            self._new_part,
            Workers(threads, on_start=gate.helping()),
        )
        while first_row < end_row:
            self.publish(new := index_rows(job, first_row, end_row))
            first_row = new.end_row

    def _seal(self, indexed: bool) -> None:
        newest = self.manifest().generations[-1:] if indexed else ()
        generation = self.open_part(Generation, newest[0].part).whole(self.txn) if newest else None
        self._rebuild(self.head.seal_from, self.head.next_row, generation)
        self.head.mark_sealed()
        self._unwritten.clear()

    def seal_long_tails(self) -> list[bytes]:
        """Index their words, and their vectors onto the existing centroids.

        Returns the collections that it has used.
        """
        used = [prefix for prefix in self._began or () if catalogue.exists(self.txn, prefix)]
        for writer in map(self.within, used):
            if writer.head.unsealed_tokens >= limits.SEAL_TOKENS and writer.manifest().generations:
                writer._seal(indexed=True)
            # Every search for keywords reads the tail's rows, also those without text.
            head = writer.head
            rows = head.next_row - head.texts_from
            unsealed = head.unsealed_characters + limits.ROW_CHARACTERS * rows
            if head.unsealed_characters and unsealed >= limits.SEAL_CHARACTERS:
                writer._seal_texts()
        return used

    def drop_index(self) -> None:
        """For a collection that has become small. Its copies are first made to need no codes."""
        if segments := self.manifest().segments:
            self._rebuild(0, max(segments[-1].end_row, self.manifest().slabs[-1].end_row), None)
        self.manifest()._replace(generations=()).write(self.txn)
