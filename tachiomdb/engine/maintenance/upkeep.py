"""A connection's maintenance: in the background after its commits, or at once when asked."""

from collections.abc import Callable, Iterable
from functools import partial

from tachiomdb.engine import gate
from tachiomdb.engine.database import Database
from tachiomdb.engine.maintenance import loading
from tachiomdb.engine.maintenance.background import Background
from tachiomdb.engine.maintenance.runner import Maintenance
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.transactions import Transactions
from tachiomdb.engine.writer import Prepared
from tachiomdb.errors import ProgrammingError
from tachiomdb.guards import Result, always, wait_until
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage.locks import Turn
from tachiomdb.types import Progress


class Upkeep:
    def __init__(self, transactions: Transactions, in_background: bool) -> None:
        self._transactions, self._in_background = transactions, in_background
        self._background: Background | None = None
        transactions.after_commit = self._wake

    def _wake(self, collections: list[bytes]) -> None:
        if self._in_background and not self._transactions.closed:
            database = self._transactions.database
            if self._background is None or self._background.database is not database:
                self._background = Background(database)
            self._background.wake(collections)

    def _workers(self, progress: Progress) -> Workers:
        """All cores, for work that stops when the connection is closed."""

        def report(stage: str, done: int, total: int | None) -> None:
            progress(stage, done, total)
            self._transactions.check_open()

        return Workers(available_cores(), report)

    def _hold(self, lease: Lease, database: Database) -> None:
        """Keep the file open for long work, even if another thread closes the connection."""
        lease.share(database)
        self._transactions.check_open()

    def read_whole(
        self, name: str, work: Callable[[Database, float, Workers], None], progress: Progress
    ) -> None:
        """Run `work`, which reads the latest commit, and the file by its name too."""
        if self._transactions.in_transaction:
            raise ProgrammingError(f"{name} reads what is committed: end the transaction first")
        lease, database = Lease(), self._transactions.database

        def hold_and_work() -> None:
            self._hold(lease, database)
            database.claim.check_in_place()
            work(database, self._transactions.timeout, self._workers(progress))

        always(hold_and_work, lease.release)

    def run(
        self, name: str, prefix: bytes, work: Callable[[Maintenance], Result], progress: Progress
    ) -> Result:
        """Run `work` with the turn to maintain, taking over from this process's background."""
        self._transactions.check_may_commit(name)
        lease, database, waiting = Lease(), self._transactions.database, self._transactions.waiting

        def take_over() -> Result:
            self._hold(lease, database)
            database.foreground.add(lease)
            wait_until(lambda: not database.background)  # they drop their step at once
            lease.take(Turn.MAINTAIN, waiting("other maintenance"))
            result = work(Maintenance(database, prefix, waiting, self._workers(progress)))
            database.maintenance_error = None
            return result

        return always(take_over, partial(database.foreground.discard, lease), lease.release)

    def load(
        self,
        prefix: bytes,
        documents: Iterable[Prepared],
        total: int | None,
        index: bool,
        progress: Progress,
    ) -> int:
        def work(maintenance: Maintenance) -> int:
            try:
                stored = loading.load(maintenance, documents, total)
                if index:
                    maintenance.catch_up()
                return stored
            except Exception:
                self._wake([prefix])  # to index what was stored before the failure
                raise

        return self.run("load", prefix, work, progress)

    def finish(self, timeout: float | None) -> None:
        """Wait for other threads' calls, and for `Background.finish`."""
        if not gate.in_call(gate.EVERYTHING):  # else a signal handler is closing, and cannot wait
            gate.wait_for_calls(self._transactions.lease.database)
            if self._background is not None:
                self._background.finish(timeout)

    def abandon(self, wait: bool = False) -> None:
        if self._background is None:
            return
        if wait:
            self._background.finish(None)
        else:
            self._background.abandon()
