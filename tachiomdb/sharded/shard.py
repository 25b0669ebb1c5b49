"""One shard's side of the calls: an ordinary file, with a connection for each client."""

import os
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tachiomdb.connecting import connect
from tachiomdb.connection import Connection
from tachiomdb.encoders.sketches import distances
from tachiomdb.engine.search import pipeline
from tachiomdb.engine.search.selection import Scope
from tachiomdb.engine.search.shares import Share, share_of
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.engine.writer import Writer
from tachiomdb.errors import Error, IntegrityError, OperationalError, ProgrammingError
from tachiomdb.sharded.agreeing import Settings
from tachiomdb.sharded.calls import Call, Client, TooLateError
from tachiomdb.sharded.messages import Question
from tachiomdb.storage import liveness
from tachiomdb.storage.packing import pack
from tachiomdb.types import Document, Id, Match, Metadata, Progress, Where

_WRITES = ("insert", "upsert", "load", "update", "delete", "settle", "record", "drop")
_LONG_WORK = ("maintain", "recluster", "check", "backup")
_IDLE = 600.0  # seconds after which a client may have died. If it has not, it is connected again
# How far a stored vector may be from the given one, as a share of its length.
_STORED_ERROR, _ERROR_WITHOUT_COPY = 0.06, 0.5


