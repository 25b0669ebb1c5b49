"""One generation with its segments and slabs, as the search kernels take them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.pager import Pager
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.engine.parts.shelf import Shelf, as_records
from tachiomdb.engine.parts.slab import Slab
from tachiomdb.index.byte_vectors import ByteVectors
from tachiomdb.kernels.layout import SEGMENT, Index
from tachiomdb.kernels.spaces import Capacity
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Head, SegmentInfo, SlabInfo
from tachiomdb.storage.transaction import Transaction

Opened = tuple[SegmentInfo, Segment, list[tuple[SlabInfo, Slab]]]


class Plan:
    def __init__(
        self, txn: Transaction, head: Head, generation: Generation, segments: Sequence[Opened]
    ) -> None:
        self._segments = segments  # keeps what `index` points to alive, as does the shelf
        fields, first_documents, document, side = [], [], 0, 0
        for info, segment, slabs in segments:
            # Its lists still number the documents and side centroids of slabs that have gone.
            first_document, first_side = document, side - info.gone_side_centroids
            document += info.gone_documents
            for slab_info, _ in slabs:
                first_documents.append(document)
                document, side = document + slab_info.documents, side + slab_info.side_centroids
            numbers = {"first_document": first_document, "documents": document - first_document}
            numbers |= {"first_side": first_side, "side_count": side - first_side}
            fields.append(segment.describe() | numbers)
        held = [slab for *_, slabs in segments for slab in slabs]
        self.shelf = shelf = Shelf(head, generation, held, first_documents)
        # Lanes are scaled to the longest centroid, so a far longer one would drown the rest.
        # Searches take it as zero, and score its documents apart from the index.
        self._side = shelf.side
        side_norm = shelf.side_norm
        self.outsized_rows = np.empty(0, np.int64)
        if side_norm > (longest := limits.OUTSIZED * generation.largest_norm):
            usual = shelf.side.squared_norms() <= longest**2
            self._side = ByteVectors(shelf.side.values, shelf.side.scales * usual)
            side_norm, trained = self._side.largest_norm(), len(generation.radii)
            rows = [(slab.rows_with_side_over(txn, longest, trained), info) for info, slab in held]
            self.outsized_rows = np.concatenate([own[own >= info.first_row] for own, info in rows])
        self.index = Index(
            generation.centroids(self._side, side_norm),
            shelf.decoder,
            generation.trained.starts,
            generation.radii,
            generation.mean_radius,
            generation.usual_radius,
            max(float(np.sqrt(2 * generation.coder.codebook.penalties.max())), 1e-6),
            as_records(fields, SEGMENT),
            shelf.records,
            document,
        )
        self.documents = sum(info.documents for info, _ in held)  # live or not
        self.mean_length = sum(info.tokens for info, _ in held) // self.documents
        self._bounds = np.ravel([(info.first_row, info.end_row) for info, *_ in segments])
        self.stand_ins = generation.stand_in_share()
        centroids = self.index.centroids.vectors.length + len(shelf.side)
        self.capacity = Capacity(centroids, document, shelf.longest)

    @cached_property
    def pager(self) -> Pager:
        return Pager([*self.shelf.arrays(), *(segment.chunks for _, segment, _ in self._segments)])

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """bool [n]: which of live rows int64 [n] are in its segments."""
        return self._bounds.searchsorted(rows, "right") & 1 > 0

    def rows_in(self, bitmap: np.ndarray) -> np.ndarray:
        """Its rows int64 [*] whose bits are set in a bitmap uint8 [*] of live rows."""
        spans = [(info.first_row, info.end_row) for info, *_ in self._segments]
        return np.concatenate([liveness.rows_in(bitmap, *span) for span in spans])
