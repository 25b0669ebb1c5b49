"""The slabs of one generation, or those of none, as kernels find documents in them."""

from collections.abc import Callable, Sequence

import numpy as np

from tachiomdb.engine.parts.generation import Generation, mean_decoder
from tachiomdb.engine.parts.slab import Slab
from tachiomdb.index.byte_vectors import ByteVectors, padded_width, starts_of
from tachiomdb.kernels.compiled import locate_rows
from tachiomdb.kernels.layout import APART, CODES_AS_FLOAT16, CODES_AS_INT8, LOW_HALF, SLAB
from tachiomdb.storage.copies import header_alone
from tachiomdb.storage.manifest import Head, SlabInfo
from tachiomdb.storage.transaction import Transaction, address_of

_CODES_ALONE = {"int8": header_alone(CODES_AS_INT8), "float16": header_alone(CODES_AS_FLOAT16)}


def as_records(fields: Sequence[dict[str, int]], dtype: np.dtype) -> np.ndarray:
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

    def _owners(self, rows: np.ndarray) -> np.ndarray:
        """The slab int64 [n] in whose range each of rows int64 [n] is, or -1."""
        owners = np.searchsorted(self.records["first_row"], rows, "right") - 1
        return np.where(rows < np.append(self.records["end_row"], 0)[owners], owners, -1)

    def places(
        self, txn: Transaction, rows: np.ndarray, find_apart: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The places int64 [n, 5] of live rows int64 [n], valid as long as the txn's views are.

        `find_apart` gives the addresses of the copies that are values of their own.
        """
        places = np.empty((len(rows), 5), np.int64)
        if not locate_rows(self.records, rows, places):
            return places
        copies, is_held = places[:, 0], places[:, 3] > 0
        if len(unverified := rows[is_held & ((copies == 0) | (places[:, 1] == 0))]):
            owners = self._owners(unverified)
            for owner in set(owners.tolist()):
                slab = self._slabs[owner]
                slab.verify(txn, np.searchsorted(slab.rows, unverified[owners == owner]), True)
            locate_rows(self.records, rows, places)
        if len(apart := np.flatnonzero(copies == APART)):
            copies[apart] = find_apart(rows[apart])
        return places

    def verify_codes(self, txn: Transaction, candidates: np.ndarray) -> None:
        """Make the codes of a kernel's candidates int64 [*] readable."""
        documents, firsts = candidates & LOW_HALF, self.records["first_document"]
        owners = np.searchsorted(firsts, documents, "right") - 1
        for owner in set(owners.tolist()):
            self._slabs[owner].verify(txn, documents[owners == owner] - firsts[owner], False)
