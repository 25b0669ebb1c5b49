"""How fine the compact copy's grid is, and the integers that its predictions are made of."""

from typing import NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, squared_norms
from tachiomdb.kernels.layout import LANES

# A step is this share of a value's size at most. MaxSim's top 10 then stays 99% the same.
_COARSEST = 0.11
_FINEST = 0.02  # about as precise as 8 bits
# Documents differ by as little as their vectors do, so tightly clustered ones need a finer grid.
_STEP_PER_DISTANCE = 0.115
_SHORT_DOCUMENT = 16  # of fewer tokens, the best few differ by less, and so need a finer grid too
_PROBES = 128
_POOL_VALUES = 1 << 21


class Grid(NamedTuple):
    mean: np.ndarray  # float32 [width]
    precision: float  # a step's share of a value's size

    def precisions(self, lengths: np.ndarray) -> np.ndarray:
        """float32 [tokens], for documents of lengths int64 [n]."""
        finer = np.sqrt(np.minimum(lengths / _SHORT_DOCUMENT, 1))
        return np.repeat(np.maximum(self.precision * finer, _FINEST).astype(np.float32), lengths)


def choose_grid(vectors: np.ndarray, mean: np.ndarray | None = None) -> Grid:
    """From how near some of vectors float32 [n, width] are to the rest, and any known mean."""
    if mean is None:
        mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    # The two are far apart, since the vectors of one document are more alike than those of two.
    probes, pool = np.split(vectors, [len(vectors) // 4])
    probes = probes[:: len(probes) // _PROBES + 1] - mean
    pool = pool[-_POOL_VALUES // len(mean) :] - mean
    targets = ByteVectors.quantise(pool).as_targets(np.array([0, len(pool)]))
    nearest = pool[targets.assign(probes, np.zeros(len(probes), np.int64))]
    distances, sizes = (squared_norms(v.astype(np.float64)) for v in (probes - nearest, probes))
    unlike = (distances > 1e-6 * sizes) & (sizes > 0)  # repeats say nothing of what tells two apart
    if not unlike.any():
        return Grid(mean, _FINEST)
    share = float(np.sqrt(np.median(distances[unlike] / sizes[unlike])))
    return Grid(mean, min(max(_STEP_PER_DISTANCE * share, _FINEST), _COARSEST))


def in_whole_numbers(values: np.ndarray, most: int) -> tuple[np.ndarray, np.float32]:
    """values float32 [...] as integers of up to `most`, and what 1 stands for, alike everywhere."""
    unit = max(np.abs(values).max(initial=0) / np.float32(most), np.float32(1e-36))
    return np.rint(values / unit).astype(np.int32), unit


def whole_mean(mean: np.ndarray) -> np.ndarray:
    """mean float32 [width] as a `Decoder`'s int32 [1 + width + 32]."""
    whole, unit = in_whole_numbers(mean, 8191)
    return np.concatenate(
        [np.array([unit], np.float32).view(np.int32), whole, np.zeros(LANES, np.int32)]
    )
