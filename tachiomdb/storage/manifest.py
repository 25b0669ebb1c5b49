"""The values that a collection has one of: the head, the manifest and the model.

Their fields are stored by name, so that a later format can add some.
"""

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar

from tachiomdb.storage import keys, migrations
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.storage.transaction import Transaction
from tachiomdb.types import ModelInfo, StoredAs

Info = TypeVar("Info", "GenerationInfo", "SegmentInfo", "SlabInfo", "LexiconInfo")

_FIRST_ROW = attrgetter("first_row")


def _fields(key: bytes, stored: bytes | memoryview) -> dict[str, Any]:
    return migrations.upgraded(key, unpack(stored))


@dataclass
class Head:
    """Every insert and delete rewrites it."""

    stored_as: StoredAs
    dimension: int = 0  # zero until the first document
    documents: int = 0
    tokens: int = 0
    churn: int = 0  # tokens ever written or deleted
    next_row: int = 0
    next_part: int = 0  # parts of every kind are numbered from one counter
    seal_from: int = 0  # rows from here on are the writers' to seal; earlier ones are maintenance's
    unsealed_tokens: int = 0
    trainings: int = 0
    copies_dropped: bool = False  # only the tail has vectors, so there is nothing to train on again
    is_chosen: bool = True  # false until the default collection is first opened for writing
    language: str | None = None  # of the stemmer, once a connection has named one
    texts_from: int = 0  # the words of rows from here on are the writers' to index
    unsealed_characters: int = 0  # of those rows' texts, deleted ones too
    has_had_text: bool = False
    names_stamp: int = 0  # random, and new whenever an update changes the name of a passage's file

    @property
    def vectors(self) -> StoredAs | Literal["none"]:
        return "none" if self.copies_dropped else self.stored_as

    @classmethod
    def read(cls, txn: Transaction) -> "Head":
        return cls(**_fields(keys.HEAD, txn.require(keys.HEAD)))

    def write(self, txn: Transaction) -> None:
        txn.put(keys.HEAD, pack(vars(self)))

    def take_part(self) -> int:
        self.next_part += 1
        return self.next_part - 1

    @property
    def has_uncounted_texts(self) -> bool:
        """As after format 1. Writers otherwise move `texts_from` past rows without text."""
        return self.texts_from < self.next_row and not self.unsealed_characters

    def mark_sealed(self) -> None:
        self.seal_from, self.unsealed_tokens = self.next_row, 0


class GenerationInfo(NamedTuple):
    part: int
    centroids: int
    tokens: int  # in the collection when training began
    churn: int  # the head's when training began
    end_row: int  # the head's next row when it was published


class SegmentInfo(NamedTuple):
    part: int
    generation: int  # its generation's part
    first_row: int
    end_row: int
    documents: int  # live when it was built, as are the tokens
    tokens: int
    side_centroids: int
    # Of its first slabs, which have since been replaced or have moved to another segment.
    gone_documents: int = 0
    gone_side_centroids: int = 0


class SlabInfo(NamedTuple):
    part: int
    generation: int | None  # None if it has no codes, and so is in no segment
    first_row: int  # rises as its first rows move to other slabs
    end_row: int
    documents: int  # live or not, as are the tokens
    tokens: int
    side_centroids: int
    has_copies: bool = True  # those of format 1 are values of their own, or were dropped


class LexiconInfo(NamedTuple):
    """Rows before `texts_from` that are in none of these have no text."""

    part: int | None  # None while its rows wait for maintenance to index them
    first_row: int
    end_row: int
    documents: int = 0  # live when it was built, with or without text
    tokens: int = 0  # their entries: each occurrence of each term
    signature: str | None = None  # of the analyser that made its terms
    releases: str | None = None  # of its libraries, which may differ over new characters


class Replacement(NamedTuple):
    """What holds a range of rows from now on."""

    first_row: int
    end_row: int
    segment: SegmentInfo | None
    slabs: tuple[SlabInfo, ...]


def _as_table(infos: tuple[Info, ...]) -> dict[str, Any]:
    return dict(zip(infos[0]._fields, zip(*infos, strict=True), strict=True)) if infos else {}


def _from_table(kind: type[Info], table: dict[str, list[Any]]) -> tuple[Info, ...]:
    return tuple(
        kind(**dict(zip(table, row, strict=True))) for row in zip(*table.values(), strict=True)
    )


