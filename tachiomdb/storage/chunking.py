"""Packing whole records into chunks that fill their pages."""

import numpy as np

from tachiomdb.kernels.layout import CACHE_LINE
from tachiomdb.storage import parts
from tachiomdb.storage.parts import PartWriter

_WAITING_CHUNKS = 6  # so many chunks' worth of records wait, to choose the fillers from
_CUTS, _FILLERS = 4, 32
_CHUNK_COST = 128  # about the bytes of its key and address, so that small chunks do not win


class ChunkPacker:
    """A chunk is the next few records, and maybe a later one that fits its last page better."""

    def __init__(self, part: PartWriter, name: str) -> None:
        self._part, self._name, self._chunks = part, name, 0
        self._waiting: list[tuple[int, bytes]] = []  # with their numbers
        self._waiting_bytes = 0
        self._places: list[tuple[int, int]] = []

    def append(self, record: bytes) -> None:
        self._waiting.append((len(self._places), record))
        self._places.append((0, 0))
        self._waiting_bytes += len(record)
        while self._waiting_bytes > _WAITING_CHUNKS * parts.CHUNK_BYTES:
            self._write(self._fullest())

    def _fullest(self) -> list[int]:
        """The positions of the waiting records that make the next chunk."""
        most = parts.CHUNK_BYTES - CACHE_LINE
        sizes = np.array([len(record) for _, record in self._waiting])
        fitting = max(1, int(np.searchsorted(sums := np.cumsum(sizes), most, "right")))
        if fitting == len(sizes):
            return list(range(fitting))
        first_cut = max(1, fitting - _CUTS)
        fillers = np.append(0, sizes[fitting : fitting + _FILLERS])
        totals = sums[first_cut - 1 : fitting, None] + fillers
        fill = totals / (parts.disk_bytes(totals) + _CHUNK_COST)
        fill[:, 1:] *= totals[:, 1:] <= most
        cut, filler = divmod(int(fill.argmax()), len(fillers))
        return [*range(first_cut + cut), *([fitting + filler - 1] if filler else [])]

    def _write(self, positions: list[int]) -> None:
        chosen, at = [self._waiting[position] for position in positions], 0
        for number, record in chosen:
            self._places[number], at = (self._chunks, at), at + len(record)
        self._part.write_chunk(self._name, self._chunks, b"".join(record for _, record in chosen))
        self._chunks, self._waiting_bytes = self._chunks + 1, self._waiting_bytes - at
        del self._waiting[positions[-1]], self._waiting[: len(positions) - 1]

    def finish(self) -> np.ndarray:
        """Each record's chunk and offset, int32 [records, 2]."""
        while self._waiting:
            self._write(self._fullest())
        return np.array(self._places, np.int32)
