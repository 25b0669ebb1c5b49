"""The thread that does a connection's maintenance after it has written."""

import atexit
import logging
import os
import threading
import time
from weakref import WeakSet

from tachiomdb.engine.database import Database, Lease
from tachiomdb.engine.maintenance.runner import Maintenance, first_leftover, tasks_due
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage.locks import Waiting, maintenance_lock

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
        self.pid = os.getpid()
        self._database = database
        self._starting = threading.RLock()
        self._thread: threading.Thread | None = None
        self._woken = self._abandoned = False
        self._closing = threading.Event()
        self._timeout, self._deadline = 0.0, float("inf")
        _all.add(self)

    def wake(self) -> None:
        """Have the thread look at what is due. It never fails the commit that came before."""
        with self._starting:
            self._woken = True
            if self._thread is not None and self._thread.is_alive():
                return
            thread = threading.Thread(target=self._run, name="tachiomdb", daemon=True)
            try:
                thread.start()
                self._thread = thread
            except RuntimeError as error:
                self._record(error)

    def finish(self, timeout: float | None) -> None:
        """Finish the step in hand and begin others for `timeout` seconds; with None, abandon."""
        thread = self._thread
        if self.pid != os.getpid() or thread is None:
            return
        self._abandoned, self._timeout = timeout is None, timeout or 0
        self._deadline = time.monotonic() + self._timeout
        self._closing.set()
        thread.join()

    def abandon(self) -> None:
        self._abandoned = True
        if self.pid == os.getpid():
            self._closing.set()

    def _run(self) -> None:
        lease, idle_since, retry = Lease(), time.monotonic(), _RETRY
        try:
            self._database.hold(lease)
            while not self._abandoned:
                closing = self._closing.wait(_PACE)
                with self._starting:
                    woken, self._woken = self._woken, False
                    if not woken and (closing or time.monotonic() > idle_since + _LINGER):
                        self._thread = None
                        return
                if not woken:
                    continue
                try:
                    self._work()
                    self._database.maintenance_error, retry = None, _RETRY
                except Exception as error:
                    if not isinstance(error, _GiveWay):
                        self._record(error)
                        retry = min(2 * retry, _LONGEST_RETRY)
                    self._woken = not closing
                    self._closing.wait(retry)
                idle_since = time.monotonic()
        finally:
            self._database.release(lease)

    def _record(self, error: Exception) -> None:
        if not self._abandoned:
            self._database.maintenance_error = f"{type(error).__name__}: {error}"
            _log.error("background maintenance failed and will be retried", exc_info=error)

    def _check(self, *progress: object) -> None:
        if self._abandoned or self._database.foreground:
            raise _GiveWay

    def _waiting(self) -> Waiting:
        """Wait for the write lock as long as it takes or, while closing, up to the timeout."""
        began = time.monotonic()

        def waiting() -> None:
            self._check()
            if time.monotonic() > max(self._deadline, began + max(self._timeout, _RETRY)):
                raise _GiveWay

        return waiting

    def _work(self) -> None:
        database = self._database
        if not database.read(tasks_due) and database.read(first_leftover) is None:
            return
        lock = maintenance_lock(database.environment.path)
        workers = Workers(max(1, available_cores() // 2), self._check)
        maintenance = Maintenance(database, self._waiting, workers)
        try:
            database.background.add(self)
            self._check()
            lock.acquire(_give_way)
            while maintenance.step() and time.monotonic() < self._deadline:
                self._check()
        finally:
            lock.release()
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
