"""Who has a database file open.

Every opener holds a shared lock on the file itself, and a seat in `FILE-turns`. If others hold just
one of the two, they reached the file by another name, or have another file open under this name.
They would then use other lock files than we do, and LMDB would lose their commits or ours.
"""

import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial

from tachiomdb.errors import BusyError, OperationalError
from tachiomdb.guards import Result, Waiting, always, wait_until, waiting_up_to
from tachiomdb.storage import files, platform
from tachiomdb.storage.locks import LockFile, Turn, Turns, lmdb_lock_path, side_files, turns_path

GRACE = 0.5  # seconds for another process to finish opening or closing
_LONGEST_OPENING = 30.0


class Conflict(OperationalError):
    """Others hold the file in a way that we cannot join, unless they are just closing it."""


class Access(Enum):
    SHARED = auto()
    ALONE = auto()  # nobody else may have the file open, and openers wait
    PRIVATE = auto()  # the file loses its name once it is open, and goes when it is closed


class FileClaim:
    """The locks by which a process shows that it has a file open, and takes its turns on it."""

    status: os.stat_result  # of the file, once it is entered

    def __init__(self, path: str, access: Access) -> None:
        self.path, self.alone, self.private = path, access is Access.ALONE, access is Access.PRIVATE
        self._data: LockFile | None = None
        self._name_is_synced = False
        self.turns: Turns | None = None  # None if they cannot be written; writers are then kept out

    def enter(self) -> None:
        """Try once, and keep the turn to open.

        `leave` must follow, even if this fails.
        """
        busy = BusyError(f"{self.path!r} is open elsewhere")
        self._make_side_files()
        may_write = os.access(turns_path(self.path), os.W_OK)
        with suppress(FileNotFoundError):
            self.turns = Turns(self.path, may_write)
        # Openers take turns, so that none mistakes another's probing for a claim.
        if self.turns and not self.turns.try_take(Turn.OPEN, self):
            raise busy
        self._data = data = LockFile(self.path, "r")
        self.status, first = os.fstat(data.fileno()), platform.lock_file(data.fileno())
        if not first and (self.alone or not platform.lock_file(data.fileno(), shared=True)):
            raise BusyError(f"{busy}: close every connection to it, in every process")
        if not data.is_in_place():
            raise busy
        others_seated = bool(self.turns and self.turns.anyone_is_seated())
        if self.turns and may_write:
            self._check_same_users(others_seated, others_have_file=not first)
            if not (self.turns.take_seat() and platform.mark_file(data.fileno())):
                raise busy
        elif others_seated or platform.is_marked(data.fileno()):  # seated under any name
            raise Conflict(f"{busy}, and this process may not write its lock files")
        if first and not self.alone and not platform.share_file_lock(data.fileno()):
            raise busy
        if self.turns and not may_write:
            self.turns.close()
            self.turns = None

    def _check_same_users(self, others_seated: bool, others_have_file: bool) -> None:
        """Raise unless the others hold both the file and its lock files, or neither."""
        if others_seated and not others_have_file:
            raise replaced(self.path)
        if others_have_file and (not others_seated or files.is_blank(lmdb_lock_path(self.path))):
            raise Conflict(
                f"{self.path!r} is open elsewhere under other lock files: through a hard link, "
                "from before it or they were moved or deleted, or by a "
                "reader that may not write them"
            )

    def _make_side_files(self) -> None:
        """With the database's owner and permissions, so that whoever comes first locks nobody out.

        One who only reads another user's file makes none, since its owner could not write them.
        """
        status = os.stat(self.path)
        entitled = platform.is_mine(status) or os.access(self.path, os.W_OK)
        if entitled and os.access(os.path.dirname(self.path), os.W_OK):
            for path in side_files(self.path):
                # Windows calls every folder writable, and refuses only now.
                with suppress(FileExistsError, PermissionError), LockFile(path, "x") as file:
                    platform.copy_access(status, file.fileno(), status.st_mode & 0o666 | 0o600)

    def confirmed(self, find_fault: Callable[[], Result], waiting: Callable[[], Waiting]) -> Result:
        """Look for a fault in the file's bytes.

        A commit in progress can look like one, so we then look again while nobody writes.
        """
        if not (fault := find_fault()):
            return fault

        def without_writers() -> Result:
            self.take(Turn.WRITE, find_fault, waiting())
            return find_fault()

        return always(without_writers, partial(self.give_up, find_fault))

    def check_in_place(self) -> None:
        try:
            if self.private or os.path.samestat(os.stat(self.path), self.status):
                return
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise files.translate(self.path, error) from error
        raise OperationalError(f"{self.path!r} has been moved, replaced or deleted while open")

    def sync_name_once(self) -> None:
        """Whoever gave the file its name may have been killed before syncing it."""
        try:
            if not self._name_is_synced:
                platform.sync_name(self.path)
        except OSError as error:
            raise files.translate(self.path, error) from error
        self._name_is_synced = True

    def take(self, turn: Turn, holder: object, waiting: Waiting) -> None:
        if self.turns:
            self.turns.take(turn, holder, waiting)

    def give_up(self, holder: object) -> None:
        if self.turns:
            self.turns.give_up(holder)

    def let_others_open(self) -> None:
        if not self.alone:
            self.give_up(self)

    def while_nobody_opens(self, work: Callable[[], None]) -> None:
        def take_turn_and_work() -> None:
            self.take(Turn.OPEN, self, waiting_up_to(_LONGEST_OPENING, "an opener"))
            work()

        always(take_turn_and_work, self.let_others_open)

    def is_last(self) -> bool:
        """Whether no other process has the file open. If so, none can open it before `leave`."""
        if not (self.turns and self._data) or self._data.closed or not self._data.is_in_place():
            return False
        self.turns.leave_seat()
        return self.turns.try_take(Turn.OPEN, self) and not self.turns.anyone_is_seated()

    def file_bytes(self) -> int:
        assert self._data is not None
        return os.fstat(self._data.fileno()).st_size

    def close_file(self) -> None:
        if self._data:
            self._data.close()

    def leave(self) -> None:
        self.close_file()
        if self.turns:
            self.turns.close()
        self.remove_if_private()

    def remove_if_private(self) -> None:
        """So that not even a kill leaves the file behind. Windows refuses until it is closed."""
        if self.private:
            shutil.rmtree(os.path.dirname(self.path), ignore_errors=True)


def replaced(path: str) -> Conflict:
    return Conflict(f"{path!r} has replaced a database that is still open")


def keep_trying(enter: Callable[[], None], timeout: float | None) -> None:
    """Outwait other openers and closers and, for up to `timeout`, whoever holds the file alone."""
    began = time.monotonic()
    first_conflict = last_conflict = -math.inf

    def entered() -> bool:
        nonlocal first_conflict, last_conflict
        try:
            enter()
        except (BusyError, Conflict, PermissionError) as obstacle:
            # Windows refuses openers for the moment in which a compaction replaces the file.
            if isinstance(obstacle, PermissionError) and platform.CAN_REPLACE_OPEN_FILE:
                raise
            now = time.monotonic()
            if isinstance(obstacle, BusyError) and timeout is not None:
                if now > began + max(timeout, GRACE):
                    raise BusyError(f"waited {timeout:g} s, but {obstacle}") from None
                return False
            # A conflict counts once it has lasted, even if other openers came in between.
            first_conflict = now if now > last_conflict + 2 * GRACE else first_conflict
            if (last_conflict := now) > first_conflict + GRACE:
                raise
            return False
        return True

    wait_until(entered)
