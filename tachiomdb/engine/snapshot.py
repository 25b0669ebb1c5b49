"""Reading one state of the database, and what is kept from one reading to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.pieces import unindexed_rows
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.engine.workspace import Workspaces
from tachiomdb.storage import liveness, records
from tachiomdb.storage.copies import CopyAddresses
from tachiomdb.storage.fields import Run, field_code, read_stamp
from tachiomdb.storage.manifest import Head, Manifest, read_model
from tachiomdb.storage.transaction import Damage, SharedTransaction, Transaction
from tachiomdb.types import Id, ModelInfo

Part = TypeVar("Part", Generation, Segment)

# Runs a function on a snapshot. Long work takes a new one each time, so that it pins no pages.
Read = Callable[[Callable[["Snapshot"], Any]], Any]

_CACHED_FIELDS = 32


@dataclass(frozen=True)
class Searchable:
    """What a search needs of one state. It pins no snapshot."""

    version: int
    head: Head
    live: np.ndarray  # uint8 [rows / 8], a bitmap
    tail: np.ndarray  # int64 [*], the live rows in no segment
    plans: dict[tuple[int, ...], Plan]  # by their segments' parts
    copies: CopyAddresses


class Caches:
    """Shared by a process's connections to one file. Racing threads at worst repeat some work."""

    def __init__(self) -> None:
        self.latest: Searchable | None = None
        self.parts: dict[int, Generation | Segment] = {}
        self.workspaces = Workspaces()
        # A field's runs by block, each with the last version in which it was current.
        self.runs_of: Callable[[str], dict[int, tuple[int | None, Run]]]
        self.runs_of = lru_cache(_CACHED_FIELDS)(lambda field: {})

    def keep_only(self, manifest: Manifest) -> None:
        for number in set(self.parts.copy()) - manifest.parts():
            self.parts.pop(number, None)


class Snapshot:
    """A transaction's state. In a write transaction it lasts until the next write.

    `committed_rows` is then where the transaction's own rows begin. Its manifest is always a
    committed one, because sealing is the last thing that a transaction does.
    """

    __slots__ = ("_head", "_searchable", "caches", "committed_rows", "txn")

    def __init__(self, txn: Transaction, caches: Caches, committed_rows: int = 1 << 62) -> None:
        self.txn, self.caches, self.committed_rows = txn, caches, committed_rows
        self._head: Head | None = None
        self._searchable: Searchable | None = None

    @property
    def head(self) -> Head:
        if self._head is None:
            self._head = Head.read(self.txn)
        return self._head

    def forget_addresses(self) -> None:
        """As its transaction moves to another map than the one that the shared caches are of."""
        self.caches, self._searchable = Caches(), None

    def manifest(self) -> Manifest:
        manifest = Manifest.read(self.txn)
        self.caches.keep_only(manifest)
        return manifest

    def model(self) -> ModelInfo | None:
        return read_model(self.txn)

    def live(self) -> np.ndarray:
        """The bitmap uint8 [rows / 8] of live rows."""
        live = liveness.read_bitmap(self.txn, self.head.next_row)
        if liveness.count(live) != self.head.documents:
            raise Damage("its bitmap of documents differs from their count")
        return live

    def runs(self, field: str, blocks: list[int]) -> list[Run]:
        """A field's index in some blocks of rows. Only runs that have changed are read."""
        known, txn, code = self.caches.runs_of(field), self.txn, field_code(field)
        version, runs = None if txn.writable else txn.version, []
        for block in blocks:
            seen_in, run = known.get(block, (None, None))
            if run is None or version is None or seen_in != version:
                stamp = read_stamp(txn, block, code)
                if run is None or run.stamp != stamp:
                    run = Run(txn, block, code, stamp)
                known[block] = version, run
            runs.append(run)
        return runs

    def open_part(self, kind: type[Part], number: int) -> Part:
        part = self.caches.parts.get(number)
        if not isinstance(part, kind):
            part = self.caches.parts[number] = kind(self.txn, number)
        return part

    def searchable(self) -> Searchable:
        if self._searchable is None:
            latest, version = self.caches.latest, self.txn.version
            if self.txn.writable:
                self._searchable = self._prepare(version, latest)
            elif latest is not None and latest.version == version:
                self._searchable = latest
            else:
                self._searchable = self._prepare(version, latest)
                if latest is None or latest.version < version:
                    self.caches.latest = self._searchable
        return self._searchable

    def shared_by_threads(self) -> "Snapshot":
        """This state, for several threads to search at once."""
        shared = Snapshot(SharedTransaction(self.txn), self.caches, self.committed_rows)
        shared._searchable = self.searchable()
        return shared

    def _prepare(self, version: int, earlier: Searchable | None) -> Searchable:
        head, manifest, live, plans = self.head, self.manifest(), self.live(), {}
        for generation in manifest.generations:
            numbers = tuple(s.part for s in manifest.segments if s.generation == generation.part)
            if earlier is not None and numbers in earlier.plans:
                plans[numbers] = earlier.plans[numbers]
            elif numbers:
                segments = [self.open_part(Segment, number) for number in numbers]
                plans[numbers] = Plan(self.open_part(Generation, generation.part), segments)
        reusable = earlier is not None and earlier.copies.serves(head.next_row)
        copies = earlier.copies if earlier and reusable else CopyAddresses(head.next_row)
        tail = unindexed_rows(live, manifest, head.next_row)
        return Searchable(version, head, live, tail, plans, copies)

    def contains(self, document_id: Id) -> bool:
        return records.find_row(self.txn, document_id) is not None
