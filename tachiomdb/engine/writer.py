"""The changes that a write transaction can make."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tachiomdb.engine import gate, limits
from tachiomdb.engine.indexing import Built, index_rows
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.vectors import make_copy
from tachiomdb.engine.search.selection import Scope, rows_of
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import DataError, IntegrityError, ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage import records
from tachiomdb.storage.copies import drop_copies
from tachiomdb.storage.fields import Entries, entries_of
from tachiomdb.storage.manifest import write_model
from tachiomdb.storage.parts import PartWriter
from tachiomdb.storage.records import Record
from tachiomdb.types import Id, ModelInfo, StoredAs

_PARALLEL_TOKENS = 50_000


class Prepared(NamedTuple):
    """A checked document as the bytes to store, made before any lock is taken."""

    id: Id
    tokens: int
    dimension: int
    record: bytes
    copy: bytes
    entries: Entries


def prepare(
    record: Record, vectors: np.ndarray, token_ids: np.ndarray | None, stored_as: StoredAs
) -> Prepared:
    """vectors is contiguous float32 [tokens, dim]; token_ids is int [tokens]."""
    copy = make_copy(vectors, token_ids, stored_as)
    (tokens, dimension), entries = vectors.shape, entries_of(record.metadata)
    return Prepared(record.id, tokens, dimension, record.encode(), copy.encode(), entries)


def check_dimension(document: Prepared, dimension: int) -> None:
    if dimension not in (0, document.dimension):
        raise DataError(
            f"document {document.id!r} has dimension {document.dimension}, "
            f"but the database has {dimension}"
        )


class Writer(Snapshot):
    """Each change refuses bad input before it writes anything."""

    __slots__ = ()

    def apply(self, work: Callable[["Writer"], Result]) -> Result:
        """Run `work`, and store its changes to the head."""
        result = work(self)
        if self._head is not None:
            self._head.write(self.txn)
        return result

    def insert(self, documents: Sequence[Prepared], replace: bool) -> None:
        head, ids = self.head, set()
        for document in documents:
            check_dimension(document, head.dimension or documents[0].dimension)
            if not replace and (document.id in ids or self.contains(document.id)):
                raise IntegrityError(f"document {document.id!r} exists already; upsert replaces it")
            ids.add(document.id)
        for document in documents:
            if replace:
                self.delete(Scope([document.id]))
            stored = document.record, document.copy, document.entries
            records.add_row(self.txn, head.next_row, document.id, *stored)
            head.dimension = document.dimension
            head.next_row += 1
            head.documents += 1
            head.tokens += document.tokens
            head.churn += document.tokens
            head.unsealed_tokens += document.tokens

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

    def update(self, document_id: Id, metadata: dict[str, Any] | None) -> None:
        row = records.find_row(self.txn, document_id)
        if row is None:
            raise IntegrityError(f"document {document_id!r} does not exist")
        records.replace_metadata(self.txn, row, metadata)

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

    def publish(self, first_row: int, built: Built) -> None:
        """Put a segment in place of whatever indexed its rows."""
        self.manifest().replacing(first_row, *built).write(self.txn)
        if self.head.frozen:
            drop_copies(self.txn, first_row, built.end_row)

    def seal_if_due(self) -> None:
        """Index a long tail onto the existing centroids. Only a commit may follow."""
        head = self.head
        if head.unsealed_tokens < limits.SEAL_TOKENS or not self.manifest().generations:
            return
        threads = available_cores() if head.unsealed_tokens > _PARALLEL_TOKENS else 1
        workers = Workers(threads, on_start=gate.helping())
        first_row = head.seal_from
        newest = self.open_part(Generation, self.manifest().generations[-1].part)
        while first_row < head.next_row:
            part = PartWriter(head.take_part(), self.txn.put)
            built = index_rows(
                lambda work: work(self), first_row, head.next_row, part, workers, newest
            )
            self.publish(first_row, built)
            first_row = built.end_row
        head.mark_sealed()
