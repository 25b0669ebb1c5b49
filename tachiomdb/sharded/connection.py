"""A connection to shards. Each call is documented in `Connection`, unless it differs."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NoReturn, Self

from tachiomdb.connecting import connect
from tachiomdb.connection import PathLike
from tachiomdb.errors import ProgrammingError
from tachiomdb.queries import prepare_batch
from tachiomdb.sharded.agreeing import agree, check_alike
from tachiomdb.sharded.calls import Caller, Transport, shard_of
from tachiomdb.sharded.cursor import ShardedCursor
from tachiomdb.sharded.options import Options
from tachiomdb.sharded.searching import Search
from tachiomdb.sharded.writing import Writes
from tachiomdb.types import (
    ArrayLike,
    Document,
    Documents,
    Hit,
    Id,
    Match,
    Metadata,
    ModelInfo,
    Progress,
    Stats,
    StoredAs,
    Where,
    silent,
)
from tachiomdb.validation import requests, scalars
from tachiomdb.validation.filters import check_where
from tachiomdb.validation.metadata import check_metadata
from tachiomdb.validation.rows import count_of


def folder_on_each_machine(path: PathLike) -> str:
    """An absolute path, or one under each machine's own `~`."""
    name = scalars.check_path(path)
    return os.path.normpath(name) if name.startswith("~") else os.path.abspath(name)


class Answers(list[list[Hit]]):
    """Each query's hits."""

    missing_shards: list[int]  # empty, unless partial results are allowed


def _combined(each: list[Stats]) -> Stats:
    def combine(name: str) -> Any:
        values = [getattr(stats, name) for stats in each]
        if name == "due":
            return tuple({kind: None for own in values for kind in own})
        if name in ("dimension", "generations", "trainings", "drift"):
            return max(filter(None, values), default=values[0])
        return sum(values) if isinstance(values[0], int) else next(filter(None, values), None)

    return Stats(*(combine(field.name) for field in fields(Stats)))


