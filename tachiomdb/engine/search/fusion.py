"""Hybrid search: ranking by a weighted sum of MaxSim and BM25, each as a share of its best."""

from math import ceil
from typing import NamedTuple

import numpy as np

from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.keyword import KeywordRanker
from tachiomdb.engine.search.scoring import Scorer
from tachiomdb.engine.search.semantic import contenders, score_given, top_of
from tachiomdb.words.keywords import Keywords

_USUAL_WEIGHT, _LITERAL_WEIGHT = 0.25, 0.7
_MUCH_UNREAD = 0.1
RIVALS = 10  # the best so many MaxSims show how far apart a model's scores lie
_SPREADS = 3  # MaxSim's range is at least so many times their spread
_NARROWEST = 0.01  # and this share of the best score, since they may be copies of each other
_COMPARED_TOKENS = 64
_KEYWORD_CANDIDATES = 1.5  # for each hit


def weight_of(given: float | None, keywords: Keywords, unread: float) -> float:
    """By default it is higher where only keywords can find what was typed."""
    if given is not None:
        return given
    return _LITERAL_WEIGHT if keywords.is_literal or unread >= _MUCH_UNREAD else _USUAL_WEIGHT


class Scales(NamedTuple):
    """What makes a query's two scores comparable. It does not depend on `k`."""

    best_maxsim: float
    maxsim_range: float  # from the best down to that of an unrelated document
    best_bm25: float

    @classmethod
    def of(cls, query: np.ndarray | None, maxsims: np.ndarray, best_bm25: float) -> "Scales":
        """For a query float32 [tokens, dim], whose best documents have maxsims float64 [*].

        Some models give even unrelated texts nine tenths of the best score. Counted from zero,
        their scores would differ so little that the keywords alone would decide. So the query's
        two least alike tokens show what is unrelated.
        With a single token, only the spread of the best scores can.
        """
        if query is None:
            return cls(0.0, 0.0, best_bm25 or 1.0)
        rivals, some = np.sort(maxsims)[-RIVALS:].tolist(), query[:_COMPARED_TOKENS]
        best, spread = rivals[-1], rivals[-1] - rivals[0]
        unrelated, whole = len(query) * float((some @ some.T).min()), abs(best) or spread or 1.0
        wide = max(best - unrelated, _SPREADS * spread, _NARROWEST * whole)
        return cls(best, min(wide, whole), best_bm25 or 1.0)

    def fuse(self, maxsims: np.ndarray, bm25s: np.ndarray, weight: float) -> np.ndarray:
        """All are float64 [n], but there are no maxsims for a query without vectors."""
        semantic = 1 - (self.best_maxsim - maxsims) / self.maxsim_range if len(maxsims) else 0
        return (1 - weight) * semantic + weight * (bm25s / self.best_bm25)


def candidates(
    scorer: Scorer,
    method: Method,
    keywords: KeywordRanker,
    allowed: np.ndarray,
    matching: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best sorted rows int64 [n] of either side, with their MaxSims and BM25s float64 [n].

    Of the bitmap uint8 [*] `allowed`, those in `matching` have the query's phrases.
    """
    rows, maxsims = contenders(scorer, allowed, depth := max(k, RIVALS), method)
    if not len(rows):
        return rows, maxsims, maxsims
    by_keywords = keywords.top(matching, ceil(depth * _KEYWORD_CANDIDATES * max(1, method.effort)))
    rows, maxsims = rows[scored := maxsims > -np.inf], maxsims[scored]
    if unscored := sorted({row for row, _ in by_keywords}.difference(rows.tolist())):
        parts = [(rows, maxsims), *score_given(scorer, np.array(unscored))]
        rows, maxsims = map(np.concatenate, zip(*parts, strict=True))
    rows, maxsims = rows[order := rows.argsort()], maxsims[order]
    return rows, maxsims, keywords.score(rows, matching)


class HybridRanker:
    """Without a scorer, as for a query that the model cannot read, only keywords find anything."""

    def __init__(
        self, scorer: Scorer | None, method: Method, keywords: KeywordRanker, weight: float
    ) -> None:
        self._scorer, self._method, self._keywords, self._weight = scorer, method, keywords, weight
        self._scales: Scales | None = None  # of the first call, since later ones only continue it
        self._means: dict[int, float] = {}

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        scorer, keywords = self._scorer, self._keywords
        matching = keywords.with_phrases(allowed)
        if scorer is None:
            found = np.array(keywords.top(matching, k)).reshape(-1, 2)
            rows, maxsims, bm25s = found[:, 0].astype(np.int64), np.empty(0), found[:, 1]
        else:
            rows, maxsims, bm25s = candidates(scorer, self._method, keywords, allowed, matching, k)
        if not len(rows):
            return []
        vectors = None if scorer is None else scorer.vectors
        self._scales = self._scales or Scales.of(vectors, maxsims, float(bm25s.max()))
        fused = self._scales.fuse(maxsims, bm25s, self._weight)
        best = rows[top := top_of(rows, fused, k)].tolist()
        if scorer is not None:
            self._means.update(
                zip(best, (maxsims[top] / len(scorer.vectors)).tolist(), strict=True)
            )
            scorer.lap("fusion", len(rows))
        return list(zip(best, fused[top].tolist(), strict=True))

    def mean_score(self, row: int, score: float) -> float:
        return self._means.get(row, 0.0)

    def close(self) -> None:
        if self._scorer is not None:
            self._scorer.close()
