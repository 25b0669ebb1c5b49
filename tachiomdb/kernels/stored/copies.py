"""A document's stored copy, of any kind, as floats and back. `docs/format.md` has the bytes."""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D, I64_1D, I64_2D, U8_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import (
    CODES,
    CODES_AS_FLOAT16,
    CODES_AS_INT8,
    COPY_HEADER,
    FLOAT16,
    GRID,
    INT8,
    LENGTH_MASK,
    NO_TOKEN,
    STRETCHED,
    STRETCHES,
    WORD,
    Decoder,
    Floats,
)
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural, record_address, view
from tachiomdb.kernels.simd.quantise import SMALLEST_PEAK, decode_vector
from tachiomdb.kernels.spaces import DecodeSpace
from tachiomdb.kernels.stored.grid import (
    centroid_of,
    coded_bytes,
    read_vector,
    step_of,
    write_vector,
)
from tachiomdb.kernels.stored.places import Place, place_at

_OVERREAD = 3  # bytes that `read_vector` may read past a vector


@inline
def kind_of(place: Place) -> int:
    return int64(view(place.copy + 4, 1, np.uint16)[0])


@inline
def tokens_of(place: Place) -> int:
    return place.tokens or view(place.copy + 8, 1, np.int64)[0]


@inline
def _id_bytes(place: Place) -> int:
    return int64(view(place.copy + 6, 1, np.uint16)[0])


@inline
def copy_bytes(place: Place) -> int:
    first, kind = int64(view(place.copy, 1, np.uint32)[0]), kind_of(place)
    if kind > FLOAT16:
        return first
    return COPY_HEADER + tokens_of(place) * (first * kind + 4 + _id_bytes(place))


@inline
def grid_word(place: Place, token: int) -> int:
    return int64(view(place.copy + COPY_HEADER, place.tokens, np.uint32)[natural(token)])


@inline
def stretch_of(place: Place, token: int) -> np.float32:
    """What brings a token's prediction to its true length."""
    return STRETCHES[view(place.copy + COPY_HEADER, place.tokens, np.uint8)[natural(token)]]


