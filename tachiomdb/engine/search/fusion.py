"""Hybrid search: ranking by a weighted sum of MaxSim and BM25, each as a share of its best."""

from math import ceil
from typing import NamedTuple

import numpy as np

from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.keyword import KeywordRanker
from tachiomdb.engine.search.scoring import Scorer
from tachiomdb.engine.search.semantic import contenders, score_given, top_of
from tachiomdb.storage import liveness
from tachiomdb.words.keywords import Keywords

_USUAL_WEIGHT, _LITERAL_WEIGHT = 0.25, 0.7
_MUCH_UNREAD = 0.1
_RIVALS = 10  # the best so many MaxSims show how far apart a model's scores lie
_SPREADS = 3  # MaxSim's range is at least so many times their spread
_NARROWEST = 0.01  # and this share of the best score, since they may be copies of each other
_COMPARED_TOKENS = 64
_KEYWORD_CANDIDATES = 1.5  # for each hit


def default_weight(keywords: Keywords, unread: float) -> float:
    """Higher where only keywords can find what was typed: identifiers, phrases and unread words."""
    return _LITERAL_WEIGHT if keywords.is_literal or unread >= _MUCH_UNREAD else _USUAL_WEIGHT


class Scales(NamedTuple):
    """What makes a query's two scores comparable. It does not depend on `k`."""

    best_maxsim: float
    maxsim_range: float  # from the best down to that of an unrelated document
    best_bm25: float

    @classmethod
    def of(cls, query: np.ndarray, maxsims: np.ndarray, best_bm25: float) -> "Scales":
        """For a query float32 [tokens, dim], whose best documents have maxsims float64 [*].

        Some models give even unrelated texts nine tenths of the best score. Counted from zero,
        their scores would differ so little that the keywords alone would decide. So the query's
        two least alike tokens show what is unrelated. A query of one has only the rivals to go by.
        """
        rivals, some = np.sort(maxsims)[-_RIVALS:].tolist(), query[:_COMPARED_TOKENS]
        best, spread = rivals[-1], rivals[-1] - rivals[0]
        unrelated, whole = len(query) * float((some @ some.T).min()), abs(best) or spread or 1.0
        wide = max(best - unrelated, _SPREADS * spread, _NARROWEST * whole)
        return cls(best, min(wide, whole), best_bm25 or 1.0)

    def fuse(self, maxsims: np.ndarray, bm25s: np.ndarray, weight: float) -> np.ndarray:
        """All are float64 [n]."""
        semantic = 1 - (self.best_maxsim - maxsims) / self.maxsim_range
        return (1 - weight) * semantic + weight * (bm25s / self.best_bm25)


class HybridRanker:
    """Each side brings its best rows, and all of them get both scores."""

    def __init__(
        self, scorer: Scorer, method: Method, keywords: KeywordRanker, weight: float
    ) -> None:
        self._scorer, self._method, self._keywords, self._weight = scorer, method, keywords, weight
        self._scales: Scales | None = None  # of the first call, since later ones only continue it
        self._maxsims: dict[int, float] = {}

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        scorer, method, depth = self._scorer, self._method, max(k, _RIVALS)
        rows, maxsims = contenders(scorer, allowed, depth, method)
        if not len(rows):
            return []
        matching = self._keywords.with_phrases(allowed)
        wanted = ceil(depth * _KEYWORD_CANDIDATES * max(1, method.effort))
        by_keywords = self._keywords.top(matching, wanted)
        rows, maxsims = rows[scored := maxsims > -np.inf], maxsims[scored]
        if unscored := sorted({row for row, _ in by_keywords}.difference(rows.tolist())):
            parts = [(rows, maxsims), *score_given(scorer, np.array(unscored))]
            rows, maxsims = map(np.concatenate, zip(*parts, strict=True))
        rows, maxsims = rows[order := rows.argsort()], maxsims[order]
        bm25s = self._keywords.score(rows)
        if matching is not allowed:
            bm25s *= liveness.bits_of(rows, matching)
        if self._scales is None:
            self._scales = Scales.of(
                scorer.vectors, maxsims, by_keywords[0][1] if by_keywords else 0
            )
        fused = self._scales.fuse(maxsims, bm25s, self._weight)
        top = top_of(rows, fused, k)
        self._maxsims.update(zip(found := rows[top].tolist(), maxsims[top].tolist(), strict=True))
        scorer.lap("fusion", len(rows))
        return list(zip(found, fused[top].tolist(), strict=True))

    def mean_score(self, row: int, score: float) -> float:
        return self._maxsims[row] / len(self._scorer.vectors)

    def close(self) -> None:
        self._scorer.close()


class UnreadableRanker(NamedTuple):
    """For a query of which the model can read nothing, and whose MaxSim is thus zero."""

    keywords: KeywordRanker
    weight: float
    best_bm25: list[float]  # of the first call, once there has been one

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        found = self.keywords.best(allowed, k)
        self.best_bm25.extend(score for _, score in found[:1])
        return [(row, self.weight * score / self.best_bm25[0]) for row, score in found]

    def mean_score(self, row: int, score: float) -> float:
        return 0.0

    def close(self) -> None:
        pass
