"""One shard's side of the calls: an ordinary file, with a connection for each client."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tachiomdb.connecting import connect
from tachiomdb.connection import Connection
from tachiomdb.encoders.sketches import distances
from tachiomdb.engine.search import pipeline
from tachiomdb.engine.search.keyword import Statistics
from tachiomdb.engine.search.shares import Share, share_of
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import BusyError, Error, IntegrityError, OperationalError, ProgrammingError
from tachiomdb.sharded.calls import Call, Client
from tachiomdb.storage import liveness
from tachiomdb.types import Document, Id, Match, ModelInfo, Stats, StoredAs, Where

_WRITES = ("upsert_many", "update", "delete", "insert", "load")
_LONG_WORK = ("maintain", "recluster", "check")
_STORED_ERROR = 0.5  # of a vector's length: more than even a dropped copy leaves it off


def _is_stored_as(stored: Document, given: Document) -> bool:
    alike = stored[3:] == given[3:] and stored.vectors.shape == given.vectors.shape
    return alike and distances(given.vectors, stored.vectors).mean() <= _STORED_ERROR


class Shard:
    """Threads may serve calls at once. A call that it has no method for goes to the connection."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connections: dict[str, Connection] = {}
        self._writing = threading.Lock()
        self._progress: dict[str, tuple[str, int, int | None]] = {}

    @property
    def is_unused(self) -> bool:
        return not self._connections

    def progress_of(self, client: Client) -> tuple[str, int, int | None] | None:
        return self._progress.get(client.name)

    def serve(self, call: Call, deadline: float, is_repeat: bool) -> Any:
        """The result, or the `Error`. The caller gives up at `deadline`, by `time.time`.

        `is_repeat` says that the call may have been served already, without an answer.
        """
        client, method, arguments = call
        try:
            if method == "close":
                return self._close(client, *arguments)
            if not os.path.isfile(self._path):
                raise OperationalError(f"its file {self._path!r} is missing")
            if method == "open":
                return self._open(client, *arguments)
            con = self._connections.get(client.name) or self._reopen(client)
            if method in _WRITES:
                return self._write(con, call, deadline, is_repeat)
            if method in _LONG_WORK:
                return self._with_progress(client, getattr(con, method), arguments)
            own = getattr(self, f"_{method}", None)
            return own(con, *arguments) if own else getattr(con, method)(*arguments)
        except Error as error:
            return error

    # Clients

    def _connect(self, client: Client, **options: Any) -> Connection:
        settings: dict[str, Any] = dict(zip(client._fields[1:], client[1:], strict=True))
        con = connect(self._path, **settings, **options)
        if (first := self._connections.setdefault(client.name, con)) is not con:
            con.close()
        return first

    def _open(
        self,
        client: Client,
        vectors: StoredAs | None,
        language: str | None,
        model: ModelInfo | None,
    ) -> tuple[Stats, ModelInfo | None]:
        """Agree on the collection, which is made if need be. Returns its statistics and model."""
        con = self._connect(client, vectors=vectors, language=language, model=model)
        return con.stats(), con.model_info()

    def _reopen(self, client: Client) -> Connection:
        with connect(self._path, readonly=True, timeout=client.timeout) as con:
            if client.collection not in (None, *con.collections()):
                raise ProgrammingError("the collection was dropped")
        return self._connect(client)

    def _close(self, client: Client, wait: bool) -> None:
        if (con := self._connections.get(client.name)) is not None:
            con.close(wait)
            self._connections.pop(client.name, None)

    def _with_progress(self, client: Client, work: Any, arguments: tuple[Any, ...]) -> None:
        try:
            work(*arguments, progress=lambda *state: self._progress.update({client.name: state}))
        finally:
            self._progress.pop(client.name, None)

    # Writing

    def _write(self, con: Connection, call: Call, deadline: float, is_repeat: bool) -> Any:
        """One at a time, and none late: it could undo a newer write, which was acknowledged."""
        _, method, arguments = call
        with self._writing:
            if time.time() > deadline:
                raise BusyError("the write could not begin in time, or the clocks disagree")
            if method == "insert":
                documents, in_doubt = arguments
                return con.insert_many(self._new(con, documents, in_doubt or is_repeat))
            if method == "load":
                return con.load(*arguments, index=False)
            if method == "update":
                return con.update(arguments[0], metadata=arguments[1])
            if method == "delete":
                return con.delete(arguments[0], where=arguments[1])
            return con.upsert_many(*arguments)

    def _new(self, con: Connection, documents: list[Document], in_doubt: bool) -> list[Document]:
        """Without those that an earlier attempt has inserted, if there may have been one."""
        if not in_doubt:
            return documents
        stored = ((con.get(given.id), given) for given in documents)
        return [given for own, given in stored if own is None or not _is_stored_as(own, given)]

    def _refuse_taken(self, con: Connection, ids: list[Id]) -> None:
        for document_id in filter(con.__contains__, ids):
            raise IntegrityError(f"document {document_id!r} exists already; upsert replaces it")

    def _backup(self, con: Connection, folder: str, overwrite: bool) -> None:
        folder = os.path.expanduser(folder)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise OperationalError(f"cannot create {folder!r}: {error.strerror}") from error
        con.backup(os.path.join(folder, os.path.basename(self._path)), overwrite=overwrite)

    def _drop(self, con: Connection, name: str) -> bool:
        """Whether it was there. An earlier attempt may have dropped it from some shards."""
        if found := name in con.collections():
            con.drop_collection(name)
        return found

    # Reading

    def _ids(self, con: Connection, where: Where | None, ids: list[Id] | None) -> list[Id]:
        return [document.id for document in con.scan(where, ids=ids)]

    def _scan(self, con: Connection, where: Where | None, ids: list[Id]) -> list[Document]:
        return con.scan(where, ids=ids).fetchall()

    def _get_many(self, con: Connection, ids: list[Id]) -> list[Document]:
        return list(filter(None, map(con.get, ids)))

    def _explain(
        self, con: Connection, vectors: np.ndarray, id: Id
    ) -> tuple[Document, list[Match]]:
        return con._collection.read(lambda snapshot: pipeline.explain(snapshot, vectors, id))

    def _search(
        self,
        con: Connection,
        batch: pipeline.Batch,
        request: pipeline.Request,
        statistics: Sequence[Statistics | None],
        seen_rows: Sequence[int],
    ) -> list[Share]:
        """Each query's share, by its statistics if it has any, and without some rows."""

        def answer(snapshot: Snapshot, number: int, allowed: np.ndarray) -> Share:
            if seen_rows:
                allowed = allowed & ~liveness.bitmap_of(np.array(seen_rows), allowed)
            return share_of(snapshot, batch.queries[number], allowed, request, statistics[number])

        return con._collection.read(
            lambda s: pipeline.for_each_query(s, answer, batch, request.mode)
        )
