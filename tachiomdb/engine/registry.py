"""The files that this process has open, and what a fork does to them.

LMDB allows a process one handle on a file, whatever path leads to it, so all users share a
`Database`. Whoever needs several locks takes them in this order, and so none waits in a circle:

1. the turn to maintain a file, then the turn to write it (`storage/locks.py`)
2. the registry, to open or close a file. Its holder only tries other processes' locks
3. a file's gate (`gate.py`)
4. the compiler (`kernels`)

A fork waits until no thread holds 2 or 3, and then takes 4. It never waits for a turn.
"""

import os
import time
from contextlib import suppress
from functools import partial

from tachiomdb.engine import gate
from tachiomdb.engine.database import Database
from tachiomdb.errors import BusyError, OperationalError, ProgrammingError
from tachiomdb.guards import Waiting
from tachiomdb.kernels.jit.loader import COMPILER_LOCK
from tachiomdb.storage import claim, files, locks
from tachiomdb.storage.claim import Access
from tachiomdb.storage.locks import Turn

_REGISTRY = object()
_open: dict[tuple[int, int], Database] = {}  # by the identity of its file, and of its turns


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


class Lease:
    """Keeps a database open, and holds turns on it. `release` must follow whatever happens."""

    database: Database  # once it has one

    def open(self, path: str, timeout: float, access: Access = Access.SHARED) -> Database:
        path = os.path.realpath(path)
        attempt = partial(gate.alone, _REGISTRY, partial(self._open_once, path, access))
        try:
            with files.leaving_no_trace(path):
                claim.keep_trying(attempt, None if access is Access.ALONE else timeout)
        except (*files.FAILURES, OSError) as error:
            raise files.translate(path, error, "open") from error
        return self.database

    def reopen(self, inherited: Database, timeout: float) -> Database:
        """In a forked child, which cannot use its parent's handle."""
        parents = inherited.environment.claim
        if parents.private:
            raise ProgrammingError("a :memory: database is private to the process that made it")
        database = self.open(parents.path, timeout)
        if not os.path.samestat(database.claim.status, parents.status):
            self.release()
            raise OperationalError(f"{parents.path!r} was replaced after the fork: connect again")
        return database

    def _open_once(self, path: str, access: Access) -> None:
        if database := _open.get(_identity(os.stat(path))):
            database.check_usable()
            if access is Access.ALONE or database.claim.alone:
                raise BusyError(f"{path!r} is open in this process: close it first")
            self.share(database)
            return
        files.read_header(path)  # before any lock file is made beside a stranger's file
        with suppress(FileNotFoundError):
            if database := _open.get(_identity(os.stat(locks.turns_path(path)))):
                raise (BusyError(path) if database.claim.alone else claim.replaced(path))
        self.share(database := Database(path, access))
        try:
            database.environment.open()
            _open[_identity(database.claim.status)] = database
            if database.claim.turns:
                _open[_identity(os.fstat(database.claim.turns.fileno()))] = database
        except BaseException:
            database.leases.clear()
            _close_if_unused(database)
            raise

    def share(self, database: Database) -> None:
        """Hold a database that another lease holds. Check afterwards that the other still does."""
        self.database = database
        database.leases.add(self)

    def take(self, turn: Turn, waiting: Waiting) -> None:
        self.database.check_usable()
        self.database.claim.take(turn, self, waiting)

    def release(self) -> None:
        if (database := vars(self).get("database")) and not database.inherited:
            database.claim.give_up(self)
            database.leases.discard(self)
            if not database.leases:
                close = partial(gate.alone, _REGISTRY, partial(_close_if_unused, database))
                gate.outside_calls(gate.EVERYTHING, close)


def _close_if_unused(database: Database) -> None:
    if not database.leases:
        database.close()
        for identity in [identity for identity, known in _open.items() if known is database]:
            del _open[identity]


def _before_fork() -> None:
    while True:
        with suppress(BaseException):  # Python forks whatever a hook raises, so we cannot give up
            gate.shut(gate.EVERYTHING)
            if COMPILER_LOCK.acquire(blocking=False):
                return
            gate.reopen(gate.EVERYTHING)  # the compiling thread may need to make a call
            time.sleep(0.01)


def _after_fork() -> None:
    COMPILER_LOCK.release()
    gate.reopen(gate.EVERYTHING)


def _after_fork_in_child() -> None:
    COMPILER_LOCK.release()
    gate.forget_other_threads()
    locks.close_inherited_files()
    inherited = set(_open.values())
    _open.clear()
    for database in inherited:
        if database.inherited or not database.after_fork():
            _open[_identity(database.claim.status)] = database  # to refuse openers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