class Shard:
    """Threads may serve calls at once.

    A call of `x` goes to the method `_x` or, if there is none, to the client's connection.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._connections: dict[str, Connection] = {}  # these three are by the client's name
        self._last_heard: dict[str, float] = {}
        self._progress: dict[str, tuple[str, int, int | None]] = {}
        self._writing = threading.Lock()

    @property
    def is_unused(self) -> bool:
        return not self._last_heard

    def progress_of(self, client: Client) -> tuple[str, int, int | None] | None:
        if client.name in self._last_heard:
            self._last_heard[client.name] = time.monotonic()
        return self._progress.get(client.name)

    def serve(self, call: Call, deadline: float, is_repeat: bool) -> Any:
        """The result, or the `Error`. The caller may give up at `deadline`, by `time.time`.

        `is_repeat` says that the call may have been served already, without an answer.
        """
        client, method, arguments = call
        try:
            if method == "close":
                return self._close(client, *arguments)
            self._last_heard[client.name] = time.monotonic()
            if not os.path.isfile(self._path):
                raise OperationalError(f"its file {self._path!r} is missing")
            if method == "insert":
                documents, in_doubt = arguments
                arguments = documents, in_doubt or is_repeat
            if method not in _WRITES:
                return self._dispatch(client, method, arguments)
            # A write that began after its caller gave up could undo a newer, acknowledged one.
            with self._writing:
                if time.time() > deadline:
                    raise TooLateError("the write could not begin in time, or the clocks disagree")
                return self._dispatch(client, method, arguments)
        except Error as error:
            return error

    def _dispatch(self, client: Client, method: str, arguments: tuple[Any, ...]) -> Any:
        if method in ("settings", "record"):  # before the collection is known to exist
            return getattr(self, f"_{method}")(client, *arguments)
        con = self._connections.get(client.name) or self._connect(client)
        own = getattr(self, f"_{method}", None)
        work = partial(own, con) if own else getattr(con, method)
        if method not in _LONG_WORK:
            return work(*arguments)
        try:
            return work(*arguments, progress=lambda *now: self._progress.update({client.name: now}))
        finally:
            self._progress.pop(client.name, None)

    # Clients

    def _settings(self, client: Client) -> Settings:
        with connect(self._path, readonly=True, timeout=client.timeout) as root:
            if client.collection not in (None, *root.collections()):
                return Settings()
            con = root.collection(client.collection)
            head = con._collection.read(lambda snapshot: snapshot.head)
            vectors = head.vectors if head.is_chosen else None
            return Settings(vectors, head.language, head.dimension or None, con.model_info())

    def _record(self, client: Client, settings: Settings) -> None:
        """Make the collection if need be, and have it record these."""
        con = connect(
            self._path,
            collection=client.collection,
            vectors=settings.vectors,
            language=settings.language,
            model=settings.model,
            maintenance=client.maintenance,
            timeout=client.timeout,
        )
        self._keep(client, con)

    def _connect(self, client: Client) -> Connection:
        if client.collection is not None and self._settings(client).vectors is None:
            raise ProgrammingError("the collection was dropped")
        con = connect(
            self._path,
            collection=client.collection,
            readonly=client.readonly,
            maintenance=client.maintenance,
            timeout=client.timeout,
        )
        return self._keep(client, con)

    def _keep(self, client: Client, con: Connection) -> Connection:
        if (first := self._connections.setdefault(client.name, con)) is not con:
            con.close()  # another of the client's threads was faster
        return first

    def _close(self, client: Client, wait: bool) -> None:
        """Close the client's connection, and those of clients that seem to have died."""
        for name, heard in self._last_heard.copy().items():
            if name == client.name or time.monotonic() > heard + _IDLE:
                if (con := self._connections.pop(name, None)) is not None:
                    con.close(wait)
                self._last_heard.pop(name, None)

    # Writing

    def _settle(self, con: Connection, dimension: int) -> int:
        """The collection's dimension, which becomes this one if it has none."""

        def settle(writer: Writer) -> int:
            writer.head.dimension = writer.head.dimension or dimension
            return writer.head.dimension

        return con._collection.write(settle)

    def _refuse_taken(self, con: Connection, ids: Iterable[Id]) -> None:
        for document_id in ids:
            if document_id in con:
                raise IntegrityError(f"document {document_id!r} exists already; upsert replaces it")

    def _insert(self, con: Connection, documents: list[Document], in_doubt: bool) -> None:
        """If `in_doubt`, an earlier attempt may have stored some: equal ones are replaced."""
        if not in_doubt:
            return con.insert_many(documents)
        most = _ERROR_WITHOUT_COPY if con.stats().vectors == "none" else _STORED_ERROR

        def is_stored(given: Document) -> bool:
            stored = con.get(given.id)
            if stored is None or (stored.text, stored.metadata) != (given.text, given.metadata):
                return False
            alike = stored.vectors.shape == given.vectors.shape
            return alike and distances(given.vectors, stored.vectors).mean() <= most

        self._refuse_taken(con, (given.id for given in documents if not is_stored(given)))
        con.upsert_many(documents)

    def _upsert(self, con: Connection, documents: list[Document]) -> None:
        con.upsert_many(documents)

    def _load(self, con: Connection, documents: list[Document]) -> None:
        con.load(documents, index=False)

    def _update(self, con: Connection, id: Id, metadata: Metadata | None) -> None:
        con.update(id, metadata=metadata)

    def _delete(self, con: Connection, ids: list[Id] | None, where: Where | None) -> int:
        return con.delete(ids, where=where)

    def _drop(self, con: Connection, name: str) -> None:
        if name in con.collections():  # an earlier attempt may have dropped it from some shards
            con.drop_collection(name)

    def _backup(self, con: Connection, folder: str, overwrite: bool, progress: Progress) -> None:
        target = os.path.join(os.path.expanduser(folder), os.path.basename(self._path))
        con.backup(target, overwrite=overwrite, progress=progress)

    # Reading

    def _ids(self, con: Connection, ids: list[Id] | None, where: Where | None) -> list[Id]:
        return [document.id for document in con.scan(where, ids=ids)]

    def _scan(
        self, con: Connection, where: Where | None, ids: list[Id], vectors: bool
    ) -> list[Document]:
        return con.scan(where, ids=ids, vectors=vectors).fetchall()

    def _explain(
        self, con: Connection, vectors: np.ndarray, id: Id
    ) -> tuple[Document, list[Match]]:
        return con._collection.read(lambda snapshot: pipeline.explain(snapshot, vectors, id))

    def _search(
        self, con: Connection, packed: bytes, scopes: list[Scope] | None, shard: int
    ) -> list[Any]:
        """The packed shares of a `Question`, and the seconds taken.

        The first of any scopes is for all of its queries, and the others are for one each.
        """
        began = time.perf_counter()
        queries, statistics, request, threads, seen = Question.unpacked(packed)
        shared, *own = scopes or [Scope()] * (len(queries) + 1)
        batch = pipeline.Batch(queries, shared, own, threads)
        seen_rows = [row for at, row in seen if at == shard]

        def answer(snapshot: Snapshot, number: int, allowed: np.ndarray) -> Share:
            if seen_rows:
                allowed = allowed & ~liveness.bitmap_of(np.array(seen_rows), allowed)
            return share_of(snapshot, queries[number], allowed, request, statistics[number])

        shares = con._collection.read(
            lambda s: pipeline.for_each_query(s, answer, batch, request.mode)
        )
        return [pack(shares), time.perf_counter() - began]
