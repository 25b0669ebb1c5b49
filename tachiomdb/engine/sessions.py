"""The life of one transaction or snapshot. A write outside a transaction is a session of one call.

A `WriteSession` alone owns the turn to write and LMDB's transaction:

| State | Has the turn | Next                                                                  |
| NEW   | no           | OPEN by `begin`; ENDED by `end`                                       |
| OPEN  | yes          | ENDED by `commit`, `end`, an interrupt, or a failure during a write   |
| ENDED | no           | none: every call raises                                               |

LMDB lets only the thread that began a transaction end it. When another thread calls `end`, the
session is ENDED at once, but keeps the turn until its own thread calls `end` too.
"""

import os
from collections.abc import Callable
from enum import Enum
from functools import partial
from threading import get_ident
from typing import Any, TypeVar

from tachiomdb.engine import gate
from tachiomdb.engine.database import Database
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.engine.writer import Writer
from tachiomdb.errors import ClosedError, OperationalError, ProgrammingError
from tachiomdb.guards import Waiting, always
from tachiomdb.storage import files
from tachiomdb.storage.journal import JournaledTransaction, Mark
from tachiomdb.storage.locks import Turn
from tachiomdb.storage.manifest import Head
from tachiomdb.storage.mapping import LastingTransaction
from tachiomdb.storage.transaction import Transaction

Result = TypeVar("Result")

State = Enum("State", ["NEW", "OPEN", "ENDED"])


class ReadSession:
    """One state of the file, across calls. `end` must follow whatever happens."""

    def __init__(self, database: Database) -> None:
        self.database, self._thread, self._ended = database, get_ident(), False
        self._txn = LastingTransaction(database.environment.mapping.page_size)
        self.snapshots: set[object] = set()  # the blocks that share it

    def begin(self) -> None:
        self.database.make_room()
        self.database.call(self._begin)

    def _begin(self) -> None:
        self.database.environment.begin(self._txn)
        self._snapshot = Snapshot(self._txn, self.database.caches)
        self.database.lasting[self._txn] = self._snapshot

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        def check_and_work() -> Result:
            if self._ended:
                raise ClosedError("the snapshot is closed")
            return work(self._snapshot)

        return self.database.call(check_and_work)

    def end(self) -> None:
        self._ended = True
        gate.outside_calls(self.database, self._let_go)

    def _let_go(self) -> None:
        gate.wait_for_calls(self.database, self._thread)  # another thread may be ending it
        self.database.tidy(self._close)

    def _close(self) -> None:
        self.database.lasting.pop(self._txn, None)
        self._txn.close()


class WriteSession:
    """`end` must follow whatever happens, also a commit."""

    def __init__(self, database: Database, txn: Transaction) -> None:
        self.database, self._txn, self.state = database, txn, State.NEW
        self._lease, self._thread = Lease(), (os.getpid(), get_ident())

    @property
    def on_this_thread(self) -> bool:
        return self._thread == (os.getpid(), get_ident())

    def begin(self, waiting: Waiting) -> None:
        self._lease.share(self.database)
        self._lease.take(Turn.WRITE, waiting)
        self.database.writer = self
        if self.state is State.NEW:
            self.state = State.OPEN

    def _run(self, work: Callable[[], Result]) -> Result:
        """Bad input is refused before anything is written, and leaves the session open."""
        self.database.check_usable()
        if not self.on_this_thread:
            raise ProgrammingError("a transaction must end on the thread that began it")
        if self.state is not State.OPEN:
            raise OperationalError("the transaction was rolled back by an interrupt or a failure")
        writes_before, whole = self._txn.writes, False

        def begin_and_work() -> Result:
            # Not in `begin`: a session of one call then never has it open while a thread forks.
            if not self._txn.is_open:
                self.database.environment.begin(self._txn)
            return work()

        def attempt() -> Result:
            nonlocal whole
            try:
                result = self.database.call(partial(self._txn.attempt, begin_and_work))
            except Exception:
                whole = self._txn.writes == writes_before
                raise
            whole = True
            return result

        return always(attempt, lambda: None if whole else self.end())

    def _apply(self, work: Callable[[Writer], Result]) -> Result:
        return Writer(self._txn, self.database.caches).apply(work)

    def commit(self, work: Callable[[Writer], Result]) -> Result:
        """Run `work` as the last change, and make all of them durable."""

        def work_and_commit() -> Result:
            result = self._apply(work)
            self.database.environment.commit(self._txn)
            self.state = State.ENDED
            return result

        return self._run(work_and_commit)

    def end(self) -> None:
        """Roll back whatever is not committed. It is safe at any point, and on any thread."""
        self.state = State.ENDED
        if self.on_this_thread:
            gate.outside_calls(self.database, self._let_go)

    def _let_go(self) -> None:
        self.database.tidy(self._txn.close)
        if self.database.writer is self:
            self.database.writer = None
        self._lease.release()


class OpenTransaction(WriteSession):
    """A transaction of several calls, which can read its own writes and has savepoints."""

    _txn: JournaledTransaction

    def __init__(self, database: Database, in_block: bool = False) -> None:
        environment = database.environment
        folder = files.scratch_folder(environment.path)
        super().__init__(database, JournaledTransaction(environment.mapping.page_size, folder))
        self._snapshot: Snapshot | None = None  # kept from one read to the next, until a write
        self._committed_rows = 0
        self.snapshots: set[object] = set()  # the snapshot blocks inside it
        self.in_block = in_block  # whether a `with` block is to end it
        self.task: Any = None  # the asyncio task that began it
        self.unwatch: list[Callable[[], object]] = []  # each stops a watch for its caller's end

    def begin(self, waiting: Waiting) -> None:
        super().begin(waiting)
        self._committed_rows = self._run(lambda: Head.read(self._txn).next_row)

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        def on_snapshot() -> Result:
            if self._snapshot is None:
                self._snapshot = Snapshot(self._txn, self.database.caches, self._committed_rows)
            return work(self._snapshot)

        return self._run(on_snapshot)

    def write(self, work: Callable[[Writer], Result]) -> Result:
        self._snapshot = None
        return self._run(partial(self._apply, work))

    @property
    def savepoints(self) -> list[Mark]:
        return self._txn.savepoints

    def open_savepoint(self) -> Mark:
        return self._run(self._txn.open_savepoint)

    def can_undo(self, mark: Mark) -> bool:
        usable = self.state is State.OPEN and self.on_this_thread
        return usable and self.savepoints[-1] is mark and not gate.in_call(self.database)

    def close_savepoint(self, keep: bool) -> None:
        self.write(lambda writer: self._txn.close_savepoint(keep))


def commit_once(database: Database, work: Callable[[Writer], Result], waiting: Waiting) -> Result:
    """Run `work` in a session of its own."""
    session = WriteSession(database, Transaction(True, database.environment.mapping.page_size))

    def begin_and_commit() -> Result:
        session.begin(waiting)
        return session.commit(work)

    return always(begin_and_commit, session.end)


def in_one_state(database: Database, work: Callable[[Read], Result]) -> Result:
    """Run `work`, all of whose reads see the same commit."""
    session = ReadSession(database)

    def begin_and_work() -> Result:
        session.begin()
        return work(session.read)

    return always(begin_and_work, session.end)
