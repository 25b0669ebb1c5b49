"""Freeing LMDB's own locks after a kill, where they are POSIX semaphores, as on macOS.

The system does not free a semaphore when its holder dies. Elsewhere LMDB recovers by itself.
"""

import ctypes
import os
import struct
import time
from functools import cache
from typing import Any

from tachiomdb.guards import wait_until
from tachiomdb.storage.locks import LockFile

# How such a lock file starts: the readers' semaphore, the last commit, and the writer's semaphore.
_HEADER = struct.Struct("=8x32s24x32s")
_LAST_COMMIT_AT = 40
_STUCK_SECONDS = 1.0  # a live reader holds its semaphore for well under a microsecond


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_ssize_t
    for function in (libc.sem_trywait, libc.sem_post, libc.sem_close):
        function.argtypes = [ctypes.c_void_p]
    return libc


class Semaphores:
    """Made before LMDB opens the file, and closed after it: closing drops LMDB's file locks."""

    in_use = True  # by this build of LMDB; until the first open file shows otherwise

    def __init__(self, lock_path: str) -> None:
        self._path, self._writers = lock_path, 0
        self._file: LockFile | None = None

    def _open(self, which: int) -> int:
        """The readers' (0) or the writers' (1) semaphore, or zero if there is none."""
        self._file = self._file or LockFile(self._path, "r+")
        self._file.seek(0)
        name = _HEADER.unpack(self._file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))[which]
        found = _libc().sem_open(name, 0) if name.startswith(b"/MDB") else 0
        return 0 if found == -1 else found

    def before_opening(self) -> None:
        """Opening reads, so it would hang on a readers' semaphore that a killed process holds."""
        if Semaphores.in_use and os.path.exists(self._path) and (readers := self._open(0)):
            deadline = time.monotonic() + _STUCK_SECONDS
            wait_until(lambda: _libc().sem_trywait(readers) == 0 or time.monotonic() > deadline)
            _libc().sem_post(readers)
            _libc().sem_close(readers)

    def after_opening(self) -> None:
        if Semaphores.in_use:
            self._writers = self._open(1)
            Semaphores.in_use = bool(self._writers)

    def before_writing(self, handle: Any) -> None:
        """The caller has our own turn to write, so whoever holds LMDB's semaphore is dead."""
        if self._writers and self._file:
            if _libc().sem_trywait(self._writers) != 0:
                # It may have died between writing its commit and noting that in the lock file.
                self._file.seek(_LAST_COMMIT_AT)
                self._file.write(struct.pack("=Q", handle.info()["last_txnid"]))
            _libc().sem_post(self._writers)

    def close(self) -> None:
        writers, self._writers = self._writers, 0
        if writers:
            _libc().sem_close(writers)
        if self._file:
            self._file.close()
