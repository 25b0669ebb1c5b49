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
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from threading import get_ident
from typing import Any

from tachiomdb.engine import gate
from tachiomdb.engine.blocks import Cleanups
from tachiomdb.engine.database import Database
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.snapshot import Committed, Read, Snapshot
from tachiomdb.engine.writer import Writer
from tachiomdb.errors import ClosedError, OperationalError, ProgrammingError
from tachiomdb.guards import Result, Waiting, always
from tachiomdb.storage import migrations
from tachiomdb.storage.journal import JournaledTransaction
from tachiomdb.storage.locks import Turn
from tachiomdb.storage.mapping import LastingTransaction
from tachiomdb.storage.transaction import Transaction

State = Enum("State", ["NEW", "OPEN", "ENDED"])


class ReadSession:
    """One state of the file, across calls. `end` must follow whatever happens."""

    def __init__(self, database: Database) -> None:
        self.database, self._thread, self._ended = database, get_ident(), False
        self._txn = LastingTransaction(database.environment.mapping.page_size)
        self.snapshots: set[object] = set()  # the blocks that share it

    def begin(self) -> None:
        database, mapping = self.database, self.database.environment.mapping
        if not (database.lasting or gate.in_call(database)) and database.call(mapping.is_tight):
            database.grow(full=False)  # now, since it would later cost a copy of this state
        database.call(self._begin)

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
        self.database.tidy(self._txn.close)
        self.database.lasting.pop(self._txn, None)


class WriteSession:
    """`end` must follow whatever happens, also a commit."""

    def __init__(self, database: Database, txn: Transaction) -> None:
        self.database, self._txn, self.state, self.committed = database, txn, State.NEW, False
        self._began: dict[bytes, Committed] = {}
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

    def commit(self, work: Callable[[Writer], Result]) -> Result:
        """Run `work` as the last change, and make all of them durable."""

        def work_and_commit() -> Result:
            result = Writer(self._txn, self.database.caches, self._began).apply(work)
            migrations.migrate(self._txn)
            self.database.environment.commit(self._txn)
            self.state, self.committed = State.ENDED, True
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
        page_size, path = database.environment.mapping.page_size, database.claim.path
        super().__init__(database, JournaledTransaction(page_size, path))
        self._snapshot: Snapshot | None = None  # kept from one read to the next, until a write
        self.snapshots: set[object] = set()  # the snapshot blocks inside it
        self.in_block = in_block  # whether a `with` block is to end it
        self.task: Any = None  # the asyncio task that began it
        self.unwatch: list[Callable[[], object]] = []  # each stops a watch for its caller's end

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        def on_snapshot() -> Result:
            if self._snapshot is None:
                self._snapshot = Snapshot(self._txn, self.database.caches, self._began)
            return work(self._snapshot)

        if gate.in_call(self.database):  # which may have written half of a change
            raise ProgrammingError("cannot read from a signal handler that interrupted a call")
        return self._run(on_snapshot)

    def write(self, work: Callable[[Writer], Result]) -> Result:
        self._snapshot = None
        return self._run(lambda: Writer(self._txn, self.database.caches, self._began).apply(work))

    @property
    def savepoints(self) -> int:
        return len(self._txn.savepoints)

    def savepoint(self, cleanups: Cleanups) -> Iterator[None]:
        """The steps of a nested block."""
        cleanups.append(self.end)  # unless the savepoint ends properly, the transaction fails
        mark = self._run(self._txn.open_savepoint)
        try:
            yield
        except BaseException as error:
            usable = self.state is State.OPEN and self.on_this_thread
            if (
                usable
                and not isinstance(error, KeyboardInterrupt)
                and not gate.in_call(self.database)
            ):
                self.write(lambda writer: self._txn.close_savepoint(mark, keep=False))
                cleanups.clear()
            raise
        self.write(lambda writer: self._txn.close_savepoint(mark, keep=True))
        cleanups.clear()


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
