"""The compact copy: a vector as whole steps of a grid, stored as what its codes fail to predict.

The steps are the copy, for good. Their differences from the prediction are Rice-coded: each is
split into `k` low bits, kept in bit planes, and a small high part, kept as that many zeros and a
one. Predictions are computed in integers, so that every processor makes the same ones.

A vector has a uint32 word: from the top, 22 bits of the step's float32 without its sign, one that
says whether it is predicted, four of `k`, and five that count the high part's extra bytes.
"""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, LENGTH_BITS, LENGTH_MASK, WORD, Decoder
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    Real,
    above,
    converted,
    count_bits,
    from_bits,
    int64,
    load,
    rounded,
    splat,
    store,
    to_float,
    total,
)
from tachiomdb.kernels.simd.memory import natural, prefetch_span, record_address, view
from tachiomdb.kernels.simd.ones import list_ones
from tachiomdb.kernels.spaces import DecodeSpace
from tachiomdb.kernels.stored.places import Place

_PREDICTED, _MOST_EXTRA = 1 << 9, 31
_FRACTION_BITS = 14  # of a step, in a prediction
_MOST_STEPS = 4000  # in any value, so that a difference fits 16 bits
_SMALLEST_STEP = 1e-36
_STEPS_PER_OCTAVE = 8  # few, so that equal vectors mostly get equal copies


@inline
def step_of(word: int) -> np.float32:
    return np.int32(word >> 10 << 9).view(np.float32)


@inline
def _plane_bytes(width: int) -> int:
    return (width + 7) >> 3


@inline
def _extra_unit(width: int) -> int:
    return (width + 127) >> 7


@inline
def coded_bytes(word: int, width: int) -> int:
    return ((word >> 5 & 15) + 1) * _plane_bytes(width) + (word & 31) * _extra_unit(width)


@inline
def prediction_error(word: int, width: int) -> np.float32:
    """About the standard deviation of a value from its prediction, judged by its code's length."""
    mean_high = np.float32(word & 31) * np.float32(_extra_unit(width) * 8 / width)
    mean_code = (mean_high + np.float32(0.5)) * np.float32(1 << (word >> 5 & 15))
    error = np.float32(0.63) * mean_code * step_of(word)  # a code is twice its difference
    return error if word & _PREDICTED else np.float32(1e20)


