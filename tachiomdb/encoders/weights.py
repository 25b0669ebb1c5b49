"""Reading a model's weights from safetensors, the only kind of weight file that cannot run code."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Weights:
    """The tensors of one file, as float32.

    They are mapped. The safetensors library would copy them, which takes longer than a search.
    """

    def __init__(self, path: Path) -> None:
        try:
            content = np.asarray(np.memmap(path, np.uint8, "r"))
            start = 8 + int.from_bytes(content[:8].tobytes(), "little")
            self._header, self._data = json.loads(content[8:start].tobytes()), content[start:]
            self._header.pop("__metadata__", None)
            if max(entry["data_offsets"][1] for entry in self._header.values()) > len(self._data):
                raise ValueError("it is cut short")
        except ValueError as error:
            raise ValueError(f"its {path.name} is damaged: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._header

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise ValueError(f"it lacks the weights {name}")
        entry = self._header[name]
        if (kind := entry["dtype"]) not in _STORED_AS:
            raise ValueError(f"its weights {name} are of type {kind}")
        values = self._data[slice(*entry["data_offsets"])].view(_STORED_AS[kind])
        if kind == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return np.require(values.reshape(entry["shape"]), np.float32, "A")


class Projection(NamedTuple):
    """The linear map from a transformer's output to the vectors."""

    matrix: np.ndarray  # float32 [dim, hidden]
    bias: np.ndarray  # float32 [dim]


def read_projection(layers: list[tuple[Path, bool]]) -> Projection:
    """Linear layers in a row, as one map. Each is a file, and whether it is residual."""
    joined = None
    for path, is_residual in layers:
        weights = Weights(path)
        matrix = weights["linear.weight"]
        outputs, inputs = matrix.shape
        if is_residual:
            shortcut = np.eye(inputs) if inputs == outputs else weights["residual.weight"]
            matrix = matrix + shortcut.astype(np.float32)
        bias = weights["linear.bias"] if "linear.bias" in weights else np.zeros(outputs, np.float32)
        if joined is not None:
            matrix, bias = matrix @ joined.matrix, matrix @ joined.bias + bias
        joined = Projection(matrix, bias)
    assert joined is not None
    return joined
