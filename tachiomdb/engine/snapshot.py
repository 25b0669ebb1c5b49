"""Reading one state of a collection."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tachiomdb.engine.caches import Caches, Searchable
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.lexicon import Lexicon, ReadRecords
from tachiomdb.engine.parts.pieces import unindexed_rows
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.engine.parts.shelf import Shelf
from tachiomdb.engine.parts.slab import Slab
from tachiomdb.engine.parts.word_index import WordIndex
from tachiomdb.errors import DroppedError
from tachiomdb.storage import catalogue, liveness, records
from tachiomdb.storage.copies import CopyAddresses, copy_address, read_value
from tachiomdb.storage.fields import field_code, read_stamp
from tachiomdb.storage.manifest import Head, Manifest, SegmentInfo, SlabInfo, read_model
from tachiomdb.storage.runs import Run
from tachiomdb.storage.transaction import Damage, SharedTransaction, Transaction
from tachiomdb.types import Id, ModelInfo

Part = TypeVar("Part", Generation, Segment, Slab)

# Runs a function on a snapshot. Long work takes a new one each time, so that it pins no pages.
Read = Callable[[Callable[["Snapshot"], Any]], Any]


class Committed(NamedTuple):
    """Where a write transaction's own numbers begin. They are used again if it rolls back."""

    rows: int = 1 << 62
    parts: int = 1 << 62


_ALL = Committed()


def read_within(read: Read, prefix: bytes) -> Read:
    return lambda work: read(lambda snapshot: work(snapshot.within(prefix)))


def read_records(read: Read) -> ReadRecords:
    return lambda work: read(lambda snapshot: work(snapshot.txn))


@lru_cache(8)
def _empty_shelf(dimension: int) -> Shelf:
    return Shelf(Head("compact", dimension), None, [])