@loop
def snap_to_grid(vectors: F32_2D, mean: F32_1D, precisions: F32_1D, steps: F32_1D) -> None:
    """Round those of vectors [n, width] whose steps [n] are zero, in place, and set their steps.

    Each step is that of precisions [n] times the size of a value, less mean [width] if that helps.
    """
    for i in range(len(vectors)):
        vector = vectors[i]
        if steps[i] != 0:
            continue
        squares = centred = peak = 0.0
        for j in range(len(vector)):
            value = np.float64(vector[j])
            squares, peak = squares + value * value, max(peak, abs(value))
            centred += (value - mean[j]) * (value - mean[j])
        step = precisions[i] * np.sqrt(min(squares, centred) / len(vector))
        step = max(step, peak / _MOST_STEPS, _SMALLEST_STEP)
        step = np.exp2(np.rint(np.log2(step) * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE)
        factor, along = np.float32(1 / step), 0.0
        for j in range(len(vector)):
            whole = np.rint(vector[j] * factor)
            along, vector[j] = along + np.float64(whole) * vector[j], whole
        # Stretch it until its error is at right angles to it. Matching query tokens point nearly
        # its way, so error in that direction would count for most.
        bits = int64(np.float32(squares / along if along > 0 else step).view(np.int32))
        steps[i] = kept = step_of((bits + 256) << 1)
        for j in range(len(vector)):
            vector[j] *= kept


@inline
def _in_steps(value: Real, step: Real, bits: int) -> int:
    # One division and a power of two: no reordering by the compiler can change the result.
    return int64(np.rint(min(np.float64(value) / np.float64(step) * (1 << bits), 2.0**40)))


@inline
def centroid_of(decoder: Decoder, place: Place, tag: int) -> tuple[int, np.float32]:
    """The address of a tag's centroid, and its scale."""
    centroid, trained = tag >> LENGTH_BITS, decoder.centroids.length
    if centroid < trained:
        return record_address(decoder.centroids, centroid), decoder.scales[natural(centroid)]
    side = centroid - trained + place.first_side
    return record_address(decoder.side_vectors, side), decoder.side_scales[natural(side)]


@inline
def prefetch_prediction(decoder: Decoder, place: Place, token: int) -> None:
    tag = int64(view(place.tags, place.tokens, np.uint32)[natural(token)])
    prefetch_span(centroid_of(decoder, place, tag)[0], decoder.centroids.stride)


@inline
def _predict(decoder: Decoder, place: Place, token: int, step: Real, space: DecodeSpace) -> None:
    """Put a token's predicted steps in space.predicted. Sums wrap around alike everywhere."""
    width, out = len(space.vector), space.predicted
    whole_mean = int64(decoder.whole_mean.ctypes.data) if place.tags else place.codes
    mean, mean_unit = view(whole_mean + 4, len(out), np.int32), view(whole_mean, 1, np.float32)[0]
    by_mean, half = _in_steps(mean_unit, step, _FRACTION_BITS), 1 << _FRACTION_BITS - 1
    if not place.tags:
        for first in range(0, width, LANES):
            fine = load(mean, first) * by_mean + half
            store(out, first, converted(fine >> _FRACTION_BITS, np.int16))
        return
    tag, subspaces = int64(view(place.tags, place.tokens, np.uint32)[natural(token)]), width // WORD
    codes, words = view(place.codes + token * subspaces, subspaces, np.uint8), space.code_words
    for subspace in range(subspaces):
        words[subspace] = decoder.whole_codes[natural(subspace << 8 | codes[subspace])]
    direction = view(int64(words.ctypes.data), len(out), np.int8)
    by_length = _in_steps(decoder.code_unit, step, _FRACTION_BITS + LENGTH_BITS)
    by_code = by_length * (tag & LENGTH_MASK) >> LENGTH_BITS
    address, scale = centroid_of(decoder, place, tag)
    if width % LANES:  # whole lanes would read past the centroid
        for j in range(width):
            space.centroid[j] = view(address, width, np.uint8)[j]
        address = int64(space.centroid.ctypes.data)
    centroid = view(address, len(out), np.uint8)
    by_centroid = _in_steps(scale, step, _FRACTION_BITS)
    for first in range(0, width, LANES):
        fine = converted(load(centroid, first), np.int32) * by_centroid + (half - 128 * by_centroid)
        fine = fine + converted(load(direction, first), np.int32) * by_code
        fine = fine + load(mean, first) * by_mean
        store(out, first, converted(fine >> _FRACTION_BITS, np.int16))


@inline
def read_vector(
    decoder: Decoder, place: Place, token: int, word: int, address: int, space: DecodeSpace
) -> None:
    """Decode the bytes at an address to space.vector. It reads up to three bytes past them."""
    width, k = len(space.vector), word >> 5 & 15
    plane, ones, found = _plane_bytes(width), space.ones, int64(1)
    highs = view(address + k * plane, (coded_bytes(word, width) - k * plane + 3) >> 2, np.uint32)
    for i in range(len(highs)):
        list_ones(int64(ones.ctypes.data) + 2 * found, highs[i], LANES * i)
        found += count_bits(int64(highs[i]))
    if word & _PREDICTED:
        _predict(decoder, place, token, step_of(word), space)
    kept = -1 if word & _PREDICTED else 0
    for first in range(0, width, LANES):
        codes = load(ones, first + 1) - load(ones, first) - 1 << k
        for bit in range(k):
            lows = view(address + bit * plane + (first >> 3), 1, np.uint32)[0]
            codes = codes | from_bits(lows) << bit
        differences = (codes >> 1 & 0x7FFF) ^ (codes & 1) * -1
        steps = differences + (load(space.predicted, first) & kept)
        store(space.padded_vector, first, to_float(steps) * step_of(word))


@inline
def _zigzag(differences: Lanes) -> Lanes:
    """int16 lanes of 0, -1, 1, -2 and so on as int32 lanes of 0, 1, 2, 3."""
    wide = converted(differences, np.int32)
    return wide << 1 ^ wide >> 31


@inline
def _high_bits(codes: np.ndarray, width: int, k: int) -> int:
    sums = splat(0, np.int32)
    for first in range(0, width, LANES):
        sums = sums + (load(codes, first) >> k)
    return width + int64(total(sums))


@loop
def _shortest(codes: np.ndarray, width: int) -> int:
    """The low nine bits of the word under which codes int32 [*] take the fewest bytes."""
    mean_code = _high_bits(codes, width, int64(0)) // width - 1
    k, best, unit = int64(0), int64(-1), _extra_unit(width)
    while mean_code >> k > 3:
        k += 1
    while k < 16:
        extra = (((_high_bits(codes, width, k) + 7) >> 3) - _plane_bytes(width) + unit - 1) // unit
        if extra <= _MOST_EXTRA:
            if best >= 0 and coded_bytes(k << 5 | extra, width) >= coded_bytes(best, width):
                break
            best = k << 5 | extra
        k += 1
    return best


@loop
def write_vector(
    decoder: Decoder, place: Place, token: int, step: Real, address: int, space: DecodeSpace
) -> int:
    """Code space.vector, which is on its grid, at an address that has room. Returns its word."""
    codes, width, factor = space.codes, len(space.vector), np.float32(1 / step)
    _predict(decoder, place, token, step, space)
    saved = splat(0, np.int32)
    for first in range(0, width, LANES):
        used = from_bits((1 << min(LANES, width - first)) - 1) * -1
        steps = rounded(load(space.padded_vector, first) * factor, np.int16) & used
        store(space.steps, first, steps)
        store(codes, first, _zigzag(steps - load(space.predicted, first) & used))
        saved = saved + _zigzag(steps) - load(codes, first)
    helps = total(saved) >= 0  # it does not for a vector much shorter than the collection's
    for first in range(0, 0 if helps else width, LANES):
        store(codes, first, _zigzag(load(space.steps, first)))
    word = _shortest(codes, width) | (_PREDICTED if helps else 0)
    k, plane = word >> 5 & 15, _plane_bytes(width)
    for bit in range(k):
        for first in range(0, width, LANES):
            lows = above(load(codes, first) >> bit & 1, 0)
            view(address + bit * plane + (first >> 3), 1, np.uint32)[0] = lows
    highs = view(address + k * plane, (coded_bytes(word, width) - k * plane + 7) >> 3, np.int64)
    for i in range(len(highs)):
        highs[i] = 0
    at, bits = int64(-1), int64(0)
    for j in range(width):
        before, at = at, at + (codes[j] >> k) + 1
        bits = (bits if at >> 6 == before >> 6 else 0) | 1 << (at & 63)
        highs[natural(at >> 6)] = bits
    return word | int64(np.float32(step).view(np.int32)) << 1
