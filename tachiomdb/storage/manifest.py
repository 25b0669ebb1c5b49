"""The values that a file has one of: the head, the manifest and the model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tachiomdb.storage import keys
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.storage.transaction import Transaction
from tachiomdb.types import ModelInfo, StoredAs


@dataclass
class Head:
    """Every insert and delete rewrites it."""

    stored_as: StoredAs
    dimension: int = 0  # zero until the first document
    documents: int = 0
    tokens: int = 0
    churn: int = 0  # tokens ever written or deleted
    next_row: int = 0
    next_part: int = 0  # generations and segments are numbered from one counter
    seal_from: int = 0  # unindexed rows from here on are the writers' to seal, the rest a backlog
    unsealed_tokens: int = 0
    trainings: int = 0
    frozen: bool = False  # only the tail has stored copies, so there is nothing to train on again

    @property
    def vectors(self) -> StoredAs | Literal["none"]:
        return "none" if self.frozen else self.stored_as

    @classmethod
    def read(cls, txn: Transaction) -> "Head":
        return cls(*unpack(txn.require(keys.HEAD)))

    def write(self, txn: Transaction) -> None:
        txn.put(keys.HEAD, pack(list(vars(self).values())))

    def take_part(self) -> int:
        self.next_part += 1
        return self.next_part - 1

    def mark_sealed(self) -> None:
        self.seal_from, self.unsealed_tokens = self.next_row, 0


class GenerationInfo(NamedTuple):
    part: int
    centroids: int
    tokens: int  # in the database when training began
    churn: int  # the head's when training began
    end_row: int  # the head's next row when it was published


class SegmentInfo(NamedTuple):
    part: int
    generation: int  # its generation's part
    first_row: int
    end_row: int
    documents: int  # when it was built, as are the next two
    tokens: int
    side_centroids: int


class Manifest(NamedTuple):
    """Publishing a generation or segment rewrites it."""

    generations: tuple[GenerationInfo, ...] = ()  # oldest first
    segments: tuple[SegmentInfo, ...] = ()  # by row; their ranges do not overlap

    @classmethod
    def read(cls, txn: Transaction) -> "Manifest":
        generations, segments = unpack(txn.require(keys.MANIFEST))
        return cls(
            tuple(map(GenerationInfo._make, generations)), tuple(map(SegmentInfo._make, segments))
        )

    def write(self, txn: Transaction) -> None:
        """An older generation goes with its last segment."""
        used = {segment.generation for segment in self.segments}
        older = [generation for generation in self.generations[:-1] if generation.part in used]
        txn.put(keys.MANIFEST, pack([[*older, *self.generations[-1:]], self.segments]))

    def parts(self) -> set[int]:
        return {info.part for info in self.generations} | {info.part for info in self.segments}

    def replacing(self, first_row: int, end_row: int, segment: SegmentInfo | None) -> "Manifest":
        """With `segment`, if any, in place of the segments in a range of rows."""
        before = [old for old in self.segments if old.first_row < first_row]
        after = [old for old in self.segments if old.first_row >= end_row]
        return Manifest(self.generations, (*before, *([segment] if segment else []), *after))


def read_model(txn: Transaction) -> ModelInfo | None:
    stored = txn.get(keys.MODEL)
    return None if stored is None else ModelInfo(*unpack(stored))


def write_model(txn: Transaction, model: ModelInfo) -> None:
    txn.put(keys.MODEL, pack(model))
