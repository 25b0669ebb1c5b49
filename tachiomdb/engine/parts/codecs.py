"""One codec for each stored type: what a document's copy is in the tail, and once it is sealed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, padded_width, starts_of
from tachiomdb.index.coding import Codes
from tachiomdb.index.grid import Grid
from tachiomdb.kernels import compiled, layout
from tachiomdb.kernels.layout import COPY_HEADER, WORD, Decoder, Floats
from tachiomdb.kernels.spaces import empty_decoding
from tachiomdb.storage.copies import plain_copy
from tachiomdb.storage.manifest import Head


def pad(vectors: np.ndarray) -> np.ndarray:
    """float32 [n, dim] with zeros added up to a whole number of words."""
    missing = padded_width(vectors.shape[1]) - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing))) if missing else np.ascontiguousarray(vectors)


def _as_int8(vectors: np.ndarray, token_ids: np.ndarray | None) -> bytes:
    rounded = ByteVectors.quantise(pad(vectors))
    return plain_copy(rounded.values, rounded.scales, token_ids)


def _as_float16(vectors: np.ndarray, token_ids: np.ndarray | None) -> bytes:
    vectors = pad(vectors)
    halves, scales = np.empty(vectors.shape, np.uint16), np.empty(len(vectors), np.float32)
    compiled.to_halves(vectors, halves, scales)
    return plain_copy(halves, scales, token_ids)


class Codec(NamedTuple):
    # From contiguous vectors float32 [tokens, dim] and token ids int [tokens].
    tail_copy: Callable[[np.ndarray, np.ndarray | None], bytes]
    sealed_kinds: tuple[int, ...]
    bits_per_value: float  # about, once it is sealed
    # The kernel that writes sealed copies from the codes. Without one, the tail's copy stays.
    write: Callable[..., None] | None = None

    def settle(self, floats: Floats, lengths: np.ndarray, grid: Grid) -> None:
        """Make documents of lengths int64 [n] what their sealed copies will decode to."""
        if layout.GRID in self.sealed_kinds:
            compiled.snap_to_grid(floats.vectors, grid.mean, grid.precisions(lengths), floats.steps)

    def sealed_copies(
        self, floats: Floats, lengths: np.ndarray, codes: Codes | None, decoder: Decoder
    ) -> list[bytes]:
        """Of settled documents of lengths int64 [n]. Without codes, only the mean predicts."""
        assert self.write is not None
        firsts, width = starts_of(lengths)[:-1], floats.vectors.shape[1]
        most_per_token = -(-(20 * width + 1024) // 64) * 8  # a grid takes under 20 bits a value
        room = np.empty(len(floats.steps) * most_per_token, np.uint8)
        starts, places = firsts * most_per_token, np.zeros((len(lengths), 5), np.int64)
        # The columns are the fields of a kernel's `Place`: copy, codes, tags and tokens.
        places[:, 0], places[:, 3] = room.ctypes.data + starts, lengths
        if codes is None:
            places[:, 1] = decoder.whole_mean.ctypes.data
        else:
            places[:, 1] = codes.codes.ctypes.data + firsts * (width // WORD)
            places[:, 2] = codes.tags.ctypes.data + firsts * 4
        sizes = np.empty(len(lengths), np.int64)
        self.write(decoder, places, floats, empty_decoding(width, 0), sizes)
        spans = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return [room[start:end].tobytes() for start, end in spans]

    def sealed_bytes(self, documents: int, tokens: int, width: int) -> int:
        return int(documents * COPY_HEADER + tokens * width * self.bits_per_value / 8)


_NO_COPY = (layout.STRETCHED, layout.CODES_AS_INT8, layout.CODES_AS_FLOAT16)
CODECS = {
    "compact": Codec(_as_float16, (layout.GRID,), 3.8, compiled.write_grid_copies),
    "int8": Codec(_as_int8, (layout.INT8,), 8.4),
    "float16": Codec(_as_float16, (layout.FLOAT16,), 16.4),
    "none": Codec(_as_float16, _NO_COPY, 0.1, compiled.write_stretches),
}


def codec_of(head: Head) -> Codec:
    return CODECS[head.vectors]
