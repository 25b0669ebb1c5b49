"""Writing an ONNX model from a BERT's weights, with its large products in 8 bits or in float32.

Rounded as they are, BERT's activations lose too much: a few channels are twenty times as large as
the rest, and take up the whole range. So both factors of each product are first multiplied by one
orthogonal matrix. That spreads those channels over many, and leaves the product as it was.
"""

from collections.abc import Mapping
from math import gcd
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tachiomdb.encoders.weights import Projection, Weights

_RUNTIME = "com.microsoft"  # the domain of onnxruntime's own operators
_INPUTS = ("input_ids", "position_ids", "attention_mask")
_LARGEST_BLOCK = 64  # channels that are mixed with each other; more cost time and gain nothing
_PAGE = 4096
_TINY = np.float32(1e-20)  # keeps a step above zero
_ONE, _ZERO_POINT = np.float32(1), np.uint8(128)


def _mixer(channels: int) -> np.ndarray:
    """An orthogonal Hadamard matrix float32 [block, block], for a block that divides channels."""
    matrix = np.ones((1, 1))
    while len(matrix) < gcd(channels, _LARGEST_BLOCK):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return matrix.astype(np.float32)


def _round_weights(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From float32 [outputs, inputs], int8 [inputs, outputs] and steps float32 [outputs]."""
    # Processors without VNNI add each two neighbouring products in 16 bits, and clip the sum.
    # It cannot overflow if the sum of the two weights is in range too.
    pairs = np.add.reduceat(matrix, np.arange(0, matrix.shape[1], 2), axis=1)
    largest = np.maximum(np.abs(matrix).max(axis=1), np.abs(pairs).max(axis=1))
    steps = largest / 127 + _TINY
    return np.rint(matrix / steps[:, None]).astype(np.int8).T, steps


class _Graph:
    """An ONNX graph being built. Large constants go straight to a file, which the runtime maps."""

    def __init__(self, data: BinaryIO) -> None:
        self._data = data
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs = [
            helper.make_tensor_value_info(n, TensorProto.INT32, [1, "n"]) for n in _INPUTS
        ]

    def add_input(self, name: str, shape: tuple[int, ...]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        if array.nbytes < _PAGE:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(
            name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL
        )
        self._data.write(bytes(-self._data.tell() % _PAGE))
        file, offset = Path(self._data.name).name, self._data.tell()
        for key, value in (("location", file), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(array.tobytes())
        self._constants.append(tensor)
        return name

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and name its output. An input is such a name, or a constant."""
        names = [v if isinstance(v, str) else self._constant(np.asarray(v)) for v in inputs]
        output = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def serialize(self, output: str) -> bytes:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "bert", self._inputs, outputs, self._constants)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=versions).SerializeToString()


