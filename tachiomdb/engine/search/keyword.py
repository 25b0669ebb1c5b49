"""One query's keywords on one snapshot: ranking rows by BM25."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tachiomdb.engine.search.scoring import Stopwatch
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import NoTextError
from tachiomdb.kernels.compiled import count_terms, score_counts, top_rows, weigh
from tachiomdb.kernels.word_layout import SCORE_UNIT, WINDOW, Leaders, Weighted
from tachiomdb.storage import liveness
from tachiomdb.words.keywords import Keywords

_K1, _B = 1.2, 0.75  # BM25's usual constants: how soon repeats count less, and how much length does
_NO_LISTS = np.empty((0, 0, 4), np.int64)
_COUNTED_AT_ONCE = 1 << 20  # rows times terms


class Statistics(NamedTuple):
    """What BM25 needs to know of a collection's live documents, for one query."""

    texts: int
    words: int
    documents: int  # with or without text
    has_had_text: bool
    holders: Sequence[int]  # the texts that have each term

    @classmethod
    def of_all(cls, each: Sequence["Statistics"]) -> "Statistics":
        texts, words, documents, had_text, holders = zip(*each, strict=True)
        by_term = list(map(sum, zip(*holders, strict=True)))
        return cls(sum(texts), sum(words), sum(documents), any(had_text), by_term)

    def check_has_text(self) -> None:
        if self.documents and not (self.texts or self.has_had_text):
            raise NoTextError("there is nothing to match keywords with: no document has a text")


class Bm25(NamedTuple):
    query: Weighted
    rarities: float  # their sum over the query's terms

    @classmethod
    def of(cls, times: list[int], statistics: Statistics, lists: np.ndarray = _NO_LISTS) -> "Bm25":
        """For a query that has each term so many times. `Weighted` describes the lists."""
        weights, (texts, words, _, _, holders) = np.empty(len(times)), statistics
        rarities = weigh(np.array([times, holders], np.int64), texts, _K1 + 1, weights)
        return cls(
            Weighted(lists, weights, _K1 * (1 - _B), _K1 * _B * texts / (words or 1)), rarities
        )

    def score(self, counts: np.ndarray | list[list[int]]) -> np.ndarray:
        """float64 [n], from each text's counts of the terms and then its length."""
        table = np.asarray(counts, np.int64).reshape(-1, len(self.query.weights) + 1)
        score_counts(self.query, table, scores := np.empty(len(table)))
        return scores

    def most_times(self, other: "Bm25") -> float:
        """How many times its score by other statistics a text's can be."""
        own, theirs = self.query, other.query
        weights = zip(own.weights.tolist(), theirs.weights.tolist(), strict=True)
        by_rarity = max(first / second for first, second in weights if second)
        return by_rarity * max(1, theirs.per_word / own.per_word)


class KeywordRanker:
    def __init__(
        self,
        snapshot: Snapshot,
        keywords: Keywords,
        watch: Stopwatch,
        given: Statistics | None = None,
    ) -> None:
        """It ranks by the given statistics, or else by the snapshot's own."""
        self._txn, self._index, self._lap = snapshot.txn, (index := snapshot.words()), watch.lap
        self._phrases, counts, head = keywords.phrases, keywords.counts, index.head
        lists, holders = index.find(self._txn, list(counts))
        sizes = index.documents, index.words, head.documents, head.has_had_text
        self.statistics = Statistics(*sizes, holders.tolist())
        self._bm25 = Bm25.of(list(counts.values()), given or self.statistics, lists)

    def with_phrases(self, allowed: np.ndarray) -> np.ndarray:
        """The rows of a bitmap uint8 [*] that have the query's phrases."""
        return self._index.having(self._txn, self._phrases, allowed) if self._phrases else allowed

    def top(self, matching: np.ndarray, k: int) -> list[tuple[int, float]]:
        """The best rows of a bitmap from `with_phrases`. Among ties, the oldest wins."""
        space = Leaders(
            np.zeros((min(k, self._index.documents + 1), 2), np.int64),
            np.zeros((3, len(self._bm25.query.weights) + 1), np.int64),
            np.zeros(WINDOW, np.int64),
        )
        top_rows(self._index.records, self._bm25.query, matching, space)
        found = [(row, score * SCORE_UNIT) for score, row in space.top.tolist() if score]
        self._lap("keywords", len(found))
        return found

    def counts(self, rows: np.ndarray, matching: np.ndarray) -> np.ndarray:
        """int64 [n, terms + 1] for `Bm25.score`, of sorted rows int64 [n].

        A row that is not in the bitmap from `with_phrases` counts as having no term.
        """
        lists = self._bm25.query.lists
        counts = np.zeros((len(rows), lists.shape[1] + 1), np.int64)
        count_terms(self._index.records, lists, rows, counts)
        return counts * liveness.bits_of(rows, matching)[:, None] if self._phrases else counts

    def score(self, rows: np.ndarray, matching: np.ndarray) -> np.ndarray:
        """float64 [n], for at least one row. The arguments are those of `counts`."""
        step = _COUNTED_AT_ONCE // len(self._bm25.query.weights) + 1
        batches = (rows[first : first + step] for first in range(0, len(rows), step))
        return np.concatenate([self._bm25.score(self.counts(own, matching)) for own in batches])

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        return self.top(self.with_phrases(allowed), k)

    def mean_score(self, row: int, score: float) -> float:
        return score / self._bm25.rarities

    def close(self) -> None:
        pass
