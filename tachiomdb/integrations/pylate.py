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


def _as_batch(embeddings: Any) -> Any:
    """PyLate passes one text's [tokens, dim] as readily as a list of them."""
    return [embeddings] if len(embeddings) and np.ndim(embeddings[0][0]) == 0 else embeddings


def _documents(
    ids: Id | Sequence[Id], embeddings: Any, token_ids: Any, texts: Any
) -> Iterator[Document]:
    names = [ids] if isinstance(ids, str | int) else ids
    if isinstance(embeddings, Mapping):  # from encode(..., output_value=None), still padded
        masks = embeddings["masks"]
        token_ids = [own[mask] for own, mask in zip(embeddings["input_ids"], masks, strict=True)]
        embeddings = [e[m] for e, m in zip(embeddings["token_embeddings"], masks, strict=True)]
    embeddings = _as_batch(embeddings)
    token_ids = [None] * len(embeddings) if token_ids is None else token_ids
    texts = (
        [None] * len(embeddings) if texts is None else [texts] if isinstance(texts, str) else texts
    )
    if not len(names) == len(embeddings) == len(token_ids) == len(texts):
        raise DataError("the ids, embeddings, token ids and texts differ in number")
    return map(Document, names, embeddings, token_ids, texts)


class TachiomDBIndex(Base):
    """The file `index_folder/index_name.tdb`. `override` deletes the documents that it has."""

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
            self.connection.delete(document.id for document in self.connection.scan())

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