class ShardedConnection:
    """Threads may share it. Each write call commits by itself on each shard that it touches."""

    def __init__(self, reach: Callable[[], Transport], options: Options) -> None:
        """`reach` finds or makes the shards, once the model is known to load."""
        # The model runs here and never on a shard. An empty database holds it, and checks it.
        self._local = connect(":memory:", model=options.model, maintenance="manual")
        self._caller: Caller
        self._children: list[ShardedConnection] = []
        self._is_child, self._opening = False, threading.Lock()
        try:
            self._caller = Caller(reach(), options)
            self._open()
        except BaseException:
            self._local.close()
            if hasattr(self, "_caller"):
                self._caller.attempt("close", self._caller.to_all(False))
            raise

    def _open(self) -> None:
        settings = agree(self._caller, own_model := self._local.model_info())
        if own_model is None and settings.model:
            self._local.close()
            self._local = connect(":memory:", model=settings.model, maintenance="manual")
        self._local.collection(None, language=settings.language)
        self._writes = Writes(self._caller, self._local._encoding, settings.dimension)

    @property
    def shards(self) -> int:
        return len(self._caller.shards)

    def _on_shard_of(self, id: Id, method: str, *arguments: Any) -> Any:
        shard = shard_of(id, self.shards)
        return self._caller.read(method, {shard: arguments})[shard]

    def _on_all(self, method: str, *arguments: Any, progress: Progress | None = None) -> list[Any]:
        return list(self._caller.read(method, self._caller.to_all(*arguments), progress).values())

    # Collections

    def collection(
        self,
        name: str | None,
        *,
        vectors: StoredAs | None = None,
        model: Any = None,
        language: str | None = None,
    ) -> "ShardedConnection":
        """The same arguments give the same connection, which closes only with this one."""
        self._caller.check_open()
        wanted = replace(
            self._caller.options, collection=name, vectors=vectors, model=model, language=language
        )
        with self._opening:
            for child in [own for own in self._children if own._caller.options == wanted]:
                with suppress(ProgrammingError):
                    child.count()  # raises if the collection has been dropped
                    return child
                self._children.remove(child)
                child._close(wait=False)
            child = ShardedConnection(lambda: self._caller.transport, wanted)
            child._is_child = True
            self._children.append(child)
            return child

    def collections(self) -> list[str]:
        return sorted(set().union(*self._on_all("collections")))

    def drop_collection(self, name: str) -> None:
        if scalars.check_collection(name) is None:
            raise ProgrammingError("the default collection cannot be dropped: delete its documents")
        if name not in self.collections():
            raise ProgrammingError(f"there is no collection {name!r}")
        self._caller.write("drop", self._caller.to_all(name))

    # Writing

    def encode(self, docs: Documents) -> list[Document]:
        return self._local.encode(docs)

    def insert(self, id: Id, vectors: ArrayLike = None, **fields: Any) -> None:
        self.insert_many([Document(id, vectors, **fields)])

    def upsert(self, id: Id, vectors: ArrayLike = None, **fields: Any) -> None:
        self.upsert_many([Document(id, vectors, **fields)])

    def insert_many(self, docs: Documents) -> None:
        self._writes.insert(docs)

    def upsert_many(self, docs: Documents) -> None:
        self._writes.upsert(docs)

    def load(self, docs: Documents, *, index: bool = True, progress: Progress | None = None) -> int:
        index = scalars.check_flag("index", index)
        stored = self._writes.load(docs, count_of(docs), scalars.check_progress(progress))
        if index:
            self.maintain(progress=progress)
        return stored

    def update(self, id: Id, *, metadata: Metadata | None) -> None:
        checked = check_metadata(metadata, document_id := scalars.check_id(id))
        self._caller.write("update", {shard_of(document_id, self.shards): (document_id, checked)})

    def delete(self, ids: Id | Iterable[Id] | None = None, *, where: Where | None = None) -> int:
        """The count leaves out what a shard deleted just before it had to be asked again."""
        arguments = self._caller.to_owners(requests.check_deletion(ids, where).ids, where)
        return sum(self._caller.write("delete", arguments).values())

    # Reading

    def get(self, id: Id) -> Document | None:
        return self._on_shard_of(document_id := scalars.check_id(id), "get", document_id)

    def __contains__(self, id: Id) -> bool:
        return self._on_shard_of(document_id := scalars.check_id(id), "__contains__", document_id)

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def count(self, where: Where | None = None) -> int:
        check_where(where)
        return sum(self._on_all("count", where))

    def cursor(self) -> ShardedCursor:
        self._caller.check_open()
        return ShardedCursor(self, self._caller, self._local)

    def search(self, query: ArrayLike = None, k: int = 10, **options: Any) -> ShardedCursor:
        return self.cursor().search(query, k, **options)

    def search_many(
        self,
        queries: Iterable[ArrayLike],
        k: int = 10,
        *,
        threads: int | None = None,
        keywords: Any = None,
        where: Any = None,
        ids: Any = None,
        **options: Any,
    ) -> Answers:
        """`threads` is for each shard."""
        request, encoding = requests.check_request(k, **options), self._local._encoding
        batch = prepare_batch(encoding, queries, keywords, ids, where, request.mode, threads)
        search = Search(self._caller, batch, request, silent)
        answers = Answers(search.run())
        answers.missing_shards = search.missing_shards
        return answers

    def scan(self, where: Where | None = None, **options: Any) -> ShardedCursor:
        """One shard after another, each in its order of insertion."""
        return self.cursor().scan(where, **options)

    def explain(self, query: ArrayLike, id: Id) -> list[Match]:
        document_id, vectors = scalars.check_id(id), self._local.encode_query(query)
        document, matches = self._on_shard_of(document_id, "explain", vectors, document_id)
        return self._local._encoding.with_spans(document, matches)

    def encode_query(self, text: str) -> ArrayLike:
        return self._local.encode_query(text)

    def highlight(self, keywords: str, text: str) -> list[tuple[int, int]]:
        return self._local.highlight(keywords, text)

    def shard_stats(self) -> list[Stats]:
        return self._on_all("stats")

    def stats(self) -> Stats:
        """Sizes are added up. `generations`, `trainings` and `drift` are the highest."""
        return _combined(self.shard_stats())

    def model_info(self) -> ModelInfo | None:
        return next(filter(None, self._on_all("model_info")), None)

    # Maintenance and closing

    def maintain(self, *, progress: Progress | None = None) -> None:
        self._caller.check_writable()
        self._on_all("maintain", progress=scalars.check_progress(progress))

    def recluster(self, centroids: int | None = None, *, progress: Progress | None = None) -> None:
        """A number of `centroids` is for each shard."""
        self._caller.check_writable()
        wanted = requests.check_centroids(centroids)
        self._on_all("recluster", wanted, progress=scalars.check_progress(progress))

    def check(self, *, progress: Progress | None = None) -> None:
        self._on_all("check", progress=scalars.check_progress(progress))
        check_alike(self._on_all("settings"))

    def backup(
        self, path: PathLike, *, overwrite: bool = False, progress: Progress | None = None
    ) -> None:
        """Each shard is copied into that folder on its own machine, as of its own moment."""
        given = folder_on_each_machine(path), scalars.check_flag("overwrite", overwrite)
        report = scalars.check_progress(progress)
        self._caller.check_open()
        self._caller.transport.prepare_copy(*given)
        self._on_all("backup", *given, progress=report)

    def close(self, wait: bool = True) -> None:
        """A shard that cannot answer is passed over."""
        if not self._is_child:
            self._close(wait)

    def _close(self, wait: bool) -> None:
        if self._caller.closed:
            return
        try:
            for child in self._children:
                child._close(wait)
            self._caller.attempt("close", self._caller.to_all(wait), silent)
        finally:
            self._caller.closed = True
            self._local.close()

    def __enter__(self) -> Self:
        self._caller.check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(wait=kind is None or issubclass(kind, Exception | SystemExit))

    # What needs one commit across shards

    in_transaction = False

    def transaction(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ProgrammingError(
            "shards have no transactions or snapshots, nor rename, add and clear, which need them: "
            "each call is atomic on each shard"
        )

    snapshot = begin = rename = add = clear = transaction

    def commit(self) -> None:
        """There is never a transaction to end."""
        self._caller.check_open()

    rollback = commit
