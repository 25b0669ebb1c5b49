"""A cursor over shards."""

from typing import Any

from tachiomdb.connection import Connection
from tachiomdb.cursor import Cursor, Scan
from tachiomdb.engine.search.pipeline import Batch, Query, Request
from tachiomdb.engine.search.selection import Scope
from tachiomdb.sharded.calls import Caller
from tachiomdb.sharded.searching import Search
from tachiomdb.types import Document, Hit, Id, Where, silent
from tachiomdb.validation.requests import check_scope

_WITH_VECTORS = 64  # documents in one answer


def matching_ids(caller: Caller, where: Where | None, ids: Any) -> dict[int, list[Id]]:
    """By shard, in its order of insertion."""
    return caller.read("ids", caller.to_owners(check_scope(ids, where).ids, where), silent)


class ShardedCursor(Cursor):
    def __init__(self, connection: Any, caller: Caller, local: Connection) -> None:
        """`local` is the connection that holds the model, and closes with the other."""
        super().__init__(connection, local._collection, local._encoding)
        self._caller = caller
        self.missing_shards: list[int] = []  # of the last search, if partial results are allowed

    def _find(self, query: Query, scope: Scope, request: Request) -> list[Hit]:
        search = Search(self._caller, Batch([query], scope, [Scope()], 1), request, None)
        (hits,) = search.run()
        self.missing_shards = search.missing_shards
        self._laps = search.laps
        return hits

    def _scan(self, where: Where | None, ids: Any, vectors: bool) -> Scan:
        caller = self._caller

        def read(keys: list[tuple[int, Id]], vectors: bool) -> list[Document | None]:
            shard = keys[0][0]
            asked = [id for at, id in keys[: _WITH_VECTORS if vectors else None] if at == shard]
            documents = caller.read("scan", {shard: (where, asked, vectors)})[shard]
            return list(map({document.id: document for document in documents}.get, asked))

        by_shard = matching_ids(caller, where, ids)
        return Scan([(shard, id) for shard in by_shard for id in by_shard[shard]], read, vectors)
