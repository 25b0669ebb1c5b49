"""The encoder over onnxruntime, which needs no torch."""

from collections.abc import Sequence

import numpy as np

from tachiomdb.encoders import sketches
from tachiomdb.encoders.encoder import Token, tokens_after_prompt
from tachiomdb.encoders.files import ModelFiles
from tachiomdb.encoders.forwards import open_forwards
from tachiomdb.encoders.layouts import read_layout
from tachiomdb.encoders.vocabulary import Vocabulary
from tachiomdb.types import Encoded


def _unit(vectors: np.ndarray) -> np.ndarray:
    """The rows of vectors float32 [tokens, dim], at length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


class LightEncoder:
    """It encodes each text by itself, so a text's vectors do not depend on the texts around it."""

    uses_one_core = True

    def __init__(self, files: ModelFiles, may_round: bool) -> None:
        # Each pair is for documents and then for queries, so that `is_query` picks from it.
        self._layout = layout = read_layout(files)
        vocabulary = Vocabulary(files, layout)
        self._tokenizer, self._sides = vocabulary.tokenizer, (layout.document, layout.query)
        self._skipped = [vocabulary.ids(*side.skiplist) for side in self._sides]
        expansion = layout.query.expansion
        self._filler = vocabulary.expansion_id(expansion.token) if expansion else None
        self.unknown_token_id = vocabulary.special_id("unk_token")
        self.document_length = layout.document.length or vocabulary.longest_text
        self.query_length = layout.query.length or vocabulary.longest_text
        probe = np.array(self._token_ids(sketches.DOCUMENT_PROBE, is_query=False))
        self._fast, self._exact = open_forwards(files, layout, probe, may_round)

    def tokenize(self, text: str, is_query: bool) -> list[Token]:
        return tokens_after_prompt(self._tokenizer, self._sides[is_query].prompt, text)

    def _token_ids(self, text: str, is_query: bool) -> list[int]:
        """Cut off at the model's length, with the special tokens kept."""
        prompted = self._sides[is_query].prompt + text
        encoding = self._tokenizer.encode(prompted, add_special_tokens=False)
        length = self.query_length if is_query else self.document_length
        encoding.truncate(length - self._tokenizer.num_special_tokens_to_add(False))
        return self._tokenizer.post_process(encoding).ids

    def _encode(self, text: str, is_query: bool) -> Encoded:
        own = self._token_ids(text, is_query)
        token_ids, attended = np.array(own), len(own)
        if expansion := self._sides[is_query].expansion:
            token_ids = np.array(own + [self._filler] * (expansion.length - len(own)))
            attended = len(token_ids) if expansion.is_attended else attended
        kept = ~np.isin(token_ids, self._skipped[is_query])
        # Rounding moves a query's expansion tokens much further than words. And a file knows its
        # model by every vector of the probes, which must not depend on the processor's rounding.
        is_exact = is_query or text in (sketches.DOCUMENT_PROBE, sketches.SAMPLE_PROBE)
        forward = self._exact if is_exact else self._fast
        vectors = forward(token_ids, attended)[kept, : self._layout.kept_dimension]
        is_unit = self._layout.normalizes or self._layout.kept_dimension
        return Encoded(_unit(vectors) if is_unit else vectors, token_ids[kept])

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        return [self._encode(text, is_query=False) for text in texts]

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [self._encode(text, is_query=True).vectors for text in texts]
