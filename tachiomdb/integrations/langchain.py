"""A LangChain vector store."""

import math
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

import tachiomdb
from tachiomdb import DataError, Encoder, Hit
from tachiomdb.errors import needs_extra
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.integrations.embeddings import as_tokens, varied_hits
from tachiomdb.types import ArrayLike, Id, Where

with needs_extra("langchain", "the LangChain store"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore

Model = Embeddings | Encoder | str | None
Filter = Where | Callable[[Document], bool] | None

_FILE_NAME = "langchain.tdb"  # in a `persist_directory`


class _OneToken:
    """An `Encoder` over ordinary embeddings."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings

    def encode_documents(self, texts: Sequence[str]) -> list[np.ndarray]:
        return list(map(as_tokens, self._embeddings.embed_documents(list(texts))))

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [as_tokens(self._embeddings.embed_query(text)) for text in texts]


def _document(found: Hit | tachiomdb.Document) -> Document:
    return Document(found.text or "", id=str(found.id), metadata=dict(found.metadata or {}))


class TachiomVectorStore(VectorStore):
    """`embedding` is a model's name, an `Encoder`, an `Embeddings`, or None for the file's."""

    def __init__(
        self,
        path: str | os.PathLike[str] | Embeddings | Encoder | None = None,
        embedding: Model = None,
        *,
        collection_name: str | None = None,
        persist_directory: str | os.PathLike[str] | None = None,
        embedding_function: Model = None,
        **options: Any,
    ) -> None:
        """Without a path, it is gone once closed. The keywords are those of other stores."""
        if isinstance(path, Embeddings | Encoder):  # other stores take that first
            path, embedding = None, path
        embedding = embedding_function if embedding is None else embedding
        if persist_directory is not None:
            if path is not None:
                raise DataError("pass a path or a persist_directory, not both")
            Path(persist_directory).mkdir(parents=True, exist_ok=True)
            path = Path(persist_directory, _FILE_NAME)
        options = {"collection": collection_name} | options
        self._embeddings = embedding if isinstance(embedding, Embeddings) else None
        model = _OneToken(embedding) if isinstance(embedding, Embeddings) else embedding
        self.connection = tachiomdb.connect(
            ":memory:" if path is None else path, model=model, **options
        )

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
        options.pop("batch_size", None)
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
        **kwargs: Any,  # ignored, such as the batch_size that LangChain's indexing passes
    ) -> list[str]:
        texts = list(texts)
        names = [str(uuid.uuid4()) if n is None else n for n in ids or [None] * len(texts)]
        metadatas = metadatas or [{}] * len(texts)
        if not len(names) == len(texts) == len(metadatas):
            raise DataError("the texts, ids and metadatas differ in number")
        rows = zip(map(self._stored_id, names), texts, metadatas, strict=True)
        self.connection.upsert_many(tachiomdb.Document(n, text=t, metadata=m) for n, t, m in rows)
        return names

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """By ids, a `filter` (which some stores call `where`), or both."""
        stored = list(map(self._stored_id, ids)) if isinstance(ids, list | tuple) else ids
        unknown = kwargs.keys() - {"filter", "where"}
        if unknown and (ids is None or "where_document" in unknown):  # it may be a condition
            raise DataError(f"delete does not know {min(unknown)!r}: use ids or filter")
        scope = self._scope(kwargs.get("filter"), {"ids": stored, "where": kwargs.get("where")})
        self.connection.delete(**scope)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        stored = list(map(self._stored_id, ids))
        found = {document.id: document for document in self.connection.scan(ids=stored)}
        return [_document(found[name]) for name in stored if name in found]

    def _scope(self, filter: Filter, options: dict[str, Any]) -> dict[str, Any]:
        """The options of `search`, narrowed to the documents that pass a filter."""
        where = options.get("where")
        if callable(filter):
            listed = self.connection.scan(where, ids=options.get("ids"))
            return options | {"ids": [found.id for found in listed if filter(_document(found))]}
        if filter is None:
            return options
        return options | {"where": {"$and": [where, filter]} if where else filter}

    def similarity_search_with_score(
        self,
        query: ArrayLike,
        k: int = 4,
        filter: Filter = None,
        score_threshold: float | None = None,
        fetch_k: int | None = None,  # ignored, as a filter applies before the top k is cut
        **options: Any,
    ) -> list[tuple[Document, float]]:
        """With each hit's score per query token. The options are those of `search`."""
        hits = self.connection.search(query, k, **self._scope(filter, options))
        least = -math.inf if score_threshold is None else score_threshold
        return [(_document(hit), hit.mean_score) for hit in hits if hit.mean_score >= least]

    def similarity_search_with_score_by_vector(
        self, embedding: ArrayLike, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score(as_tokens(embedding), k, **options)

    def similarity_search(self, query: ArrayLike, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_by_vector(
        self, embedding: ArrayLike, k: int = 4, **options: Any
    ) -> list[Document]:
        """By an embedding [dim], or by a query's vectors [tokens, dim]."""
        return self.similarity_search(as_tokens(embedding), k, **options)

    def max_marginal_relevance_search(
        self,
        query: ArrayLike,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        **options: Any,
    ) -> list[Document]:
        options = self._scope(filter, options)
        hits = varied_hits(self.connection, query, k, fetch_k, lambda_mult, **options)
        return list(map(_document, hits))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: ArrayLike,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        query = as_tokens(embedding)
        return self.max_marginal_relevance_search(query, k, fetch_k, lambda_mult, **options)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda score: min(max(score, 0.0), 1.0)

    def close(self) -> None:
        self.connection.close()
