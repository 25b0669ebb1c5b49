"""The part of the public API that ingest uses, since importing the connection would be a cycle."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from tachiomdb.types import Document, Id, Metadata, Where


class Store(Protocol):
    """A `Connection` is one."""

    def __contains__(self, id: Id) -> bool: ...

    def count(self, where: Where) -> int: ...

    def scan(
        self, where: Where | None = None, *, ids: Iterable[Id] | None = None
    ) -> Iterable[Document]: ...

    def encode(self, docs: Iterable[Document]) -> list[Document]: ...

    def upsert_many(self, docs: Iterable[Document]) -> None: ...

    def update(self, id: Id, *, metadata: Metadata | None) -> None: ...

    def rename(self, id: Id, new_id: Id) -> None: ...

    def delete(self, ids: Iterable[Id] | None = None, *, where: Where | None = None) -> int: ...

    def transaction(self) -> AbstractContextManager[None]: ...
