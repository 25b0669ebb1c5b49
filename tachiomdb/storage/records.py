"""A row's id, text and metadata, and the index from ids to rows."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import zstandard

from tachiomdb.storage import fields, keys, liveness
from tachiomdb.storage.fields import Entries
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.storage.transaction import Transaction
from tachiomdb.types import Id

_PLAIN, _COMPRESSED = b"\0", b"\1"
_WORTH_COMPRESSING = 256
# Every hit is decompressed. Without short matches that takes a quarter less, for 2% more bytes.
_QUICK_TO_READ = zstandard.ZstdCompressionParameters(strategy=zstandard.STRATEGY_FAST, min_match=7)


class _Codecs(threading.local):
    """zstandard's objects crash when threads share them."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_QUICK_TO_READ)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Record(NamedTuple):
    id: Id
    tokens: int
    text: str | None
    metadata: dict[str, Any] | None

    def texts(self) -> list[str]:
        """What keywords are found in: its text and, if `add` made it, its file's name."""
        if not self.text:
            return []
        source = self.metadata and "fingerprint" in self.metadata and self.metadata.get("source")
        if not isinstance(source, str):
            return [self.text]
        return [self.text, source.replace("\\", "/").rpartition("/")[2]]

    def encode(self) -> bytes:
        packed = pack(list(self), keep_tuples=True)
        if len(packed) < _WORTH_COMPRESSING:
            return _PLAIN + packed
        return _COMPRESSED + _codecs.compressor.compress(packed)


def decoded(stored: bytes | memoryview) -> list[Any]:
    """A `Record`, as a list of its fields."""
    return unpack(_codecs.decompressor.decompress(stored[1:]) if stored[0] else stored[1:])


def read_stored(txn: Transaction, rows: Iterable[int]) -> list[memoryview]:
    """Each row's record, still to be `decoded`."""
    wanted = [keys.numbered(keys.RECORD, row) for row in rows]
    if txn.found_unread:
        txn.ask_for(wanted)
    return list(map(txn.require, wanted))


def read_record(txn: Transaction, row: int) -> Record:
    return Record._make(decoded(txn.require(keys.numbered(keys.RECORD, row))))


def find_record(txn: Transaction, row: int) -> Record | None:
    """None if the row is not live."""
    stored = txn.get(keys.numbered(keys.RECORD, row))
    return None if stored is None else Record._make(decoded(stored))


def read_texts(txn: Transaction, rows: Iterable[int]) -> list[tuple[int, list[str]]]:
    """Those rows that are live and have text, with their `texts`."""
    found = ((row, find_record(txn, row)) for row in rows)
    return [(row, record.texts()) for row, record in found if record and record.text]


def find_row(txn: Transaction, document_id: Id) -> int | None:
    stored = txn.get(keys.of_id(document_id))
    return None if stored is None else int.from_bytes(stored, "big")


def add_row(txn: Transaction, row: int, document_id: Id, record: bytes, entries: Entries) -> None:
    txn.put(keys.of_id(document_id), row.to_bytes(8, "big"))
    txn.put(keys.numbered(keys.RECORD, row), record)
    fields.change_entries(txn, row, {}, entries)
    liveness.set_live(txn, row, True)


def remove_row(txn: Transaction, row: int, record: Record) -> None:
    txn.delete(keys.of_id(record.id))
    txn.delete(keys.numbered(keys.RECORD, row))
    txn.delete_in_place(keys.numbered(keys.COPY, row))
    fields.change_entries(txn, row, fields.entries_of(record.metadata), {})
    liveness.set_live(txn, row, False)


def replace_metadata(
    txn: Transaction, row: int, record: Record, metadata: dict[str, Any] | None
) -> None:
    old, new = fields.entries_of(record.metadata), fields.entries_of(metadata)
    fields.change_entries(txn, row, old, new)
    txn.put(keys.numbered(keys.RECORD, row), record._replace(metadata=metadata).encode())


def replace_id(txn: Transaction, row: int, document_id: Id) -> None:
    record = read_record(txn, row)
    txn.delete(keys.of_id(record.id))
    txn.put(keys.of_id(document_id), row.to_bytes(8, "big"))
    txn.put(keys.numbered(keys.RECORD, row), record._replace(id=document_id).encode())


def renumbered(key: bytes, value: bytes, rows: np.ndarray) -> bytes:
    """A value once rows int64 [*] are numbered by their positions. Only an id's changes."""
    if key[:1] != keys.ID:
        return value
    return int(rows.searchsorted(int.from_bytes(value, "big"))).to_bytes(8, "big")


def copy_block(source: Transaction, rows: list[int], target: Transaction, first_row: int) -> None:
    """The records of a block of the metadata index, and their entries, under new numbers."""
    entries = {}
    for new_row, row in enumerate(rows, first_row):
        stored = source.require(keys.numbered(keys.RECORD, row))
        target.put(keys.numbered(keys.RECORD, new_row), stored)
        entries[new_row] = fields.entries_of(Record._make(decoded(stored)).metadata)
    fields.write_block(target, entries)
