"""A LlamaIndex vector store, and a retriever that needs no index."""

from tachiomdb.errors import needs_extra

with needs_extra("llama-index", "the LlamaIndex adapter"):
    from tachiomdb.integrations.llama_index.retriever import TachiomRetriever
    from tachiomdb.integrations.llama_index.store import TachiomVectorStore

__all__ = ["TachiomRetriever", "TachiomVectorStore"]