class _Bert:
    """Adds BERT's layers to a graph. Each `x` names a value float32 [1, tokens, channels]."""

    def __init__(
        self, graph: _Graph, weights: Weights, config: Mapping[str, Any], in_8_bits: bool
    ) -> None:
        self._graph, self._add, self._weights = graph, graph.add, weights
        self._config, self._in_8_bits = config, in_8_bits
        self._prefix = "bert." if "bert.embeddings.LayerNorm.weight" in weights else ""

    def _weight(self, layer: str) -> np.ndarray:
        return self._weights[f"{self._prefix}{layer}.weight"]

    def _bias(self, layer: str) -> np.ndarray:
        return self._weights[f"{self._prefix}{layer}.bias"]

    def _weight_as_input(self, layer: str) -> str:
        """Each run is then given the weights from their own file, and no copy is stored."""
        return self._graph.add_input(f"{self._prefix}{layer}.weight", self._weight(layer).shape)

    def _multiply(self, x: str, layer: str) -> str:
        # The runtime copies the right factor into its own layout, so that must be the small one.
        matrix = self._weight_as_input(layer)
        product = self._add("FusedMatMul", matrix, x, transB=1, domain=_RUNTIME)
        return self._add("Transpose", product, perm=[0, 2, 1])

    def _round_activations(self, x: str) -> tuple[str, str]:
        """Values uint8 [1, tokens, channels] around the zero point, and each token's step."""
        add = self._add
        largest = add("ReduceMax", add("Abs", x), [-1])
        steps = add("Add", add("Div", largest, np.float32(127)), _TINY)
        return add("QuantizeLinear", add("Div", x, steps), _ONE, _ZERO_POINT), steps

    def _multiply_in_8_bits(self, x: str, matrices: list[np.ndarray], balance: bool) -> list[str]:
        """The products with each of matrices float32 [outputs, inputs]."""
        add, channels = self._add, matrices[0].shape[1]
        if balance:  # a layer norm's large channels meet small weights: even the two out
            sizes = np.sqrt(np.square(np.concatenate(matrices)).mean(axis=0)) + _TINY
            x, matrices = add("Mul", x, sizes), [matrix / sizes for matrix in matrices]
        mixer = _mixer(channels)
        mixed = add("MatMul", add("Reshape", x, [-1, len(mixer)]), mixer)
        rounded, token_steps = self._round_activations(add("Reshape", mixed, [1, -1, channels]))
        products = []
        for matrix in matrices:
            whole, steps = _round_weights(
                (matrix.reshape(-1, len(mixer)) @ mixer).reshape(matrix.shape)
            )
            product = add(
                "MatMulIntegerToFloat", rounded, whole, _ONE, steps, _ZERO_POINT, domain=_RUNTIME
            )
            products.append(add("Mul", product, token_steps))
        return products

    def _linear(self, x: str, *names: str, after_norm: bool = False) -> list[str]:
        """The outputs of linear layers that share one input."""
        if self._in_8_bits:
            matrices = [self._weight(name) for name in names]
            products = self._multiply_in_8_bits(x, matrices, balance=after_norm)
        else:
            products = [self._multiply(x, name) for name in names]
        return [self._add("Add", p, self._bias(n)) for p, n in zip(products, names, strict=True)]

    def _normalized_sum(self, x: str, other: str, block: str) -> str:
        total, name = self._add("Add", x, other), f"{block}.LayerNorm"
        epsilon = self._config.get("layer_norm_eps", 1e-12)
        return self._add(
            "LayerNormalization", total, self._weight(name), self._bias(name), epsilon=epsilon
        )

    def embeddings(self) -> str:
        words = self._add(
            "Gather", self._weight_as_input("embeddings.word_embeddings"), "input_ids"
        )
        first_type = self._weight("embeddings.token_type_embeddings")[0]
        positions = self._weight("embeddings.position_embeddings") + first_type
        places = self._add("Gather", positions, "position_ids")
        return self._normalized_sum(words, places, "embeddings")

    def layer(self, x: str, name: str) -> str:
        roles = (f"{name}.attention.self.{role}" for role in ("query", "key", "value"))
        attended = self._add(
            "MultiHeadAttention",
            *self._linear(x, *roles, after_norm=True),
            "",  # the biases are added already
            "attention_mask",
            num_heads=self._config["num_attention_heads"],
            domain=_RUNTIME,
        )
        (change,) = self._linear(attended, f"{name}.attention.output.dense")
        x = self._normalized_sum(x, change, f"{name}.attention.output")
        (wide,) = self._linear(x, f"{name}.intermediate.dense", after_norm=True)
        (change,) = self._linear(self._add("Gelu", wide, domain=_RUNTIME), f"{name}.output.dense")
        return self._normalized_sum(x, change, f"{name}.output")


def write(
    path: Path, weights: Weights, config: Mapping[str, Any], projection: Projection, in_8_bits: bool
) -> None:
    """Write the model, and its constants beside it. It encodes one text, projection included."""
    with path.with_suffix(".data").open("wb") as data:
        graph = _Graph(data)
        bert = _Bert(graph, weights, config, in_8_bits)
        x = bert.embeddings()
        for number in range(config["num_hidden_layers"]):
            x = bert.layer(x, f"encoder.layer.{number}")
        output = graph.add("Add", graph.add("MatMul", x, projection.matrix.T), projection.bias)
    path.write_bytes(graph.serialize(output))
