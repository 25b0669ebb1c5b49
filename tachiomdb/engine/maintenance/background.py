"""The thread that does a connection's maintenance after it has written."""

import atexit
import logging
import threading
import time
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from tachiomdb.engine import gate
from tachiomdb.engine.database import Database
from tachiomdb.engine.maintenance.runner import Maintenance, first_leftover, tasks_due
from tachiomdb.engine.registry import Lease
from tachiomdb.errors import DroppedError
from tachiomdb.guards import Waiting
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage.locks import Turn

_log = logging.getLogger("tachiomdb")
_log.addHandler(logging.NullHandler())  # the application decides what is printed

_PACE = 0.05  # seconds between looks at what is due, however often commits come
_LINGER = 2.0  # idle seconds before the thread ends
_RETRY, _LONGEST_RETRY = 0.5, 60.0

_all: WeakSet["Background"] = WeakSet()


class _GiveWay(Exception):
    """The step in hand is dropped, or was never begun; nothing has failed."""


class Background:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._thread: threading.Thread | None = None
        self._due: set[bytes] = set()  # the collections to look at
        self._abandoned = False
        self._closing = threading.Event()
        self._timeout, self._deadline = 0.0, float("inf")
        _all.add(self)

    def wake(self, collections: list[bytes]) -> None:
        """Have the thread look at what is due. It never fails the commit that came before."""
        gate.alone(self, partial(self._wake, collections))

    def _wake(self, collections: list[bytes]) -> None:
        self._due.update(collections)
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._run, name="tachiomdb", daemon=True)
            try:
                self._thread.start()
            except RuntimeError as error:
                self._record(error)

    def finish(self, timeout: float | None) -> None:
        """Finish the step in hand and begin others for `timeout` seconds; with None, abandon."""
        thread = self._thread
        if self.database.inherited or thread is None or not thread.is_alive():
            return
        self._abandoned, self._timeout = timeout is None, timeout or 0
        self._deadline = time.monotonic() + self._timeout
        self._closing.set()
        thread.join()

    def abandon(self) -> None:
        self._abandoned = True
        if not self.database.inherited:
            self._closing.set()

    def _take_wake_up(self, may_end: bool) -> set[bytes] | None:
        """The collections written since the last look, or None if the thread is to end."""
        woken, self._due = self._due, set()
        if may_end and not woken:
            self._thread = None
            return None
        return woken

    def _run(self) -> None:
        lease, idle_since, retry = Lease(), time.monotonic(), _RETRY
        try:
            lease.share(self.database)
            while not self._abandoned:
                closing = self._closing.wait(_PACE)
                may_end = closing or time.monotonic() > idle_since + _LINGER
                if (woken := gate.alone(self, partial(self._take_wake_up, may_end))) is None:
                    return
                if not woken:
                    continue
                try:
                    self._work_on_each(woken)
                    self.database.maintenance_error, retry = None, _RETRY
                except Exception as error:
                    if not isinstance(error, _GiveWay):
                        self._record(error)
                        retry = min(2 * retry, _LONGEST_RETRY)
                    gate.alone(self, partial(self._wake, [] if closing else list(woken)))
                    self._closing.wait(retry)
                idle_since = time.monotonic()
        finally:
            lease.release()

    def _record(self, error: Exception) -> None:
        if not self._abandoned:
            self.database.maintenance_error = f"{type(error).__name__}: {error}"
            _log.error("background maintenance failed and will be retried", exc_info=error)

    def _check(self, *progress: object) -> None:
        if self._abandoned or self.database.foreground:
            raise _GiveWay

    def _waiting(self) -> Waiting:
        """Wait for the write lock as long as it takes or, while closing, up to the timeout."""
        began = time.monotonic()

        def waiting() -> None:
            self._check()
            if time.monotonic() > max(self._deadline, began + max(self._timeout, _RETRY)):
                raise _GiveWay

        return waiting

    def _work_on_each(self, collections: set[bytes]) -> None:
        """One that fails does not hold up the others."""
        failures = []
        for prefix in collections:
            try:
                with suppress(DroppedError):
                    self._work(prefix)
            except _GiveWay:
                raise
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _work(self, prefix: bytes) -> None:
        database, lease = self.database, Lease()
        workers = Workers(max(1, available_cores() // 2), self._check)
        maintenance = Maintenance(database, prefix, self._waiting, workers)
        if not maintenance.read(tasks_due) and maintenance.read(first_leftover) is None:
            return
        try:
            database.background.add(self)
            self._check()
            lease.share(database)
            lease.take(Turn.MAINTAIN, _give_way)
            while maintenance.step() and time.monotonic() < self._deadline:
                self._check()
        finally:
            lease.release()
            database.background.discard(self)
        if time.monotonic() >= self._deadline:
            self._abandoned = True


def _give_way() -> None:
    raise _GiveWay


@atexit.register
def _stop_all() -> None:
    """A kernel must not be reading the map while the interpreter takes it down."""
    for background in list(_all):
        background.finish(None)
