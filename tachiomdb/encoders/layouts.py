"""How a model wants its text prepared and its output treated, from the settings that it publishes.

There are three layouts: Stanford's, PyLate's and sentence-transformers'. Each is read as
sentence-transformers reads it, so that both runtimes give the same vectors.
"""

import string
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tachiomdb.encoders.files import ModelFiles
from tachiomdb.errors import ProgrammingError

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
WEIGHTS = "model.safetensors"

_MODEL_SETTINGS = "config_sentence_transformers.json"
_TRANSFORMER_SETTINGS = "sentence_bert_config.json"
_PYLATE_KEYS = {"query_prefix", "document_prefix", "query_length", "document_length"}
_USUAL_QUERY_LENGTH, _USUAL_DIMENSION = 32, 128
# The transformer's settings that are honoured or do not matter, and the only value of some others.
_FREE = {"query_length", "document_length", "query_expansion", "max_seq_length", "unpad_inputs"}
_FIXED = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}


class UnsupportedError(Exception):
    """The model may be sound, but the light encoder would not encode as its makers do."""


class Expansion(NamedTuple):
    """Filling a short query up with tokens that get vectors too."""

    length: int
    is_attended: bool
    token: str | None = None  # the mask token, unless another is named


class Side(NamedTuple):
    """How queries are encoded, or documents."""

    prompt: str
    length: int | None  # in tokens; None for all that the transformer takes
    marker: str = ""  # the start of the prompt, if that is meant to be one token
    skiplist: Sequence[str] = ()  # tokens that get no vector
    expansion: Expansion | None = None


class Layout(NamedTuple):
    query: Side
    document: Side
    projection: list[tuple[str, bool]]  # each linear layer's file, and whether it is residual
    dimension: int  # after the projection
    normalizes: bool = True
    kept_dimension: int | None = None


class _Module(NamedTuple):
    kind: str
    folder: str

    def file(self, name: str) -> str:
        return str(PurePosixPath(self.folder, name))


def _modules(files: ModelFiles) -> list[_Module]:
    listed = files.settings("modules.json") if files.find("modules.json") else []
    return [_Module(module["type"].rpartition(".")[2], module["path"]) for module in listed]


def _architectures(files: ModelFiles) -> list[str]:
    files.need("config.json")  # `settings` would take a missing file for an empty one
    return files.settings("config.json").get("architectures") or []


def check_is_colbert(files: ModelFiles) -> None:
    """Raise unless the model was trained to give a vector for each token, with safe weights."""
    modules = _modules(files)
    kinds = {module.kind for module in modules}
    if modules:
        is_colbert = "MultiVectorMask" in kinds or ("Dense" in kinds and "Pooling" not in kinds)
    else:
        names = _architectures(files)
        is_colbert = any(name == "HF_ColBERT" or name.endswith("ForRetrieval") for name in names)
    if not is_colbert:
        fault = "gives one vector for a whole text" if "Pooling" in kinds else "has no projection"
        raise ProgrammingError(
            f"{files.name!r} is no ColBERT model, as it {fault}: "
            f"use one that was trained for late interaction, such as {DEFAULT_MODEL!r}"
        )
    for module in modules:
        if module.kind == "Dense":  # sentence-transformers would turn to a pickle
            files.need(module.file(WEIGHTS))


def _stanford(files: ModelFiles) -> Layout:
    given = files.settings("artifact.metadata")
    query = f"{given.get('query_token_id') or '[unused0]'} "
    document = f"{given.get('doc_token_id') or '[unused1]'} "
    length = given.get("query_maxlen") or _USUAL_QUERY_LENGTH
    expansion = Expansion(length, bool(given.get("attend_to_mask_tokens")))
    skiplist = string.punctuation if given.get("mask_punctuation", True) else ""
    return Layout(
        Side(query, length, query, expansion=expansion),
        Side(document, given.get("doc_maxlen"), document, skiplist),
        [(WEIGHTS, False)],
        given.get("dim") or _USUAL_DIMENSION,
    )


