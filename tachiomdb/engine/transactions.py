"""One connection's dealings with a database: who owns which transaction, and closing."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tachiomdb.engine.database import Database, Lease, waiting_up_to
from tachiomdb.engine.maintenance import loading
from tachiomdb.engine.maintenance.background import Background
from tachiomdb.engine.maintenance.runner import Maintenance
from tachiomdb.engine.sessions import ReadSession, Task, WriteSession
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.engine.writer import Prepared, Writer
from tachiomdb.errors import BusyError, ClosedError, OperationalError, ProgrammingError
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage.locks import Waiting, maintenance_lock
from tachiomdb.types import Progress, StoredAs

Result = TypeVar("Result")
Session = ReadSession | WriteSession

_OWN_COMMIT_SECONDS = 1.0  # however short the timeout, outwait this process's maintenance commits


def _caller() -> tuple[threading.Thread, Task]:
    asyncio: Any = sys.modules.get("asyncio")  # slow to import, and without it no task runs
    loop = asyncio._get_running_loop() if hasattr(asyncio, "current_task") else None
    return threading.current_thread(), asyncio.current_task(loop) if loop else None


class Transactions:
    def __init__(
        self, path: str, readonly: bool, stored_as: StoredAs, background: bool, timeout: float
    ) -> None:
        self._closed = False
        self._readonly, self._maintains, self.timeout = readonly, background, timeout
        self._sessions: dict[tuple[threading.Thread, Task], Session] = {}
        self._background: Background | None = None
        self.database = Database.open(path, self, None if readonly else stored_as, timeout)
        self._environment = self.database.environment

    # Who is calling

    def _running_here(self) -> WriteSession | None:
        """This thread's transaction on the file, on any connection, unless it is forsaken."""
        running = self._environment.open_write
        if not isinstance(running, WriteSession) or not running.on_this_thread:
            return None
        if not running.is_forsaken:
            return running
        running.roll_back(0)
        return None

    def check_open(self) -> None:
        if self._environment.open_write is not None:
            self._running_here()
        if self._closed:
            raise ClosedError("the connection is closed")

    def _session(self) -> Session | None:
        self.check_open()
        return self._sessions.get(_caller()) if self._sessions else None

    @property
    def in_transaction(self) -> bool:
        return isinstance(self._session(), WriteSession)

    @property
    def may_write(self) -> bool:
        return not self._readonly and self._environment.writable

    def _check_no_other_task_writes(self) -> None:
        if self._running_here() in list(self._sessions.values()):
            raise ProgrammingError(
                "another asyncio task on this thread has a transaction open: "
                "do not await inside a transaction, or write from another thread"
            )

    def _check_writable(self) -> WriteSession | None:
        """Raise unless the caller may write; return its transaction, if it has one."""
        session = self._session()
        self._environment.check_outside_calls()
        if not self.may_write:
            reason = "connection is read-only" if self._readonly else "file is write-protected"
            raise OperationalError(f"cannot write: the {reason}")
        if isinstance(session, ReadSession) or (session and session.snapshots):
            raise ProgrammingError("cannot write inside a snapshot")
        if session is None and self._running_here():
            self._check_no_other_task_writes()
            raise BusyError("this thread has a transaction open on another connection to the file")
        return session

    def check_may_commit(self, name: str) -> None:
        if self._check_writable() is not None:
            raise ProgrammingError(f"{name} commits as it goes, so it cannot be in a transaction")

    def _waiting(self, what: str = "another writer") -> Waiting:
        self.check_open()
        timed = waiting_up_to(self.timeout, what)
        patient = waiting_up_to(max(self.timeout, _OWN_COMMIT_SECONDS), what)
        maintaining = bool(self.database.background)

        def waiting() -> None:
            nonlocal maintaining
            self.check_open()
            maintaining = maintaining or bool(self.database.background)
            patient() if maintaining else timed()

        return waiting

    # Single calls

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        return (self._session() or self.database).read(work)

    def write(self, work: Callable[[Writer], Result]) -> Result:
        session = self._check_writable()
        if session is not None:
            return session.write(work)

        def and_seal(writer: Writer) -> Result:
            self.check_open()
            result = work(writer)
            writer.seal_if_due()
            return result

        result = self.database.write(and_seal, self._waiting())
        self._wake_maintenance()
        return result

    def add(self, documents: Iterable[Prepared], replace: bool) -> None:
        """The documents are drawn first, so that no caller's code runs under the write lock."""
        session = self._check_writable()
        try:
            prepared = list(documents)
        except KeyboardInterrupt:
            if session is not None:
                session.roll_back(0)
            raise
        self.write(lambda writer: writer.add(prepared, replace))

    def _wake_maintenance(self) -> None:
        if self._maintains and not self._closed:
            if self._background is None or self._background.pid != os.getpid():
                self._background = Background(self.database)
            self._background.wake()

    def _workers(self, progress: Progress) -> Workers:
        def report(stage: str, done: int, total: int | None) -> None:
            progress(stage, done, total)
            self.check_open()

        return Workers(available_cores(), report)

    def read_whole(
        self, name: str, work: Callable[[Database, Workers], None], progress: Progress
    ) -> None:
        """Run long work that reads the latest commit."""
        if self.in_transaction:
            raise ProgrammingError(f"{name} reads what is committed: end the transaction first")
        lease = Lease()
        try:
            self.database.hold(lease)
            self._environment.check_in_place()
            work(self.database, self._workers(progress))
        finally:
            self.database.release(lease)

    def maintain(
        self, name: str, work: Callable[[Maintenance], Result], progress: Progress
    ) -> Result:
        """Run long work on all cores, holding the maintenance lock."""
        self.check_may_commit(name)
        database, lease = self.database, Lease()
        lock = maintenance_lock(self._environment.path)

        try:
            database.hold(lease)
            database.foreground.add(lease)
            database.wait_for_background()
            lock.acquire(self._waiting("other maintenance"))
            result = work(Maintenance(database, self._waiting, self._workers(progress)))
            database.maintenance_error = None
        finally:
            database.foreground.discard(lease)
            lock.release()
            database.release(lease)
        return result

    def load(self, documents: Iterable[Prepared], total: int | None, progress: Progress) -> int:
        def work(maintenance: Maintenance) -> int:
            try:
                return loading.load(maintenance, documents, total)
            except Exception:
                self._wake_maintenance()  # to index what was stored before the failure
                raise

        return self.maintain("load", work, progress)

    # Transactions and snapshots

    def begin(self) -> WriteSession:
        if self._check_writable() is not None:
            raise ProgrammingError("a transaction is open already; transaction() nests")
        caller = _caller()
        session = WriteSession(self.database, caller[1])
        try:
            self._sessions[caller] = session
            session.begin(self._waiting(), lambda *owner: self._undo(session, 0))
            self.check_open()
        except BaseException:
            self._undo(session, 0)
            raise
        return session

    def end(self, commit: bool) -> None:
        """End what `begin` began, if anything."""
        session = self._session()
        if not isinstance(session, WriteSession):
            if commit:  # returning would pass for a commit of that task's writes
                self._check_no_other_task_writes()
            return
        if session.blocks or session.snapshots:
            raise ProgrammingError("cannot commit or roll back inside a with block: leave it")
        try:
            if commit:
                self._keep(session, 0)
            self._undo(session, 0)
        except BaseException:
            self._undo(session, 0)
            raise

    def _keep(self, session: WriteSession, depth: int) -> None:
        self.check_open()
        self._environment.check_outside_calls()
        session.commit(depth)
        if depth == 0:
            self._wake_maintenance()

    def _undo(self, session: WriteSession, depth: int) -> None:
        session.roll_back(depth)
        if depth == 0:
            session.stop_watching()
            self._forget(session)

    def _forget(self, session: Session) -> None:
        for owner, held in self._sessions.copy().items():
            if held is session:
                self._sessions.pop(owner, None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        session = self._check_writable()
        # Never 0 for a savepoint, even in a transaction that an interrupt has rolled back.
        depth, blocks = (max(session.depth, 1), session.blocks) if session else (0, 0)
        try:
            if session is None:
                session = self.begin()
            else:
                session.savepoint()
            session.blocks = blocks + 1
            yield
            self._keep(session, depth)
            self._undo(session, depth)
            session.blocks = blocks
        except BaseException as error:
            if session is not None:
                session.blocks = blocks
                if isinstance(error, KeyboardInterrupt):
                    session.roll_back(0)
                self._undo(session, depth)
            raise

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        session, block = self._session() or ReadSession(self.database), object()
        try:
            session.snapshots.add(block)
            self._sessions[_caller()] = session
            yield
            self._leave(session, block)
        except BaseException:
            self._leave(session, block)
            raise

    def _leave(self, session: Session, block: object) -> None:
        session.snapshots.discard(block)
        if isinstance(session, ReadSession) and not session.snapshots:
            self._forget(session)
            session.close()

    # Closing

    def close(self, wait: bool) -> None:
        if self._closed:
            self._running_here()
            return
        unfinished = self._environment.open_write in list(self._sessions.values())
        try:
            self._end_sessions()
            if not self._environment.in_call:  # else a signal handler is closing: wait for nothing
                self._environment.wait_for_calls()
                if self._background is not None:
                    self._background.finish(self.timeout if wait else None)
        finally:
            self.discard()
        if unfinished:
            raise ProgrammingError("closed with a transaction open, which was rolled back")

    def _end_sessions(self) -> None:
        self._closed = True
        for session in list(self._sessions.values()):
            if isinstance(session, WriteSession):
                self._undo(session, 0)
            else:
                self._forget(session)
                session.close()

    def discard(self) -> None:
        """Let go of everything without waiting, as the garbage collector must."""
        self._end_sessions()
        if self._background is not None:
            self._background.abandon()
        self._environment.outside_calls(lambda: self.database.release(self))
