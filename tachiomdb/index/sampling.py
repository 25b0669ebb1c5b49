"""Which vectors to train on when a collection is too large to train on whole."""

from dataclasses import dataclass, replace

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors

# The sample is at most this large, until a thirty-second of the collection is more.
SAMPLE_VECTORS, SAMPLE_BYTES = 12_000_000, 1536 << 20
_USUAL_SHARE, _OUTSIZED = 0.99, 4


@dataclass(frozen=True)
class Sample:
    vectors: ByteVectors
    tokens: np.ndarray  # int64 [n]
    weights: np.ndarray  # float32 [n], how many of the collection's vectors each stands for

    def without_outsized(self) -> "Sample":
        """With the few vectors that are far longer than the rest shrunk, or they would rule it."""
        scales, usual = self.vectors.scales, np.quantile(self.vectors.scales, _USUAL_SHARE)
        shrunk = np.where(scales > _OUTSIZED * usual, np.float32(usual), scales)
        return replace(self, vectors=ByteVectors(self.vectors.values, shrunk))


def stand_in_size(tokens: float) -> float:
    """Vectors per stand-in token, which balances the coarse k-means against the fine ones."""
    return 8 * np.sqrt(tokens)


def sample_size(tokens: int, width: int) -> int:
    return min(tokens, max(min(SAMPLE_VECTORS, SAMPLE_BYTES // width), tokens // 32))


def sampling_rates(counts: np.ndarray, width: int) -> np.ndarray:
    """The share float64 [tokens] to keep of each token, given counts int64 [tokens].

    A token's sample grows with the root of its count, as its centroids do, so rare tokens are
    kept whole. One large enough to be split is sampled like its parts.
    """
    budget = sample_size(int(counts.sum()), width)
    roots = np.sqrt(np.minimum(counts, stand_in_size(counts.sum())))
    level = roots.max()
    while level > 1 and (counts * np.minimum(1, level / roots)).sum() > budget:
        level *= 0.95
    return np.minimum(1, max(level, 1) / roots)