def _pylate_lengths(model: Mapping[str, Any]) -> dict[str, Any]:
    """PyLate's lengths and query expansion, as sentence-transformers' own layout has them."""
    lengths = {key: model.get(key) for key in ("query_length", "document_length")}
    if "query_expansion" in model or model.get("do_query_expansion") is False:
        return lengths | {"query_expansion": model.get("query_expansion")}
    attend = model.get("attend_to_expansion_tokens", model.get("attend_to_mask_tokens"))
    length = lengths["query_length"] or _USUAL_QUERY_LENGTH
    return lengths | {"query_expansion": {"strategy": "fixed", "length": length, "attend": attend}}


def _side(
    role: str, model: Mapping[str, Any], transformer: Mapping[str, Any], skiplist: Sequence[str]
) -> Side:
    marker = model.get(f"{role}_prefix") or ""
    prompt = marker + ((model.get("prompts") or {}).get(role) or "").removeprefix(marker)
    length = transformer.get(f"{role}_length") or transformer.get("max_seq_length")
    if role != "query" or not (given := transformer.get("query_expansion")):
        return Side(prompt, length, marker, skiplist)
    if given["strategy"] not in ("fixed", "min"):
        raise UnsupportedError(f"it expands queries by the strategy {given['strategy']!r}")
    expansion = Expansion(given["length"], bool(given.get("attend")), given.get("token"))
    length = expansion.length if given["strategy"] == "fixed" else length
    return Side(prompt, length, marker, skiplist, expansion)


def _projection(files: ModelFiles, layers: list[_Module]) -> tuple[list[tuple[str, bool]], int]:
    """As `Layout` has them, the linear layers and the dimension."""
    configs = [files.settings(layer.file("config.json")) for layer in layers]
    for config in configs:
        if not (activation := config.get("activation_function", "Tanh")).endswith(".Identity"):
            raise UnsupportedError(f"its projection has the activation {activation}")
    pairs = zip(layers, configs, strict=True)
    found = [(layer.file(WEIGHTS), bool(config.get("use_residual"))) for layer, config in pairs]
    return found, configs[-1]["out_features"]


def _modular(files: ModelFiles, modules: list[_Module]) -> Layout:
    """PyLate's layout or sentence-transformers', which both list their modules."""
    layers = [module for module in modules if module.kind == "Dense"]
    last = {module.kind: module for module in modules[1 + len(layers) :]}
    is_usual = modules[0] == ("Transformer", "") and last.keys() <= {"MultiVectorMask", "Normalize"}
    if not is_usual or not layers:
        raise UnsupportedError(f"it has the modules {', '.join(m.kind for m in modules)}")
    model, transformer = files.settings(_MODEL_SETTINGS), files.settings(_TRANSFORMER_SETTINGS)
    for key, value in transformer.items():
        if value and key not in _FREE and value != _FIXED.get(key):
            raise UnsupportedError(f"its {_TRANSFORMER_SETTINGS} sets {key}")
    if mask := last.get("MultiVectorMask"):
        masking, normalizes = files.settings(mask.file("config.json")), "Normalize" in last
        if masking.get("keep_only_token_ids"):
            raise UnsupportedError("it keeps the vectors of listed tokens only")
        skiplist, roles = masking.get("skiplist_words") or (), masking.get("skiplist_tasks")
    elif _PYLATE_KEYS & model.keys():
        transformer, normalizes = _pylate_lengths(model) | transformer, True
        skiplist, roles = model.get("skiplist_words"), None
        skiplist = string.punctuation if skiplist is None else skiplist
    else:
        raise UnsupportedError(f"its {_MODEL_SETTINGS} does not say how to encode queries")
    roles = ["document"] if roles is None else roles
    query, document = (
        _side(role, model, transformer, skiplist if role in roles else ())
        for role in ("query", "document")
    )
    return Layout(
        query, document, *_projection(files, layers), normalizes, model.get("truncate_dim")
    )


def read_layout(files: ModelFiles) -> Layout:
    if modules := _modules(files):
        return _modular(files, modules)
    if "HF_ColBERT" in (names := _architectures(files)):
        return _stanford(files)
    raise UnsupportedError(f"its architecture is {', '.join(names)}")
