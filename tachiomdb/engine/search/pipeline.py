"""From a request to its hits: choose the documents, score them, group them, fetch them."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import gate, reading
from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.filters import Has, Not, matching
from tachiomdb.engine.search.scoring import Scorer, Stopwatch
from tachiomdb.engine.search.selection import Scope, select
from tachiomdb.engine.search.semantic import best_rows
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import IntegrityError
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.storage import liveness, records, terms
from tachiomdb.types import Document, Hit, Id, Match

_QUERIES_PER_TASK = 16
_SPARE_FOR_GROUPS = 2  # hits asked for per group still wanted


class Request(NamedTuple):
    k: int
    group_by: str | None
    method: Method


def _best_of_groups(
    snapshot: Snapshot, scorer: Scorer, allowed: np.ndarray, field: str, request: Request
) -> list[tuple[int, float]]:
    """Search again without the groups found so far, so that no group can crowd out the rest."""
    scored: dict[int, tuple[float, set[bytes]]] = {}
    while True:
        kept: list[tuple[int, float]] = []
        taken: set[bytes] = set()
        for row in sorted(scored, key=lambda row: (-scored[row][0], row)):
            score, groups = scored[row]
            if len(kept) < request.k and taken.isdisjoint(groups):
                kept.append((row, score))
                taken |= groups
        if len(kept) == request.k:
            return kept
        left = allowed & ~liveness.bitmap_of(np.array(list(scored), np.int64), allowed)
        if taken:
            left = matching(snapshot, Not(Has(field, tuple(map(terms.equal_to, taken)))), left)
        found = best_rows(scorer, left, _SPARE_FOR_GROUPS * (request.k - len(kept)), request.method)
        if not found:
            return kept
        for row, score in found:
            groups = terms.terms_of(records.read_record(snapshot.txn, row).metadata, field)
            scored[row] = score, groups - {terms.PRESENT}


def _search(
    snapshot: Snapshot, vectors: np.ndarray, allowed: np.ndarray, request: Request, watch: Stopwatch
) -> list[Hit]:
    scorer = Scorer(snapshot, vectors, watch)
    if request.group_by is None:
        best = best_rows(scorer, allowed, request.k, request.method)
    else:
        best = _best_of_groups(snapshot, scorer, allowed, request.group_by, request)
    scorer.close()
    found = records.read_fields(snapshot.txn, [row for row, _ in best])
    hits = [
        Hit._make((document_id, score, text, metadata, score / len(vectors)))
        for (_, score), (document_id, _, text, metadata) in zip(best, found, strict=True)
    ]
    watch.lap("fetch", len(hits))
    return hits


def search(
    snapshot: Snapshot, vectors: np.ndarray, scope: Scope, request: Request, watch: Stopwatch
) -> list[Hit]:
    """The best hits for contiguous vectors float32 [tokens, dim]."""
    live = snapshot.searchable().live
    allowed = select(snapshot, scope, live)
    if allowed is not live:
        watch.lap("filter", liveness.count(allowed))
    return _search(snapshot, vectors, allowed, request, watch)


def search_many(
    snapshot: Snapshot,
    queries: Sequence[np.ndarray],
    shared: Scope,
    own: Sequence[Scope],
    request: Request,
    threads: int | None,
) -> list[list[Hit]]:
    """Each query within the shared scope and its own. Threads take turns to read the snapshot."""
    threads = min(threads or available_cores(), max(len(queries), 1))
    common = select(snapshot, shared, snapshot.searchable().live)
    snapshot = snapshot.shared_by_threads()

    def answer(numbers: range) -> list[list[Hit]]:
        scopes = ((queries[i], select(snapshot, own[i], common)) for i in numbers)
        return [_search(snapshot, *scope, request, Stopwatch()) for scope in scopes]

    size = max(1, min(_QUERIES_PER_TASK, len(queries) // (8 * threads)))
    batches = (range(len(queries))[at : at + size] for at in range(0, len(queries), size))
    with closing(Workers(threads, on_start=gate.helping()).map(answer, batches)) as found:
        return [hits for batch in found for hits in batch]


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
