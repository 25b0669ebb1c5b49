"""Locks between threads and processes. The system frees those of a process that is killed."""

import os
import secrets
from contextlib import suppress
from enum import IntEnum
from io import FileIO

from tachiomdb.errors import ClosedError, OperationalError
from tachiomdb.guards import Waiting, wait_until
from tachiomdb.storage import platform

_FIRST_SEAT, _SEATS = 16, 1 << 30
_open_files: set["LockFile"] = set()


class LockFile(FileIO):
    """A file that a forked child closes, so that it does not keep the parent's lock."""

    def __init__(self, path: str, mode: str, permissions: int = 0o666) -> None:
        def opener(name: str, flags: int) -> int:
            return platform.open_for_locking(name, flags, permissions)

        self._pid = os.getpid()
        super().__init__(path, mode, opener=opener)
        _open_files.add(self)

    def close(self) -> None:
        if not self.closed and self._pid == os.getpid():
            platform.unlock_file(self.fileno())  # or a child forked just now could keep the lock
        super().close()
        _open_files.discard(self)

    def is_in_place(self) -> bool:
        """Whether its name still leads to it."""
        with suppress(FileNotFoundError):
            return os.path.samestat(os.stat(self.name), os.fstat(self.fileno()))
        return False


def close_inherited_files() -> None:
    """In a forked child: close without unlocking, since the parent still holds the locks."""
    for file in list(_open_files):
        file.close()


def turns_path(database_path: str) -> str:
    return f"{database_path}-turns"


def lmdb_lock_path(database_path: str) -> str:
    return f"{database_path}-lock"


def side_files(database_path: str) -> list[str]:
    return [turns_path(database_path), lmdb_lock_path(database_path)]


class Turn(IntEnum):
    """What only one holder at a time may do. Each is the lock of that byte of `FILE-turns`."""

    OPEN = 0
    MAINTAIN = 1
    QUEUE = 2  # be the next to write
    WRITE = 3


class Turns(LockFile):
    """The file `FILE-turns`, of which a process must have only one descriptor.

    The system's locks tell processes apart, and `_holders` does the same for threads. Each process
    that has the database open also locks one byte of its own, its seat.
    """

    def __init__(self, database_path: str, writable: bool) -> None:
        self._holders: dict[Turn, object] = {}
        self._locked: set[Turn] = set()
        self._seat = _FIRST_SEAT + secrets.randbelow(_SEATS)
        super().__init__(turns_path(database_path), "r+" if writable else "r")

    def _lock(self, start: int, length: int = 1, shared: bool = False) -> bool:
        try:
            return platform.lock_bytes(self.fileno(), start, length, shared)
        except ValueError as error:  # by a signal handler, while this thread waited
            raise ClosedError("the connection is closed") from error
        except OSError as error:
            raise OperationalError(f"cannot lock {self.name!r}: {error}") from error

    def try_take(self, turn: Turn, holder: object) -> bool:
        """`give_up` must follow, even if this fails."""
        claimed = self._holders.setdefault(turn, holder) is holder
        # Only a shared lock can be had on a file that this process may not write.
        if claimed and turn not in self._locked and self._lock(turn, shared=not self.writable()):
            self._locked.add(turn)
        return claimed and turn in self._locked

    def take(self, turn: Turn, holder: object, waiting: Waiting) -> None:
        if turn is Turn.WRITE:  # or a writer in a tight loop would always win the lock back
            self.take(Turn.QUEUE, holder, waiting)
        wait_until(lambda: self.try_take(turn, holder), waiting)
        if turn is Turn.WRITE:
            self._give_up(Turn.QUEUE)

    def _give_up(self, turn: Turn) -> None:
        self._locked.discard(turn)
        if not self.closed:
            platform.unlock_bytes(self.fileno(), turn, 1)
        del self._holders[turn]

    def give_up(self, holder: object) -> None:
        """Free every turn that `holder` has or waits for."""
        for turn, held_by in self._holders.copy().items():
            if held_by is holder:
                self._give_up(turn)

    def anyone_is_seated(self) -> bool:
        """Whether other processes have the database open. This one must have no seat."""
        if not self._lock(_FIRST_SEAT, _SEATS, shared=True):
            return True
        platform.unlock_bytes(self.fileno(), _FIRST_SEAT, _SEATS)
        return False

    def take_seat(self) -> bool:
        return self._lock(self._seat)

    def leave_seat(self) -> None:
        platform.unlock_bytes(self.fileno(), self._seat, 1)
