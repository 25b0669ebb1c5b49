"""A cursor over shards."""

from collections.abc import Iterable, Iterator
from typing import Any

from tachiomdb.connection import Connection
from tachiomdb.cursor import Cursor
from tachiomdb.engine.search.pipeline import Batch, Query, Request
from tachiomdb.engine.search.selection import Scope
from tachiomdb.sharded.calls import Caller
from tachiomdb.sharded.searching import Search
from tachiomdb.types import Document, Hit, Id, Where, silent
from tachiomdb.validation.requests import check_scope

_SCAN_BATCH = 1024


def matching_ids(caller: Caller, where: Where | None, ids: Any) -> dict[int, list[Id]]:
    """By shard, in its order of insertion."""
    wanted = check_scope(ids, where).ids
    routed = None if wanted is None else caller.route(wanted, lambda own: own)
    arguments = {shard: (where, own) for shard, own in (routed or {}).items()}
    return caller.read("ids", caller.to_all(where, None) if routed is None else arguments, silent)


class _Scan:
    """Not a generator, so that a failed read can be tried again instead of ending the scan."""

    def __init__(self, caller: Caller, where: Where | None, ids: Iterable[Id] | None) -> None:
        self._caller, self._where, self._documents = caller, where, list[Document]()
        self._batches = [
            (shard, own[first : first + _SCAN_BATCH])
            for shard, own in matching_ids(caller, where, ids).items()
            for first in range(0, len(own), _SCAN_BATCH)
        ][::-1]

    def __iter__(self) -> Iterator[Document]:
        return self

    def __next__(self) -> Document:
        while not self._documents and self._batches:
            shard, ids = self._batches[-1]
            self._documents = self._caller.read("scan", {shard: (self._where, ids)})[shard][::-1]
            self._batches.pop()
        if not self._documents:
            raise StopIteration
        return self._documents.pop()


class ShardedCursor(Cursor):
    def __init__(self, connection: Any, caller: Caller, local: Connection) -> None:
        """`local` is the connection that holds the model, and closes with the other."""
        super().__init__(connection, local._collection, local._encoding)
        self._caller = caller
        self.missing_shards: list[int] = []  # of the last search, if partial results are allowed

    def _find(self, query: Query, scope: Scope, request: Request) -> list[Hit]:
        search = Search(self._caller, Batch([query], scope, [Scope()], 1), request, None)
        (hits,), self.missing_shards = search.run(), search.missing_shards
        self._laps = search.laps
        return hits

    def _documents(self, where: Where | None, ids: Any) -> Iterator[Document]:
        return _Scan(self._caller, where, ids)
