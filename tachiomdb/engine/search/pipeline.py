"""From a request to its hits: choose the documents, score them, group them, fetch them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from tachiomdb.engine import gate, reading
from tachiomdb.engine.search import fusion
from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.filters import Filter, matching
from tachiomdb.engine.search.keyword import KeywordRanker
from tachiomdb.engine.search.pages import Found, Groups, Ranking, page_of
from tachiomdb.engine.search.scoring import Scorer, Stopwatch
from tachiomdb.engine.search.selection import Scope, select
from tachiomdb.engine.search.semantic import SemanticRanker
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import IntegrityError
from tachiomdb.guards import Result
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage import liveness, records
from tachiomdb.types import Document, Hit, Id, Match, Mode
from tachiomdb.words.keywords import Keywords, read_keywords

_QUERIES_PER_TASK = 16
_new_hit = partial(tuple.__new__, Hit)  # from its fields, in half the time of `Hit._make`


class Request(NamedTuple):
    k: int
    group_by: str | None
    method: Method
    mode: Mode
    keyword_weight: float | None
    offset: int

    @property
    def is_exact(self) -> bool:
        return self.method.exact or self.mode == "keyword"


class Query(NamedTuple):
    vectors: np.ndarray | None  # contiguous float32 [tokens, dim]
    keywords: str | None
    unread: float = 0  # the share of its text that the model could not read


class Batch(NamedTuple):
    queries: Sequence[Query]
    shared: Scope  # of them all
    own: Sequence[Scope]  # of each
    threads: int | None


class Ranker(Protocol):
    """One query on one snapshot, in one mode."""

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        """The top k rows of a bitmap uint8 [*] and their scores. Among ties, the oldest wins."""

    def mean_score(self, row: int, score: float) -> float:
        """Of a row that `best` gave."""

    def close(self) -> None: ...


def keywords_of(snapshot: Snapshot, query: Query) -> Keywords | None:
    """None if it has no words."""
    if query.keywords is None:
        return None
    typed = read_keywords(snapshot.words().analyser, query.keywords)
    return typed if typed.counts else None


def _ranker(snapshot: Snapshot, query: Query, request: Request, watch: Stopwatch) -> Ranker | None:
    """None if the query has neither vectors nor words."""
    scorer = None if query.vectors is None else Scorer(snapshot, query.vectors, watch)
    if (typed := keywords_of(snapshot, query)) is None:
        return None if scorer is None else SemanticRanker(scorer, request.method)
    keywords = KeywordRanker(snapshot, typed, watch)
    keywords.statistics.check_has_text()
    if request.mode == "keyword":
        return keywords
    weight = fusion.weight_of(request.keyword_weight, typed, query.unread)
    return fusion.HybridRanker(scorer, request.method, keywords, weight)


def _live_rows(snapshot: Snapshot, mode: Mode) -> np.ndarray:
    """The bitmap uint8 [*], from the indexes that a mode needs, which it prepares."""
    if mode == "keyword":
        return snapshot.words().live
    if mode == "hybrid":
        snapshot.words()
    return snapshot.searchable().live


def _groups(snapshot: Snapshot, ranker: Ranker, allowed: np.ndarray, field: str) -> Groups[int]:
    def find(seen: list[int], where: Filter | None, count: int) -> list[Found[int]]:
        left = allowed & ~liveness.bitmap_of(np.array(seen, np.int64), allowed)
        best = ranker.best(matching(snapshot, where, left), count)
        return [
            (row, score, records.read_record(snapshot.txn, row).metadata) for row, score in best
        ]

    return Groups(find, field)


def _search(
    snapshot: Snapshot, query: Query, allowed: np.ndarray, request: Request, watch: Stopwatch
) -> list[Hit]:
    if (ranker := _ranker(snapshot, query, request, watch)) is None:
        return []
    rank: Callable[[int], Ranking[int]] = partial(ranker.best, allowed)
    if request.group_by is not None:
        rank = _groups(snapshot, ranker, allowed, request.group_by).best
    best = page_of(rank, request.k, request.offset, request.is_exact)
    ranker.close()
    found = map(records.decoded, records.read_stored(snapshot.txn, [row for row, _ in best]))
    hits = [
        _new_hit((document_id, score, text, metadata, ranker.mean_score(row, score)))
        for (row, score), (document_id, _, text, metadata) in zip(best, found, strict=True)
    ]
    watch.lap("fetch", len(hits))
    return hits


def search(
    snapshot: Snapshot, query: Query, scope: Scope, request: Request, watch: Stopwatch
) -> list[Hit]:
    live = _live_rows(snapshot, request.mode)
    allowed = select(snapshot, scope, live)
    if allowed is not live:
        watch.lap("filter", liveness.count(allowed))
    return _search(snapshot, query, allowed, request, watch)


def for_each_query(
    snapshot: Snapshot,
    answer: Callable[[Snapshot, int, np.ndarray], Result],
    batch: Batch,
    mode: Mode,
) -> list[Result]:
    """Answer each query's number within a bitmap uint8 [*] of the shared scope and its own.

    Threads take turns to read the snapshot.
    """
    _, shared, own, threads = batch
    threads = min(threads or available_cores(), max(len(own), 1))
    common = select(snapshot, shared, _live_rows(snapshot, mode))
    snapshot = snapshot.shared_by_threads() if threads > 1 else snapshot

    def answer_some(numbers: range) -> list[Result]:
        return [answer(snapshot, i, select(snapshot, own[i], common)) for i in numbers]

    size = max(1, min(_QUERIES_PER_TASK, len(own) // (8 * threads)))
    batches = (range(len(own))[at : at + size] for at in range(0, len(own), size))
    with closing(Workers(threads, on_start=gate.helping()).map(answer_some, batches)) as found:
        return [result for some in found for result in some]


def search_many(snapshot: Snapshot, batch: Batch, request: Request) -> list[list[Hit]]:
    def answer(snapshot: Snapshot, number: int, allowed: np.ndarray) -> list[Hit]:
        return _search(snapshot, batch.queries[number], allowed, request, Stopwatch())

    return for_each_query(snapshot, answer, batch, request.mode)


def explain(
    snapshot: Snapshot, vectors: np.ndarray, document_id: Id
) -> tuple[Document, list[Match]]:
    """The document, and its best row for each of the query's vectors float32 [tokens, dim]."""
    row, document = records.find_row(snapshot.txn, document_id), reading.get(snapshot, document_id)
    if row is None or document is None:
        raise IntegrityError(f"document {document_id!r} does not exist")
    # The kernel's own picks, so that near ties fall as they did in the search.
    with closing(Scorer(snapshot, vectors, Stopwatch())) as scorer:
        scorer.score(reading.read_batch(snapshot, np.array([row]))[0].shelf, np.array([row]))
        picks = scorer.query.picks.ravel()[: len(vectors)].tolist()
    scores = np.einsum("ij,ij->i", vectors, document.vectors[picks], dtype=np.float64).tolist()
    return document, [Match(token, picks[token], score) for token, score in enumerate(scores)]
