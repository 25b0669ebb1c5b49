"""A retriever straight over a connection."""

import asyncio
from collections.abc import Iterable
from typing import Any

import numpy as np
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle

from tachiomdb import Connection
from tachiomdb.integrations.llama_index.nodes import ids_of_sources, node_of, store_nodes


class TachiomRetriever(BaseRetriever):
    """Over a connection that has a model. The options, such as `where`, are those of `search`."""

    def __init__(self, connection: Connection, similarity_top_k: int = 2, **options: Any) -> None:
        super().__init__(callback_manager=options.pop("callback_manager", None))
        self.connection = connection
        self.similarity_top_k = similarity_top_k
        self._options = options

    def add_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """Store nodes whole, in place of those with the same ids."""
        store_nodes(self.connection, list(nodes), are_embedded=False)

    def delete_ref_doc(self, ref_doc_id: str) -> int:
        """Delete a document and the nodes that came from it; return how many."""
        return self.connection.delete(ids_of_sources(self.connection, [ref_doc_id]))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query, options = query_bundle.query_str, self._options
        mode, texts = options.get("mode", "semantic"), query_bundle.embedding_strs
        if mode != "keyword" and texts and texts != [query]:
            # A transform such as HyDE wrote these. The tokens of them all make one query.
            options = options if mode == "semantic" else {"keywords": query} | options
            query = np.concatenate(list(map(self.connection.encode_query, texts)))
        hits = self.connection.search(query, self.similarity_top_k, **options)
        return [NodeWithScore(node=node_of(hit), score=hit.mean_score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)
