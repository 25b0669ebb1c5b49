"""One open file, shared by all of a process's connections to it."""

import os
from collections.abc import Callable
from functools import partial

from tachiomdb.engine import gate, growth
from tachiomdb.engine.caches import Caches
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import ClosedError, Error, ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.storage import files
from tachiomdb.storage.claim import Access
from tachiomdb.storage.environment import Environment


class Database:
    def __init__(self, path: str, access: Access) -> None:
        self.environment = Environment(path, access)
        self.claim, self.caches = self.environment.claim, Caches()
        self.leases: set[object] = set()  # it is closed when the last one goes
        self.writer: object | None = None  # the session that has the turn to write
        self.lasting: growth.Lasting = {}
        self.foreground: set[object] = set()  # callers that background maintenance gives way to
        self.background: set[object] = set()  # background threads that are maintaining it now
        self.maintenance_error: str | None = None
        self.inherited = False  # through a fork, and so of no use to this process
        self._pid = os.getpid()
        self._refusal: Callable[[], Error] | None = None

    def check_usable(self) -> None:
        if self._refusal is not None:
            raise self._refusal()

    def call(self, work: Callable[[], Result], growing: bool = False) -> Result:
        """Run `work`. Transactions, and views of the map, may be touched nowhere else.

        If the map runs out, it grows and `work` runs again.
        """

        def check_and_work() -> Result:
            self.check_usable()
            if gate.has_shut(self) and not growing:
                raise ProgrammingError("cannot read from a signal handler while the map grows")
            return work()

        while True:
            try:
                return gate.call(self, check_and_work)
            except files.FAILURES as error:
                # A signal handler must not move the map under the call that it has cut into.
                if not isinstance(error, files.OUTGROWN) or gate.in_call(self):
                    raise files.translate(self.environment.path, error) from error
                self.grow(full=isinstance(error, files.MAP_FULL))

    def grow(self, full: bool) -> None:
        def resize() -> None:
            if size := growth.prepare(self.environment, self.lasting, full):
                self.caches = Caches()
                self.environment.mapping.resize(size)

        gate.alone(self, partial(self.call, resize, growing=True))

    def tidy(self, cleanup: Callable[[], None]) -> None:
        """A call that ends a transaction, unless closing or a fork has done so already."""
        if self._pid == os.getpid():
            gate.call(self, lambda: None if self._refusal else cleanup())

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        """Run `work` on the latest commit."""
        return self.call(lambda: self.environment.read(lambda t: work(Snapshot(t, self.caches))))

    def close(self) -> None:
        self._refusal = lambda: ClosedError("the connection is closed")
        gate.alone(self, self.environment.close)
        self.caches = Caches()

    def after_fork(self) -> bool:
        """In the child: let go of the parent's file. Returns whether it can be opened again."""
        self.inherited, self.writer, self.caches = True, None, Caches()
        for txn in self.lasting:
            txn.forget()
        if can_reopen := self.environment.after_fork(in_use=gate.in_call(self)):
            cause = "this transaction or snapshot has ended: it belongs to the parent process"
        else:
            cause = (
                f"this process was forked during a transaction on {self.environment.path!r} and "
                "cannot use it: fork outside transactions, or use the spawn start method"
            )
        self._refusal = lambda: ProgrammingError(cause)
        return can_reopen
