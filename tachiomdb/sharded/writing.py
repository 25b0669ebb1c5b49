"""Checking documents for all shards at once, and sending each to its own."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

from tachiomdb.encoding import Encoding
from tachiomdb.engine import limits
from tachiomdb.engine.writer import check_dimension
from tachiomdb.errors import DataError, IntegrityError, ShardError
from tachiomdb.sharded.calls import Caller, raise_failures, succeeded
from tachiomdb.types import Document, Id, Progress
from tachiomdb.validation.documents import check_document

_MOST_BATCH_BYTES = 256 << 20


class Writes:
    def __init__(self, caller: Caller, encoding: Encoding, dimension: int | None) -> None:
        self._caller, self._encoding, self._dimension = caller, encoding, dimension
        self._in_doubt: set[Id] = set()  # those of inserts that failed, and may be repeated

    def _send(self, method: str, documents: list[Document], *more: Any) -> None:
        routed = self._caller.route(documents, attrgetter("id"))
        self._caller.write(method, {shard: (own, *more) for shard, own in routed.items()})
        self._dimension = documents[0].vectors.shape[1] if documents else self._dimension

    def _checked(self, documents: Iterable[Document]) -> Iterator[Document]:
        """In plain types. A shard that is still empty would take any dimension."""
        self._caller.check_writable()
        if self._dimension is None:
            each = self._caller.attempt("stats", self._caller.to_all())
            self._dimension = next(
                filter(None, (s.dimension for s in succeeded(each).values())), None
            )
            raise_failures({} if self._dimension else each, committed=[])
        dimension = self._dimension or 0
        for document in self._encoding.documents(documents):
            record, vectors, token_ids = check_document(document)
            check_dimension(record.id, vectors.shape[1], dimension)
            dimension = vectors.shape[1]
            # Copies, since a caller may fill one array again for the next document.
            token_ids = None if token_ids is None else token_ids.copy()
            yield Document(record.id, vectors.copy(), token_ids, record.text, record.metadata)

    def upsert(self, documents: Iterable[Document]) -> None:
        self._send("upsert_many", list(self._checked(documents)))

    def insert(self, documents: Iterable[Document]) -> None:
        checked, ids = list(self._checked(documents)), set[Id]()
        for document in checked:
            if document.id in ids:
                raise IntegrityError(f"document {document.id!r} is given twice")
            ids.add(document.id)
        routed, in_doubt = self._caller.route(ids, lambda own: own), ids <= self._in_doubt
        if len(routed) > 1 and not in_doubt:  # so that a taken id changes no shard
            asked = {shard: (own,) for shard, own in routed.items()}
            raise_failures(self._caller.attempt("refuse_taken", asked), committed=[])
        try:
            self._send("insert", checked, in_doubt)
        except ShardError:
            self._in_doubt |= ids
            raise
        self._in_doubt -= ids

    def _batches(self, documents: Iterable[Document]) -> Iterator[list[Document]]:
        most = min(limits.LOAD_BYTES * len(self._caller.shards), _MOST_BATCH_BYTES)
        batch, size = [], 0
        for document in self._checked(documents):
            batch.append(document)
            size += document.vectors.nbytes + len(document.text or "") + 1024
            if size >= most:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def load(self, documents: Iterable[Document], total: int | None, progress: Progress) -> int:
        """The shards store one batch while the next is read and encoded."""
        stored = 0

        def store(batch: list[Document]) -> None:
            nonlocal stored
            self._send("load", batch)
            stored += len(batch)

        with ThreadPoolExecutor(1, "tachiomdb") as sender:
            sent = sender.submit(lambda: None)
            try:
                for batch in self._batches(documents):
                    sent.result()
                    progress("storing", stored, total)
                    sent = sender.submit(store, batch)
            except DataError as error:
                sent.result()
                raise DataError(
                    f"{error} (load stopped; {stored} documents were stored)"
                ) from error
            sent.result()
        progress("storing", stored, stored)
        return stored
