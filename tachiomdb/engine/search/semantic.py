"""Finding and scoring the rows that may be a query's best: by the index, or one and all."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.codecs import codec_of, pad
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.shelf import Shelf
from tachiomdb.engine.search.tuning import (
    TUNING,
    Shape,
    Stages,
    choose_stages,
    watching_for_skew,
    widened,
)
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.errors import DataError
from tachiomdb.kernels.compiled import (
    fill_query,
    find_centroids,
    gather,
    rescore,
    score_copies,
    shortlist,
)
from tachiomdb.kernels.layout import DONE, LANES, NARROW, SKEWED, UNVERIFIED, Dials, Rescoring
from tachiomdb.kernels.spaces import Scratch
from tachiomdb.storage import liveness
from tachiomdb.types import SearchSettings

_NO_ESTIMATES, _NO_ENTRY_POINTS = np.empty(0), np.empty(0, np.uint32)
_EXACT_BATCH = 4096  # documents between two chances to be interrupted
_SCREENED_TOKENS = 1000  # below this, decoding them all is faster than making the PQ tables
_SORTED_WHOLE = 256  # of more scores than this, only those that reach the top are sorted
_SCRATCH_BYTES = 2 << 30  # a query so long that it needs more is scored exactly

Scored = tuple[np.ndarray, np.ndarray]  # rows int64 [n], scores float64 [n]


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[first : first + _EXACT_BATCH] for first in range(0, len(rows), _EXACT_BATCH))


class Method(NamedTuple):
    effort: float
    exact: bool
    settings: SearchSettings


class Stopwatch:
    def __init__(self) -> None:
        self.laps: list[tuple[str, float, int]] = []  # a stage, its seconds, its candidates
        self._last = perf_counter()

    def lap(self, stage: str, candidates: int) -> None:
        began, self._last = self._last, perf_counter()
        self.laps.append((stage, self._last - began, candidates))


class Scorer:
    """One query on one snapshot. `close` hands its working memory on."""

    def __init__(self, snapshot: Snapshot, vectors: np.ndarray, watch: Stopwatch) -> None:
        """vectors is contiguous float32 [tokens, dim]."""
        self._snapshot, self._state, self._lap = snapshot, snapshot.searchable(), watch.lap
        if (dimension := self._state.head.dimension) not in (0, vectors.shape[1]):
            raise DataError(
                f"the query has dimension {vectors.shape[1]}, but the database has {dimension}"
            )
        self._vectors, blocks = pad(vectors), -(-len(vectors) // LANES)
        self._workspace = snapshot.caches.workspaces.take(blocks, self._vectors.shape[1])
        self.query = self._workspace.query
        fill_query(self._vectors, self.query)

    def close(self) -> None:
        self._snapshot.caches.workspaces.give_back(self._workspace)

    def best(self, allowed: np.ndarray, k: int, method: Method) -> list[tuple[int, float]]:
        """The top k rows of a bitmap uint8 [*] and their scores. Among ties, the oldest wins."""
        state, whole = self._state, allowed is self._state.live
        matching = state.head.documents if whole else liveness.count(allowed)
        unindexed = state.unindexed_rows if whole else liveness.among(state.unindexed_rows, allowed)
        parts, index_pays = self._exactly(state.unindexed, unindexed), self._index_pays(matching)
        for plan in state.plans.values():
            if method.exact:
                parts += self._exactly(plan.shelf, plan.rows_in(allowed))
            elif not index_pays:
                parts += self._scan(plan, allowed, k)
            else:
                fair_share = 0.0
                if not whole and not method.settings.k_docs_to_score:
                    indexed = sum(plan.documents for plan in state.plans.values())  # dead ones too
                    fair_share = matching / (indexed + len(state.unindexed_rows))
                parts += self._under(
                    plan, allowed, matching / state.head.documents, k, method, fair_share
                )
        if not parts:
            return []
        rows, scores = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        if len(rows) > max(k, _SORTED_WHOLE):
            contending = scores >= np.partition(scores, -k)[-k]
            rows, scores = rows[contending], scores[contending]
        top = np.lexsort((rows, -scores))[:k]
        return list(zip(rows[top].tolist(), scores[top].tolist(), strict=True))

    def _index_pays(self, matching: int) -> bool:
        head, plans = self._state.head, self._state.plans.values()
        if not plans or not matching:
            return False
        # A selective filter makes gather work harder for each document that it may return.
        least = limits.EXACT_TOKENS * min(head.documents / matching, 8)
        return matching * head.tokens >= least * head.documents and all(map(self._fits, plans))

    def _fits(self, plan: Plan) -> bool:
        blocks, width = self._workspace.shape
        return blocks * (2048 * width + 72 * plan.capacity.centroids) <= _SCRATCH_BYTES

    def _places(self, shelf: Shelf, rows: np.ndarray) -> np.ndarray:
        return shelf.places(self._snapshot.txn, rows, self._snapshot.apart_copies)

    def score(self, shelf: Shelf, rows: np.ndarray) -> Scored:
        """Score rows int64 [n] of a shelf from the whole of their copies."""
        space, scores = self._workspace.decoding(shelf.longest), np.empty(len(rows))
        score_copies(
            shelf.decoder, self._places(shelf, rows), self._vectors, self.query, space, scores
        )
        return rows, scores

    def _exactly(self, shelf: Shelf, rows: np.ndarray) -> list[Scored]:
        parts = [self.score(shelf, batch) for batch in _batches(rows)]
        if parts:
            self._lap("exact", len(rows))
        return parts

    def _scan(self, plan: Plan, allowed: np.ndarray, k: int) -> list[Scored]:
        """Score every allowed row that could be in the top k. Codes spare most of the decoding."""
        rows = plan.rows_in(allowed)
        needs_codes = codec_of(self._state.head).write is not None
        if (
            not needs_codes
            or len(rows) * plan.mean_length < _SCREENED_TOKENS
            or not self._fits(plan)
        ):
            return self._exactly(plan.shelf, rows)
        scratch, heap = self._workspace.scratch(plan.capacity), np.full(min(k, len(rows)), -np.inf)
        unwalked = plan.index.centroids._replace(entry_points=_NO_ENTRY_POINTS)
        unit, parts = find_centroids(unwalked, self.query, False, 1, 1, scratch.walk), []
        for batch in _batches(rows):
            task = Rescoring(unit, _NO_ESTIMATES, 0, 0.0, heap, np.empty(len(batch)))
            rescore(
                plan.index,
                self._places(plan.shelf, batch),
                self._vectors,
                self.query,
                task,
                scratch,
            )
            parts.append((batch, task.scores))
        self._lap("exact", len(rows))
        return parts

    def _under(
        self,
        plan: Plan,
        allowed: np.ndarray,
        share: float,
        k: int,
        method: Method,
        fair_share: float,
    ) -> list[Scored]:
        """Search one generation for the rows in the bitmap `allowed`, that share of all."""
        index, (tokens, width) = plan.index, self._vectors.shape
        shape = Shape(tokens, width, int(share * plan.documents), plan.mean_length)
        stages = choose_stages(k, method.effort, method.settings, shape)
        scratch = self._workspace.scratch(plan.capacity)
        too_many = stages.shortlist.fewest > limits.CANDIDATE_SHARE * shape.documents
        dials = None if too_many and not method.settings.k_docs_to_score else stages.shortlist
        dials = watching_for_skew(dials, fair_share) if dials and fair_share else dials
        while dials:
            status, count, unit = self._shortlist(plan, allowed, dials, scratch)
            if status == DONE:
                return [self._rescore(plan, scratch, count, k, stages, unit)]
            if status == SKEWED:
                harder = method._replace(effort=TUNING.skew_effort * method.effort)
                return self._under(plan, allowed, share, TUNING.skew_depth * dials.depth, harder, 0)
            dials = widened(dials, index.centroids.vectors.length) if status == NARROW else None
        return self._scan(plan, allowed, k)

    def _shortlist(
        self, plan: Plan, allowed: np.ndarray, dials: Dials, scratch: Scratch
    ) -> tuple[int, int, float]:
        """The status and count of `shortlist`, and the unit of its scores."""
        index, query, centroids = plan.index, self.query, plan.index.centroids
        scan = centroids.vectors.length * centroids.vectors.stride <= limits.SCAN_VALUES
        unit = find_centroids(centroids, query, scan, dials.beam, dials.probes, scratch.walk)
        self._lap("centroids", sum(scratch.walk.counts[:, 0].tolist()))
        self._lap("gather", gather(index, query, dials.probes, unit, scratch))
        while True:
            status, count = shortlist(index, query, allowed, dials, unit, scratch)
            if status != UNVERIFIED:
                self._lap("refine", count)
                return status, count, unit
            plan.shelf.verify_codes(self._snapshot.txn, scratch.gather.candidates[:count])

    def _rescore(
        self, plan: Plan, scratch: Scratch, count: int, k: int, stages: Stages, unit: float
    ) -> Scored:
        """The shortlist's best, a few at a time, since finding their copies may verify chunks."""
        offered, listed = 2 * stages.rescored, scratch.shortlist
        while True:
            rows = listed.rows[: min(offered, count)].copy()
            heap, scores = np.full(min(k, len(rows)), -np.inf), np.empty(len(rows))
            task = Rescoring(
                unit, listed.estimates, stages.rescored, stages.deviations, heap, scores
            )
            done = rescore(
                plan.index, self._places(plan.shelf, rows), self._vectors, self.query, task, scratch
            )
            if done < offered:
                self._lap("rescore", done)
                return rows[:done], scores[:done]
            offered *= 4