class Manifest(NamedTuple):
    """The live parts. Publishing any part rewrites it."""

    generations: tuple[GenerationInfo, ...] = ()  # oldest first
    segments: tuple[SegmentInfo, ...] = ()  # by row; their ranges do not overlap
    slabs: tuple[SlabInfo, ...] = ()  # likewise
    lexicons: tuple[LexiconInfo, ...] = ()  # likewise

    @staticmethod
    def stored(txn: Transaction) -> bytes:
        return bytes(txn.require(keys.MANIFEST))

    @classmethod
    def parse(cls, stored: bytes) -> "Manifest":
        tables = _fields(keys.MANIFEST, stored)
        return cls(
            _from_table(GenerationInfo, tables["generations"]),
            _from_table(SegmentInfo, tables["segments"]),
            _from_table(SlabInfo, tables["slabs"]),
            _from_table(LexiconInfo, tables.get("lexicons", {})),
        )

    def write(self, txn: Transaction) -> None:
        """An older generation goes with its last segment."""
        used = {segment.generation for segment in self.segments}
        older = [generation for generation in self.generations[:-1] if generation.part in used]
        kept = self._replace(generations=(*older, *self.generations[-1:]))._asdict()
        txn.put(keys.MANIFEST, pack({name: _as_table(infos) for name, infos in kept.items()}))

    def parts(self) -> set[int]:
        return {info.part for infos in self for info in infos if info.part is not None}

    def slabs_of(self, segment: SegmentInfo) -> list[SlabInfo]:
        first, end = (
            bisect_left(self.slabs, row, key=_FIRST_ROW)
            for row in (segment.first_row, segment.end_row)
        )
        return list(self.slabs[first:end])

    def replacing(self, new: Replacement) -> "Manifest":
        """The range starts where a segment does, or in none. The rest of a cut one stays."""
        before = [old for old in self.slabs if old.first_row < new.first_row]
        after = [old for old in self.slabs if old.end_row > new.end_row]
        after = [old._replace(first_row=max(old.first_row, new.end_row)) for old in after]
        segments = [old for old in self.segments if old.first_row < new.first_row]
        segments += [new.segment] if new.segment else []
        for old in self.segments:
            if old.first_row >= new.end_row:
                segments.append(old)
            elif old.end_row > new.end_row:
                own = self.slabs_of(old)
                gone = [slab for slab in own if slab.end_row <= new.end_row]
                rest = old._replace(
                    first_row=new.end_row,
                    gone_documents=old.gone_documents + sum(slab.documents for slab in gone),
                    gone_side_centroids=old.gone_side_centroids
                    + sum(slab.side_centroids for slab in gone),
                )
                segments += [rest] if len(gone) < len(own) else []
        return self._replace(segments=tuple(segments), slabs=(*before, *new.slabs, *after))

    def with_lexicon(self, new: LexiconInfo) -> "Manifest":
        """In place of those in its range. Without a part, it says that the range has no text."""
        before = [
            old if old.end_row <= new.first_row else LexiconInfo(None, old.first_row, new.first_row)
            for old in self.lexicons
            if old.first_row < new.first_row
        ]
        after = [
            old if old.first_row >= new.end_row else LexiconInfo(None, new.end_row, old.end_row)
            for old in self.lexicons
            if old.end_row > new.end_row
        ]
        return self._replace(lexicons=(*before, *([] if new.part is None else [new]), *after))

    def awaiting_words(self, first_row: int, end_row: int) -> "Manifest":
        """With a range of rows, and all of any lexicon that it touches, left to maintenance."""
        kept = []
        for old in self.lexicons:
            margin = 1 if old.part is None else 0  # two that wait side by side become one
            if old.first_row < end_row + margin and first_row - margin < old.end_row:
                first_row, end_row = min(first_row, old.first_row), max(end_row, old.end_row)
            else:
                kept.append(old)
        kept.append(LexiconInfo(None, first_row, end_row))
        return self._replace(lexicons=tuple(sorted(kept, key=_FIRST_ROW)))


def read_model(txn: Transaction) -> ModelInfo | None:
    stored = txn.get(keys.MODEL)
    return None if stored is None else ModelInfo(**_fields(keys.MODEL, stored))


def write_model(txn: Transaction, model: ModelInfo) -> None:
    txn.put(keys.MODEL, pack(model._asdict()))
