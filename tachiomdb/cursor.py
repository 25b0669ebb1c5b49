"""The cursor: runs a search or a scan, and hands out its rows as PEP 249 does."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tachiomdb.encoding import Encoding
from tachiomdb.engine.collection import Collection
from tachiomdb.engine.search import selection
from tachiomdb.engine.search.pipeline import Query, Request, search
from tachiomdb.engine.search.scoring import Stopwatch
from tachiomdb.engine.search.selection import Scope
from tachiomdb.errors import ClosedError, ProgrammingError
from tachiomdb.queries import prepare_query
from tachiomdb.types import ArrayLike, Document, Hit, Id, Mode, SearchSettings, Stage, Where
from tachiomdb.validation.requests import check_request, check_scope
from tachiomdb.validation.scalars import check_count, check_flag

if TYPE_CHECKING:
    import pyarrow

Description = tuple[tuple[str, None, None, None, None, None, None], ...]

_SCAN_BATCH = 512


def _describe(fields: tuple[str, ...]) -> Description:
    return tuple((name, None, None, None, None, None, None) for name in fields)


_HIT_COLUMNS, _DOCUMENT_COLUMNS = _describe(Hit._fields), _describe(Document._fields)


class Scan:
    """Not a generator, so that a failed read can be tried again instead of ending the scan."""

    def __init__(
        self, keys: Any, read: Callable[[Any, bool], list[Document | None]], vectors: bool
    ) -> None:
        """`read` gives the documents of the first of some keys, and None for any that are gone."""
        self._keys, self._read, self._vectors = keys, read, vectors
        self._done = 0
        self._ahead: list[Document | None] = []  # of the next keys, in reverse

    def rest(self, vectors: bool) -> "Scan":
        """Another scan, of the documents that this one has yet to give."""
        return Scan(self._keys[self._done :], self._read, vectors)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Document:
        while self._done < len(self._keys):
            if not self._ahead:
                keys = self._keys[self._done : self._done + _SCAN_BATCH]
                self._ahead = self._read(keys, self._vectors)[::-1]
            self._done += 1
            if (document := self._ahead.pop()) is not None:
                return document
        raise StopIteration


def _on_thread(thread: int, documents: Iterator[Document]) -> Iterator[Document]:
    """Some of Arrow's writers read on threads of their own, which would see another state."""
    while threading.get_ident() == thread:
        if (document := next(documents, None)) is None:
            return
        yield document
    raise ProgrammingError(
        "a stream of a snapshot or transaction must be read on its thread: "
        "use to_arrow(), or write the batches in a loop"
    )


