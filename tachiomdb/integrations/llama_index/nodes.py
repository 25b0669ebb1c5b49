"""Nodes as documents, and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode, TextNode
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

from tachiomdb import Connection, Document, Hit
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.integrations.embeddings import as_tokens
from tachiomdb.types import Id


def _metadata(node: BaseNode) -> dict[str, Any]:
    """LlamaIndex writes the parent's id over keys that users filter by, and "None" for none."""
    own = {key: node.metadata[key] for key in ("doc_id", "document_id") if key in node.metadata}
    return node_to_metadata_dict(node, remove_text=True) | own | {"ref_doc_id": node.ref_doc_id}


def store_nodes(con: Connection, nodes: Sequence[BaseNode], are_embedded: bool) -> None:
    """Whole, in place of those with the same ids. The model also reads their embedded metadata."""
    if are_embedded:
        encoded = [Document(node.node_id, as_tokens(node.get_embedding())) for node in nodes]
    else:
        encoded = con.encode(
            Document(node.node_id, text=node.get_content(MetadataMode.EMBED)) for node in nodes
        )
    con.upsert_many(
        document._replace(text=node.get_content(MetadataMode.NONE), metadata=_metadata(node))
        for node, document in zip(nodes, encoded, strict=True)
    )


def node_of(found: Hit | Document) -> BaseNode:
    if found.metadata and "_node_content" in found.metadata:
        node = metadata_dict_to_node(found.metadata, found.text)
        node.id_ = str(found.id)  # it may have been renamed
        return node
    return TextNode(
        id_=str(found.id),
        text=found.text or "",
        metadata=found.metadata or {},
        excluded_llm_metadata_keys=["fingerprint"],
    )


def ids_of_nodes(con: Connection, names: Iterable[str]) -> list[Id]:
    return [document_id for name in names for document_id in stored_ids(con, name)]


def ids_of_sources(con: Connection, names: Sequence[str]) -> list[Id]:
    """The nodes that came from some documents, and those documents if they were stored unsplit."""
    parts = con.scan({"ref_doc_id": {"$in": names}})
    return [part.id for part in parts] + ids_of_nodes(con, names)
