"""One generation and its segments, as the search kernels take them."""

from collections.abc import Sequence

import numpy as np

from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.index.byte_vectors import ByteVectors, starts_of
from tachiomdb.index.coding import LENGTH_STEPS
from tachiomdb.kernels.layout import LANES, LOW_HALF, SEGMENT, Centroids, Index
from tachiomdb.kernels.spaces import Capacity
from tachiomdb.storage.transaction import Transaction


class Plan:
    def __init__(self, generation: Generation, segments: Sequence[Segment]) -> None:
        coder = generation.coder
        self._generation = generation  # keeps what `index` points to alive, as do the next two
        self._segments = segments
        self._side = side = ByteVectors.join(
            [segment.side for segment in segments], len(coder.mean)
        )
        self._firsts = starts_of(np.array([-(-len(s.rows) // LANES) * LANES for s in segments]))
        first_sides = starts_of(np.array([len(segment.side) for segment in segments]))
        records = list(map(Segment.describe, segments, self._firsts, first_sides))
        centroids = Centroids(
            coder.centroids.vectors,
            coder.centroids.scales,
            side.paged,
            side.scales,
            generation.neighbours,
            generation.entry_points,
            max(generation.largest_norm, *(segment.side_norm for segment in segments)),
        )
        self.index = Index(
            centroids,
            generation.radii,
            generation.usual_radius,
            coder.codebook.codes,
            max(float(np.sqrt(2 * coder.codebook.penalties.max())), 1e-6),
            coder.longest_residual / LENGTH_STEPS,
            np.array(records, SEGMENT),
            int(self._firsts[-1]),
        )
        self.mean_length = sum(s.tokens for s in segments) // sum(len(s.rows) for s in segments)
        self.capacity = Capacity(
            centroids.vectors.length + len(side),
            self.index.documents,
            max(segment.longest for segment in segments),
        )

    def rows(self) -> np.ndarray:
        """The segments' rows int64 [*], live or not."""
        return np.concatenate([segment.rows for segment in self._segments])

    def resolve(self, txn: Transaction, candidates: np.ndarray) -> None:
        """Make the codes of a kernel's candidates int64 [*] readable."""
        documents = candidates & LOW_HALF
        owners = np.searchsorted(self._firsts, documents, "right") - 1
        for owner in set(owners.tolist()):
            self._segments[owner].resolve(txn, documents[owners == owner] - self._firsts[owner])
