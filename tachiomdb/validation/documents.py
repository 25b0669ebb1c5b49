"""Checking documents, and making the bytes to store."""

from collections.abc import Iterable, Iterator

import numpy as np

from tachiomdb.engine.parts.codecs import Codec
from tachiomdb.engine.writer import Prepared, prepare
from tachiomdb.errors import DataError
from tachiomdb.storage.records import Record
from tachiomdb.types import Document
from tachiomdb.validation.metadata import check_metadata
from tachiomdb.validation.scalars import MAX_TEXT, check_id, check_string
from tachiomdb.validation.vectors import check_token_ids, check_vectors


def check_record(document: Document) -> Record:
    """All of a document but its vectors, and so with no tokens yet."""
    if not isinstance(document, Document):
        raise DataError(f"expected a tachiomdb.Document, not a {type(document).__name__}")
    document_id, text = check_id(document.id), document.text
    if text is not None:
        what = f"the text of document {document_id!r}"
        if not isinstance(text, str):
            raise DataError(f"{what} must be a str, not {type(text).__name__}")
        text = check_string(text, what, MAX_TEXT)
    return Record(document_id, 0, text, check_metadata(document.metadata, document_id))


def check_document(document: Document) -> tuple[Record, np.ndarray, np.ndarray | None]:
    """Its record, vectors float32 [tokens, dim] and token ids int [tokens], without padding."""
    record = check_record(document)
    owner, token_ids = f"document {record.id!r}", document.token_ids
    vectors, kept = check_vectors(document.vectors, owner)
    if token_ids is not None:
        token_ids = check_token_ids(token_ids, kept, len(vectors if kept is None else kept), owner)
    return record._replace(tokens=len(vectors)), vectors, token_ids


def prepare_all(documents: Iterable[Document], codec: Codec) -> Iterator[Prepared]:
    return (prepare(*check_document(document), codec) for document in documents)
