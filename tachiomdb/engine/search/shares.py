"""One file's share of a search of several, and merging the shares into the hits of one file.

BM25 depends on all the files, but asking for their statistics first would double the waiting. So
each ranks by its own, and tells how often its best documents have each term. That gives their true
scores, and shows whether a file may have left out a better one. Only then is it asked again.
"""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tachiomdb.engine.search import fusion
from tachiomdb.engine.search.keyword import Bm25, KeywordRanker, Statistics
from tachiomdb.engine.search.pipeline import Query, Request, keywords_of
from tachiomdb.engine.search.scoring import Scorer, Stopwatch
from tachiomdb.engine.search.semantic import SemanticRanker
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import DatabaseError
from tachiomdb.storage import records
from tachiomdb.types import Hit

_ROUNDING = 1e-6  # more than rounding moves a BM25 score

Place = tuple[int, int]  # a file's number, and a row of it


class KeywordShare(NamedTuple):
    signature: str  # of the analyser that read the query
    statistics: Statistics  # the file's own
    times: list[int]  # how often the query has each term
    weight: float  # of BM25 in a hybrid score
    counts: list[list[int]]  # for each row, how often it has each term, and then its length
    cutoff: float  # no row that is left out scores more, by the statistics that were used


class Share(NamedTuple):
    rows: list[int]
    stored: list[bytes]  # their records, of which only the hits' are ever decoded
    maxsims: list[float]  # empty if the query has no vectors
    keywords: KeywordShare | None  # None if it has no words


def _undominated(rows: np.ndarray, maxsims: np.ndarray, bm25s: np.ndarray, k: int) -> list[int]:
    """Where those are that fewer than k beat in both scores. No other can be in a fused top k."""
    kept, best_before = [], [-np.inf] * min(k, len(rows))
    order = np.lexsort((rows, -bm25s, -maxsims))
    for at, bm25 in zip(order.tolist(), bm25s[order].tolist(), strict=True):
        if bm25 > best_before[0]:
            heapq.heapreplace(best_before, bm25)
            kept.append(at)
    return kept


def share_of(
    snapshot: Snapshot,
    query: Query,
    allowed: np.ndarray,
    request: Request,
    given: Statistics | None,
) -> Share:
    """Of a bitmap uint8 [*] of rows, ranked by the given statistics or else the file's own."""
    watch, k, rows, maxsims, own = Stopwatch(), request.k, [], [], None
    if (typed := keywords_of(snapshot, query)) is not None:
        ranker, cutoff = KeywordRanker(snapshot, typed, watch, given), 0.0
        matching = ranker.with_phrases(allowed)
        if query.vectors is None:
            wanted = k if given else k + k // 2 + 1  # spares, so that it is seldom asked again
            best = ranker.top(matching, wanted)
            rows = sorted(row for row, _ in best)
            cutoff = best[-1][1] if len(best) == wanted else 0
        else:
            scorer = Scorer(snapshot, query.vectors, watch)
            found = fusion.candidates(scorer, request.method, ranker, allowed, matching, k)
            kept = sorted(_undominated(*found, max(k, fusion.RIVALS)))
            rows, maxsims = found[0][kept].tolist(), found[1][kept].tolist()
            scorer.close()
        weight = fusion.weight_of(request.keyword_weight, typed, query.unread)
        counts = ranker.counts(np.array(rows, np.int64), matching).tolist()
        own = KeywordShare(
            snapshot.words().analyser.signature,
            ranker.statistics,
            list(typed.counts.values()),
            weight,
            counts,
            cutoff,
        )
    elif query.vectors is not None:
        semantic = SemanticRanker(Scorer(snapshot, query.vectors, watch), request.method)
        best = semantic.best(allowed, k)
        rows, maxsims = [row for row, _ in best], [score for _, score in best]
        semantic.close()
    return Share(rows, list(map(bytes, records.read_stored(snapshot.txn, rows))), maxsims, own)


class Merger:
    """For one query. Its first shares settle the statistics and scales, and later ones continue."""

    def __init__(self, query: Query, request: Request) -> None:
        self.query, self._mode = query, request.mode
        self.statistics: Statistics | None = None
        self._scales: fusion.Scales | None = None

    def learn_statistics(self, shares: Mapping[int, Share]) -> None:
        each = [share.keywords for share in shares.values() if share.keywords]
        if len(signatures := {own.signature for own in each}) > 1:
            raise DatabaseError(f"the shards differ in language or stemmer: {sorted(signatures)}")
        if each and self.statistics is None:
            self.statistics = Statistics.of_all([own.statistics for own in each])
            self.statistics.check_has_text()

    def _scores(self, maxsims: list[float], bm25s: np.ndarray, weight: float) -> np.ndarray:
        if self._mode == "keyword" or not len(bm25s):
            return bm25s
        vectors, semantic = self.query.vectors, np.array(maxsims)
        self._scales = self._scales or fusion.Scales.of(vectors, semantic, float(bm25s.max()))
        return self._scales.fuse(semantic, bm25s, weight)

    def merge(self, shares: Mapping[int, Share], k: int) -> list[tuple[Place, Hit]] | None:
        """The best hits, or None if the files must be asked again with `statistics`."""
        places = [(file, row) for file, share in shares.items() for row in share.rows]
        stored = [own for share in shares.values() for own in share.stored]
        scores = maxsims = [score for share in shares.values() for score in share.maxsims]
        vectors, were_local = self.query.vectors, self.statistics is None
        means = [0.0] * len(places) if vectors is None else [s / len(vectors) for s in maxsims]
        if keyed := [share.keywords for share in shares.values() if share.keywords]:
            self.learn_statistics(shares)
            assert self.statistics is not None
            bm25 = Bm25.of(keyed[0].times, self.statistics)
            bm25s = bm25.score([counts for own in keyed for counts in own.counts])
            if were_local and not _has_the_top(bm25, bm25s, keyed, k):
                return None
            scores = self._scores(maxsims, bm25s, keyed[0].weight).tolist()
            means = (bm25s / bm25.rarities).tolist() if self._mode == "keyword" else means
        best = []
        for at in sorted(range(len(places)), key=lambda at: (-scores[at], places[at]))[:k]:
            document_id, _, text, metadata = records.decoded(stored[at])
            best.append((places[at], Hit(document_id, scores[at], text, metadata, means[at])))
        return best


def _has_the_top(bm25: Bm25, scores: np.ndarray, shares: list[KeywordShare], k: int) -> bool:
    """Whether the best k of scores float64 [*] are above all that the files have left out."""
    cut = [own for own in shares if own.cutoff]
    most = (own.cutoff * bm25.most_times(Bm25.of(own.times, own.statistics)) for own in cut)
    return not cut or max(most) + _ROUNDING < sorted(scores.tolist())[-k]
