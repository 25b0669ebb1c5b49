"""The part of the public API that syncing needs, so that it need not import the connection."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Protocol

from tachiomdb.types import Document, Id, Metadata, Where


class Store(Protocol):
    """A `Connection` is one."""

    def get(self, id: Id) -> Document | None: ...

    def count(self, where: Where) -> int: ...

    def scan(self, where: Where) -> Iterable[Document]: ...

    def encode(self, docs: Iterable[Document]) -> list[Document]: ...

    def upsert_many(self, docs: Iterable[Document]) -> None: ...

    def update(self, id: Id, *, metadata: Metadata | None) -> None: ...

    def delete(self, ids: Iterable[Id] | None = None, *, where: Where | None = None) -> int: ...

    def transaction(self) -> AbstractContextManager[None]: ...
