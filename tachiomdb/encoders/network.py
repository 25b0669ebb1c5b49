"""Running an ONNX model on one text's tokens."""

import os
import threading
from pathlib import Path

import numpy as np

from tachiomdb.encoders.layouts import UnsupportedError
from tachiomdb.encoders.weights import Weights

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the runtime reads it as it is imported

import onnxruntime  # type: ignore[import-untyped]

_FATAL_ONLY = 4  # other errors are raised, and need not be logged as well
_INTEGERS = {"tensor(int32)": np.int32, "tensor(int64)": np.int64}
_NEEDED, _OPTIONAL = {"input_ids", "attention_mask"}, {"token_type_ids", "position_ids"}


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # in case the program imported it before we did
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1  # a pool's threads would be lost in a fork
    options.enable_mem_pattern = False  # it would keep a plan for each length of text
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class Network:
    """Any number of threads may run it at once, and each call uses only the caller's."""

    def __init__(self, path: Path, weights: Weights | None = None, keeper: object = None) -> None:
        """Inputs that are among `weights` come from there. `keeper` is held, to keep the file."""
        self._path, self._keeper, self._session = path, keeper, _open_session(path)
        self._running: dict[int, int] = {}  # for each thread that is in `run`, its process
        types = {given.name: given.type for given in self._session.get_inputs()}
        self._weights = {name: weights[name] for name in types if weights and name in weights}
        self._types = {name: types[name] for name in types if name not in self._weights}
        is_known = _NEEDED <= self._types.keys() <= _NEEDED | _OPTIONAL
        if not is_known or not set(self._types.values()) <= _INTEGERS.keys():
            raise UnsupportedError(f"its ONNX file has the inputs {', '.join(self._types)}")
        self.output_name: str = self._session.get_outputs()[0].name

    def run(self, token_ids: np.ndarray, attended: int) -> np.ndarray:
        """The first output for token_ids int [tokens], of which the first `attended` are seen."""
        positions = np.arange(len(token_ids))
        values = {
            "input_ids": token_ids,
            "attention_mask": positions < attended,
            "token_type_ids": np.zeros_like(positions),
            "position_ids": positions,
        }
        feed = {name: values[name][None].astype(_INTEGERS[t]) for name, t in self._types.items()}
        thread, process = threading.get_ident(), os.getpid()
        if set(self._running.copy().values()) - {process}:
            # This process was forked during another thread's run, which may hold a lock for good.
            self._session, self._running = _open_session(self._path), {}
        try:
            self._running[thread] = process
            (output,) = self._session.run([self.output_name], feed | self._weights)
        finally:
            self._running.pop(thread, None)
        return output[0].astype(np.float32, copy=False)
