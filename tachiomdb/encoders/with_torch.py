"""The encoder over sentence-transformers' `MultiVectorEncoder`, imported only to load a model."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tachiomdb.encoders.encoder import Token, tokens_after_prompt
from tachiomdb.encoders.files import ModelFiles
from tachiomdb.errors import needs_extra
from tachiomdb.types import Encoded

_CPU_BATCH, _GPU_BATCH = 8, 64  # on a CPU, a larger batch only adds cache misses


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the libraries, which report each load and warn of texts that do fit the window."""
    from transformers.utils import logging as reports

    loggers = [logging.getLogger(name) for name in ("transformers", "sentence_transformers")]
    levels, had_bars = [logger.level for logger in loggers], reports.is_progress_bar_enabled()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    reports.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if had_bars:
            reports.enable_progress_bar()


class TorchEncoder:
    """A loaded `MultiVectorEncoder` as an `Encoder`."""

    def __init__(self, model: Any) -> None:
        # Each call changes the settings of the model's tokenizer, so threads must take turns.
        self._model, self._turn = model, threading.Lock()
        first, backend = model[0], model.tokenizer.backend_tokenizer
        self.document_length: int = first.document_length or model.max_seq_length
        expansion = first.query_expansion or {}
        fixed = expansion["length"] if expansion.get("strategy") == "fixed" else None
        self.query_length: int = fixed or first.query_length or model.max_seq_length
        self.unknown_token_id: int | None = model.tokenizer.unk_token_id
        self._tokenizer = type(backend).from_str(backend.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def _prompt(self, is_query: bool) -> str:
        return self._model.prompts.get("query" if is_query else "document") or ""

    def tokenize(self, text: str, is_query: bool) -> list[Token]:
        return tokens_after_prompt(self._tokenizer, self._prompt(is_query), text)

    def _encode_batch(self, texts: list[str], is_query: bool, size: int) -> Iterator[Encoded]:
        encode = self._model.encode_query if is_query else self._model.encode_document
        with self._turn, _quiet():
            made = encode(texts, batch_size=size, output_value=None, show_progress_bar=False)
        for features in made:
            scored, ids = features["attention_mask"].bool(), features["input_ids"]
            vectors = features["token_embeddings"][scored].float().cpu().numpy()
            pooled = self._model.token_pooling is not None or ids.shape != scored.shape
            yield Encoded(vectors, None if pooled else ids[scored].cpu().numpy())

    def _encode(self, texts: Sequence[str], is_query: bool) -> list[Encoded]:
        if self._model.device.type != "cpu":
            return list(self._encode_batch(list(texts), is_query, _GPU_BATCH))
        # Padding costs a CPU time, and changes how bfloat16 rounds: batch equal lengths only.
        by_length: dict[int, list[str]] = {}
        for text in texts:
            by_length.setdefault(len(self.tokenize(text, is_query)), []).append(text)
        made: dict[str, Encoded] = {}
        for equal in by_length.values():
            made.update(zip(equal, self._encode_batch(equal, is_query, _CPU_BATCH), strict=True))
        return [made[text] for text in texts]

    def encode_documents(self, texts: Sequence[str]) -> list[Encoded]:
        return self._encode(texts, is_query=False)

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [encoded.vectors for encoded in self._encode(texts, is_query=True)]


def _use_bfloat16(model: Any) -> None:
    """Run the transformer in bfloat16 if the CPU has it, which is up to three times as fast.

    The projection after it stays in float32.
    """
    import torch

    def widen(module: Any, inputs: Any, features: dict[str, Any]) -> None:
        features["token_embeddings"] = features["token_embeddings"].float()

    native = torch.cpu.get_capabilities().get("avx512_bf16")
    if native and model.device.type == "cpu" and next(model.parameters()).dtype == torch.float32:
        model[0].bfloat16().register_forward_hook(widen)


def load_with_torch(files: ModelFiles, purpose: str) -> TorchEncoder:
    """On a GPU if there is one. If the extra is missing, the error gives the purpose."""
    with needs_extra("torch", purpose):
        from sentence_transformers import MultiVectorEncoder
    with _quiet():
        model = MultiVectorEncoder(
            files.name,
            revision=files.revision,
            local_files_only=not files.may_download,
            model_kwargs={"use_safetensors": True},  # other weight files are pickles
        )
    _use_bfloat16(model)
    return TorchEncoder(model)
