"""Product quantisation of residuals scaled to unit length."""

from dataclasses import dataclass

import numpy as np

from tachiomdb.index.byte_vectors import mean_by_label, squared_norms
from tachiomdb.index.workers import Workers
from tachiomdb.kernels import compiled
from tachiomdb.kernels.layout import CODES, WORD, Paged, empty_query, paged

ITERATIONS = 10


def sample_size(width: int) -> int:
    return int(np.clip((1 << 22) // width, 16 * CODES, 128 * CODES))


@dataclass(frozen=True)
class Codebook:
    codes: Paged  # float32 [subspaces, 256, 4]
    penalties: np.ndarray  # float32 [subspaces, 256], half the squared norms
    memory: object  # keeps what `codes` points to alive

    @classmethod
    def of(cls, codes: np.ndarray) -> "Codebook":
        """From codes float32 [subspaces, 256, 4] in memory."""
        return cls(paged(codes), squared_norms(codes) / 2, codes)

    def encode(self, directions: np.ndarray) -> np.ndarray:
        """directions float32 [n, width] to codes uint8 [n, subspaces]."""
        count, width = directions.shape
        codes, work = np.empty((count, width // WORD), np.uint8), empty_query(1, width)
        compiled.encode(directions, np.arange(count), self.codes, self.penalties, work, codes)
        return codes


def normalise(residuals: np.ndarray) -> np.ndarray:
    """Scale residuals float32 [n, width] to unit length in place; return lengths float32 [n]."""
    lengths = np.sqrt(squared_norms(residuals))
    residuals /= np.maximum(lengths, np.float32(1e-18))[:, None]
    return lengths


def train_codes(directions: np.ndarray, workers: Workers) -> np.ndarray:
    """A codebook float32 [subspaces, 256, 4] for unit directions float32 [n, width].

    Code 0 stays zero. No decoded direction is then longer than 2, so no int16 lane overflows.
    """
    rng, subspaces = np.random.default_rng(0), directions.shape[1] // WORD
    # Random directions fill up a small sample: later residuals may point anywhere.
    filler = rng.standard_normal((max(0, 4 * CODES - len(directions)), subspaces * WORD))
    filler = filler.astype(np.float32)
    normalise(filler)
    directions = rng.permutation(np.concatenate([directions, filler]))
    parts = directions.reshape(-1, subspaces, WORD)
    codes = parts[:CODES].transpose(1, 0, 2).copy()
    codes[:, 0] = 0
    for iteration in range(ITERATIONS):
        pieces = workers.map(Codebook.of(codes).encode, np.array_split(directions, workers.threads))
        labels = (np.concatenate(list(pieces)) + np.arange(subspaces) * CODES).ravel()
        means, sizes = mean_by_label(parts.reshape(-1, WORD), labels, subspaces * CODES)
        codes.reshape(-1, WORD)[sizes > 0] = means[sizes > 0]
        codes[:, 0] = 0
        workers.report("training codes", iteration + 1, ITERATIONS)
    return codes
