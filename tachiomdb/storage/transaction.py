"""One LMDB transaction, through which every value gets and loses its checksum."""

import mmap
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from tachiomdb.errors import DatabaseError, ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.storage import keys, readahead

_CHECKSUM_BYTES = 8
# Large values start 16 bytes into a page: this much after the checksum reaches a cache line.
ALIGNING_BYTES = 40
VISITED_KEYS = 100_000  # about ten milliseconds' worth
ABSENT = b""  # no stored value is empty, since each has a checksum


class Damage(DatabaseError):
    """What is wrong in the file. The environment adds which file that is."""


def _out_of_order(key: bytes) -> Damage:
    return Damage(f"the keys around {key.hex()} are out of order")


def _checksum(key: bytes, value: bytes | memoryview) -> bytes:
    return xxh3_64_digest(value, xxh3_64_intdigest(key))


def _verified(key: bytes, stored: memoryview) -> memoryview:
    value = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(key, value) and key != keys.FORMAT:
        raise Damage(f"the value at key {key.hex()} fails its checksum")
    return value


def _verified_key(cursor: Any) -> bytes:
    _verified(key := bytes(cursor.key()), cursor.value())
    return key


class _Ended:
    def __getattr__(self, name: str) -> Any:
        raise ProgrammingError("the transaction has ended")


_ENDED = _Ended()


class Transaction:
    """Views that it returns are valid until it ends or, if it is writable, until its next write."""

    __slots__ = ("environment", "found_unread", "handle", "page_size", "writable", "writes")

    def __init__(self, writable: bool, page_size: int) -> None:
        self.handle: Any = _ENDED
        self.environment: Any = None
        self.writable = writable
        self.page_size = page_size
        self.writes = 0
        self.found_unread = False  # values new to this process, and so the file may well be cold

    def begin(self, environment: Any) -> None:
        self.environment = environment
        # In one statement, so that no interrupt can leave a handle that `close` does not know of.
        self.handle = environment.begin(write=self.writable, buffers=True)

    @property
    def is_open(self) -> bool:
        return self.handle is not _ENDED

    @property
    def version(self) -> int:
        """Equal in two read transactions of one open file exactly when they see the same state."""
        return self.handle.id()

    def get(self, key: bytes) -> memoryview | None:
        stored = self.handle.get(key)
        if stored is not None:
            return _verified(key, stored)
        self._seek(key)
        return None

    def _seek(self, key: bytes) -> Any:
        """A cursor at the last key before `key`.

        A damaged key can mislead LMDB's search, which then ends beside that key or out of order.
        So we believe that a key is absent only after verifying both of its neighbours.
        """
        cursor = self.handle.cursor()
        found = cursor.set_range(key)
        in_order = not found or _verified_key(cursor) >= key
        if not ((cursor.prev() if found else cursor.last()) and _verified_key(cursor) < key):
            in_order = False
        if not in_order:
            raise _out_of_order(key)
        return cursor

    def require(self, key: bytes) -> memoryview:
        value = self.get(key)
        if value is None:
            raise Damage(f"key {key.hex()} is missing")
        return value

    def ask_for(self, wanted: Iterable[bytes]) -> None:
        """Start reading values that will soon be needed, up to the first that is absent."""
        self.found_unread = True
        if not self.writable and self.page_size == mmap.PAGESIZE:
            readahead.ask_for(self.environment, self.handle, wanted)

    def stays_in_place(self, value: memoryview) -> bool:
        """Whether a committed value keeps its address, as those on overflow pages do."""
        return len(value) > self.page_size // 2

    def put(self, key: bytes, value: bytes | memoryview, last: bool = False) -> None:
        """`last` promises that the key sorts after all others, which lets LMDB fill its pages."""
        self._store(key, _checksum(key, value) + value, last)

    def put_signature(self, signature: bytes) -> None:
        """It has no checksum, so that any release can read it."""
        self._store(keys.FORMAT, signature)

    def delete(self, key: bytes) -> None:
        self._store(key, ABSENT)

    def delete_in_place(self, key: bytes) -> None:
        """Delete a value that searches read by its address. It may linger until the commit."""
        self.delete(key)

    def _store(self, key: bytes, stored: bytes, last: bool = False) -> None:
        self.writes += 1
        if not stored:
            self.handle.delete(key)
        elif not self.handle.put(key, stored, append=last):
            raise _out_of_order(key)

    def keys_from(self, first: bytes, prefix: bytes) -> Iterator[bytes]:
        """The keys from `first` on that start with `prefix`. Only the two ends are verified."""
        cursor = self._seek(first)
        while cursor.next():
            if not (key := bytes(cursor.key())).startswith(prefix):
                _verified_key(cursor)
                return
            yield key

    def items_from(self, first: bytes) -> Iterator[tuple[bytes, memoryview]]:
        cursor, previous = self._seek(first), b""
        while cursor.next():
            if (key := bytes(cursor.key())) <= previous:
                raise _out_of_order(key)
            yield key, _verified(key, cursor.value())
            previous = key

    def take_keys(self, first: bytes, count: int) -> list[bytes]:
        """That many keys from `first` on, unverified."""
        cursor = self.handle.cursor()
        if not count or not cursor.set_range(first):
            return []
        return list(map(bytes, islice(cursor.iternext(values=False), count)))

    def visit_leaves(self) -> None:
        """Raise if a page of keys is blank, unless there are too many to look at each opening.

        LMDB reports such a page when it steps back onto it, but aborts when it steps forward.
        """
        if self.size()[0] <= VISITED_KEYS:
            deque(self.handle.cursor().iterprev(values=False), maxlen=0)

    def size(self) -> tuple[int, int]:
        """How many values there are, and the bytes of the pages that hold them."""
        stat = self.handle.stat()
        pages = stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]
        return stat["entries"], pages * self.page_size

    def commit(self) -> None:
        self.writes += 1
        self.handle.commit()
        self.handle = _ENDED

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Run all of a transaction's work. If that fails, let go at once, as a fork may be next."""
        try:
            return work()
        except BaseException:
            self._abort()
            raise

    def close(self) -> None:
        """Roll back, unless it has ended already."""
        self._abort()

    def _abort(self) -> None:
        if self.handle is not _ENDED:
            self.handle.abort()
            self.handle = _ENDED

    def forget(self) -> None:
        """In a forked child: let go without an abort, which would free the parent's slot."""
        self.handle = _ENDED


class SharedTransaction(Transaction):
    """Another's transaction, for searching. LMDB lets one thread use it at a time."""

    __slots__ = ("_turn", "_txn", "_version")

    def __init__(self, txn: Transaction) -> None:
        super().__init__(txn.writable, txn.page_size)
        self._txn, self._turn, self._version = txn, threading.Lock(), txn.version

    @property
    def version(self) -> int:
        return self._version

    def get(self, key: bytes) -> memoryview | None:
        with self._turn:
            return self._txn.get(key)

    def ask_for(self, wanted: Iterable[bytes]) -> None:
        self.found_unread = True
        with self._turn:
            self._txn.ask_for(wanted)

    def take_keys(self, first: bytes, count: int) -> list[bytes]:
        with self._turn:
            return self._txn.take_keys(first, count)

    def keys_from(self, first: bytes, prefix: bytes) -> Iterator[bytes]:
        with self._turn:
            return iter(list(self._txn.keys_from(first, prefix)))
