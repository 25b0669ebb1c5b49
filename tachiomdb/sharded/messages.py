"""A search and its shares as bytes, which cross between processes far faster than objects do."""

from collections.abc import Sequence
from typing import NamedTuple

from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.keyword import Statistics
from tachiomdb.engine.search.pipeline import Query, Request
from tachiomdb.engine.search.shares import KeywordShare, Place, Share
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.types import SearchSettings


class Question(NamedTuple):
    """All of a search but its scopes."""

    queries: Sequence[Query]
    statistics: Sequence[Statistics | None]  # for each query, once they are known
    request: Request
    threads: int | None
    seen: Sequence[Place]  # which are left out

    def packed(self) -> bytes:
        method = self.request.method
        request = self.request._asdict() | {"method": (*method[:2], vars(method.settings))}
        return pack([self.queries, self.statistics, request, self.threads, self.seen])

    @classmethod
    def unpacked(cls, packed: bytes) -> "Question":
        queries, statistics, request, threads, seen = unpack(packed)
        effort, exact, settings = request["method"]
        request["method"] = Method(effort, exact, SearchSettings(**settings))
        known = [own and Statistics(*own) for own in statistics]
        return cls([Query(*own) for own in queries], known, Request(**request), threads, seen)


def unpack_shares(packed: bytes) -> list[Share]:
    """From what `pack` made of them."""
    return [
        Share(rows, stored, maxsims, own and KeywordShare(own[0], Statistics(*own[1]), *own[2:]))
        for rows, stored, maxsims, own in unpack(packed)
    ]
