"""The connection: checks its input and hands it to the engine."""

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NamedTuple, Self, get_args

from tachiomdb.cursor import Cursor
from tachiomdb.encoders.encoder import Encoder
from tachiomdb.encoding import Encoding
from tachiomdb.engine import reading
from tachiomdb.engine.collection import drop_collection, open_collection
from tachiomdb.engine.maintenance.report import read_stats
from tachiomdb.engine.maintenance.runner import Maintenance
from tachiomdb.engine.maintenance.upkeep import Upkeep
from tachiomdb.engine.offline import checking
from tachiomdb.engine.offline.backup import backup
from tachiomdb.engine.parts.codecs import CODECS, Codec, codec_of
from tachiomdb.engine.search import pipeline, selection
from tachiomdb.engine.transactions import Transactions
from tachiomdb.engine.writer import Prepared
from tachiomdb.errors import DataError, ProgrammingError
from tachiomdb.guards import always
from tachiomdb.ingest.finding import Selection
from tachiomdb.ingest.syncing import Sync
from tachiomdb.queries import prepare_batch
from tachiomdb.storage import catalogue
from tachiomdb.types import (
    Added,
    ArrayLike,
    Document,
    Documents,
    Hit,
    Id,
    Match,
    Metadata,
    Mode,
    ModelInfo,
    Progress,
    SearchSettings,
    Stats,
    StoredAs,
    Where,
    silent,
)
from tachiomdb.validation import requests, scalars
from tachiomdb.validation.documents import check_document, prepare_all
from tachiomdb.validation.filters import check_where
from tachiomdb.validation.metadata import check_metadata
from tachiomdb.validation.rows import count_of
from tachiomdb.words.analyser import analyser_for
from tachiomdb.words.keywords import matching_spans, read_keywords

PathLike = str | os.PathLike[str]


class Wanted(NamedTuple):
    """A collection, as a caller asks for it."""

    name: str | None
    vectors: StoredAs | None
    encoding: Encoding
    language: str | None


def check_wanted(
    name: str | None, vectors: StoredAs | None, model: object, language: str | None
) -> Wanted:
    if vectors is not None:
        scalars.check_choice("vectors", vectors, get_args(StoredAs))
    return Wanted(
        scalars.check_collection(name), vectors, Encoding(model), requests.check_language(language)
    )


def _discard(transactions: Transactions, upkeep: Upkeep) -> None:
    """Let go of everything without waiting for other threads, as the garbage collector must."""
    upkeep.abandon()
    transactions.close()
    transactions.lease.release()


def validate(document: Document) -> None:
    """Raise the `DataError` that storing a document would, apart from a dimension that differs."""
    check_document(document)


