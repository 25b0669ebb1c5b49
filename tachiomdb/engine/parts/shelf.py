"""The slabs of one generation, or those of none, as kernels find documents in them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tachiomdb.engine.parts.generation import Generation, mean_decoder
from tachiomdb.engine.parts.pager import Pager
from tachiomdb.engine.parts.slab import Slab
from tachiomdb.index.byte_vectors import ByteVectors, padded_width, starts_of
from tachiomdb.kernels.compiled import locate_rows
from tachiomdb.kernels.layout import APART, CODES_AS_FLOAT16, CODES_AS_INT8, SLAB, paged
from tachiomdb.kernels.spaces import none_missing
from tachiomdb.storage.copies import header_alone
from tachiomdb.storage.manifest import Head, SlabInfo
from tachiomdb.storage.parts import Chunks
from tachiomdb.storage.readahead import address_of
from tachiomdb.storage.transaction import Transaction

_CODES_ALONE = {"int8": header_alone(CODES_AS_INT8), "float16": header_alone(CODES_AS_FLOAT16)}
_NOTHING = paged(np.empty(0))


def as_records(fields: Sequence[dict[str, Any]], dtype: np.dtype) -> np.ndarray:
    return np.array([tuple(own[name] for name in dtype.names or ()) for own in fields], dtype)


class Shelf:
    """It keeps alive all that its records point to."""

    def __init__(
        self,
        head: Head,
        generation: Generation | None,
        slabs: Sequence[tuple[SlabInfo, Slab]],
        first_documents: Sequence[int] | None = None,
    ) -> None:
        self.generation, self._slabs = generation, [slab for _, slab in slabs]
        self.width = padded_width(head.dimension)
        self.side = ByteVectors.join([slab.side for slab in self._slabs], self.width)
        self.side_norm = max((slab.side_norm for slab in self._slabs), default=0.0)
        self.longest = max((slab.longest for slab in self._slabs), default=0)
        no_mean = np.zeros(self.width, np.float32)  # each slab without codes has its own
        self.decoder = generation.decoder(self.side) if generation else mean_decoder(no_mean)
        # Format 1's slabs have no copies: those are values of their own, or were dropped.
        dropped = _CODES_ALONE.get(head.stored_as) if head.copies_dropped else None
        first_sides = starts_of(np.array([len(slab.side) for slab in self._slabs], np.int64))
        fields = [
            slab.describe()
            | {
                "first_document": first_documents[i] if first_documents else 0,
                "first_row": info.first_row,
                "end_row": info.end_row,
                "common_copy": address_of(dropped) if dropped else APART,
                "first_side": first_sides[i],
            }
            for i, (info, slab) in enumerate(slabs)
        ]
        self.records = as_records(fields, SLAB)

    def arrays(self) -> list[Chunks]:
        under = [self.generation.vectors, self.generation.graph] if self.generation else []
        return under + [
            array
            for slab in self._slabs
            for array in (slab.codes, slab.copies, slab.topics)
            if array
        ]

    @cached_property
    def _pager(self) -> Pager:
        return Pager(self.arrays())

    def places(
        self, txn: Transaction, rows: np.ndarray, find_apart: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The places int64 [n, 5] of live rows int64 [n], valid as long as the txn's views are.

        Their codes, copies and centroids are verified.
        `find_apart` gives the addresses of the copies that are values of their own.
        """
        places, missing = np.empty((len(rows), 5), np.int64), none_missing()
        settled = self.generation is None or self.generation.vectors.complete
        centroids = _NOTHING if settled else self.decoder.centroids
        given = self.records, centroids, rows, places, missing
        count_apart = self._pager.run(txn, missing, locate_rows, *given)
        if count_apart:
            apart = np.flatnonzero(places[:, 0] == APART)
            places[apart, 0] = find_apart(rows[apart])
        return places
