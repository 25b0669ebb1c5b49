"""The immutable arrays of generations, slabs, segments and lexicons, in bounded chunks.

Bounded, because LMDB reuses freed pages only for values that fit a contiguous run of them.
"""

import mmap
from collections.abc import Callable, Collection, Sequence
from itertools import count, islice
from typing import Any

import numpy as np

from tachiomdb.kernels.layout import CACHE_LINE, chunked
from tachiomdb.storage import keys, migrations
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.storage.readahead import address_of
from tachiomdb.storage.transaction import ALIGNING_BYTES, Transaction

CHUNK_BYTES = 1 << 15
_FEWEST_PAGES, _FILLING_RECORDS = 2, 8
_SUMMARY, _SUMMARY_BYTES = "summary", 1 << 15
_PADDING = bytes(ALIGNING_BYTES)

Put = Callable[[bytes, bytes], None]
Shape = dict[str, int]  # the numbers of a Paged array


def disk_bytes(sizes: np.ndarray) -> np.ndarray:
    """What chunks of sizes int64 [*] take up, with their headers, in whole pages."""
    return -(-(sizes + CACHE_LINE) // mmap.PAGESIZE) * mmap.PAGESIZE


class PartWriter:
    def __init__(self, number: int, put: Put) -> None:
        self.number = number
        self._put = put

    def write_chunk(self, name: str, number: int, data: bytes) -> None:
        self._put(keys.chunk(self.number, name, number), _PADDING + data)

    def write_paged(self, name: str, array: np.ndarray) -> Shape:
        """Store array [records, ...] to be read in place."""
        stride = array[0].nbytes
        # Searches read single records, so chunks are small, yet hold enough to fill their pages.
        pages = max(_FEWEST_PAGES, -(-_FILLING_RECORDS * stride // mmap.PAGESIZE))
        per_chunk = (pages * mmap.PAGESIZE - CACHE_LINE) // stride
        for number, first in enumerate(range(0, len(array), per_chunk)):
            self.write_chunk(name, number, array[first : first + per_chunk].tobytes())
        return {"stride": stride, "length": len(array), "per_chunk": per_chunk}

    def write_summary(self, fields: dict[str, Any]) -> None:
        """Store the numbers and small arrays that a reader copies when it opens the part."""
        packed = pack(fields)
        for number, first in enumerate(range(0, len(packed) + 1, _SUMMARY_BYTES)):
            self.write_chunk(_SUMMARY, number, packed[first : first + _SUMMARY_BYTES])


class PartReader:
    """The addresses that it gives hold as long as it lives.

    With `in_memory` they are of copies. Otherwise they are in the map, and may be used only in a
    transaction on that same map whose manifest names the part.
    """

    def __init__(self, number: int, in_memory: bool = False) -> None:
        self.number, self._in_memory = number, in_memory
        self._copied: list[np.ndarray] = []

    def read_chunk(self, txn: Transaction, name: str, number: int) -> bytes:
        return bytes(txn.require(keys.chunk(self.number, name, number))[ALIGNING_BYTES:])

    def chunk_address(self, txn: Transaction, name: str, number: int) -> int:
        value = txn.require(keys.chunk(self.number, name, number))
        if txn.stays_in_place(value) and not self._in_memory:
            return address_of(value) + ALIGNING_BYTES
        copied = np.array(value)
        self._copied.append(copied)
        return address_of(copied) + ALIGNING_BYTES

    def read_summary(self, txn: Transaction) -> dict[str, Any]:
        txn.ask_for(keys.chunk(self.number, _SUMMARY, number) for number in count())
        chunks = [self.read_chunk(txn, _SUMMARY, 0)]
        while len(chunks[-1]) == _SUMMARY_BYTES:  # the last is always shorter
            chunks.append(self.read_chunk(txn, _SUMMARY, len(chunks)))
        return unpack(b"".join(chunks))


class Chunks:
    """One array of a part. A chunk's address is zero until it has been verified."""

    def __init__(self, part: PartReader, name: str, chunks: int) -> None:
        self.part, self.name, self.addresses = part, name, np.zeros(chunks, np.int64)
        self.table: int = self.addresses.ctypes.data
        self.complete = chunks == 0

    def __len__(self) -> int:
        return len(self.addresses)

    def key(self, number: int) -> bytes:
        return keys.chunk(self.part.number, self.name, number)

    def verify(self, txn: Transaction, numbers: np.ndarray | None = None) -> None:
        """The chunks numbers int [*], or all."""
        lacking = np.flatnonzero(self.addresses == 0)
        wanted = lacking if numbers is None else np.intersect1d(lacking, numbers)
        verify_chunks(txn, [(self, number) for number in wanted.tolist()])

    def copy(self, txn: Transaction, dtype: type) -> np.ndarray:
        """All of its values, as dtype [*]."""
        txn.ask_for(map(self.key, range(len(self))))
        chunks = (self.part.read_chunk(txn, self.name, number) for number in range(len(self)))
        return np.frombuffer(b"".join(chunks), dtype)


class PagedChunks(Chunks):
    """An array that `write_paged` stored."""

    def __init__(self, part: PartReader, name: str, shape: Shape | list[int]) -> None:
        shape = migrations.upgraded_shape(shape)
        super().__init__(part, name, -(-shape["length"] // shape["per_chunk"]))
        self.paged = chunked(self.addresses, **shape)


def verify_chunks(txn: Transaction, wanted: Sequence[tuple[Chunks, int]]) -> None:
    if wanted:
        txn.ask_for(array.key(number) for array, number in wanted)
    for array, number in wanted:
        array.addresses[number] = array.part.chunk_address(txn, array.name, number)
    for array in {array for array, _ in wanted}:
        array.complete = bool(array.addresses.all())


def first_leftover(txn: Transaction, kept: Collection[int]) -> int | None:
    """The lowest part in the file that is not among `kept`."""
    number = 0
    while key := next(txn.keys_from(keys.numbered(keys.PART, number), keys.PART), None):
        number = keys.number_in(key)
        if number not in kept:
            return number
        number += 1
    return None


def delete_chunks(txn: Transaction, part: int, most: int) -> int:
    prefix = keys.numbered(keys.PART, part)
    doomed = list(islice(txn.keys_from(prefix, prefix), most))
    for key in doomed:
        txn.delete(key)
    return len(doomed)