class Cursor:
    """Its rows are `Hit`s after `search` and `Document`s after `scan`. One thread at a time."""

    def __init__(self, connection: Any, collection: Collection, encoding: Encoding) -> None:
        self.connection = connection
        self.arraysize = 1
        self.description: Description | None = None
        self.rowcount = -1  # the number of hits; -1 for a scan
        self._collection, self._encoding = collection, encoding
        self._laps: list[tuple[str, float, int]] = []
        self._rows: Iterator[Any] | None = None
        self._closed = False

    def search(
        self,
        query: ArrayLike = None,
        k: int = 10,
        *,
        offset: int = 0,
        mode: Mode = "semantic",
        keywords: str | None = None,
        keyword_weight: float | None = None,
        where: Where | None = None,
        ids: Id | Iterable[Id] | None = None,
        group_by: str | None = None,
        effort: float = 1.0,
        exact: bool = False,
        settings: SearchSettings | None = None,
    ) -> Self:
        """Find the `k` best documents for a query, which is text or vectors [tokens, dim].

        `mode` ranks by MaxSim ("semantic"), by BM25 of `keywords` or else of the query ("keyword"),
        or by both ("hybrid"), in which BM25 has a `keyword_weight` from 0 to 1.
        `where` and `ids` limit the search. `group_by` keeps the best hit of each value of a
        field. `effort`, useful from 0.1 to 10, trades speed for recall; `exact` scores every match.
        `offset` skips so many hits: pages of one `k` neither repeat a hit nor leave one out.
        """
        self._reset()
        request = check_request(k, group_by, effort, exact, settings, mode, keyword_weight, offset)
        scope = check_scope(ids, where)
        hits = self._find(prepare_query(self._encoding, query, keywords, mode), scope, request)
        self._rows, self.rowcount, self.description = iter(hits), len(hits), _HIT_COLUMNS
        return self

    def _find(self, query: Query, scope: Scope, request: Request) -> list[Hit]:
        watch = Stopwatch()
        hits = self._collection.read(lambda s: search(s, query, scope, request, watch))
        self._laps = watch.laps
        return hits

    @property
    def stages(self) -> list[Stage]:
        """The last search's stages, in order. One that ran several times is added up."""
        totals: dict[str, Stage] = {}
        for name, seconds, candidates in self._laps:
            before = totals.get(name, Stage(name, 0, 0))
            totals[name] = Stage(name, before.seconds + seconds, before.candidates + candidates)
        return list(totals.values())

    def scan(
        self,
        where: Where | None = None,
        *,
        ids: Id | Iterable[Id] | None = None,
        vectors: bool = False,
    ) -> Self:
        """Read the documents that match now, in insertion order, and with `vectors` if asked."""
        self._reset()
        self._rows = self._scan(where, ids, check_flag("vectors", vectors))
        self.description = _DOCUMENT_COLUMNS
        return self

    def _scan(self, where: Where | None, ids: Any, vectors: bool) -> Scan:
        collection, scope = self._collection, check_scope(ids, where)
        wanted = None if scope.ids is None else set(scope.ids)

        def read(rows: np.ndarray, vectors: bool) -> list[Document | None]:
            found = collection.read(lambda s: selection.scan(s, rows, scope.where, vectors))
            # After a rollback, a row may be another document's.
            return [d if d and (wanted is None or d.id in wanted) else None for d in found]

        return Scan(collection.read(partial(selection.rows_of, scope=scope)), read, vectors)

    def fetchone(self) -> Any:
        """The next row, or None."""
        return next(self._results(), None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        size = check_count("size", self.arraysize if size is None else size, least=0)
        return list(islice(self._results(), size))

    def fetchall(self) -> list[Any]:
        return list(self._results())

    def to_arrow_reader(self, *, vectors: bool = True) -> "pyarrow.RecordBatchReader":
        """The remaining rows as a stream, with a column for each key of their metadata.

        A scan's have their vectors, so that `load` takes them back, unless `vectors` is false.
        """
        from tachiomdb.arrow import reader_of

        rows, vectors = self._results(), check_flag("vectors", vectors)
        self._rows = iter(())
        if not isinstance(rows, Scan):
            return reader_of(hits := list(rows), hits, self.description == _HIT_COLUMNS, None)
        dimension = self.connection.stats().dimension if vectors else None
        documents: Iterator[Document] = rows.rest(vectors)
        if self._collection.transactions.in_session:
            documents = _on_thread(threading.get_ident(), documents)
        return reader_of(rows.rest(vectors=False), documents, False, dimension)

    def to_arrow(self, *, vectors: bool = True) -> "pyarrow.Table":
        """All of `to_arrow_reader` as one table, from one state of the file."""
        transactions = self._collection.transactions
        with nullcontext() if transactions.in_session else transactions.snapshot():
            return self.to_arrow_reader(vectors=vectors).read_all()

    def close(self) -> None:
        self._closed, self._rows = True, None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._results())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ClosedError("the cursor is closed")
        self._collection.transactions.check_open()

    def _reset(self) -> None:
        self._check_open()
        self._rows, self.rowcount, self.description, self._laps = None, -1, None, []

    def _results(self) -> Iterator[Any]:
        self._check_open()
        if self._rows is None:
            raise ProgrammingError("nothing to fetch: call search or scan first")
        return self._rows
