"""A model as a function from tokens to vectors: a converted BERT, or its own ONNX file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tachiomdb.encoders import sketches
from tachiomdb.encoders.converted import Conversion
from tachiomdb.encoders.files import ModelFiles
from tachiomdb.encoders.layouts import WEIGHTS, Layout, UnsupportedError
from tachiomdb.encoders.network import Network
from tachiomdb.encoders.weights import Projection, Weights, read_projection

_PUBLISHED = ("model.onnx", "onnx/model.onnx")
_BESIDE_PUBLISHED = ("_data", ".data")  # the weights, of a model that is too large for one file
_EXACT, _ROUNDED = "exact.onnx", "rounded.onnx"
_HARMLESS = 0.04  # of a vector's length, on average: a cosine of 0.9992
_PLAIN_BERT = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}

# From token ids int [tokens] and how many of them are attended to, vectors float32 [tokens, dim].
Forward = Callable[[np.ndarray, int], np.ndarray]


def _projection(files: ModelFiles, layout: Layout) -> Projection:
    return read_projection([(files.need(file), residual) for file, residual in layout.projection])


def _is_plain_bert(config: Mapping[str, Any]) -> bool:
    is_bert = config.get("model_type") == "bert" and "auto_map" not in config
    return is_bert and all(config.get(key, usual) == usual for key, usual in _PLAIN_BERT.items())


def _converted(
    files: ModelFiles, layout: Layout, probe: np.ndarray, may_round: bool
) -> tuple[Forward, Forward]:
    """A BERT from its safetensors, fast and exact.

    The fast one runs in 8 bits, unless that moves the vectors of probe int [tokens] too far.
    """
    weights = Weights(files.need(WEIGHTS))

    def write(folder: Path) -> None:
        from tachiomdb.encoders import bert  # importing onnx takes longer than a whole search

        def try_out(name: str) -> np.ndarray:
            bert.write(folder / name, weights, config, projection, in_8_bits=name == _ROUNDED)
            return Network(folder / name, weights).run(probe, len(probe))

        config, projection = files.settings("config.json"), _projection(files, layout)
        if not sketches.distances(try_out(_EXACT), try_out(_ROUNDED)).mean() <= _HARMLESS:
            for path in folder.glob(f"{Path(_ROUNDED).stem}.*"):
                path.unlink()

    names = ["config.json", WEIGHTS, *(file for file, _ in layout.projection)]
    key = repr((files.name, files.revision, layout.projection))
    conversion = Conversion(key, [files.need(name) for name in names], write)
    exact = Network(conversion.folder / _EXACT, weights, conversion)
    if may_round and (conversion.folder / _ROUNDED).exists():
        return Network(conversion.folder / _ROUNDED, weights, conversion).run, exact.run
    return exact.run, exact.run


def _published(files: ModelFiles, layout: Layout, probe: np.ndarray) -> Forward:
    """The model's own ONNX file. Its output for probe int [tokens] shows if it is projected."""
    config = files.settings("config.json")
    if (name := next(filter(files.find, _PUBLISHED), None)) is None:
        if _is_plain_bert(config):
            raise UnsupportedError(f"it has neither {WEIGHTS} nor {_PUBLISHED[0]}")
        raise UnsupportedError(f"it is no plain BERT, and has no {_PUBLISHED[0]}")
    for suffix in _BESIDE_PUBLISHED:
        files.find(name + suffix)  # downloads it, if the model has one
    network = Network(files.need(name))
    shape = network.run(probe, len(probe)).shape
    is_projected = shape == (len(probe), layout.dimension)
    is_hidden = shape == (len(probe), config.get("hidden_size", config.get("dim")))
    if is_projected and not is_hidden:
        return network.run
    if not is_hidden or (is_projected and network.output_name != "last_hidden_state"):
        raise UnsupportedError(
            f"it is unclear what its ONNX file's output {network.output_name!r} is, "
            f"of shape {list(shape)} for {len(probe)} tokens"
        )
    matrix, bias = _projection(files, layout)
    # Not `@`, whose own threads would compete with those that encode other texts.
    return lambda ids, attended: np.einsum("th,dh->td", network.run(ids, attended), matrix) + bias


def open_forwards(
    files: ModelFiles, layout: Layout, probe: np.ndarray, may_round: bool
) -> tuple[Forward, Forward]:
    """The fast one and the exact one, perhaps the same. Both are tried on probe int [tokens]."""
    if _is_plain_bert(files.settings("config.json")) and files.find(WEIGHTS):
        return _converted(files, layout, probe, may_round)
    published = _published(files, layout, probe)
    return published, published
