"""The encoder over sentence-transformers' `MultiVectorEncoder`, imported only to load a model."""

import logging
import os
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tachiomdb.encoders.encoder import Token
from tachiomdb.encoders.sketches import SAMPLE_PROBE, alike
from tachiomdb.errors import OperationalError, ProgrammingError, needs_extra
from tachiomdb.types import Encoded, ModelInfo

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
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


class PretrainedEncoder:
    """A loaded `MultiVectorEncoder` as an `Encoder`."""

    info: ModelInfo  # if it was loaded by name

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
        prompt = self._prompt(is_query)
        encoding, skip = self._tokenizer.encode(prompt + text), len(prompt)
        pairs = zip(encoding.ids, encoding.offsets, strict=True)
        return [(token, max(start - skip, 0), max(end - skip, 0)) for token, (start, end) in pairs]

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


_loaded: WeakValueDictionary[Hashable, PretrainedEncoder] = WeakValueDictionary()


def full_name(name: str) -> str:
    return os.path.realpath(name) if os.path.isdir(name) else name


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


def _load(name: str, revision: str | None) -> PretrainedEncoder:
    with needs_extra("text", "loading a model"):
        from sentence_transformers import MultiVectorEncoder
    try:
        with _quiet():
            safe = {"use_safetensors": True}  # other weight files are pickles, which can run code
            model = MultiVectorEncoder(name, revision=revision, model_kwargs=safe)
        _use_bfloat16(model)
        encoder = PretrainedEncoder(model)
        sample = encoder.encode_documents([SAMPLE_PROBE])[0].vectors[-1]
    except Exception as error:  # the hub, the model and the tokenizer each fail in their own types
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise OperationalError(f"cannot load the model {name!r}: {cause}") from error
    revision = None if os.path.isdir(name) else model.model_card_data.base_model_revision
    lengths = encoder.document_length, encoder.query_length
    encoder.info = ModelInfo(name, revision, *lengths, sample.tolist(), loadable=True)
    return encoder


def _alike(first: ModelInfo, second: ModelInfo) -> bool:
    lengths = {(info.document_length, info.query_length) for info in (first, second)}
    return len(lengths) == 1 and alike(np.array([first.sample]), np.array([second.sample]))


def _identity(name: str, revision: str | None) -> Hashable:
    """What decides which weights a load would give. A folder's files may be replaced."""
    if not os.path.isdir(name):
        return name, revision
    files = ((str(file), file.stat()) for file in Path(name).rglob("*") if file.is_file())
    return name, frozenset((file, status.st_size, status.st_mtime_ns) for file, status in files)


def load(wanted: ModelInfo) -> tuple[PretrainedEncoder, ModelInfo]:
    """The model by name or folder, on a GPU if there is one, and as it was recorded.

    All who ask for one model share one copy, for as long as any of them holds it.
    """
    name = str(wanted.name)
    shared = _loaded.get(asked := _identity(name, wanted.revision))
    # A model that is no ColBERT model gets a new random projection at each load. So a model with
    # no recorded sample is loaded twice, to see that it gives the same vectors both times.
    earlier = wanted if wanted.sample else (shared or _load(name, wanted.revision)).info
    encoder = shared or _loaded.get(_identity(name, earlier.revision))
    encoder = encoder or _load(name, earlier.revision)
    if not _alike(earlier, encoder.info):
        fault = "has changed since it was recorded" if wanted.sample else "is no ColBERT model"
        raise ProgrammingError(f"{name!r} {fault}: it encodes one text in two ways")
    _loaded[asked] = _loaded.setdefault(_identity(name, earlier.revision), encoder)
    return _loaded.get(asked, encoder), earlier
