"""The index of metadata: for each block of rows and each field, a sorted run of entries.

An entry is a key alone: block, field, term and the row's place in the block. A run's stamp is its
checksum, and tells a reader how the run that it has in memory differs from it.
"""

import struct
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from tachiomdb.storage import keys
from tachiomdb.storage.terms import field_terms
from tachiomdb.storage.transaction import Damage, Transaction

BLOCK_ROWS = 4096
LONGEST_TERM = 240  # LMDB keys end at 511 bytes, so a longer term is cut
_SUMS = struct.Struct(">QQ")
_CHANGE_BYTES, _CHANGES_KEPT = 10, 48

Entries = dict[bytes, set[bytes]]  # a document's terms, by their fields' codes


class Stamp(NamedTuple):
    entries: int
    hashes: int  # the sum of the entries' keys' hashes
    changes: bytes  # the last few, newest first: each a place, and a hash of all changes up to it

    def places_changed_since(self, earlier: "Stamp") -> set[int] | None:
        """None if this stamp does not remember that one."""
        last, places = earlier.changes[:_CHANGE_BYTES], set[int]()
        for at in range(0, len(self.changes), _CHANGE_BYTES):
            if self.changes[at : at + _CHANGE_BYTES] == last:
                return places
            places.add(int.from_bytes(self.changes[at : at + 2]))
        return None


def field_code(name: str) -> bytes:
    return blake2b(name.encode(), digest_size=12).digest()


def entries_of(metadata: Mapping[str, Any] | None) -> Entries:
    entries: Entries = {}
    for name, term in field_terms(metadata):
        entries.setdefault(field_code(name), set()).add(term)
    return entries


def entry_keys(row: int, field: bytes, terms: Iterable[bytes]) -> set[bytes]:
    block, place = divmod(row, BLOCK_ROWS)
    prefix, suffix = keys.of_run(keys.ENTRY, block, field), place.to_bytes(2)
    return {prefix + term[:LONGEST_TERM] + suffix for term in terms}


def read_stamp(txn: Transaction, block: int, field: bytes) -> Stamp:
    stored = bytes(txn.get(keys.of_run(keys.STAMP, block, field)) or bytes(_SUMS.size))
    return Stamp._make((*_SUMS.unpack_from(stored), stored[_SUMS.size :]))


def read_entries(txn: Transaction, block: int, field: bytes, stamp: Stamp) -> list[bytes]:
    """A run's keys, in order."""
    found = txn.take_keys(prefix := keys.of_run(keys.ENTRY, block, field), stamp.entries)
    if sum(map(xxh3_64_intdigest, found)) % (1 << 64) != stamp.hashes:
        raise Damage(f"the metadata index at key {prefix.hex()} fails its checksum")
    return found


def _change_run(
    txn: Transaction, row: int, field: bytes, added: set[bytes], removed: set[bytes], news: bytes
) -> None:
    """Add and remove keys. `news` is whatever else tells this change from another."""
    for key in removed:
        txn.delete(key)
    for key in sorted(added):
        txn.put(key, b"")
    block, place = divmod(row, BLOCK_ROWS)
    count, hashes, changes = read_stamp(txn, block, field)
    if not (count := count + len(added) - len(removed)):
        return txn.delete(keys.of_run(keys.STAMP, block, field))
    hashes += sum(map(xxh3_64_intdigest, added)) - sum(map(xxh3_64_intdigest, removed))
    sums = _SUMS.pack(count, hashes % (1 << 64))
    newest = place.to_bytes(2) + xxh3_64_digest(sums + changes[:_CHANGE_BYTES] + news)
    earlier = changes[: _CHANGE_BYTES * (_CHANGES_KEPT - 1)]
    txn.put(keys.of_run(keys.STAMP, block, field), sums + newest + earlier)


def _cut_off(terms: Iterable[bytes]) -> bytes:
    return b"".join(sorted(term for term in terms if len(term) > LONGEST_TERM))


def change_entries(txn: Transaction, row: int, old: Entries, new: Entries) -> None:
    for field in old | new:
        if (before := old.get(field, ())) != (after := new.get(field, ())):
            had, has = entry_keys(row, field, before), entry_keys(row, field, after)
            _change_run(txn, row, field, has - had, had - has, _cut_off(after))


def write_block(txn: Transaction, entries_by_row: Mapping[int, Entries]) -> None:
    """All the entries of a new block at once, in the order that leaves its pages full."""
    by_field: dict[bytes, set[bytes]] = {}
    for row, entries in entries_by_row.items():
        for field, terms in entries.items():
            by_field.setdefault(field, set()).update(entry_keys(row, field, terms))
    for field, added in sorted(by_field.items()):
        _change_run(txn, next(iter(entries_by_row)), field, added, set(), b"")
