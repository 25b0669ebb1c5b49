"""One collection of a file, read and written through a connection's transactions."""

from collections.abc import Callable, Iterable
from functools import partial

from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.engine.transactions import Transactions
from tachiomdb.engine.writer import Prepared, Writer
from tachiomdb.errors import ClosedError, OperationalError, ProgrammingError
from tachiomdb.guards import Result
from tachiomdb.storage import catalogue
from tachiomdb.storage.manifest import Head
from tachiomdb.types import StoredAs
from tachiomdb.words.analyser import DEFAULT_LANGUAGE


class Collection:
    def __init__(self, transactions: Transactions, prefix: bytes) -> None:
        self._transactions, self.prefix, self.closed = transactions, prefix, False
        self.parent: Collection | None = None  # it closes with that one

    @property
    def transactions(self) -> Transactions:
        if self.closed:
            raise ClosedError("the connection is closed")
        return self._transactions if self.parent is None else self.parent.transactions

    def read(self, work: Callable[[Snapshot], Result]) -> Result:
        return self.transactions.read(lambda snapshot: work(snapshot.within(self.prefix)))

    def write(self, work: Callable[[Writer], Result]) -> Result:
        return self.transactions.write(lambda writer: work(writer.within(self.prefix)))

    def insert(self, documents: Iterable[Prepared], replace: bool) -> None:
        prepared = self.transactions.draw(documents)
        self.write(lambda writer: writer.insert(prepared, replace))

    def agree_on_language(self, language: str) -> None:
        """Record it, unless the collection has one. Maintenance then indexes any texts again."""

        def record(writer: Writer) -> str:
            writer.head.language = writer.head.language or language
            return writer.head.language

        recorded = self.read(lambda snapshot: snapshot.head.language)
        if recorded is None:
            recorded = self.write(record) if self.transactions.may_write else DEFAULT_LANGUAGE
        if recorded != language:
            raise ProgrammingError(
                f"the collection's language is {recorded}, not {language}: "
                "compact(language=...) changes it"
            )


def _find_chosen(name: str | None, snapshot: Snapshot) -> bytes | None:
    prefix = catalogue.find(snapshot.txn, name)
    return prefix if prefix is not None and snapshot.within(prefix).head.is_chosen else None


def _create(name: str | None, stored_as: StoredAs, writer: Writer) -> bytes:
    if (prefix := _find_chosen(name, writer)) is not None:  # another connection came first
        return prefix
    if name is not None:
        return catalogue.create(writer.txn, name, Head(stored_as))
    writer.head.stored_as, writer.head.is_chosen = stored_as, True
    return catalogue.DEFAULT


def missing(name: str, snapshot: Snapshot) -> str:
    names = list(catalogue.named(snapshot.txn))
    listed = ", ".join(map(repr, names[:10])) + (", …" if names[10:] else "")
    return f"there is no collection {name!r}: the file has {listed or 'only the default one'}"


def open_collection(
    transactions: Transactions,
    name: str | None,
    vectors: StoredAs | None,
    before_creating: Callable[[], None],
) -> Collection:
    """Find a collection, or create it if the connection may write."""
    prefix = transactions.read(partial(_find_chosen, name))
    if prefix is None and transactions.may_write:
        before_creating()
        prefix = transactions.write(partial(_create, name, vectors or "compact"))
    if prefix is None and name is not None:
        raise OperationalError(transactions.read(partial(missing, name)))
    collection = Collection(transactions, prefix or catalogue.DEFAULT)
    head = collection.read(lambda snapshot: snapshot.head)
    if head.is_chosen and vectors not in (None, head.vectors):
        path = transactions.database.environment.path
        which = repr(path) if name is None else f"the collection {name!r}"
        raise ProgrammingError(f"{which} stores vectors as {head.vectors}, not {vectors}")
    return collection


def drop_collection(name: str, writer: Writer) -> None:
    if (prefix := catalogue.find(writer.txn, name)) is None:
        raise ProgrammingError(missing(name, writer))
    catalogue.drop(writer.txn, name, prefix)
    writer.caches.forget(prefix)
