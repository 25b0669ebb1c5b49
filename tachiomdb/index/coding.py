"""Turning vectors into a centroid, a residual length and PQ codes each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tachiomdb.index.assigning import Assigner
from tachiomdb.index.byte_vectors import ByteVectors, mean_by_label, squared_norms
from tachiomdb.index.pq import Codebook, normalise
from tachiomdb.kernels.compiled import sum_residuals
from tachiomdb.kernels.layout import LENGTH_BITS, LENGTH_MASK, NO_TOKEN

MAX_CENTROIDS = 1 << 32 - LENGTH_BITS


class Codes(NamedTuple):
    """Consecutive tokens. Centroid numbers past the trained ones count into `side`."""

    tags: np.ndarray  # uint32 [n]: centroid << 8 | length
    codes: np.ndarray  # uint8 [n, subspaces]
    side: ByteVectors

    def with_side_from(self, trained: int, first: int) -> "Codes":
        """Keep only the side centroids in use, and number them from `first`."""
        at = np.flatnonzero(self.tags >= trained << LENGTH_BITS)
        used, numbers = np.unique(self.tags[at] >> LENGTH_BITS, return_inverse=True)
        tags = self.tags.copy()
        tags[at] = (first + numbers) << LENGTH_BITS | tags[at] & LENGTH_MASK
        return Codes(tags, self.codes, self.side[used - trained])


@dataclass(frozen=True)
class Coder:
    mean: np.ndarray  # float32 [width]
    assigner: Assigner
    codebook: Codebook
    longest_residual: float  # a vector further than this from its centroid gets its own

    def encode(self, vectors: np.ndarray, tokens: np.ndarray, spare_side: bool = False) -> Codes:
        """Code vectors float32 [n, width] with tokens int64 [n].

        A vector that has no token id and no stand-in gets a side centroid or, to `spare_side`, the
        nearest trained one.
        """
        vectors, trained = vectors - self.mean, len(self.assigner.centroids.scales)
        labels, residuals = self.assigner.assign(vectors, tokens, all_nameless=spare_side)
        side: list[ByteVectors] = []

        def add_side(members: np.ndarray, numbers: np.ndarray, centroids: np.ndarray) -> None:
            labels[members] = trained + sum(map(len, side)) + numbers
            side.append(ByteVectors.quantise(centroids))
            residuals[members] = vectors[members] - side[-1].decode(numbers)

        new_words = np.flatnonzero((labels < 0) & (tokens != NO_TOKEN))
        words, numbers = np.unique(tokens[new_words], return_inverse=True)
        add_side(new_words, numbers, mean_by_label(vectors[new_words], numbers, len(words))[0])
        too_far = squared_norms(residuals) > self.longest_residual**2
        strays = np.flatnonzero((labels < 0) | too_far)
        add_side(strays, np.arange(len(strays)), vectors[strays])

        steps = np.rint(normalise(residuals) * (LENGTH_MASK / self.longest_residual))
        tags = labels << LENGTH_BITS | np.minimum(steps, LENGTH_MASK).astype(np.int64)
        joined = ByteVectors.join(side, vectors.shape[1])
        return Codes(tags.astype(np.uint32), self.codebook.encode(residuals), joined)

    def topics(self, codes: Codes, lengths: np.ndarray) -> np.ndarray:
        """The mean residual of each document of lengths int64 [n], coded like a token's.

        It is uint8 [n, subspaces + 1]: the codes, and then the length.
        """
        sums = np.empty((len(lengths), len(self.mean)), np.float32)
        sum_residuals(self.codebook.codes, codes.tags, codes.codes, lengths, sums)
        steps = np.minimum(np.rint(normalise(sums) / lengths), LENGTH_MASK).astype(np.uint8)
        return np.column_stack([self.codebook.encode(sums), steps])
