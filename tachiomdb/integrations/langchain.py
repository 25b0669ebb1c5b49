"""A LangChain vector store."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

import tachiomdb
from tachiomdb import Encoder, Hit
from tachiomdb.errors import needs_extra
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.types import Id, Where

with needs_extra("langchain", "the LangChain store"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore

Model = Embeddings | Encoder | str | None


class _OneToken:
    """An ordinary embedding as one token of unit length, so that MaxSim is its cosine."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings

    @staticmethod
    def _unit(vector: Sequence[float]) -> np.ndarray:
        return np.array([vector]) / (np.linalg.norm(vector) or 1)

    def encode_documents(self, texts: Sequence[str]) -> list[np.ndarray]:
        return list(map(self._unit, self._embeddings.embed_documents(list(texts))))

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [self._unit(self._embeddings.embed_query(text)) for text in texts]


def _document(found: Hit | tachiomdb.Document) -> Document:
    return Document(found.text or "", id=str(found.id), metadata=dict(found.metadata or {}))


class TachiomVectorStore(VectorStore):
    """`embedding` is a model's name, an `Encoder`, an `Embeddings`, or None for the file's."""

    def __init__(
        self, path: str | os.PathLike[str], embedding: Model = None, **options: Any
    ) -> None:
        self._embeddings = embedding if isinstance(embedding, Embeddings) else None
        model = _OneToken(embedding) if isinstance(embedding, Embeddings) else embedding
        self.connection = tachiomdb.connect(path, model=model, **options)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Model,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding=embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings | None:
        return self._embeddings

    def _stored_id(self, name: str) -> Id:
        """LangChain's ids are strings, so it knows the document with the id 7 as "7"."""
        return next(iter(stored_ids(self.connection, name)), name)

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **ignored: Any,  # such as the batch_size that LangChain's indexing passes
    ) -> list[str]:
        texts = list(texts)
        names = [str(uuid.uuid4()) if n is None else n for n in ids or [None] * len(texts)]
        rows = zip(map(self._stored_id, names), texts, metadatas or [{}] * len(texts), strict=True)
        self.connection.upsert_many(tachiomdb.Document(n, text=t, metadata=m) for n, t, m in rows)
        return names

    def delete(  # type: ignore[override]
        self, ids: list[str] | None = None, *, filter: Where | None = None
    ) -> bool:
        stored = list(map(self._stored_id, ids)) if isinstance(ids, list) else ids
        self.connection.delete(stored, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        stored = list(map(self._stored_id, ids))
        found = {document.id: document for document in self.connection.scan(ids=stored)}
        return [_document(found[name]) for name in stored if name in found]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Where | None = None, **options: Any
    ) -> list[tuple[Document, float]]:
        """With each hit's score per query token. The options are those of `search`."""
        hits = self.connection.search(query, k, where=filter, **options)
        return [(_document(hit), hit.mean_score) for hit in hits]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda score: min(max(score, 0.0), 1.0)

    def close(self) -> None:
        self.connection.close()
