"""A connection's text model: which one the file records, and encoding documents and queries."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tachiomdb.encoders import pretrained
from tachiomdb.encoders.encoder import Encoder, encode_windows, spans
from tachiomdb.engine.transactions import Transactions
from tachiomdb.errors import DataError, ProgrammingError
from tachiomdb.types import ArrayLike, Document, Encoded, ModelInfo
from tachiomdb.validation.documents import check_document, check_record, each_document
from tachiomdb.validation.requests import check_query
from tachiomdb.validation.scalars import check_string, show

MAX_ENCODED_TEXT = 1 << 20  # characters, so that the tokens stay within their own limit
BATCH_TEXTS = 128
_BATCH_CHARACTERS = 1 << 18


def _joined(document: Document, windows: list[Encoded]) -> Document:
    checked = [check_document(Document(document.id, *window))[1:] for window in windows]
    vectors, ids = zip(*checked, strict=True)
    token_ids = None if any(own is None for own in ids) else np.concatenate(ids)
    return document._replace(vectors=np.concatenate(vectors), token_ids=token_ids)


class Encoding:
    """A model that the file records already is loaded only when there is text to encode."""

    def __init__(self, model: Any, path: str, readonly: bool) -> None:
        self._transactions: Transactions | None = None
        self._info: ModelInfo | None = None
        self._encoder: Encoder | None = None
        self._loading = threading.Lock()
        if isinstance(model, str | os.PathLike) and os.fspath(model):
            self._info = ModelInfo(pretrained.full_name(os.fspath(model)), loadable=True)
            if not readonly and not os.path.exists(path):
                self.encoder()  # before the file is made, so that a wrong name leaves nothing
        elif isinstance(model, Encoder):
            self._encoder, name = model, getattr(model, "name", None)
            self._info = ModelInfo(name) if isinstance(name, str) else None
        elif hasattr(model, "encode_document") and hasattr(model, "token_pooling"):
            self._encoder = pretrained.PretrainedEncoder(model)
        elif model is not None:
            raise DataError(
                "model must be a name, a folder, or an object with encode_documents and "
                f"encode_queries, not {show(model)}"
            )

    def attach(self, transactions: Transactions) -> None:
        """Agree with the file on the model, recording it if the file has none."""
        self._transactions = transactions
        if self._info is None:
            return
        recorded = self._recorded()
        if recorded is None and transactions.may_write:
            ((probe, *_),) = encode_windows(self.encoder(), ["dimension"], is_query=False)
            dimension, info = check_query(probe.vectors, "the model's output").shape[1], self._info
            recorded = transactions.write(lambda writer: writer.record_model(info, dimension))
        if recorded is not None:
            if recorded.name != self._info.name:
                raise ProgrammingError(
                    f"the database was made with the model {recorded.name!r}, "
                    f"not {self._info.name!r}"
                )
            self._info = recorded

    def _recorded(self) -> ModelInfo | None:
        return (
            self._transactions.read(lambda snapshot: snapshot.model())
            if self._transactions
            else None
        )

    def available(self) -> bool:
        info = None if self._encoder else self._info or self._recorded()
        return self._encoder is not None or bool(info and info.loadable)

    def encoder(self) -> Encoder:
        with self._loading:
            if self._encoder is None:
                info = self._info or self._recorded()
                if info is None:
                    raise ProgrammingError("there is no model to encode text: connect(model=...)")
                if not info.loadable:
                    raise ProgrammingError(f"pass the encoder {info.name!r} as connect(model=...)")
                self._encoder, self._info = pretrained.load(info)
            return self._encoder

    def _encode_batch(self, batch: Sequence[Document]) -> Iterator[Document]:
        texts = [str(document.text) for document in batch if document.vectors is None]
        made = iter(encode_windows(self.encoder(), texts, is_query=False))
        for document in batch:
            yield document if document.vectors is not None else _joined(document, next(made))

    def documents(self, documents: Iterable[Document]) -> Iterator[Document]:
        """In order, with vectors for those that have only text."""
        batch: list[Document] = []
        size = 0
        for document in each_document(documents):
            has_vectors = not isinstance(document, Document) or document.vectors is not None
            if has_vectors and not batch:
                yield document
                continue
            record = check_record(document)
            if not has_vectors:
                if record.text is None or not self.available():
                    check_document(document)  # which says what is missing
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
        made = iter(encode_windows(self.encoder(), [t for t, _ in texts], True) if texts else ())
        return [
            np.concatenate([check_query(window.vectors, owner) for window in next(made)])
            if isinstance(query, str)
            else check_query(query, owner)
            for query, owner in zip(queries, owners, strict=True)
        ]

    def query(self, query: ArrayLike) -> np.ndarray:
        return (
            self.queries([query], ["the query"])[0]
            if isinstance(query, str)
            else check_query(query)
        )

    def spans(self, document: Document) -> list[tuple[int, int] | None] | None:
        """Where each of a document's rows is in its text. No model is loaded just for this."""
        if self._encoder is None or document.text is None or document.token_ids is None:
            return None
        return spans(self._encoder, document.text, document.token_ids)
