"""Recognising an encoder by what it makes of fixed texts, whatever its name.

A sketch keeps 32 random projections of each vector. They preserve distances well enough to tell
rounding from another model, at a size that does not depend on the dimension. Files store
sketches, so the texts and the projection must never change.
"""

from hashlib import shake_128

import numpy as np

DOCUMENT_PROBE = (
    "In 1984, the quick brown fox jumped over 27 lazy dogs. Was it a test? "
    "Doctors and engineers (not judges) wrote a report on water, money and music!"
)
QUERY_PROBE = "Why did the quick brown fox jump over 27 lazy dogs?"
SAMPLE_PROBE = "The same model gives this sentence the same vectors."  # for `ModelInfo.sample`

ROUNDING = 0.1  # of a vector's length: more than another device or precision moves it
_WIDTH, _MOST_ROWS = 32, 256
ROW_BYTES = 4 * _WIDTH


def make_sketch(vectors: np.ndarray) -> bytes:
    """The sketch of vectors float32 [tokens, dim]."""
    dimension = vectors.shape[1]
    # From a hash, because NumPy's random streams may change between releases.
    noise = np.frombuffer(shake_128(b"tachiomdb").digest(dimension * _WIDTH), np.int8)
    projection = (noise.reshape(dimension, _WIDTH) + 0.5) / 128
    return (vectors[:_MOST_ROWS] @ projection).astype("<f4").tobytes()


def read_sketch(sketch: bytes) -> np.ndarray:
    """Its rows, float32 [tokens, 32]."""
    return np.frombuffer(sketch, "<f4").reshape(-1, _WIDTH)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far each row of first [tokens, dim] is from second's, as a share of its length."""
    first, second = first.astype(float), second.astype(float)
    lengths = np.linalg.norm(first, axis=1)
    # A row near zero is mostly rounding, so it is measured against the typical row instead.
    floor = max(lengths.mean() / 4, 1e-30)
    return np.linalg.norm(first - second, axis=1) / np.maximum(lengths, floor)


def alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays [tokens, dim] differ by no more than rounding, in every row."""
    return first.shape == second.shape and bool(distances(first, second).max() <= ROUNDING)
