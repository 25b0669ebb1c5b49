"""The one owner of a connection's transactions and snapshots: whose each is, and when it ends.

A caller is a thread and, if one is running, its asyncio task. It has at most one session.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from tachiomdb.engine import gate
from tachiomdb.engine.blocks import Block, Cleanups
from tachiomdb.engine.database import Database
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.sessions import OpenTransaction, ReadSession, State, commit_once
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.engine.writer import Prepared, Writer
from tachiomdb.errors import BusyError, ClosedError, OperationalError, ProgrammingError
from tachiomdb.guards import Result, Waiting, always, waiting_up_to

Session = ReadSession | OpenTransaction

_thread = threading.local()
_OWN_COMMIT_SECONDS = 1.0  # however short the timeout, outwait this process's maintenance commits


def _caller() -> tuple[threading.Thread, Any]:
    asyncio: Any = sys.modules.get("asyncio")  # slow to import, and without it no task runs
    loop = asyncio._get_running_loop() if hasattr(asyncio, "current_task") else None
    return threading.current_thread(), asyncio.current_task(loop) if loop else None


class Transactions:
    def __init__(self, lease: Lease, readonly: bool, timeout: float) -> None:
        """Whoever closes it then releases the lease."""
        self.lease, self._database, self.closed = lease, lease.database, False
        self._readonly, self.timeout = readonly, timeout
        self.after_commit: Callable[[list[bytes]], None] = lambda collections: None
        self._sessions: dict[tuple[threading.Thread, Any], Session] = {}
        self._lost_one = False  # a caller has ended with a transaction open, and nobody knows yet

    @property
    def database(self) -> Database:
        if self._database.inherited:
            self.check_open()
            self._database = self.lease.reopen(self._database, self.timeout)
        return self._database

    # Who is calling

    def check_open(self) -> None:
        self._writer_on_this_thread()
        if self.closed:
            raise ClosedError("the connection is closed")

    def _writer_on_this_thread(self) -> OpenTransaction | None:
        """This thread's transaction on any connection to the file. One that is over is let go."""
        writer = self._database.writer
        if not isinstance(writer, OpenTransaction) or not writer.on_this_thread:
            return None
        if writer.state is State.ENDED or (writer.task and writer.task.done()):
            writer.end()
            return None
        return writer

    def _session(self) -> Session | None:
        self.check_open()
        return self._sessions.get(_caller()) if self._sessions else None

    @property
    def in_transaction(self) -> bool:
        return isinstance(self._session(), OpenTransaction)

    @property
    def in_session(self) -> bool:
        """Whether the caller has a transaction or a snapshot open."""
        return self._session() is not None

    @property
    def may_write(self) -> bool:
        return not self._readonly and self.database.environment.writable

    def _check_writable(self) -> OpenTransaction | None:
        """Raise unless the caller may write; return its transaction, if it has one."""
        session = self._session()
        if not self.may_write:
            reason = "connection is read-only" if self._readonly else "file is write-protected"
            raise OperationalError(f"cannot write: the {reason}")
        if gate.in_call(self._database):
            raise ProgrammingError("cannot write from a signal handler that interrupted a call")
        if isinstance(session, ReadSession) or (session and session.snapshots):
            raise ProgrammingError("cannot write inside a snapshot")
        # Waiting for a transaction of this very thread would keep it from ever ending.
        if session is None and (writer := self._writer_on_this_thread()):
            if writer in list(self._sessions.values()):
                raise ProgrammingError(
                    "another asyncio task on this thread has a transaction open: "
                    "do not await inside a transaction, or write from another thread"
                )
            raise BusyError("this thread has a transaction open on another connection to the file")
        return session

    def check_may_commit(self, name: str) -> None:
        if self._check_writable() is not None:
            raise ProgrammingError(f"{name} commits as it goes, so it cannot be in a transaction")

    def waiting(self, what: str = "another writer") -> Waiting:
        self.check_open()
        timed = waiting_up_to(self.timeout, what)
        patient = waiting_up_to(max(self.timeout, _OWN_COMMIT_SECONDS), what)
        maintaining = bool(self._database.background)

        def waiting() -> None:
            nonlocal maintaining
            self.check_open()
            maintaining = maintaining or bool(self._database.background)
            if maintaining:
                patient()
            else:
                timed()

        return waiting

    # Single calls

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        return (self._session() or self.database).read(work)

    def write(self, work: Callable[[Writer], Result]) -> Result:
        if session := self._check_writable():
            return session.write(work)

        def work_and_seal(writer: Writer) -> tuple[Result, list[bytes]]:
            self.check_open()
            return work(writer), writer.seal_long_tails()

        result, collections = commit_once(self._database, work_and_seal, self.waiting())
        self.after_commit(collections)
        return result

    def draw(self, documents: Iterable[Prepared]) -> list[Prepared]:
        """Before writing them, so that no caller's code runs under the write lock."""
        session = self._check_writable()
        try:
            return list(documents)
        except KeyboardInterrupt:
            if session is not None:
                session.end()
            raise

    # Transactions and snapshots

    def begin(self) -> None:
        if self._check_writable() is not None:
            raise ProgrammingError("a transaction is open already; transaction() nests")
        session = OpenTransaction(self._database)
        try:
            self._begin(session)
        except BaseException:
            self._end(session)
            raise

    def _begin(self, session: OpenTransaction) -> None:
        """It is rolled back if its thread or task ends first."""
        self._sessions[caller := _caller()] = session
        orphan, session.task = partial(self._end_orphan, session), caller[1]
        freed_with_thread = vars(_thread).setdefault("token", threading.Event())
        session.unwatch.append(weakref.finalize(freed_with_thread, orphan).detach)
        if session.task is not None:
            session.unwatch.append(partial(session.task.remove_done_callback, orphan))
            session.task.add_done_callback(orphan)
        session.begin(self.waiting())
        self.check_open()

    def _commit(self, session: OpenTransaction) -> None:
        self.check_open()
        if session.savepoints or gate.in_call(session.database):
            raise ProgrammingError("cannot commit while a nested block or a call is unfinished")
        self.after_commit(session.commit(Writer.seal_long_tails))

    def _end(self, session: Session) -> None:
        session.end()
        for caller, own in self._sessions.copy().items():
            if own is session:
                self._sessions.pop(caller, None)
        while isinstance(session, OpenTransaction) and session.on_this_thread and session.unwatch:
            session.unwatch.pop()()

    def _end_orphan(self, session: OpenTransaction, *ended_task: object) -> None:
        self._lost_one |= session.on_this_thread and session in list(self._sessions.values())
        self._end(session)

    def end(self, commit: bool) -> None:
        """End what `begin` began, if anything."""
        if not isinstance(session := self._session(), OpenTransaction):
            self._check_no_transaction_is_meant(commit)
        elif session.in_block or session.savepoints or session.snapshots:
            raise ProgrammingError("cannot commit or roll back inside a with block: leave it")
        else:
            work = partial(self._commit, session) if commit else session.end
            always(work, partial(self._end, session))

    def _check_no_transaction_is_meant(self, commit: bool) -> None:
        """For a caller without one: returning would pass for having ended somebody else's."""
        for other in list(self._sessions.values()):
            if isinstance(other, ReadSession) or other.database.inherited:
                continue
            if other.task and other.task.done():
                self._end_orphan(other)
            elif other.state is not State.NEW and (commit or not other.in_block):
                raise ProgrammingError(
                    "the open transaction belongs to another asyncio task or thread: "
                    "commit or roll back where it began"
                )
        lost, self._lost_one = self._lost_one, False
        if lost and commit:
            raise ProgrammingError("the transaction was rolled back, as its thread or task ended")

    def transaction(self) -> Block:
        return Block(self._transaction)

    def _transaction(self, cleanups: Cleanups) -> Iterator[None]:
        if (outer := self._check_writable()) is not None:
            yield from outer.savepoint(cleanups)
            return
        session = OpenTransaction(self._database, in_block=True)
        cleanups.append(partial(self._end, session))
        self._begin(session)
        yield
        self._commit(session)

    def snapshot(self) -> Block:
        return Block(self._snapshot)

    def _snapshot(self, cleanups: Cleanups) -> Iterator[None]:
        """Blocks inside one another share a state, and may end in any order, as in generators."""

        def leave() -> None:
            session.snapshots.discard(block)
            if isinstance(session, ReadSession) and not session.snapshots:
                self._end(session)

        outer, block = self._session(), object()
        session = outer or ReadSession(self.database)
        cleanups.append(leave)
        session.snapshots.add(block)
        if outer is None and isinstance(session, ReadSession):
            self._sessions[_caller()] = session
            session.begin()
        yield

    def close(self) -> OpenTransaction | None:
        """End every session, and refuse new calls. Returns the transaction that was open."""
        sessions, writer, self.closed = list(self._sessions.values()), self._database.writer, True
        for session in sessions:
            self._end(session)
        self._writer_on_this_thread()  # in case another thread has ended it
        return writer if isinstance(writer, OpenTransaction) and writer in sessions else None
