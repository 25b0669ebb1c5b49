"""A LlamaIndex retriever."""

import asyncio
from collections.abc import Iterable
from typing import Any

from tachiomdb import Connection, Document, Hit
from tachiomdb.errors import needs_extra

with needs_extra("llama-index", "the LlamaIndex retriever"):
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import BaseNode, MetadataMode, NodeWithScore, QueryBundle, TextNode
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict


def _node(hit: Hit) -> BaseNode:
    if hit.metadata and "_node_content" in hit.metadata:
        return metadata_dict_to_node(hit.metadata, hit.text)
    return TextNode(
        id_=str(hit.id),
        text=hit.text or "",
        metadata=hit.metadata or {},
        excluded_llm_metadata_keys=["fingerprint"],
    )


class TachiomRetriever(BaseRetriever):
    """Over a connection that has a model. The options, such as `where`, are those of `search`."""

    def __init__(self, connection: Connection, similarity_top_k: int = 2, **options: Any) -> None:
        super().__init__(callback_manager=options.pop("callback_manager", None))
        self.connection, self.similarity_top_k, self._options = (
            connection,
            similarity_top_k,
            options,
        )

    def add_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """Store nodes whole, in place of those with the same ids."""
        self.connection.upsert_many(
            Document(
                node.node_id,
                text=node.get_content(MetadataMode.NONE),
                metadata=node_to_metadata_dict(node, remove_text=True),
            )
            for node in nodes
        )

    def delete_ref_doc(self, ref_doc_id: str) -> int:
        """Delete the nodes that came from one document; return how many."""
        return self.connection.delete(where={"ref_doc_id": ref_doc_id})

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self.connection.search(
            query_bundle.query_str, self.similarity_top_k, **self._options
        )
        return [NodeWithScore(node=_node(hit), score=hit.mean_score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)
