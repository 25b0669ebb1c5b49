"""What an encoder must offer, and encoding texts of any length with one."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from math import ceil
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tachiomdb.errors import DataError, needs_extra
from tachiomdb.types import ArrayLike, Encoded

# A token's id, start and end in the text. A special token, which has no text, starts where it ends.
Token = tuple[int, int, int]
Piece = tuple[int, str]  # a part of a text: where it starts, and the part itself


@runtime_checkable
class Encoder(Protocol):
    """Turns texts into one vector for each token.

    It may also have a `name`, a `document_length` and a `query_length` in tokens,
    `tokenize(text, is_query)`, which lists all that the model would be fed as `Token`s, and
    `unknown_token_id`, the id that `tokenize` gives to a word that the model cannot read.
    """

    def encode_documents(self, texts: Sequence[str]) -> Iterable[Encoded | ArrayLike]:
        """Each text's vectors [tokens, dim], alone or with their token ids."""

    def encode_queries(self, texts: Sequence[str]) -> Iterable[ArrayLike]:
        """Each text's vectors [tokens, dim]."""


def tokens_after_prompt(tokenizer: Any, prompt: str, text: str) -> list[Token]:
    """What a `tokenizers.Tokenizer` makes of both. The prompt's tokens count as special."""
    encoding, skip = tokenizer.encode(prompt + text), len(prompt)
    pairs = zip(encoding.ids, encoding.offsets, strict=True)
    return [(token, max(start - skip, 0), max(end - skip, 0)) for token, (start, end) in pairs]


def windows(encoder: Any, text: str, is_query: bool) -> list[Piece]:
    """The text whole or, if the encoder would cut it off, in pieces of about equal length."""

    def size(piece: str) -> int:
        return len(encoder.tokenize(piece, is_query))

    length = getattr(encoder, "query_length" if is_query else "document_length", None)
    if not length or not hasattr(encoder, "tokenize") or (tokens := size(text)) <= length:
        return [(0, text)]
    with needs_extra("files", "splitting text"):
        from semantic_text_splitter import TextSplitter

    even = ceil(tokens / ceil(tokens / length))
    return TextSplitter.from_callback(size, (even, length)).chunk_indices(text)


def readable(encoder: Any, text: str, is_query: bool) -> str:
    """The text with spaces in place of the words that the model cannot read.

    The model sees all such words as one token, so they would all match each other. Dropping
    their vectors afterwards is not enough: the vectors around them take on their meaning.
    """
    unknown = getattr(encoder, "unknown_token_id", None)
    if unknown is None or not hasattr(encoder, "tokenize"):
        return text
    characters = list(text)
    for token, start, end in encoder.tokenize(text, is_query):
        if token == unknown:
            characters[start:end] = " " * (end - start)
    return "".join(characters)


def unread_share(encoder: Encoder, text: str, is_query: bool) -> float:
    """Of a text's letters and digits. It is also 1 for unreadable signs alone, such as emoji."""
    if (left := readable(encoder, text, is_query)) == text:
        return 0.0
    return 1 - sum(map(str.isalnum, left)) / max(sum(map(str.isalnum, text)), 1)


def _readable_windows(encoder: Encoder, text: str, is_query: bool) -> list[Piece]:
    return windows(encoder, readable(encoder, text, is_query), is_query)


def encode_windows(
    encoder: Encoder, texts: Sequence[str], is_query: bool, spread: Callable[..., Iterable] = map
) -> list[list[Encoded]]:
    """For each text, what the encoder makes of each of its windows.

    An encoder that `uses_one_core` gets them one by one from `spread`, a `map` over threads.
    """
    split = [_readable_windows(encoder, text, is_query) for text in texts]
    pieces = [piece for own in split for _, piece in own]
    encode = encoder.encode_queries if is_query else encoder.encode_documents
    if len(pieces) > 1 and getattr(encoder, "uses_one_core", False):
        made = list(chain.from_iterable(spread(encode, ([piece] for piece in pieces))))
    else:
        made = list(encode(pieces))
    if len(made) != len(pieces):
        raise DataError(f"the encoder returned {len(made)} results for {len(pieces)} texts")
    results = (part if isinstance(part, Encoded) else Encoded(part) for part in made)
    return [list(islice(results, len(own))) for own in split]


def spans(encoder: Any, text: str, token_ids: np.ndarray) -> list[tuple[int, int] | None] | None:
    """Where each of token_ids int [tokens] is in the text; None if they are not this text's."""
    if not hasattr(encoder, "tokenize"):
        return None
    tokens = (
        (token, (offset + start, offset + end) if start < end else None)
        for offset, piece in _readable_windows(encoder, text, False)
        for token, start, end in encoder.tokenize(piece, False)
    )
    found = []
    for wanted in token_ids.tolist():  # the encoder may have left tokens out, such as punctuation
        if (match := next((token for token in tokens if token[0] == wanted), None)) is None:
            return None
        found.append(match[1])
    return found
