"""From a ranking to one page of hits, perhaps with only the best of each value of a field."""

from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

from tachiomdb.engine.search.filters import Filter, Has, Not
from tachiomdb.storage import terms
from tachiomdb.types import Metadata

Key = TypeVar("Key", int, tuple[int, int])  # of a document; among ties, the lowest wins
Found: TypeAlias = tuple[Key, float, Metadata | None]
Ranking: TypeAlias = list[tuple[Key, float]]  # with scores

_SPARE = 2  # hits asked for per group still wanted
_DEEPER = 4  # each search for a later page asks for so many times the hits of the one before


def page_of(
    best: Callable[[int], Ranking[Key]], k: int, offset: int, is_exact: bool
) -> Ranking[Key]:
    """The k hits from `offset` on, where `best` finds any number of the best.

    An approximate search for 20 hits need not begin with the 10 that a search for 10 found. So all
    pages are cut from one list: the best k, followed by what each deeper search adds.
    """
    if is_exact or not offset:
        return best(offset + k)[offset:]
    listed: dict[Key, float] = {}
    depth = k
    while True:
        for key, score in (found := best(depth)):
            if len(listed) < depth:
                listed.setdefault(key, score)
        if len(found) < depth or depth >= offset + k:
            return list(listed.items())[offset : offset + k]
        depth *= _DEEPER


class Groups(Generic[Key]):
    """It searches again without the groups found so far, so that none can crowd out the rest."""

    def __init__(
        self, find: Callable[[list[Key], Filter | None, int], list[Found[Key]]], field: str
    ) -> None:
        """`find` gives so many of the best that are not among some keys, and match a filter."""
        self._find: Callable[[list[Key], Filter | None, int], list[Found[Key]]] = find
        self._field = field
        self._scored: dict[Key, tuple[float, set[bytes]]] = {}  # with the groups that each is in
        self._given: dict[Key, float] = {}

    def _choose(self, k: int) -> tuple[dict[Key, float], set[bytes]]:
        """Up to k of the scored documents, and the groups that they stand for."""
        scored, kept = self._scored, self._given.copy()
        taken = {group for key in kept for group in scored[key][1]}
        for key in sorted(scored, key=lambda key: (-scored[key][0], key)):
            score, groups = scored[key]
            if len(kept) < k and taken.isdisjoint(groups):
                kept[key] = score
                taken |= groups
        return kept, taken

    def best(self, k: int) -> Ranking[Key]:
        """The hits of an earlier call, for a smaller k, stay at the front."""
        while True:
            kept, taken = self._choose(k)
            if len(kept) == k:
                break
            others = Not(Has(self._field, tuple(map(terms.equal_to, taken)))) if taken else None
            if not (found := self._find(list(self._scored), others, _SPARE * (k - len(kept)))):
                break
            for key, score, metadata in found:
                self._scored[key] = score, terms.terms_of(metadata, self._field) - {terms.PRESENT}
        self._given = kept
        return list(kept.items())