class Snapshot:
    """A collection as a transaction sees it. In a write transaction it lasts until the next write.

    The snapshots of one write transaction share `began`, which notes each head as it was at first.
    """

    __slots__ = (
        "_began",
        "_head",
        "_named",
        "_own_parts",
        "_prefix",
        "_searchable",
        "_words",
        "caches",
        "txn",
    )

    def __init__(
        self, txn: Transaction, caches: Caches, began: dict[bytes, Committed] | None = None
    ) -> None:
        self.txn, self.caches, self._began = txn, caches, began
        self._prefix = catalogue.DEFAULT
        self._named: dict[bytes, Any] = {}
        self._head: Head | None = None
        self._searchable: Searchable | None = None
        self._words: WordIndex | None = None
        self._own_parts: dict[tuple[type, int], Any] = {}

    def within(self, prefix: bytes) -> Self:
        """From the default collection's snapshot, another collection's."""
        if prefix == catalogue.DEFAULT:
            return self
        if (named := self._named.get(prefix)) is None:
            if not catalogue.exists(self.txn, prefix):
                self.caches.forget(prefix)
                raise DroppedError("the collection was dropped, or its creation was rolled back")
            txn, caches = catalogue.Within(self.txn, prefix), self.caches.within(prefix)
            named = type(self)(txn, caches, self._began)
            named._prefix, self._named[prefix] = prefix, named
        return named

    @property
    def head(self) -> Head:
        if self._head is None:
            self._head = head = Head.read(self.txn)
            if self._began is not None:
                self._began.setdefault(self._prefix, Committed(head.next_row, head.next_part))
        return self._head

    @property
    def committed(self) -> Committed:
        if self._began is None:
            return _ALL
        _ = self.head  # whose first reading fills in `_began`
        return self._began[self._prefix]

    def forget_addresses(self) -> None:
        """As its transaction moves to another map than the one that the shared caches are of."""
        self.caches, self._searchable, self._words, self._named = Caches(), None, None, {}

    def manifest(self) -> Manifest:
        return self.caches.manifest(Manifest.stored(self.txn))

    def model(self) -> ModelInfo | None:
        return read_model(self.txn)

    def live(self) -> np.ndarray:
        """The bitmap uint8 [rows / 8] of live rows."""
        live = liveness.read_bitmap(self.txn, self.head.next_row)
        if liveness.count(live) != self.head.documents:
            raise Damage("its bitmap of documents differs from their count")
        return live

    def runs(self, field: str, blocks: list[int]) -> list[Run]:
        """A field's index in some blocks of rows. Only what has changed is read."""
        known, txn, code = self.caches.runs_of(field), self.txn, field_code(field)
        version, runs = None if txn.writable else txn.version, []
        for block in blocks:
            seen_in, run = known.get(block, (None, None))
            if run is None or run.is_worn or version is None or seen_in != version:
                stamp = read_stamp(txn, block, code)
                if run is None or run.is_worn:
                    run = Run(txn, block, field, stamp)
                elif run.stamp != stamp:
                    run = run.updated(txn, stamp)
                known[block] = version, run
            runs.append(run)
        return runs

    def _cached(self, kind: type, number: int, make: Callable[[], Any]) -> Any:
        """An uncommitted part stays out of the shared cache, as a rollback frees its number."""
        known = self.caches.parts if number < self.committed.parts else self._own_parts
        if (part := known.get((kind, number))) is None:
            part = known[kind, number] = make()
        return part

    def open_part(self, kind: type[Part], number: int) -> Part:
        return self._cached(kind, number, partial(kind, self.txn, number))

    def _opened(self, slabs: Iterable[SlabInfo]) -> list[tuple[SlabInfo, Slab]]:
        return [(info, self.open_part(Slab, info.part)) for info in slabs]

    def shelf_of(self, info: SlabInfo | None) -> Shelf:
        """One slab by itself, with all the rows that it ever had; or none, for the tail."""
        if info is None:
            return _empty_shelf(self.head.dimension)

        def make() -> Shelf:
            under = None if info.generation is None else self.open_part(Generation, info.generation)
            return Shelf(self.head, under, self._opened([info._replace(first_row=0)]))

        return self._cached(Shelf, info.part, make)

    def apart_copies(self, rows: np.ndarray) -> np.ndarray:
        """The addresses int64 [n] of the copies of rows int64 [n] that are values of their own."""
        if self._searchable is not None:
            return self._searchable.copies.resolve(self.txn, rows, self.committed.rows)
        return np.array([copy_address(read_value(self.txn, row)) for row in rows.tolist()])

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

    def _open_lexicon(self, number: int) -> Lexicon:
        return self._cached(Lexicon, number, partial(Lexicon.read, self.txn, number))

    def words(self) -> WordIndex:
        if self._words is None:
            txn, latest = self.txn, self.caches.latest_words
            if latest is not None and latest.version == txn.version and not txn.writable:
                self._words = latest
            else:
                state = self.head, self.manifest(), self.live(), self._open_lexicon
                known = self.caches.words_in_memory
                self._words = WordIndex(txn, *state, known, self.committed.rows)
                self.caches.words_in_memory = self._words.in_memory
                if not txn.writable and (latest is None or latest.version < txn.version):
                    self.caches.latest_words = self._words
        return self._words

    def shared_by_threads(self) -> "Snapshot":
        """This state, with what has been prepared of it, for several threads to search at once."""
        shared = Snapshot(SharedTransaction(self.txn), self.caches, self._began)
        shared._head, shared._searchable, shared._words = self.head, self._searchable, self._words
        shared._prefix = self._prefix
        return shared

    def _plan(self, manifest: Manifest, infos: tuple[SegmentInfo, ...]) -> Plan:
        segments = [
            (info, self.open_part(Segment, info.part), self._opened(manifest.slabs_of(info)))
            for info in infos
        ]
        return Plan(self.txn, self.head, self.open_part(Generation, infos[0].generation), segments)

    def _prepare(self, version: int, earlier: Searchable | None) -> Searchable:
        head, manifest, live, plans = self.head, self.manifest(), self.live(), {}
        for generation in manifest.generations:
            if infos := tuple(s for s in manifest.segments if s.generation == generation.part):
                plans[infos] = (earlier and earlier.plans.get(infos)) or self._plan(manifest, infos)
        reusable = earlier is not None and earlier.copies.serves(head.next_row)
        copies = earlier.copies if earlier and reusable else CopyAddresses(head.next_row)
        uncoded = self._opened(info for info in manifest.slabs if info.generation is None)
        shelf = Shelf(head, None, uncoded) if uncoded else self.shelf_of(None)
        rows = unindexed_rows(live, manifest, head.next_row)
        return Searchable(version, head, live, rows, shelf, plans, copies)

    def contains(self, document_id: Id) -> bool:
        return records.find_row(self.txn, document_id) is not None
