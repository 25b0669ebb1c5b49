"""The index of metadata: for each block of rows and each field, a sorted run of entries.

An entry is a key alone: block, field, term and the row's place in the block. A run's stamp holds
its entries' count and the sum of their hashes. It is their checksum, and tells a reader whether
the run that it has in memory is still the right one.
"""

import struct
from bisect import bisect_left
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from tachiomdb.storage import keys
from tachiomdb.storage.terms import Span, field_terms
from tachiomdb.storage.transaction import Damage, Transaction

BLOCK_ROWS = 4096
LONGEST_TERM = 240  # LMDB keys end at 511 bytes; a longer term is cut, and rechecked
_STAMP = struct.Struct(">QQ")
_NO_STAMP = bytes(_STAMP.size)

Entries = dict[bytes, set[bytes]]  # a document's cut terms, by their fields' codes


def field_code(name: str) -> bytes:
    return blake2b(name.encode(), digest_size=12).digest()


def entries_of(metadata: Mapping[str, Any] | None) -> Entries:
    entries: Entries = {}
    for name, term in field_terms(metadata):
        entries.setdefault(field_code(name), set()).add(term[:LONGEST_TERM])
    return entries


def entry_keys(row: int, field: bytes, terms: set[bytes]) -> list[bytes]:
    block, place = divmod(row, BLOCK_ROWS)
    prefix, suffix = keys.of_run(keys.ENTRY, block, field), place.to_bytes(2, "big")
    return [prefix + term + suffix for term in terms]


def read_stamp(txn: Transaction, block: int, field: bytes) -> bytes:
    return bytes(txn.get(keys.of_run(keys.STAMP, block, field)) or _NO_STAMP)


def _restamp(txn: Transaction, row: int, field: bytes, changed: list[bytes], sign: int) -> None:
    count, hashes = _STAMP.unpack(read_stamp(txn, row // BLOCK_ROWS, field))
    count += sign * len(changed)
    hashes += sign * sum(map(xxh3_64_intdigest, changed))
    key = keys.of_run(keys.STAMP, row // BLOCK_ROWS, field)
    if count:
        txn.put(key, _STAMP.pack(count, hashes % (1 << 64)))
    else:
        txn.delete(key)


def add_entries(txn: Transaction, row: int, entries: Entries) -> None:
    for field, terms in entries.items():
        added = entry_keys(row, field, terms)
        for key in added:
            txn.put(key, b"")
        _restamp(txn, row, field, added, 1)


def remove_entries(txn: Transaction, row: int, entries: Entries) -> None:
    for field, terms in entries.items():
        removed = entry_keys(row, field, terms)
        for key in removed:
            txn.delete(key)
        _restamp(txn, row, field, removed, -1)


def without(entries: Entries, others: Entries) -> Entries:
    rest = {field: terms - others.get(field, set()) for field, terms in entries.items()}
    return {field: terms for field, terms in rest.items() if terms}


class Run:
    """One field's entries in one block, copied into memory."""

    def __init__(self, txn: Transaction, block: int, field: bytes, stamp: bytes) -> None:
        self.stamp, self._prefix = stamp, keys.of_run(keys.ENTRY, block, field)
        count, hashes = _STAMP.unpack(stamp)
        self.keys = txn.take_keys(self._prefix, count)
        if sum(map(xxh3_64_intdigest, self.keys)) % (1 << 64) != hashes:
            raise Damage(f"the metadata index at key {self._prefix.hex()} fails its checksum")
        places = np.frombuffer(b"".join([key[-2:] for key in self.keys]), ">u2")
        self._places = places.astype(np.intp)
        self._by_term: dict[bytes, list[int]] = {}

    def _between(self, low: bytes, high: bytes) -> np.ndarray:
        first = bisect_left(self.keys, self._prefix + low)
        return self._places[first : bisect_left(self.keys, self._prefix + high, first)]

    def _group_by_term(self) -> dict[bytes, list[int]]:
        places: dict[bytes, list[int]] = {}
        for key, place in zip(self.keys, self._places.tolist(), strict=True):
            places.setdefault(key[len(self._prefix) : -2], []).append(place)
        return places

    def places_of(self, terms: set[bytes]) -> list[int]:
        """The places with any of many uncut terms, which one search each would be slow for."""
        known = self._by_term = self._by_term or self._group_by_term()
        return [place for term in known.keys() & terms for place in known[term]]

    def places_in(self, span: Span) -> tuple[np.ndarray, list[int]]:
        """The places intp [*] with a term in the span, and those whose cut term may be."""
        low, high = span
        doubtful: list[int] = []
        if len(low) > LONGEST_TERM:
            low = low[:LONGEST_TERM] + b"\xff"
            doubtful += self._between(low[:-1], low).tolist()
        if len(high) > LONGEST_TERM:
            high = high[:LONGEST_TERM]
            doubtful += self._between(high, high + b"\xff").tolist()
        return self._between(low, high), doubtful


def write_block(txn: Transaction, entries_by_row: Mapping[int, Entries]) -> None:
    """All the entries of a new block at once, in the order that leaves its pages full."""
    by_field: dict[bytes, list[bytes]] = {}
    for row, entries in entries_by_row.items():
        for field, terms in entries.items():
            by_field.setdefault(field, []).extend(entry_keys(row, field, terms))
    for field, added in sorted(by_field.items()):
        for key in sorted(added):
            txn.put(key, b"")
        _restamp(txn, next(iter(entries_by_row)), field, added, 1)
