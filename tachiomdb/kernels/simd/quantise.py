"""Float vectors to 8-bit vectors and query blocks, and vectors back to floats."""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D, U8_2D, U16_2D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, WORD
from tachiomdb.kernels.simd.dot import scales_address
from tachiomdb.kernels.simd.lanes import Real, int64, load, maximum, rounded, splat, store
from tachiomdb.kernels.simd.memory import natural, view

SMALLEST_PEAK = np.float32(1e-30)  # keeps 127 / peak finite
_INFINITY_BITS = 0x7F800000


@inline
def _peak_bits(vector: np.ndarray) -> np.int32:
    """Magnitudes order like their bits, NaN last, and an integer maximum vectorises everywhere."""
    bits, largest = view(int64(vector.ctypes.data), len(vector), np.int32), np.int32(0)
    for j in range(len(vector)):
        largest = max(largest, np.int32(bits[j] & 0x7FFFFFFF))
    return largest


@loop
def plain_peak(vectors: F32_2D) -> float:
    """The largest magnitude in vectors float32 [n, dim]; zero if a vector is zero or not finite."""
    largest = np.int32(0)
    for i in range(len(vectors)):
        bits = _peak_bits(vectors[i])
        if not 0 < bits < _INFINITY_BITS:
            return 0.0
        largest = max(largest, bits)
    return np.float64(np.int32(largest).view(np.float32))


@loop
def quantise(vectors: F32_2D, stored: U8_2D, scales: F32_1D) -> None:
    """vectors float32 [n, width] to vectors uint8 [n, width] and scales float32 [n]."""
    for i in range(len(vectors)):
        vector, values = vectors[i], stored[i]
        peak = max(np.int32(_peak_bits(vector)).view(np.float32), SMALLEST_PEAK)
        scales[i], factor = peak / np.float32(127), np.float32(127) / peak
        for j in range(len(vector)):
            values[j] = np.int32(vector[j] * factor + np.float32(128.5))


@loop
def to_halves(vectors: F32_2D, halves: U16_2D, scales: F32_1D) -> None:
    """vectors [n, width] to the bits of float16 halves [n, width], and scales [n].

    A scale is about a power of two, which keeps any length in range, and float16 input exact. It is
    stretched until the error is at right angles to the vector, where it moves scores least.
    """
    for i in range(len(vectors)):
        vector, out = vectors[i], halves[i]
        exponent = max(int64(_peak_bits(vector) >> 23) - 14, 7)
        squares = error = np.float32(0)
        factor = np.int32(254 - exponent << 23).view(np.float32)
        for j in range(len(vector)):
            # By its bits: LLVM's own conversion crashes on x86 processors without F16C.
            value = vector[j] * factor
            bits = np.float32(abs(value)).view(np.int32)
            normal = np.int32(bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
            subnormal = np.int32(np.rint(abs(value) * np.float32(2.0**24)))
            sign = np.float32(value).view(np.int32) >> 16 & 0x8000
            out[j] = sign | (normal if bits >= 113 << 23 else subnormal)
            kept = np.int32((normal << 13) + (112 << 23)).view(np.float32)
            error += (abs(value) - kept) * abs(value) if bits >= 113 << 23 else np.float32(0)
            squares += value * value
        stretch = np.float32(1) + error / max(squares, np.float32(1))
        scales[i] = np.int32(exponent << 23).view(np.float32) * stretch


@inline
def decode_vector(address: int, half: bool, scale: Real, out: np.ndarray) -> None:
    """The uint8 or, if `half`, float16 vector at an address, times `scale`, to float32 [width]."""
    if half:
        halves = view(address, len(out), np.uint16)
        for j in range(len(out)):
            # By its bits: LLVM's own conversion crashes on x86 processors without F16C.
            sign, size = int64(halves[j]) >> 15, int64(halves[j]) & 0x7FFF
            value = np.int32(sign << 31 | (size << 13) + (112 << 23)).view(np.float32)
            subnormal = np.float32(size * (1 - 2 * sign)) * np.float32(2.0**-24)
            out[j] = (value if size >= 1024 else subnormal) * scale
    else:
        values = view(address, len(out), np.uint8)
        for j in range(len(out)):
            out[j] = (np.float32(values[j]) - np.float32(128)) * scale


@loop
def to_columns(vectors: np.ndarray, picks: np.ndarray, columns: np.ndarray) -> None:
    """Up to 32 picks int64 [n] of vectors float32 [*, width] to columns float32 [width, 32]."""
    for j in range(len(columns)):
        store(columns, j * LANES, splat(0, np.float32))
    for lane in range(len(picks)):
        vector = vectors[natural(picks[lane])]
        for j in range(len(vector)):
            columns[j, lane] = vector[j]


@loop
def pack_block(columns: np.ndarray, block: np.ndarray) -> None:
    """columns float32 [width, 32] to a block int32 [width / 4 + 2, 32], a scale to each lane."""
    words, scales = len(block) - 2, view(scales_address(block), LANES, np.float32)
    peaks = splat(SMALLEST_PEAK, np.float32)
    for j in range(len(columns)):
        column = load(columns, j * LANES)
        peaks = maximum(peaks, maximum(column, column * -1))
    store(scales, 0, peaks)
    for lane in range(LANES):
        scales[lane] = np.float32(127) / scales[lane]
    factors, sums = load(scales, 0), splat(0, np.int32)
    for word in range(words):
        packed = splat(0, np.int32)
        for byte in range(WORD):
            whole = rounded(load(columns, (word * WORD + byte) * LANES) * factors, np.int32)
            packed, sums = packed | (whole & 255) << 8 * byte, sums + whole
        store(block, word * LANES, packed)
    store(block, words * LANES, sums * -128)
    store(scales, 0, peaks * (1 / 127))
