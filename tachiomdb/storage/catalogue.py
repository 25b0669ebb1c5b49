"""The file's collections. A named one has the default one's keys, behind a prefix of its own.

The prefix is random, so a collection that is made again shares no cached address with the old one.
"""

import secrets
from collections.abc import Iterable, Iterator
from itertools import islice

from tachiomdb.storage import keys
from tachiomdb.storage.manifest import Head, Manifest
from tachiomdb.storage.transaction import Transaction

DEFAULT = b""  # the default collection's prefix

_DROPPED_AT_ONCE = 65_536


class Within(Transaction):
    """Another transaction, as one named collection sees it."""

    __slots__ = ("_prefix", "_txn")

    def __init__(self, txn: Transaction, prefix: bytes) -> None:
        super().__init__(txn.writable, txn.page_size)
        self._txn, self._prefix = txn, prefix

    @property
    def version(self) -> int:
        return self._txn.version

    def get(self, key: bytes) -> memoryview | None:
        return self._txn.get(self._prefix + key)

    def ask_for(self, wanted: Iterable[bytes]) -> None:
        self.found_unread = True
        self._txn.ask_for(self._prefix + key for key in wanted)

    def put(self, key: bytes, value: bytes | memoryview, last: bool = False) -> None:
        self._txn.put(self._prefix + key, value, last)

    def delete(self, key: bytes) -> None:
        self._txn.delete(self._prefix + key)

    def delete_in_place(self, key: bytes) -> None:
        self._txn.delete_in_place(self._prefix + key)

    def keys_from(self, first: bytes, prefix: bytes) -> Iterator[bytes]:
        own = self._prefix
        return (key[len(own) :] for key in self._txn.keys_from(own + first, own + prefix))

    def items_from(self, first: bytes) -> Iterator[tuple[bytes, memoryview]]:
        for key, value in self._txn.items_from(self._prefix + first):
            if not key.startswith(self._prefix):
                return
            yield key[len(self._prefix) :], value

    def take_keys(self, first: bytes, count: int) -> list[bytes]:
        skip = len(self._prefix)
        return [key[skip:] for key in self._txn.take_keys(self._prefix + first, count)]

    def size(self) -> tuple[int, int]:
        """Of the whole file."""
        return self._txn.size()


def within(txn: Transaction, prefix: bytes) -> Transaction:
    return Within(txn, prefix) if prefix else txn


def find(txn: Transaction, name: str | None) -> bytes | None:
    """A collection's prefix."""
    if name is None:
        return DEFAULT
    stored = txn.get(keys.of_collection(name))
    return None if stored is None else bytes(stored)


def exists(txn: Transaction, prefix: bytes) -> bool:
    return prefix == DEFAULT or txn.get(prefix + keys.HEAD) is not None


def named(txn: Transaction) -> dict[str, bytes]:
    """The prefixes of the named collections, in the order of their names."""
    entries = {key: bytes(txn.require(key)) for key in txn.keys_from(keys.NAME, keys.NAME)}
    return {key[1:].decode(): prefix for key, prefix in entries.items()}


def prefixes(txn: Transaction) -> list[bytes]:
    """Of all collections, in the order of their keys."""
    return [DEFAULT, *sorted(named(txn).values())]


def write_names(txn: Transaction, names: dict[str, bytes]) -> None:
    for name, prefix in names.items():
        txn.put(keys.of_collection(name), prefix)


def write_empty(txn: Transaction, head: Head) -> None:
    head.write(txn)
    Manifest().write(txn)


def create(txn: Transaction, name: str, head: Head) -> bytes:
    """Returns its prefix."""
    prefix = keys.NAMED + secrets.token_bytes(8)
    write_names(txn, {name: prefix})
    write_empty(Within(txn, prefix), head)
    return prefix


def drop(txn: Transaction, name: str, prefix: bytes) -> None:
    txn.delete(keys.of_collection(name))
    own, first = Within(txn, prefix), b""
    while doomed := list(islice(own.keys_from(first, b""), _DROPPED_AT_ONCE)):
        for key in doomed:
            if key[:1] in (keys.PART, keys.COPY):
                own.delete_in_place(key)
            else:
                own.delete(key)
        first = doomed[-1] + b"\0"
