"""Searching all shards: asking them for their shares, as often as it takes."""

from collections.abc import Mapping, Sequence

from tachiomdb.engine.search.filters import All, Filter
from tachiomdb.engine.search.pages import Found, Groups, Ranking, page_of
from tachiomdb.engine.search.pipeline import Batch, Request
from tachiomdb.engine.search.selection import Scope
from tachiomdb.engine.search.shares import Merger, Place, Share
from tachiomdb.sharded.calls import Caller
from tachiomdb.sharded.messages import Question, unpack_shares
from tachiomdb.types import Hit, Progress

_LEAST_EFFORT = 0.4  # of what was asked for


class Search:
    """One call of `search` or `search_many`."""

    def __init__(
        self, caller: Caller, batch: Batch, request: Request, progress: Progress | None
    ) -> None:
        # Each shard has to find only its part of the hits, and those are its very best.
        share = max(1 / len(caller.shards), _LEAST_EFFORT)
        method = request.method._replace(effort=share * request.method.effort)
        request = request._replace(method=method)
        self._caller, self._batch, self._request, self._progress = caller, batch, request, progress
        self._mergers = [Merger(query, request) for query in batch.queries]
        self._answering = list(caller.shards)
        self.laps: list[tuple[str, float, int]] = []  # as a `Stopwatch` has them

    @property
    def missing_shards(self) -> list[int]:
        return [shard for shard in self._caller.shards if shard not in self._answering]

    def _ask(
        self, scopes: Mapping[int, Scope], request: Request, seen: Sequence[Place] = ()
    ) -> dict[int, dict[int, Share]]:
        """The shares of some queries, by their numbers, each in a scope of its own."""
        queries = [self._mergers[number].query for number in scopes]
        if request.mode == "keyword":
            queries = [query._replace(vectors=None) for query in queries]
        statistics = [self._mergers[number].statistics for number in scopes]
        question = Question(queries, statistics, request, self._batch.threads, seen).packed()
        limits = [self._batch.shared, *scopes.values()]
        given = None if limits.count(Scope()) == len(limits) else limits
        arguments = {shard: (question, given, shard) for shard in self._answering}
        packed = self._caller.read_some("search", arguments, self._progress)
        answers = {shard: unpack_shares(own) for shard, (own, _) in packed.items()}
        for shard, (_, seconds) in packed.items():
            self.laps.append((f"shard {shard}", seconds, sum(len(s.rows) for s in answers[shard])))
        self._answering = sorted(answers)
        return {
            number: {shard: shares[at] for shard, shares in answers.items()}
            for at, number in enumerate(scopes)
        }

    def _best(
        self, scopes: Mapping[int, Scope], k: int, seen: Sequence[Place] = ()
    ) -> dict[int, list[tuple[Place, Hit]]]:
        best: dict[int, list[tuple[Place, Hit]]] = {}
        while scopes:
            for number, shares in self._ask(scopes, self._request._replace(k=k), seen).items():
                if (merged := self._mergers[number].merge(shares, k)) is not None:
                    best[number] = merged
            scopes = {number: scope for number, scope in scopes.items() if number not in best}
        return best

    def _page(self, number: int) -> list[Hit]:
        """For a query that may take several rounds of its own."""
        request = self._request
        ids, own = self._batch.own[number]
        hits: dict[Place, Hit] = {}

        def find(seen: list[Place], where: Filter | None, count: int) -> list[Found[Place]]:
            scope = Scope(ids, All((own, where)) if own and where else own or where)
            hits.update(best := self._best({number: scope}, count, seen)[number])
            return [(place, hit.score, hit.metadata) for place, hit in best]

        def ungrouped(count: int) -> Ranking[Place]:
            return [(place, score) for place, score, _ in find([], None, count)]

        rank = ungrouped if request.group_by is None else Groups(find, request.group_by).best
        page = page_of(rank, request.k, request.offset, request.is_exact)
        return [hits[place] for place, _ in page]

    def run(self) -> list[list[Hit]]:
        request, scopes = self._request, dict(enumerate(self._batch.own))
        if request.mode == "hybrid" and request.method.exact and scopes:
            # With its own statistics, a shard could leave out a document that is barely a hit.
            for number, shares in self._ask(scopes, request._replace(k=1, mode="keyword")).items():
                self._mergers[number].learn_statistics(shares)
        if request.group_by is not None or request.offset:
            return list(map(self._page, scopes))
        best = self._best(scopes, request.k)
        return [[hit for _, hit in best[number]] for number in scopes]
