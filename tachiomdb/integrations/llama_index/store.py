"""A vector store, for `VectorStoreIndex` and `StorageContext`."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

import tachiomdb
from tachiomdb import Connection, DataError, Hit
from tachiomdb.integrations.embeddings import as_tokens, varied_hits
from tachiomdb.integrations.llama_index.filters import where_of
from tachiomdb.integrations.llama_index.nodes import (
    ids_of_nodes,
    ids_of_sources,
    node_of,
    store_nodes,
)

_MODES = {
    "default": "semantic",
    "mmr": "semantic",
    "hybrid": "hybrid",
    "semantic_hybrid": "hybrid",
    "sparse": "keyword",
    "text_search": "keyword",
}
_PERSISTED = "default__vector_store.tdb"
_MMR_CANDIDATES = 4  # for each hit


class TachiomVectorStore(BasePydanticVectorStore):
    """With a model, given or recorded, it encodes text itself. Else it stores nodes' embeddings.

    The options are those of `connect`. Without a path, only `persist` saves it.
    """

    stores_text: bool = True
    _connection: Connection = PrivateAttr()
    _path: Path | None = PrivateAttr()
    _is_persisted: bool = PrivateAttr()

    def __init__(self, path: str | os.PathLike[str] = ":memory:", **options: Any) -> None:
        con = tachiomdb.connect(path, **options)
        has_model = options.get("model") is not None or con.model_info() is not None
        super().__init__(is_embedding_query=not has_model)
        self._connection, self._is_persisted = con, path == ":memory:"
        self._path = None if self._is_persisted else Path(path).resolve()

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str | os.PathLike[str] = "storage", **options: Any
    ) -> Self:
        path = Path(persist_dir, _PERSISTED)
        tachiomdb.connect(path, readonly=True).close()  # a wrong folder must not get a new store
        store = cls(path, **options)
        store._is_persisted = True
        return store

    def persist(self, persist_path: str, fs: Any = None) -> None:
        """Save a copy beside the index's other files, unless the store was given its own path."""
        target = Path(persist_path).with_suffix(".tdb").resolve()
        if self._is_persisted and target != self._path:
            if fs is not None and "file" not in fs.protocol:
                raise DataError("the store can be persisted only to a local folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            self._connection.backup(target, overwrite=True)

    @classmethod
    def class_name(cls) -> str:
        return "TachiomVectorStore"

    @property
    def connection(self) -> Connection:
        return self._connection

    client = connection

    def close(self) -> None:
        self._connection.close()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        store_nodes(self._connection, nodes, are_embedded=self.is_embedding_query)
        return [node.node_id for node in nodes]

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes)

    def _scope(self, node_ids: list[str] | None, filters: MetadataFilters | None) -> dict[str, Any]:
        ids = None if node_ids is None else ids_of_nodes(self._connection, node_ids)
        return {"ids": ids, "where": where_of(self._connection, filters)}

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        scope = self._scope(node_ids, filters)
        found = {document.id: document for document in self._connection.scan(**scope)}
        return [node_of(found[id]) for id in scope["ids"] or found if id in found]

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self._connection.delete(ids_of_sources(self._connection, [ref_doc_id]))

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **kwargs: Any,
    ) -> None:
        self._connection.delete(**self._scope(node_ids, filters))

    def clear(self) -> None:
        self._connection.clear()

    def _narrowed(self, query: VectorStoreQuery, options: dict[str, Any]) -> dict[str, Any]:
        """The options of `search`, with all of the query's restrictions as well as their own."""
        con, own_ids = self._connection, options.get("ids")
        filters = [options.get("where"), where_of(con, query.filters)]
        where = {"$and": given} if (given := list(filter(None, filters))) else None
        allowed = [] if own_ids is None else [{found.id for found in con.scan(ids=own_ids)}]
        # An index whose store keeps the texts lists no nodes, and means them all.
        if query.node_ids:
            allowed.append(set(ids_of_nodes(con, query.node_ids)))
        if query.doc_ids:
            allowed.append(set(ids_of_sources(con, query.doc_ids)))
        return options | {"where": where, "ids": set.intersection(*allowed) if allowed else None}

    def _search(self, query: VectorStoreQuery, mode: str, options: dict[str, Any]) -> list[Hit]:
        con, k, asked = self._connection, query.similarity_top_k, query.query_str
        options = self._narrowed(query, options)
        if mode != "semantic":
            options |= {"mode": mode, "keywords": query.query_str}
        if mode == "hybrid" and query.alpha is not None:
            options["keyword_weight"] = 1 - query.alpha
        if self.is_embedding_query and query.query_embedding is not None:
            asked = as_tokens(query.query_embedding)
        if query.mode != "mmr":
            return con.search(asked, k, **options).fetchall()
        relevance = options.pop("mmr_threshold", query.mmr_threshold)
        relevance = 0.5 if relevance is None else relevance
        candidates = int(k * options.pop("mmr_prefetch_factor", _MMR_CANDIDATES))
        return varied_hits(con, asked, k, candidates, relevance, **options)

    def query(self, query: VectorStoreQuery, **options: Any) -> VectorStoreQueryResult:
        """The options, which a retriever has as `vector_store_kwargs`, are those of `search`."""
        if (mode := _MODES.get(query.mode)) is None:
            raise DataError(f"the query's mode must be one of {', '.join(_MODES)}")
        hits = self._search(query, mode, options)
        scores = [hit.mean_score if mode == "semantic" else hit.score for hit in hits]
        return VectorStoreQueryResult(list(map(node_of, hits)), scores, [str(h.id) for h in hits])

    async def aquery(self, query: VectorStoreQuery, **options: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query, **options)
