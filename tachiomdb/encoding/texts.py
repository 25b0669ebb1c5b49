"""Encoding documents and queries that come as text."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tachiomdb.encoders.encoder import Encoder, encode_windows, spans, unread_share
from tachiomdb.encoding.model import Model
from tachiomdb.engine.collection import Collection
from tachiomdb.errors import DataError
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.types import ArrayLike, Document, Documents, Encoded, Match
from tachiomdb.validation.documents import check_document, check_record
from tachiomdb.validation.requests import check_query
from tachiomdb.validation.rows import each_document
from tachiomdb.validation.scalars import check_string

MAX_ENCODED_TEXT = 1 << 20  # characters, so that a text has no more tokens than a document may
BATCH_TEXTS = 128
_BATCH_CHARACTERS = 1 << 18
_FAINT = 0.01  # not 0, since a row of zeros is padding


def _encode(encoder: Encoder, texts: Sequence[str], is_query: bool) -> Iterator[list[Encoded]]:
    """Each text's windows. OMP_NUM_THREADS limits the threads, as it does for torch."""
    limit, cores = os.environ.get("OMP_NUM_THREADS", ""), available_cores()
    threads = min(int(limit) or cores, cores) if limit.isdecimal() else cores
    return iter(encode_windows(encoder, texts, is_query, Workers(threads).map))


def _joined(document: Document, windows: list[Encoded]) -> Document:
    checked = [check_document(Document(document.id, *window))[1:] for window in windows]
    vectors, ids = zip(*checked, strict=True)
    token_ids = None if any(own is None for own in ids) else np.concatenate(ids)
    return document._replace(vectors=np.concatenate(vectors), token_ids=token_ids)


def _faint(document: Document) -> Document:
    """For a text that the model cannot read: one short vector, which matches nothing.

    The vectors that the model gives an empty text would match short queries.
    """
    token_ids = None if document.token_ids is None else document.token_ids[:1]
    return document._replace(vectors=_FAINT * document.vectors[:1], token_ids=token_ids)


class Encoding:
    """Gives vectors to documents and queries that have only text, with a connection's model."""

    def __init__(self, model: Any) -> None:
        self._model = Model(model)

    def load_if_named(self) -> None:
        self._model.load_if_named()

    def attach(self, collection: Collection) -> None:
        self._model.attach(collection)

    def before_writing(self) -> None:
        self._model.before_writing()

    def available(self) -> bool:
        return self._model.available()

    def encoder(self) -> Encoder:
        """The encoder for documents. If there is none, the error says why."""
        return self._model.encoder(is_query=False)

    def _encode_batch(self, batch: Sequence[Document]) -> Iterator[Document]:
        texts = [str(document.text) for document in batch if document.vectors is None]
        made = _encode(encoder := self.encoder(), texts, is_query=False)
        for document in batch:
            if document.vectors is not None:
                yield document
            elif unread_share(encoder, str(document.text), is_query=False) == 1:
                yield _faint(_joined(document, next(made)))
            else:
                yield _joined(document, next(made))

    def documents(self, documents: Documents) -> Iterator[Document]:
        """The documents in order, with vectors added to those that have only text."""
        batch: list[Document] = []
        size = 0
        for document in each_document(documents):
            has_vectors = document.vectors is not None
            if has_vectors and not batch:
                yield document
                continue
            record = check_record(document)
            if not has_vectors:
                if record.text is None and self.available():
                    raise DataError(f"document {record.id!r} has no vectors, and no 'text' either")
                if not self.available():
                    check_document(document)  # raises the usual error for missing vectors
                what = f"the text to encode of document {record.id!r}"
                size += len(check_string(str(record.text), what, MAX_ENCODED_TEXT))
                if document.token_ids is not None:
                    raise DataError(f"document {record.id!r} has token ids, but no vectors")
            # A copy, since the caller may change one mapping from each document to the next.
            batch.append(document._replace(metadata=record.metadata))
            if has_vectors or len(batch) >= BATCH_TEXTS or size >= _BATCH_CHARACTERS:
                yield from self._encode_batch(batch)
                batch, size = [], 0
        if batch:
            yield from self._encode_batch(batch)

    def unread_share(self, text: str) -> float:
        """Of a query's letters and digits, those that the model cannot read. This may load it.

        It is 1 for a query that leaves nothing to encode.
        """
        if not check_string(text, "the query", MAX_ENCODED_TEXT).strip():
            return 1.0
        if not self.available():
            return 0.0
        return unread_share(self._model.encoder(is_query=True), text, is_query=True)

    def queries(self, queries: Sequence[ArrayLike], owners: Sequence[str]) -> list[np.ndarray]:
        """Each query, text or vectors, as contiguous float32 [tokens, dim]."""
        texts = [
            (query, owner)
            for query, owner in zip(queries, owners, strict=True)
            if isinstance(query, str)
        ]
        for text, owner in texts:
            if not self.available():
                raise DataError(f"{owner} is text: pass its vectors, or use connect(model=...)")
            if not check_string(text, owner, MAX_ENCODED_TEXT).strip():
                raise DataError(f"{owner} is empty")
            if self.unread_share(text) == 1:
                raise DataError(
                    f"the model cannot read any word of {owner}, as they are outside its "
                    'vocabulary: search with mode="keyword" or "hybrid", or use a model that '
                    "knows the language"
                )
        encoder = self._model.encoder(is_query=True) if texts else None
        made = iter(()) if encoder is None else _encode(encoder, [t for t, _ in texts], True)
        return [
            np.concatenate([check_query(window.vectors, owner) for window in next(made)])
            if isinstance(query, str)
            else check_query(query, owner)
            for query, owner in zip(queries, owners, strict=True)
        ]

    def query(self, query: ArrayLike) -> np.ndarray:
        if isinstance(query, str):
            return self.queries([query], ["the query"])[0]
        return check_query(query)

    def with_spans(self, document: Document, matches: list[Match]) -> list[Match]:
        """The matches, with their places in the document's text. It loads no model for that."""
        encoder = self._model.loaded
        if encoder is None or document.text is None or document.token_ids is None:
            return matches
        places = spans(encoder, document.text, document.token_ids)
        return [match._replace(span=places[match.row]) for match in matches] if places else matches
