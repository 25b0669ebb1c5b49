"""A PyLate index."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

import tachiomdb
from tachiomdb import DataError, Document, IntegrityError
from tachiomdb.errors import needs_extra
from tachiomdb.types import ArrayLike, Id

with needs_extra("pylate", "the PyLate index"):
    from pylate.indexes.base import Base


def _as_batch(values: Any, depth: int = 2) -> Any:
    """PyLate gives one text's array, of that many dimensions, as readily as a list of them."""
    first = values
    for _ in range(depth):
        if first is None or not len(first):
            return values
        first = first[0]
    return [values] if np.ndim(first) == 0 else values


def _unpadded(encoded: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The vectors and token ids of each text, from `encode(..., output_value=None)`."""
    masks, ids = _as_batch(encoded["masks"], 1), _as_batch(encoded["input_ids"], 1)
    vectors = _as_batch(encoded["token_embeddings"])
    return (
        [own[mask] for own, mask in zip(vectors, masks, strict=True)],
        [own[mask] for own, mask in zip(ids, masks, strict=True)],
    )


def _documents(
    ids: Id | Sequence[Id], embeddings: Any, token_ids: Any, texts: Any
) -> Iterator[Document]:
    if isinstance(embeddings, Mapping):
        embeddings, token_ids = _unpadded(embeddings)
    names, embeddings = [ids] if isinstance(ids, str | int) else ids, _as_batch(embeddings)
    nothing = [None] * len(embeddings)
    token_ids = nothing if token_ids is None else _as_batch(token_ids, 1)
    texts = nothing if texts is None else [texts] if isinstance(texts, str) else texts
    if not len(names) == len(embeddings) == len(token_ids) == len(texts):
        raise DataError("the ids, embeddings, token ids and texts differ in number")
    return map(Document, names, embeddings, token_ids, texts)


class TachiomDBIndex(Base):
    """The file `index_folder/index_name.tdb`. `override` clears it."""

    is_end_to_end_index = True

    def __init__(
        self,
        index_folder: str | os.PathLike[str] = "indexes",
        index_name: str = "colbert",
        override: bool = False,
        effort: float = 1.0,
    ) -> None:
        Path(index_folder).mkdir(parents=True, exist_ok=True)
        self.connection = tachiomdb.connect(Path(index_folder, f"{index_name}.tdb"))
        self.effort = effort
        if override:
            self.connection.clear()

    def add_documents(
        self,
        documents_ids: Id | Sequence[Id],
        documents_embeddings: Any,
        batch_size: int | None = None,
        *,
        documents_token_ids: Sequence[ArrayLike] | None = None,
        documents_texts: str | Sequence[str | None] | None = None,
    ) -> Self:
        """Documents whose ids exist are replaced. `batch_size` has no effect."""
        given = documents_ids, documents_embeddings, documents_token_ids, documents_texts
        self.connection.load(_documents(*given))
        return self

    update_documents = add_documents

    def remove_documents(self, documents_ids: Id | Sequence[Id]) -> Self:
        self.connection.delete(documents_ids)
        return self

    def __call__(
        self, queries_embeddings: Any, k: int = 10, subset: Any = None, **options: Any
    ) -> list[list[dict[str, Any]]]:
        """The options, such as `mode` and `keywords`, are those of `search_many`."""
        if isinstance(queries_embeddings, Mapping):
            queries_embeddings, _ = _unpadded(queries_embeddings)
        queries, options = _as_batch(queries_embeddings), {"effort": self.effort} | options
        found = self.connection.search_many(queries, k, ids=subset, **options)
        return [[{"id": hit.id, "score": hit.score} for hit in hits] for hits in found]

    def _vectors(self, document_id: Id) -> np.ndarray:
        if (document := self.connection.get(document_id)) is None:
            raise IntegrityError(f"document {document_id!r} does not exist")
        return document.vectors

    def get_documents_embeddings(
        self, documents_ids: Sequence[Sequence[Id]]
    ) -> list[list[np.ndarray]]:
        return [list(map(self._vectors, ids)) for ids in documents_ids]
