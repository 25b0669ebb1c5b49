"""Whether an encoder is the one that a file's vectors came from."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tachiomdb.encoders import sketches
from tachiomdb.encoders.encoder import Encoder, encode_windows
from tachiomdb.engine import reading
from tachiomdb.engine.search import selection
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import ProgrammingError
from tachiomdb.types import Document, Encoded, ModelInfo
from tachiomdb.validation.requests import check_query

_DOCUMENTS_SEEN, _DOCUMENTS_TRIED = 32, 3
# Stored vectors may have been decoded from PQ codes, which are off by about 0.3 of their length.
# An unrelated model is off by about 1.4.
_STORED_ERROR = 0.5
_TO_CHANGE = "To change the model, encode the texts into a new file: new.load(old.scan())"


def probe(encoder: Encoder, text: str, is_query: bool) -> np.ndarray:
    """The encoder's vectors float32 [tokens, dim] for a short text."""
    (made,) = encoder.encode_queries([text]) if is_query else encoder.encode_documents([text])
    return check_query(made.vectors if isinstance(made, Encoded) else made, "the model's output")


def sketch_of(info: ModelInfo, is_query: bool) -> bytes | None:
    return info.query_sketch if is_query else info.document_sketch


def with_sketch(info: ModelInfo, encoder: Encoder, is_query: bool) -> ModelInfo:
    """With the encoder's sketch of one side. Whatever the encoder raises is passed on."""
    text = sketches.QUERY_PROBE if is_query else sketches.DOCUMENT_PROBE
    vectors = probe(encoder, text, is_query)
    info = info._replace(dimension=vectors.shape[1])
    sketch = sketches.make_sketch(vectors)
    return info._replace(query_sketch=sketch) if is_query else info._replace(document_sketch=sketch)


def with_sketches(info: ModelInfo, encoder: Encoder) -> ModelInfo:
    """With both sketches. One stays empty if the encoder fails, as a table of known texts does."""
    info = info._replace(document_sketch=b"", query_sketch=b"")
    for is_query in (False, True):
        with suppress(Exception):
            info = with_sketch(info, encoder, is_query)
    return info


def has_output(info: ModelInfo) -> bool:
    """Whether the record holds anything that the model made."""
    return bool(info.sample or info.document_sketch or info.query_sketch)


def _another_model(recorded: ModelInfo | None, cause: str) -> ProgrammingError:
    model = f"the model {recorded.name!r}" if recorded and recorded.name else "another model"
    return ProgrammingError(f"the database was made with {model}: this one {cause}. {_TO_CHANGE}")


def check_same(recorded: ModelInfo, given: ModelInfo) -> None:
    """Raise if two records conflict in anything that both of them have."""
    if recorded.name and given.name and recorded.name != given.name:
        raise ProgrammingError(
            f"the database was made with the model {recorded.name!r}, not {given.name!r}. "
            + _TO_CHANGE
        )
    if recorded.dimension and given.dimension and recorded.dimension != given.dimension:
        raise _another_model(recorded, f"has dimension {given.dimension}, not {recorded.dimension}")
    for is_query, side in ((False, "documents"), (True, "queries")):
        first, second = sketch_of(recorded, is_query), sketch_of(given, is_query)
        if first and second and not sketches.alike(*map(sketches.read_sketch, (first, second))):
            raise _another_model(recorded, f"encodes {side} differently")
    samples = np.array([recorded.sample]), np.array([given.sample])
    if recorded.sample and given.sample and not sketches.alike(*samples):
        raise _another_model(recorded, "encodes documents differently")


def stored_texts(snapshot: Snapshot) -> list[Document]:
    """A few of the oldest documents that have text, with their vectors. Short ones cost least."""
    rows = selection.rows_of(snapshot, selection.Scope())[:_DOCUMENTS_SEEN]
    listed = [found for found in selection.scan(snapshot, rows, None) if found and found.text]
    shortest = sorted(listed, key=lambda document: len(document.text or ""))[:_DOCUMENTS_TRIED]
    return [found for document in shortest if (found := reading.get(snapshot, document.id))]


def check_reproduces(
    encoder: Encoder, documents: Sequence[Document], recorded: ModelInfo | None
) -> None:
    """Raise unless the encoder could have made these documents' vectors from their texts.

    This stands in for a sketch, where the file has none.
    """
    # A caller's own vectors need not come from the text beside them, as a page image's do not.
    # So another number of rows is evidence only if the file has had its encoder from the start.
    has_had_encoder = (
        recorded is not None and recorded.document_sketch == recorded.query_sketch == b""
    )
    differing = None
    for document in documents:
        try:
            (windows,) = encode_windows(encoder, [str(document.text)], is_query=False)
            made = np.concatenate([check_query(window.vectors) for window in windows])
        except Exception:  # an encoder of known texts may not know this one
            continue
        is_comparable = made.shape == document.vectors.shape
        if is_comparable and sketches.distances(document.vectors, made).mean() <= _STORED_ERROR:
            return
        if is_comparable or has_had_encoder:
            differing = document
    if differing:
        raise _another_model(
            recorded, f"does not give document {differing.id!r} its stored vectors"
        )
