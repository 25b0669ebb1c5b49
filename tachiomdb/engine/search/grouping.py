"""Keeping the best hit of each value of a field."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from tachiomdb.engine.search.filters import Filter, Has, Not
from tachiomdb.storage import terms
from tachiomdb.types import Metadata

Key = TypeVar("Key", int, tuple[int, int])  # of a document; among ties, the lowest wins
Found: TypeAlias = tuple[Key, float, Metadata | None]

_SPARE = 2  # hits asked for per group still wanted


def best_of_groups(
    find: Callable[[list[Key], Filter | None, int], list[Found[Key]]], field: str, k: int
) -> list[tuple[Key, float]]:
    """Search again without the groups found so far, so that no group can crowd out the rest.

    `find` gives so many of the best documents that are not among some keys, and match a filter.
    """
    scored: dict[Key, tuple[float, set[bytes]]] = {}
    while True:
        kept: list[tuple[Key, float]] = []
        taken: set[bytes] = set()
        for key in sorted(scored, key=lambda key: (-scored[key][0], key)):
            score, groups = scored[key]
            if len(kept) < k and taken.isdisjoint(groups):
                kept.append((key, score))
                taken |= groups
        if len(kept) == k:
            return kept
        others = Not(Has(field, tuple(map(terms.equal_to, taken)))) if taken else None
        if not (found := find(list(scored), others, _SPARE * (k - len(kept)))):
            return kept
        for key, score, metadata in found:
            scored[key] = score, terms.terms_of(metadata, field) - {terms.PRESENT}
