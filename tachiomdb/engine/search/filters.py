"""From a checked filter to the bitmap of the rows that it matches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.storage.fields import BLOCK_ROWS
from tachiomdb.storage.runs import Wanted
from tachiomdb.storage.terms import Span
from tachiomdb.words.keywords import required_phrases


@dataclass(frozen=True)
class Has:
    """A field has a term in one of the spans. If there are several, each is of a single value."""

    field: str
    spans: tuple[Span, ...]

    @cached_property
    def wanted(self) -> Wanted:
        return Wanted(self.spans)


@dataclass(frozen=True)
class Mentions:
    """A document's text has all of some words and quoted phrases."""

    words: str


@dataclass(frozen=True)
class Not:
    filter: "Filter"


@dataclass(frozen=True)
class All:
    filters: tuple["Filter", ...]


@dataclass(frozen=True)
class Some:
    filters: tuple["Filter", ...]


Filter: TypeAlias = Has | Mentions | Not | All | Some


def _having(snapshot: Snapshot, has: Has, blocks: list[int]) -> np.ndarray:
    found = np.zeros((len(blocks), BLOCK_ROWS), bool)
    for marks, run in zip(found, snapshot.runs(has.field, blocks), strict=True):
        run.mark(snapshot.txn, has.wanted, marks)
    return np.packbits(found, axis=1, bitorder="little")


def _mentioning(snapshot: Snapshot, words: str, blocks: list[int]) -> np.ndarray:
    index = snapshot.words()
    among = np.zeros_like(live := index.live.reshape(-1, BLOCK_ROWS // 8))
    # Without any words it matches nothing, so that an empty search box deletes nothing.
    if phrases := required_phrases(index.analyser, words):
        among[blocks] = live[blocks]
    return index.having(snapshot.txn, phrases, among.ravel()).reshape(live.shape)[blocks]


def _evaluate(snapshot: Snapshot, where: Filter, blocks: list[int]) -> np.ndarray:
    """A bitmap uint8 [blocks, BLOCK_ROWS / 8], in which rows that are not live may be set."""
    if isinstance(where, Has):
        return _having(snapshot, where, blocks)
    if isinstance(where, Mentions):
        return _mentioning(snapshot, where.words, blocks)
    if isinstance(where, Not):
        return ~_evaluate(snapshot, where.filter, blocks)
    if isinstance(where, Some):
        return reduce(np.bitwise_or, (_evaluate(snapshot, part, blocks) for part in where.filters))
    found = _evaluate(snapshot, where.filters[0], blocks)
    for part in where.filters[1:]:
        _narrow(snapshot, found, part, blocks)
    return found


def _narrow(snapshot: Snapshot, found: np.ndarray, where: Filter, blocks: Sequence[int]) -> None:
    """Clear what does not match in a bitmap uint8 [blocks, *]. Empty blocks are not read."""
    left = np.flatnonzero(found.view(np.uint64).any(axis=1))
    found[left] &= _evaluate(snapshot, where, [blocks[i] for i in left.tolist()])


def matching(snapshot: Snapshot, where: Filter | None, among: np.ndarray) -> np.ndarray:
    """The rows of a bitmap uint8 [*] of live rows that match, as a bitmap of the same length."""
    if where is None:
        return among
    matches = among.reshape(-1, BLOCK_ROWS // 8).copy()
    _narrow(snapshot, matches, where, range(len(matches)))
    return matches.ravel()


def matching_rows(snapshot: Snapshot, where: Filter | None, rows: np.ndarray) -> np.ndarray:
    """Those of live rows int64 [*] that match. Only their blocks are looked at."""
    if where is None or not len(rows):
        return rows
    blocks, owners = np.unique(rows // BLOCK_ROWS, return_inverse=True)
    found = np.unpackbits(_evaluate(snapshot, where, blocks.tolist()), axis=1, bitorder="little")
    return rows[found[owners, rows % BLOCK_ROWS] > 0]
