"""The size of LMDB's map: a little more than the file needs, and made larger when it runs out.

A new size moves the map. That ends every transaction of this process, and voids every address.
"""

import os
import secrets
from contextlib import suppress
from typing import Any

import lmdb

from tachiomdb.errors import OperationalError
from tachiomdb.storage import drafts, files, platform
from tachiomdb.storage.claim import FileClaim
from tachiomdb.storage.locks import LockFile
from tachiomdb.storage.transaction import Transaction

_UNIT = 1 << 16  # a multiple of every system's page size


def _with_room(path: str, needed: int, mapped: int) -> int:
    """The size for a map of `needed` bytes. Scarce address space is shared with the program."""
    spare = platform.spare_map_bytes(needed)
    while not platform.can_reserve(needed + 2 * spare - mapped):
        if (spare := spare // 2) < _UNIT:
            raise OperationalError(f"cannot map {path!r}: this process is out of address space")
    return (needed + spare) // _UNIT * _UNIT


def first_size(path: str) -> int:
    size = os.path.getsize(path)
    # Where mapping would extend the file, leave it as it is until we know that it is ours.
    return size if platform.MAP_EXTENDS_FILE else _with_room(path, size, 0)


class Mapping:
    def __init__(self, handle: Any, claim: FileClaim, writable: bool) -> None:
        self._handle, self._claim = handle, claim
        self._takes_room = writable or not platform.MAP_EXTENDS_FILE
        self.page_size: int = handle.stat()["psize"]

    def used_bytes(self) -> int:
        return (self._handle.info()["last_pgno"] + 1) * self.page_size

    def size(self) -> int:
        return self._handle.info()["map_size"]

    def is_tight(self) -> bool:
        used = self.used_bytes()
        return self._takes_room and self.size() < used + platform.spare_map_bytes(used) // 3

    def is_outgrown(self) -> bool:
        return self.used_bytes() > self.size()

    def next_size(self, full: bool) -> int:
        if not self._takes_room:
            return self._claim.file_bytes()
        needed = self.size() if full else self.used_bytes()
        return _with_room(self._claim.path, needed, self.size())

    def move_aside(self, txn: "LastingTransaction") -> None:
        try:
            txn.move_to_a_copy(self._handle, files.scratch_folder(self._claim.path))
        except OSError as error:
            raise files.translate(self._claim.path, error) from error

    def resize(self, size: int) -> None:
        def never_cutting_the_file() -> None:
            self._handle.set_mapsize(max(size, self._claim.file_bytes()))

        if platform.MAP_EXTENDS_FILE:
            self._claim.while_nobody_opens(never_cutting_the_file)
        else:
            self._handle.set_mapsize(size)

    def extend_file(self) -> None:
        """After a commit. LMDB never writes the pages that a transaction made and freed again.

        A file that lacks its last ones would look truncated.
        """
        with suppress(OSError):
            status, used = os.stat(self._claim.path), self.used_bytes()
            if status.st_size < used and os.path.samestat(status, self._claim.status):
                os.truncate(self._claim.path, used)

    def trim_after_closing(self) -> None:
        """Take the map's spare room off the file again, if nobody else has it open."""
        if platform.MAP_EXTENDS_FILE and self._takes_room:
            with suppress(OSError):  # the next to close it tries again
                if self._claim.is_last():
                    path = self._claim.path
                    os.truncate(path, files.read_header(path).used_bytes)


class LastingTransaction(Transaction):
    """A read that stays open between calls, and so may have to outlive the map that it began on."""

    __slots__ = ("_copy", "_file", "_on_copy")

    def __init__(self, page_size: int) -> None:
        super().__init__(False, page_size)
        self._file: LockFile | None = None
        self._copy: Any = None
        self._on_copy: Any = None

    def move_to_a_copy(self, handle: Any, folder: str) -> None:
        """Go on in a private copy of its state, since LMDB cannot begin a read in the past."""
        if self.handle is self._on_copy:
            return
        self._drop_copy()  # of an attempt that failed
        path = drafts.name_for(os.path.join(folder, secrets.token_hex(8)))
        self._file = LockFile(path, "x", 0o600)
        platform.lock_file(self._file.fileno())  # so that no sweep takes it for abandoned
        handle.copyfd(self._file.fileno(), compact=True, txn=self.handle)
        self._copy = lmdb.open(path, os.path.getsize(path), False, readonly=True, lock=False)
        with suppress(PermissionError):  # Windows lets it go only once it is closed
            os.unlink(path)
        self.environment = self._copy
        self.handle = self._on_copy = self._copy.begin(buffers=True)

    def _drop_copy(self) -> None:
        if self._copy is not None:
            self._copy.close()
        if self._file is not None:
            with suppress(OSError):
                os.unlink(self._file.name)
            self._file.close()

    def close(self) -> None:
        super().close()
        self._drop_copy()
