"""One query's keywords on one snapshot: ranking rows by BM25."""

import numpy as np

from tachiomdb.engine.search.scoring import Stopwatch
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import NoTextError
from tachiomdb.kernels.compiled import score_rows, top_rows, weigh
from tachiomdb.kernels.word_layout import (
    SCORE_UNIT,
    WINDOW,
    Leaders,
    Weighted,
)
from tachiomdb.words.keywords import Keywords

_K1, _B = 1.2, 0.75  # BM25's usual constants: how soon repeats count less, and how much length does


class KeywordRanker:
    def __init__(self, snapshot: Snapshot, keywords: Keywords, watch: Stopwatch) -> None:
        self._txn, self._index, self._lap = snapshot.txn, (index := snapshot.words()), watch.lap
        self._phrases, counts = keywords.phrases, keywords.counts
        if not index.documents and index.head.documents and not index.head.has_had_text:
            raise NoTextError("there is nothing to match keywords with: no document has a text")
        lists, holders = index.find(self._txn, list(counts))
        weights, times = np.empty(len(counts)), np.array(list(counts.values()), np.int64)
        self._rarities: float = weigh(times, holders, index.documents, _K1 + 1, weights)
        per_word = _K1 * _B * index.documents / (index.words or 1)
        self._query = Weighted(lists, weights, _K1 * (1 - _B), per_word)

    def with_phrases(self, allowed: np.ndarray) -> np.ndarray:
        """The rows of a bitmap uint8 [*] that have the query's phrases."""
        return self._index.having(self._txn, self._phrases, allowed) if self._phrases else allowed

    def top(self, matching: np.ndarray, k: int) -> list[tuple[int, float]]:
        """The best rows of a bitmap from `with_phrases`. Among ties, the oldest wins."""
        space = Leaders(
            np.zeros((min(k, self._index.documents + 1), 2), np.int64),
            np.zeros((3, len(self._query.weights) + 1), np.int64),
            np.zeros(WINDOW, np.int64),
        )
        top_rows(self._index.records, self._query, matching, space)
        found = [(row, score * SCORE_UNIT) for score, row in space.top.tolist() if score]
        self._lap("keywords", len(found))
        return found

    def score(self, rows: np.ndarray) -> np.ndarray:
        """float64 [n], for sorted rows int64 [n], whether or not they have the phrases."""
        score_rows(self._index.records, self._query, rows, scores := np.zeros(len(rows), np.int64))
        return scores * SCORE_UNIT

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        return self.top(self.with_phrases(allowed), k)

    def mean_score(self, row: int, score: float) -> float:
        return score / self._rarities

    def close(self) -> None:
        pass
