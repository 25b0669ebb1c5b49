"""A write transaction that keeps a journal of its writes, to undo them or to make them again.

Savepoints undo from it, because LMDB's own fail once a transaction has written about 500 MB. And a
map can only grow between LMDB's transactions, so a new one is then brought to the same point.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from tachiomdb.errors import ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.storage import files
from tachiomdb.storage.transaction import ABSENT, Transaction

_IN_MEMORY_BYTES = 16 << 20  # a longer journal goes to a nameless file
_LENGTHS = struct.Struct("=HII")  # of a write's key, its new value and the old one


class Mark(NamedTuple):
    """A point in a transaction's life."""

    journal_bytes: int
    deferred_deletes: int


class JournaledTransaction(Transaction):
    __slots__ = ("_deferred", "_end", "_journal", "_path", "savepoints")

    def __init__(self, page_size: int, database_path: str) -> None:
        super().__init__(True, page_size)
        self._path, self._end = database_path, 0
        self._journal: IO[bytes] = BytesIO()
        self._deferred: list[bytes] = []
        self.savepoints: list[Mark] = []  # old values are kept only while there is one

    def begin(self, environment: Any) -> None:
        super().begin(environment)
        for key, new, _ in self._writes(0, self._end):
            super()._store(key, new)

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Run one call. If the map runs out, let go of it so that it can grow for a new attempt."""
        start = self._mark()
        try:
            return work()
        except files.MAP_FULL:
            self._abort()
            self._end = start.journal_bytes
            del self._deferred[start.deferred_deletes :]
            raise

    def _store(self, key: bytes, stored: bytes, last: bool = False) -> None:
        old = self.handle.get(key, ABSENT) if self.savepoints else ABSENT
        entry = b"".join([_LENGTHS.pack(len(key), len(stored), len(old)), key, stored, old])
        super()._store(key, stored, last)
        try:
            if self._end > _IN_MEMORY_BYTES and isinstance(in_memory := self._journal, BytesIO):
                folder = files.scratch_folder(self._path)
                self._journal = TemporaryFile(dir=folder)  # noqa: SIM115
                self._journal.write(in_memory.getvalue())
            self._journal.seek(self._end)
            self._end += self._journal.write(entry)
            self._journal.flush()  # so that a full disk shows here
        except OSError as error:
            raise files.translate(self._path, error) from error

    def _writes(self, start: int, end: int) -> Iterator[tuple[bytes, bytes, bytes]]:
        """The key, new value and old value of each write in a range of the journal."""
        while start < end:
            self._journal.seek(start)
            lengths = _LENGTHS.unpack(self._journal.read(_LENGTHS.size))
            key, new, old = map(self._journal.read, lengths)
            start = self._journal.tell()
            yield key, new, old

    def delete_in_place(self, key: bytes) -> None:
        # Undoing the delete would store the value at a new address, unknown to other readers.
        if self.savepoints:
            self._deferred.append(key)
        else:
            self.delete(key)

    def _mark(self) -> Mark:
        return Mark(self._end, len(self._deferred))

    def open_savepoint(self) -> Mark:
        self.savepoints.append(mark := self._mark())
        return mark

    def close_savepoint(self, mark: Mark, keep: bool) -> None:
        """End the innermost savepoint. Unless `keep`, restore what was there at its start."""
        if self.savepoints[-1] is not mark:
            raise ProgrammingError("transaction blocks must end in the reverse of their order")
        if not keep:
            restored = set()
            for key, _, old in self._writes(mark.journal_bytes, self._end):
                if key not in restored:
                    restored.add(key)
                    self._store(key, old)
            del self._deferred[mark.deferred_deletes :]
        self.savepoints.pop()

    def commit(self) -> None:
        for key in self._deferred:
            super()._store(key, ABSENT)
        super().commit()

    def close(self) -> None:
        super().close()
        with suppress(OSError):  # it tries again to write what a full disk refused
            self._journal.close()
