"""One open file, shared by all of a process's connections to it, and its single transactions."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tachiomdb.engine.snapshot import Caches, Snapshot
from tachiomdb.engine.writer import Writer
from tachiomdb.errors import BusyError, OperationalError
from tachiomdb.kernels.loader import COMPILER_LOCK
from tachiomdb.storage import drafts, files
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.environment import FORKING, Environment
from tachiomdb.storage.locks import Waiting, WriteLock, disown_inherited_locks
from tachiomdb.storage.manifest import Head, Manifest
from tachiomdb.storage.presence import Presence
from tachiomdb.types import StoredAs

Result = TypeVar("Result")

# LMDB allows a process one handle on a file, whatever path leads to it.
_open: dict[tuple[int, int], "Database"] = {}
_opening = threading.RLock()


def waiting_up_to(timeout: float, what: str) -> Waiting:
    deadline = time.monotonic() + timeout

    def waiting() -> None:
        if time.monotonic() >= deadline:
            raise BusyError(f"the database is busy: waited {timeout:g} s for {what}")

    return waiting


def _create_if_missing(path: str, stored_as: StoredAs, timeout: float) -> None:
    drafts.sweep(path)
    if not files.is_blank(path):
        return
    like = path if os.path.exists(path) else None
    with Draft(path, waiting_up_to(timeout, "its creation"), like) as draft:
        if files.is_blank(path):
            files.check_creatable(path)
            Head(stored_as).write(draft.txn)
            Manifest().write(draft.txn)
            draft.publish()


class Lease:
    """Holds a database open while a thread does maintenance on it."""


class Database:
    def __init__(self, identity: tuple[int, int], environment: Environment) -> None:
        self._identity, self.environment = identity, environment
        self._holders: set[object] = set()
        self.caches = Caches()
        self.maintenance_error: str | None = None
        self.foreground: set[object] = set()  # callers that background maintenance gives way to
        self.background: set[object] = set()  # background workers with the maintenance lock

    @staticmethod
    def open(
        path: str, holder: object, create: StoredAs | None, timeout: float, alone: bool = False
    ) -> "Database":
        """The file stays open until every holder is released. `alone` keeps all others out."""
        path = os.path.realpath(path)
        try:
            if create:
                _create_if_missing(path, create, timeout)
            status = os.stat(path)
            shared = None if alone else Database._share(status, holder)
            return shared or Database._open_anew(path, holder, timeout, alone)
        except OSError as error:
            raise OperationalError(
                f"cannot open {error.filename or path!r}: {error.strerror}"
            ) from error

    @staticmethod
    def _share(status: os.stat_result, holder: object) -> "Database | None":
        with _opening:
            database = _open.get((status.st_dev, status.st_ino))
            if database is None or not database.environment.serves(status):
                return None
            database.hold(holder)
            return database

    @staticmethod
    def _open_anew(path: str, holder: object, timeout: float, alone: bool) -> "Database":
        files.check_header(path)
        with files.leaving_no_trace(path):
            presence = Presence(path, waiting_up_to(timeout, "a compaction"), alone)
            with _opening:
                if database := Database._share(presence.status, holder):  # a thread came first
                    presence.leave()
                    if alone:  # then it is a connection that came through a fork
                        database.release(holder)
                        raise BusyError(f"{path!r} is open in this process: close it first")
                    return database
                waiting = partial(waiting_up_to, timeout, "another writer")
                identity = (presence.status.st_dev, presence.status.st_ino)
                database = Database(identity, Environment(path, presence, waiting))
                _open[identity] = database
                database.hold(holder)
                return database

    def hold(self, holder: object) -> None:
        with _opening:
            self._holders.add(holder)

    def release(self, holder: object) -> None:
        with _opening:
            self._holders.discard(holder)
            if not self._holders:
                self.environment.close()
                self.caches = Caches()
                if _open.get(self._identity) is self and not self.environment.abandoned:
                    del _open[self._identity]

    def wait_for_background(self) -> None:
        """After joining `foreground`: this process's workers drop their step at once."""
        while self.background:
            time.sleep(0.001)

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        """Run `work` on the latest commit."""
        return self.environment.call(self._read, work)

    def _read(self, work: Callable[[Snapshot], Result]) -> Result:
        txn = self.environment.begin_read()
        try:
            return work(Snapshot(txn, self.caches))
        finally:
            txn.end()

    def write(self, work: Callable[[Writer], Result], waiting: Waiting) -> Result:
        """Run `work` and commit it durably."""
        lock = WriteLock(self.environment.path)
        try:
            lock.acquire(waiting)
            result = self.environment.call(self._write, work)
            lock.release()
        except BaseException:
            lock.release()  # not in a finally, where a first interrupt could skip it
            raise
        return result

    def _write(self, work: Callable[[Writer], Result]) -> Result:
        txn = self.environment.begin_write()
        try:
            result = Writer(txn, self.caches).apply(work)
            self.environment.commit(txn)
        except BaseException:
            txn.end()
            raise
        return result

    def after_fork(self) -> None:
        """In the child, which has none of the parent's other threads or addresses."""
        self.environment.after_fork()
        self._holders = {holder for holder in self._holders if not isinstance(holder, Lease)}
        self.caches, self.foreground, self.background = Caches(), set(), set()


def _wait_for_calls() -> None:
    for database in list(_open.values()):
        database.environment.wait_for_calls()


def _before_fork() -> None:
    """Stop other threads between transactions, and outside the compiler."""
    for step in (FORKING.acquire, _wait_for_calls, COMPILER_LOCK.acquire, _opening.acquire):
        while True:
            # Python forks whatever a hook raises, so giving up is not an option.
            with suppress(BaseException):
                step()
                break


def _after_fork() -> None:
    _opening.release()
    COMPILER_LOCK.release()
    FORKING.release()


def _after_fork_in_child() -> None:
    _after_fork()
    disown_inherited_locks()
    for database in list(_open.values()):
        database.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
