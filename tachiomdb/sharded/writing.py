"""Checking documents for all shards at once, and sending each to its own."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

from tachiomdb.encoding import Encoding
from tachiomdb.engine import limits
from tachiomdb.engine.writer import check_dimension
from tachiomdb.errors import DataError, IntegrityError, ShardError
from tachiomdb.sharded.calls import Caller, raise_failures, succeeded
from tachiomdb.types import Document, Documents, Id, Progress, silent
from tachiomdb.validation.documents import check_document

_MOST_BATCH_BYTES = 256 << 20


class Writes:
    def __init__(self, caller: Caller, encoding: Encoding, dimension: int | None) -> None:
        self._caller, self._encoding, self._dimension = caller, encoding, dimension
        self._in_doubt: set[Id] = set()  # those of inserts that failed, and may be repeated

    def _find_dimension(self, own: int) -> int:
        """What any shard has recorded since this connection opened, or else `own`."""
        caller = self._caller
        answers = caller.attempt("settings", caller.to_all(), silent, skips_absent=True)
        for settings in succeeded(answers).values():
            if settings.dimension:
                return settings.dimension
        # An empty shard would take any dimension, so shard 0 decides between racing writers.
        outcome = caller.attempt("settle", {0: (own,)}, silent)
        raise_failures(outcome, committed=[])
        return outcome[0]

    def _send(self, method: str, documents: list[Document], *more: Any) -> None:
        if documents:  # `_checked` has seen to it that all have one dimension
            own = documents[0].vectors.shape[1]
            self._dimension = self._dimension or self._find_dimension(own)
            check_dimension(documents[0].id, own, self._dimension)
        routed = self._caller.route(documents, attrgetter("id"))
        self._caller.write(method, {shard: (own, *more) for shard, own in routed.items()})

    def _checked(self, documents: Documents) -> Iterator[Document]:
        """The documents, encoded if need be, and made of NumPy arrays and plain types."""
        self._caller.check_writable()
        dimension = self._dimension or 0
        for document in self._encoding.documents(documents):
            record, vectors, token_ids = check_document(document)
            check_dimension(record.id, vectors.shape[1], dimension)
            dimension = vectors.shape[1]
            # Copies, since a caller may fill one array again for the next document.
            token_ids = None if token_ids is None else token_ids.copy()
            yield Document(record.id, vectors.copy(), token_ids, record.text, record.metadata)

    def upsert(self, documents: Documents) -> None:
        self._send("upsert", list(self._checked(documents)))

    def insert(self, documents: Documents) -> None:
        checked, ids = list(self._checked(documents)), set[Id]()
        for document in checked:
            if document.id in ids:
                raise IntegrityError(f"document {document.id!r} is given twice")
            ids.add(document.id)
        in_doubt = ids <= self._in_doubt
        # First, so that a taken id changes no shard, and is not mistaken for an earlier attempt's.
        if not in_doubt:
            outcomes = self._caller.attempt("refuse_taken", self._caller.to_owners(ids))
            raise_failures(outcomes, committed=[])
        try:
            self._send("insert", checked, in_doubt)
        except ShardError:
            self._in_doubt |= ids
            raise
        self._in_doubt -= ids

    def _batches(self, documents: Documents) -> Iterator[list[Document]]:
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

    def load(self, documents: Documents, total: int | None, progress: Progress) -> int:
        """The shards store one batch while the next is read and encoded."""
        stored = 0

        def store(batch: list[Document]) -> None:
            nonlocal stored
            self._send("load", batch)
            stored += len(batch)

        with ThreadPoolExecutor(1, "tachiomdb") as sender:
            sent = sender.submit(lambda: None)  # so that the first batch has one to wait for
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