@loop
def _from_codes(decoder: Decoder, place: Place, token: int, out: np.ndarray) -> None:
    """The centroid and the residual, to out float32 [width]."""
    tag = int64(view(place.tags, place.tokens, np.uint32)[natural(token)])
    address, scale = centroid_of(decoder, place, tag)
    decode_vector(address, False, scale, out)
    for j in range(len(out)):
        out[j] += decoder.mean[j]
    length = np.float32((tag & LENGTH_MASK) * decoder.length_step)
    codes = view(place.codes + token * (len(out) // WORD), len(out) // WORD, np.uint8)
    for subspace in range(len(codes)):
        book = view(record_address(decoder.codebook, subspace), CODES * WORD, np.float32)
        at, to = natural(codes[subspace] * WORD), natural(subspace * WORD)
        a, b, c, d = book[at], book[natural(at + 1)], book[natural(at + 2)], book[natural(at + 3)]
        out[to] += length * a
        out[natural(to + 1)] += length * b
        out[natural(to + 2)] += length * c
        out[natural(to + 3)] += length * d


@loop
def _round_as(kind: int, vector: np.ndarray) -> None:
    """As a copy of 8 or 16 bits would hold vector float32 [width]."""
    if kind == CODES_AS_FLOAT16:
        bits = view(int64(vector.ctypes.data), len(vector), np.int32)
        for j in range(len(bits)):
            bits[j] = bits[j] + 0xFFF + (bits[j] >> 13 & 1) & ~0x1FFF
        return
    peak = SMALLEST_PEAK
    for j in range(len(vector)):
        peak = max(peak, abs(vector[j]))
    scale, factor = peak / np.float32(127), np.float32(127) / peak
    for j in range(len(vector)):
        vector[j] = np.float32(np.int32(vector[j] * factor + np.float32(128.5)) - 128) * scale


@loop
def open_copy(place: Place, space: DecodeSpace) -> None:
    """Before `decode_token` on a document."""
    if kind_of(place) == GRID:
        address = place.copy + COPY_HEADER + 4 * place.tokens
        for token in range(place.tokens):
            space.starts[token] = address
            address += coded_bytes(grid_word(place, token), len(space.vector))


@loop
def decode_token(decoder: Decoder, place: Place, token: int, space: DecodeSpace) -> None:
    """To space.vector."""
    kind, out, values = kind_of(place), space.vector, place.copy + COPY_HEADER
    if kind == GRID:
        word = grid_word(place, token)
        read_vector(decoder, place, token, word, space.starts[natural(token)], space)
    elif kind in (INT8, FLOAT16):  # these kinds are their bytes per value
        scales = view(values + tokens_of(place) * len(out) * kind, tokens_of(place), np.float32)
        decode_vector(
            values + token * len(out) * kind, kind == FLOAT16, scales[natural(token)], out
        )
    else:
        _from_codes(decoder, place, token, out)
        if kind in (CODES_AS_INT8, CODES_AS_FLOAT16):
            _round_as(kind, out)
        else:
            stretch = stretch_of(place, token)
            for j in range(len(out)):
                out[j] *= stretch


@loop
def decode_copies(
    decoder: Decoder, places: I64_2D, space: DecodeSpace, vectors: F32_2D, steps: F32_1D
) -> None:
    """The vectors [tokens, width] of places [n, 5], and their grids' steps [tokens], or zero."""
    at = 0
    for i in range(len(places)):
        place = place_at(places, i)
        open_copy(place, space)
        for token in range(tokens_of(place)):
            decode_token(decoder, place, token, space)
            out, on_grid = vectors[natural(at)], kind_of(place) == GRID
            for j in range(len(out)):
                out[j] = space.vector[j]
            steps[natural(at)] = step_of(grid_word(place, token)) if on_grid else 0
            at += 1


@loop
def describe_copies(places: I64_2D, facts: I64_2D) -> None:
    """The kinds, tokens and bytes, facts [3, n], of the copies at places [n, 5]."""
    for i in range(len(places)):
        place = place_at(places, i)
        facts[0, i], facts[1, i], facts[2, i] = kind_of(place), tokens_of(place), copy_bytes(place)


@loop
def read_token_ids(places: I64_2D, token_ids: I64_1D) -> None:
    """The token_ids [tokens] of places [n, 5]. They end each copy, in the narrowest type."""
    at = 0
    for i in range(len(places)):
        place = place_at(places, i)
        size, tokens = _id_bytes(place), tokens_of(place)
        stored = view(place.copy + copy_bytes(place) - size * tokens, size * tokens, np.uint8)
        for token in range(tokens):
            token_id = 0 if size else NO_TOKEN
            for byte in range(size):
                token_id |= int64(stored[natural(token * size + byte)]) << 8 * byte
            token_ids[natural(at + token)] = token_id
        at += tokens


@loop
def copy_spans(addresses: I64_1D, sizes: I64_1D, out: U8_1D) -> None:
    """Put the sizes [n] bytes at addresses [n] one after another."""
    at = 0
    for i in range(len(addresses)):
        source, target = view(addresses[i], sizes[i], np.uint8), out[at : at + sizes[i]]
        for j in range(len(source)):
            target[j] = source[j]
        at += sizes[i]


@inline
def _write_header(address: int, size: int, kind: int, id_bytes: int, tokens: int) -> None:
    header = view(address, 2, np.int64)
    header[0], header[1] = size | kind << 32 | id_bytes << 48, tokens


@loop
def _write_token_ids(token_ids: np.ndarray, address: int) -> int:
    """Returns the bytes that each of token_ids int64 [tokens] takes; zero if they are absent."""
    highest, size = NO_TOKEN, 1
    for token in range(len(token_ids)):
        highest = max(highest, token_ids[token])
    if highest < 0:
        return int64(0)
    while size < 8 and highest >> 8 * size:
        size *= 2
    stored = view(address, size * len(token_ids), np.uint8)
    for token in range(len(token_ids)):
        for byte in range(size):
            stored[natural(token * size + byte)] = token_ids[token] >> 8 * byte
    return int64(size)


@loop
def write_grid_copies(
    decoder: Decoder, places: I64_2D, floats: Floats, space: DecodeSpace, sizes: I64_1D
) -> None:
    """Write copies of vectors on their grids where places [n, 5] say, and give their sizes [n]."""
    at = 0
    for i in range(len(places)):
        place = place_at(places, i)
        words = view(place.copy + COPY_HEADER, place.tokens, np.uint32)
        address = place.copy + COPY_HEADER + 4 * place.tokens
        for token in range(place.tokens):
            vector, step = floats.vectors[natural(at + token)], floats.steps[natural(at + token)]
            for j in range(len(vector)):
                space.vector[j] = vector[j]
            words[token] = word = write_vector(decoder, place, token, step, address, space)
            address += coded_bytes(word, len(vector))
        view(address, 1, np.uint32)[0] = 0
        id_bytes = _write_token_ids(floats.token_ids[at : at + place.tokens], address + _OVERREAD)
        sizes[i] = address + _OVERREAD + id_bytes * place.tokens - place.copy
        _write_header(place.copy, sizes[i], int64(GRID), id_bytes, place.tokens)
        at += place.tokens


@loop
def write_stretches(
    decoder: Decoder, places: I64_2D, floats: Floats, space: DecodeSpace, sizes: I64_1D
) -> None:
    """Like `write_grid_copies`, but keep only how much longer each vector is than its codes say."""
    at = 0
    for i in range(len(places)):
        place = place_at(places, i)
        stored = view(place.copy + COPY_HEADER, place.tokens, np.uint8)
        for token in range(place.tokens):
            _from_codes(decoder, place, token, space.vector)
            vector, true, predicted = floats.vectors[natural(at + token)], 1e-300, 1e-300
            for j in range(len(vector)):
                true += np.float64(vector[j]) ** 2
                predicted += np.float64(space.vector[j]) ** 2
            stretch, low, high = np.sqrt(true / predicted), 0, len(STRETCHES) - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if STRETCHES[middle] <= stretch else (low, middle)
            stored[token] = low if 2 * stretch < STRETCHES[low] + STRETCHES[high] else high
        sizes[i] = COPY_HEADER + place.tokens
        _write_header(place.copy, sizes[i], int64(STRETCHED), int64(0), place.tokens)
        at += place.tokens
