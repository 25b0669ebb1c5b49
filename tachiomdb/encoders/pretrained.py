"""Loading a model by its name or folder, with the runtime that suits it."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tachiomdb.encoders.encoder import Encoder
from tachiomdb.encoders.files import CachedFiles, FolderFiles, HubFiles, ModelFiles
from tachiomdb.encoders.layouts import DEFAULT_MODEL, UnsupportedError, check_is_colbert
from tachiomdb.encoders.sketches import SAMPLE_PROBE, alike
from tachiomdb.encoders.with_torch import TorchEncoder, load_with_torch
from tachiomdb.errors import DataError, Error, OperationalError, ProgrammingError, needs_extra
from tachiomdb.types import ModelInfo

__all__ = ["DEFAULT_MODEL", "load", "split_name"]

_RUNTIMES = ("auto", "onnx", "onnx-float32", "torch")

# Each has an `info`, which says what it is.
_loaded: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def split_name(model: str) -> tuple[str, str | None]:
    """The name and the revision of `name` or `name@revision`. A folder's name is its real path."""
    if os.path.isdir(model):
        return os.path.realpath(model), None
    name, at, revision = model.partition("@")
    if at and os.path.isdir(name):
        raise DataError(f"the model {name!r} is a folder, which has no revisions")
    return name, revision if at else None


def _runtime() -> str:
    if (runtime := os.environ.get("TACHIOMDB_RUNTIME") or "auto") not in _RUNTIMES:
        choices = ", ".join(_RUNTIMES)
        raise ProgrammingError(f"TACHIOMDB_RUNTIME must be one of {choices}, not {runtime!r}")
    return runtime


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"its settings lack {error}"
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _open(files: ModelFiles, runtime: str) -> Encoder:
    from tachiomdb.encoders.light import LightEncoder

    check_is_colbert(files)
    if runtime == "torch":
        return load_with_torch(files, "TACHIOMDB_RUNTIME=torch")
    try:
        return LightEncoder(files, may_round=runtime != "onnx-float32")
    except UnsupportedError as cause:
        if runtime != "auto":
            raise
        return load_with_torch(files, f"the model {files.name!r} ({cause})")


def _find_and_open(name: str, revision: str | None, runtime: str) -> tuple[Encoder, str | None]:
    """The encoder and its commit. The hub is asked only if the cache is not enough."""
    if os.path.isdir(name):
        return _open(FolderFiles(name), runtime), None
    if os.path.isabs(name) or name.startswith((".", "~")):
        raise FileNotFoundError("there is no such folder")
    cached, shortfall = None, "the model is not in the cache"
    try:
        cached = CachedFiles(name, revision)
        return _open(cached, runtime), cached.revision
    except Exception as error:  # a download may have been cut short, or have been for torch
        shortfall = f"the cached copy is not enough: {_cause(error)}" if cached else shortfall
    try:
        files = HubFiles(name, revision)
    except ConnectionError as error:
        raise ConnectionError(f"{_cause(error)}, and {shortfall}") from error
    return _open(files, runtime), files.revision


def _load(name: str, revision: str | None) -> Any:
    runtime = _runtime()
    with needs_extra("text", "loading a model"):
        import tachiomdb.encoders.light  # noqa: F401
    try:
        encoder: Any
        encoder, revision = _find_and_open(name, revision, runtime)
        sample = encoder.encode_documents([SAMPLE_PROBE])[0].vectors[-1]
    except Error:
        raise
    except Exception as error:  # the hub, the model and the tokenizer each fail in their own types
        raise OperationalError(f"cannot load the model {name!r}: {_cause(error)}") from error
    lengths = encoder.document_length, encoder.query_length
    encoder.info = ModelInfo(name, revision, *lengths, sample.tolist(), loadable=True)
    return encoder


def _alike(first: ModelInfo, second: ModelInfo) -> bool:
    lengths = {(info.document_length, info.query_length) for info in (first, second)}
    return len(lengths) == 1 and alike(np.array([first.sample]), np.array([second.sample]))


def _identity(name: str, revision: str | None) -> Hashable:
    """What decides which weights a load would give. A folder's files may be replaced."""
    if not os.path.isdir(name):
        return name, revision, _runtime()
    files = ((str(file), file.stat()) for file in Path(name).rglob("*") if file.is_file())
    contents = frozenset((file, status.st_size, status.st_mtime_ns) for file, status in files)
    return name, contents, _runtime()


def load(wanted: ModelInfo) -> tuple[Encoder, ModelInfo]:
    """The model by name or folder, which must be as it was recorded.

    All who ask for one model share one copy, for as long as any of them holds it.
    """
    name = str(wanted.name)
    shared = _loaded.get(asked := _identity(name, wanted.revision))
    encoder = shared or _load(name, wanted.revision)
    info = encoder.info
    if wanted.sample and not _alike(wanted, info):
        raise ProgrammingError(
            f"{name!r} has changed since it was recorded: it encodes one text in two ways"
        )
    # transformers makes up random weights for any that a model lacks, and others at the next load.
    is_untried = isinstance(encoder, TorchEncoder) and not shared and not wanted.sample
    if is_untried and not _alike(info, _load(name, info.revision).info):
        raise ProgrammingError(f"{name!r} lacks weights: it encodes one text in two ways")
    # It is listed under its commit too, so that a branch and its commit share one copy.
    encoder = _loaded.setdefault(_identity(name, info.revision), encoder)
    _loaded[asked] = encoder
    return encoder, wanted if wanted.sample else info
