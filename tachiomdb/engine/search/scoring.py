"""One query on one snapshot, and scoring given rows for it."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

from tachiomdb.engine.parts.codecs import codec_of, pad
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.shelf import Shelf
from tachiomdb.engine.search.tuning import TUNING
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import DataError
from tachiomdb.kernels.compiled import fill_query, find_centroids, rescore, score_copies
from tachiomdb.kernels.layout import CODES, LANES, WORD, Rescoring

_NO_ESTIMATES, _NO_ENTRY_POINTS = np.empty(0), np.empty(0, np.uint32)
_EXACT_BATCH = 4096  # documents between two chances to be interrupted
_SCREENED_TOKENS = 1000  # below this, decoding them all is faster than making the PQ tables
_SCRATCH_BYTES = 4 << 30  # of address space: a query so long that it needs more is scored exactly
_CENTROID_BYTES = 160  # of that, for each centroid and each block of the query

Scored = tuple[np.ndarray, np.ndarray]  # rows int64 [n], scores float64 [n]


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[first : first + _EXACT_BATCH] for first in range(0, len(rows), _EXACT_BATCH))


class Stopwatch:
    def __init__(self) -> None:
        self.laps: list[tuple[str, float, int]] = []  # a stage, its seconds, its candidates
        self._last = perf_counter()

    def lap(self, stage: str, candidates: int) -> None:
        began, self._last = self._last, perf_counter()
        self.laps.append((stage, self._last - began, candidates))


class Scorer:
    """`close` hands its working memory on."""

    def __init__(self, snapshot: Snapshot, vectors: np.ndarray, watch: Stopwatch) -> None:
        """vectors is contiguous float32 [tokens, dim]."""
        self._snapshot, self.txn, self.lap = snapshot, snapshot.txn, watch.lap
        self.state = snapshot.searchable()
        if (dimension := self.state.head.dimension) not in (0, vectors.shape[1]):
            raise DataError(
                f"the query has dimension {vectors.shape[1]}, but the database has {dimension}"
            )
        self.vectors, blocks = pad(vectors), -(-len(vectors) // LANES)
        self.workspace = snapshot.caches.workspaces.take(blocks, self.vectors.shape[1])
        self.query = self.workspace.query
        fill_query(self.vectors, self.query)
        # The plan whose centroid scores and PQ tables the workspace holds, and their unit.
        self.tables: tuple[Plan, float] | None = None

    def close(self) -> None:
        self._snapshot.caches.workspaces.give_back(self.workspace)

    def fits(self, plan: Plan) -> bool:
        """Whether a search of its index would stay within the limit on working memory."""
        blocks, width = self.workspace.shape
        pq_table = width // WORD * CODES * LANES
        return blocks * (pq_table + _CENTROID_BYTES * plan.capacity.centroids) <= _SCRATCH_BYTES

    def places(self, shelf: Shelf, rows: np.ndarray) -> np.ndarray:
        return shelf.places(self.txn, rows, self._snapshot.apart_copies)

    def score(self, shelf: Shelf, rows: np.ndarray) -> Scored:
        """Score rows int64 [n] of a shelf from the whole of their copies."""
        space, scores = self.workspace.decoding(shelf.longest), np.empty(len(rows))
        score_copies(
            shelf.decoder, self.places(shelf, rows), self.vectors, self.query, space, scores
        )
        return rows, scores

    def exactly(self, shelf: Shelf, rows: np.ndarray) -> list[Scored]:
        if not len(rows):
            return []
        parts = [self.score(shelf, batch) for batch in _batches(rows)]
        self.lap("exact", len(rows))
        return parts

    def screen(self, plan: Plan, rows: np.ndarray) -> list[Scored]:
        """Score all of rows int64 [n], with the tables of a search just made if there are any."""
        if self.tables is None or self.tables[0] is not plan or not 0 < len(rows) <= _EXACT_BATCH:
            return self.scan(plan, rows, len(rows))
        heap, places = np.full(1, -np.inf), self.places(plan.shelf, rows)
        task = Rescoring(
            self.tables[1], np.zeros(len(rows)), len(rows), 0, heap, np.empty(len(rows))
        )
        scratch = self.workspace.scratch(plan.capacity)
        rescore(plan.index, places, self.vectors, self.query, task, scratch)
        self.lap("rescore", len(rows))
        return [(rows, task.scores)]

    def scan(self, plan: Plan, rows: np.ndarray, k: int) -> list[Scored]:
        """Score those of rows int64 [n] that could be in the top k. Codes spare most decoding."""
        needs_codes = codec_of(self.state.head).write is not None
        few = len(rows) * plan.mean_length < _SCREENED_TOKENS
        if few or not needs_codes or not self.fits(plan):
            return self.exactly(plan.shelf, rows)
        scratch, heap = self.workspace.scratch(plan.capacity), np.full(min(k, len(rows)), -np.inf)
        unwalked, parts = plan.index.centroids._replace(entry_points=_NO_ENTRY_POINTS), []
        unit = find_centroids(unwalked, self.query, False, 1, 1, scratch.walk, scratch.missing)
        for batch in _batches(rows):
            task = Rescoring(
                unit,
                _NO_ESTIMATES,
                TUNING.scan_least,
                TUNING.scan_deviations,
                heap,
                np.empty(len(batch)),
            )
            places = self.places(plan.shelf, batch)
            rescore(plan.index, places, self.vectors, self.query, task, scratch)
            parts.append((batch, task.scores))
        self.tables = plan, unit
        self.lap("exact", len(rows))
        return parts