class Connection:
    """Made by `connect`. Threads may share it. Outside a transaction each write commits durably."""

    def __init__(
        self,
        transactions: Transactions,
        upkeep: Upkeep,
        wanted: Wanted,
        parent: "Connection | None" = None,
    ) -> None:
        name, vectors, self._encoding, language = wanted
        self._collection = open_collection(
            transactions, name, vectors, self._encoding.load_if_named
        )
        self._codec = self._read_codec()
        self._encoding.attach(self._collection)
        if language is not None:
            self._collection.agree_on_language(language)
        self._upkeep, self._parent = upkeep, parent  # held, so that it is not closed as garbage
        if parent is None:
            private = transactions.database.claim.private
            weakref.finalize(self, _discard, transactions, upkeep).atexit = private
        else:
            self._collection.parent = parent._collection

    @property
    def _transactions(self) -> Transactions:
        return self._collection.transactions

    @property
    def _prefix(self) -> bytes:
        self._transactions.check_open()
        return self._collection.prefix

    def _read_codec(self) -> Codec:
        return codec_of(self._collection.read(lambda snapshot: snapshot.head))

    # Collections

    def collection(
        self,
        name: str | None,
        *,
        vectors: StoredAs | None = None,
        model: PathLike | Encoder | ModelInfo | None = None,
        language: str | None = None,
    ) -> "Connection":
        """Another collection of the file, created if need be; None is the default one.

        It shares this connection's transactions and snapshots, and closes with it.
        """
        return Connection(
            self._transactions, self._upkeep, check_wanted(name, vectors, model, language), self
        )

    def collections(self) -> list[str]:
        """The names of the file's named collections, sorted."""
        return list(self._transactions.read(lambda snapshot: catalogue.named(snapshot.txn)))

    def drop_collection(self, name: str) -> None:
        """Delete a named collection, with all its documents."""
        if scalars.check_collection(name) is None:
            raise ProgrammingError("the default collection cannot be dropped: delete its documents")
        self._transactions.write(partial(drop_collection, name))

    # Writing

    def _prepared(self, docs: Documents) -> Iterator[Prepared]:
        self._encoding.before_writing()
        if self._codec is CODECS["none"]:  # which lasts only until anyone clears the collection
            self._codec = self._read_codec()
        return prepare_all(self._encoding.documents(docs), self._codec)

    def encode(self, docs: Documents) -> list[Document]:
        """The documents, with the model's vectors for those that have only text."""
        self._transactions.check_open()
        return list(self._encoding.documents(docs))

    def insert(
        self,
        id: Id,
        vectors: ArrayLike = None,
        *,
        token_ids: ArrayLike = None,
        text: str | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        """Add a document of vectors [tokens, dim], or of text for the model to encode.

        An existing id raises `IntegrityError`.
        """
        self.insert_many([Document(id, vectors, token_ids, text, metadata)])

    def upsert(
        self,
        id: Id,
        vectors: ArrayLike = None,
        *,
        token_ids: ArrayLike = None,
        text: str | None = None,
        metadata: Metadata | None = None,
    ) -> None:
        """Add a document, or replace the whole of the one with its id."""
        self.upsert_many([Document(id, vectors, token_ids, text, metadata)])

    def insert_many(self, docs: Documents) -> None:
        """Insert all of the documents or none."""
        self._collection.insert(self._prepared(docs), replace=False)

    def upsert_many(self, docs: Documents) -> None:
        """Upsert all of the documents or none."""
        self._collection.insert(self._prepared(docs), replace=True)

    def load(self, docs: Documents, *, index: bool = True, progress: Progress | None = None) -> int:
        """Upsert any number of documents in bounded memory, and index them; return how many.

        They are `Document`s, dicts, or the rows of a table.
        It commits batch by batch: a bad document stops it, and the batches before it stay.
        Without `index`, indexing waits for `maintain`, so that many calls cost no more than one.
        """
        prepared, index = self._prepared(docs), scalars.check_flag("index", index)
        report = scalars.check_progress(progress)
        return self._upkeep.load(self._prefix, prepared, count_of(docs), index, report)

    def update(self, id: Id, *, metadata: Metadata | None) -> None:
        """Replace a document's metadata. An unknown id raises `IntegrityError`."""
        document_id = scalars.check_id(id)
        checked = check_metadata(metadata, document_id)
        self._collection.write(lambda writer: writer.update(document_id, checked))

    def rename(self, id: Id, new_id: Id) -> None:
        """Give a document another id. An unknown `id` or taken `new_id` raises `IntegrityError`."""
        old, new = scalars.check_id(id), scalars.check_id(new_id)
        self._collection.write(lambda writer: writer.rename(old, new))

    def delete(self, ids: Id | Iterable[Id] | None = None, *, where: Where | None = None) -> int:
        """Delete the documents that have one of the ids and match the filter; return how many."""
        scope = requests.check_deletion(ids, where)
        return self._collection.write(lambda writer: writer.delete(scope))

    def clear(self) -> None:
        """Delete every document, and forget the dimension. The model stays."""
        self._upkeep.run("clear", self._prefix, Maintenance.clear, silent)

    def add(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        prune: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Added:
        """Bring the passages of files and folders up to date. Unreadable files are reported.

        `include` and `exclude` are patterns as in `.gitignore`, for the files in the folders. With
        `prune`, the passages of files that have vanished from them or are now left out are deleted.
        A `dry_run` only reports, and needs no model.
        """
        selection = Selection(paths, include, exclude)
        prune, dry_run = scalars.check_flag("prune", prune), scalars.check_flag("dry_run", dry_run)
        report = scalars.check_progress(progress)
        if not dry_run:
            self._transactions.check_may_commit("add")
            if not self._encoding.available():
                self._encoding.encoder()  # which says why not
        return Sync(self, self._encoding.encoder, report, selection, prune, dry_run).run()

    # Reading

    def get(self, id: Id) -> Document | None:
        """The document, with its vectors as stored, or None."""
        document_id = scalars.check_id(id)
        return self._collection.read(lambda snapshot: reading.get(snapshot, document_id))

    def __contains__(self, id: Id) -> bool:
        document_id = scalars.check_id(id)
        return self._collection.read(lambda snapshot: snapshot.contains(document_id))

    def __len__(self) -> int:
        return self._collection.read(lambda snapshot: snapshot.head.documents)

    def __bool__(self) -> bool:
        return True  # not by its length: an empty database is still a connection

    def count(self, where: Where | None = None) -> int:
        """How many documents match a filter."""
        return self._collection.read(partial(selection.count, where=check_where(where)))

    def cursor(self) -> Cursor:
        self._transactions.check_open()
        return Cursor(self, self._collection, self._encoding)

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
    ) -> Cursor:
        """`Cursor.search` on a new cursor."""
        return Cursor(self, self._collection, self._encoding).search(
            query,
            k,
            offset=offset,
            mode=mode,
            keywords=keywords,
            keyword_weight=keyword_weight,
            where=where,
            ids=ids,
            group_by=group_by,
            effort=effort,
            exact=exact,
            settings=settings,
        )

    def search_many(
        self,
        queries: Iterable[ArrayLike],
        k: int = 10,
        *,
        threads: int | None = None,
        offset: int = 0,
        mode: Mode = "semantic",
        keywords: str | Iterable[str | None] | None = None,
        keyword_weight: float | None = None,
        where: Where | Sequence[Where | None] | None = None,
        ids: Id | Iterable[Id] | Iterable[Iterable[Id] | None] | None = None,
        group_by: str | None = None,
        effort: float = 1.0,
        exact: bool = False,
        settings: SearchSettings | None = None,
    ) -> list[list[Hit]]:
        """Each query's hits, all from one state of the database, on all cores by default.

        `keywords`, `where` and `ids` hold for all the queries, or are lists with an entry for each.
        """
        request = requests.check_request(
            k, group_by, effort, exact, settings, mode, keyword_weight, offset
        )
        batch = prepare_batch(self._encoding, queries, keywords, ids, where, mode, threads)
        return self._collection.read(partial(pipeline.search_many, batch=batch, request=request))

    def explain(self, query: ArrayLike, id: Id) -> list[Match]:
        """Each query token's best row of a document. The scores add up to the document's."""
        document_id, vectors = scalars.check_id(id), self._encoding.query(query)
        document, matches = self._collection.read(
            lambda s: pipeline.explain(s, vectors, document_id)
        )
        return self._encoding.with_spans(document, matches)

    def highlight(self, keywords: str, text: str) -> list[tuple[int, int]]:
        """The start and end of each part of a text that keywords match, in order."""
        analyser = analyser_for(self._collection.read(lambda snapshot: snapshot.head.language))
        typed = read_keywords(analyser, scalars.check_keywords(keywords, "the keywords"))
        if not isinstance(text, str):
            raise DataError(f"the text must be a str, not {scalars.show(text)}")
        return matching_spans(analyser, typed, text)

    def encode_query(self, text: str) -> ArrayLike:
        """A query's vectors [tokens, dim], to search and explain with several times."""
        self._transactions.check_open()
        return self._encoding.query(text)

    def scan(
        self,
        where: Where | None = None,
        *,
        ids: Id | Iterable[Id] | None = None,
        vectors: bool = False,
    ) -> Cursor:
        """`Cursor.scan` on a new cursor."""
        return self.cursor().scan(where, ids=ids, vectors=vectors)

    def stats(self) -> Stats:
        return self._collection.read(partial(read_stats, self._transactions.database))

    def model_info(self) -> ModelInfo | None:
        """What the database records of the encoder that made its vectors, if anything."""
        return self._collection.read(lambda snapshot: snapshot.model())

    # Transactions

    def transaction(self) -> AbstractContextManager[None]:
        """A block that commits as it ends, or rolls back if it raises. Nested, a savepoint."""
        return self._transactions.transaction()

    def snapshot(self) -> AbstractContextManager[None]:
        """A block in which every read sees one state."""
        return self._transactions.snapshot()

    def begin(self) -> None:
        """Open a transaction that lasts until `commit` or `rollback`."""
        self._transactions.begin()

    def commit(self) -> None:
        self._transactions.end(commit=True)

    def rollback(self) -> None:
        self._transactions.end(commit=False)

    @property
    def in_transaction(self) -> bool:
        """Whether the calling thread and task has a transaction open."""
        return self._transactions.in_transaction

    # Maintenance and closing

    def maintain(self, *, progress: Progress | None = None) -> None:
        """Do the training, indexing and merging that is due."""
        self._upkeep.run(
            "maintain", self._prefix, Maintenance.catch_up, scalars.check_progress(progress)
        )

    def recluster(self, centroids: int | None = None, *, progress: Progress | None = None) -> None:
        """Train new centroids now, and return once every document is indexed under them.

        A number of `centroids` is met as nearly as the bounds on each token's share allow.
        """
        work = partial(Maintenance.recluster, centroids=requests.check_centroids(centroids))
        self._upkeep.run("recluster", self._prefix, work, scalars.check_progress(progress))

    def check(self, *, progress: Progress | None = None) -> None:
        """Verify the whole file, and raise `DatabaseError` if it is damaged."""
        self._transactions.check_open()
        self._upkeep.read_whole("check", checking.check, scalars.check_progress(progress))

    def backup(
        self, path: PathLike, *, overwrite: bool = False, progress: Progress | None = None
    ) -> None:
        """Write a checked copy of the latest commit, while others go on writing.

        An existing file is refused, unless it is a database and `overwrite` is set.
        """
        target, replace = scalars.check_path(path), scalars.check_flag("overwrite", overwrite)
        work = partial(backup, target, replace)
        self._transactions.check_open()
        self._upkeep.read_whole("backup", work, scalars.check_progress(progress))

    def close(self, wait: bool = True) -> None:
        """Let background maintenance go on for up to `timeout` or, without `wait`, abandon it.

        An open transaction is rolled back, and raises `ProgrammingError`. A connection that
        `collection` made closes only itself, and leaves the transaction to the one that made it.
        """
        if self._parent is not None:
            self._collection.closed = True
            return

        def wind_down() -> bool:
            unfinished = self._transactions.close()
            self._upkeep.finish(self._transactions.timeout if wait else None)
            return unfinished is not None and not unfinished.committed  # on another thread

        if always(wind_down, partial(_discard, self._transactions, self._upkeep)):
            raise ProgrammingError("closed with a transaction open, which was rolled back")

    def __enter__(self) -> Self:
        self._transactions.check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
            return
        with suppress(ProgrammingError):  # the exception on its way says more
            self.close(wait=issubclass(kind, Exception | SystemExit))
