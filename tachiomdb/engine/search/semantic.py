"""Finding and scoring the rows that may be a query's best: by the index, or one and all."""

from time import perf_counter
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.vectors import pad
from tachiomdb.engine.reading import copies_of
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
from tachiomdb.kernels.compiled import fill_query, find_centroids, gather, rescore, shortlist
from tachiomdb.kernels.layout import DONE, LANES, NARROW, SKEWED, UNVERIFIED, Dials
from tachiomdb.kernels.spaces import Scratch
from tachiomdb.storage import liveness
from tachiomdb.storage.copies import rows_address
from tachiomdb.types import SearchSettings

_NO_ESTIMATES = np.empty(0)
_EXACT_BATCH = 4096  # documents between two chances to be interrupted
_DECODED_BATCH = 128  # and those held in memory at once, where they are decoded from their codes
_SCRATCH_BYTES = 2 << 30  # a query so long that it needs more is scored exactly

Scored = tuple[np.ndarray, np.ndarray]  # rows int64 [n], scores float64 [n]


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
        if method.exact or not self._index_pays(matching):
            parts = self._exactly(liveness.rows_in(allowed, 0, state.head.next_row))
        else:
            parts = self._exactly(state.tail if whole else liveness.among(state.tail, allowed))
            share, fair_share = matching / state.head.documents, 0.0
            if not whole and not method.settings.k_docs_to_score:
                indexed = sum(plan.index.documents for plan in state.plans.values())
                fair_share = matching / (indexed + len(state.tail))  # of live and dead rows
            for plan in state.plans.values():
                parts += self._under(plan, allowed, share, k, method, fair_share)
        if not parts:
            return []
        rows, scores = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        top = np.lexsort((rows, -scores))[:k]
        return list(zip(rows[top].tolist(), scores[top].tolist(), strict=True))

    def _index_pays(self, matching: int) -> bool:
        head, plans = self._state.head, self._state.plans.values()
        if not plans or not matching:
            return False
        blocks, width = self._workspace.shape
        per_block = 2048 * width + 72 * max(plan.capacity.centroids for plan in plans)
        # A selective filter makes gather work harder for each document that it may return.
        least = limits.EXACT_TOKENS * min(head.documents / matching, 8)
        enough = matching * head.tokens >= least * head.documents
        return enough and blocks * per_block <= _SCRATCH_BYTES

    def _exactly(self, rows: np.ndarray) -> list[Scored]:
        if not len(rows):
            return []
        size = _DECODED_BATCH if self._state.head.frozen else _EXACT_BATCH
        parts = [self.score(rows[first : first + size]) for first in range(0, len(rows), size)]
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
        shape = Shape(tokens, width, int(share * index.documents), plan.mean_length)
        stages = choose_stages(k, method.effort, method.settings, shape)
        scratch = self._workspace.scratch(plan.capacity)
        too_many = stages.shortlist.fewest > limits.CANDIDATE_SHARE * shape.documents
        dials = None if too_many and not method.settings.k_docs_to_score else stages.shortlist
        dials = watching_for_skew(dials, fair_share) if dials and fair_share else dials
        while dials:
            status, count = self._shortlist(plan, allowed, dials, scratch)
            if status == DONE:
                return [self._rescore(scratch, count, k, stages)]
            if status == SKEWED:
                harder = method._replace(effort=TUNING.skew_effort * method.effort)
                return self._under(plan, allowed, share, TUNING.skew_depth * dials.depth, harder, 0)
            dials = widened(dials, index.centroids.vectors.length) if status == NARROW else None
        return self._exactly(liveness.among(plan.rows(), allowed))

    def _shortlist(
        self, plan: Plan, allowed: np.ndarray, dials: Dials, scratch: Scratch
    ) -> tuple[int, int]:
        index, query, centroids = plan.index, self.query, plan.index.centroids
        scan = centroids.vectors.length * centroids.vectors.stride <= limits.SCAN_VALUES
        unit = find_centroids(centroids, query, scan, dials.beam, dials.probes, scratch.walk)
        self._lap("centroids", sum(scratch.walk.counts[:, 0].tolist()))
        self._lap("gather", gather(index, query, dials.probes, unit, scratch))
        while True:
            status, count = shortlist(index, query, allowed, dials, unit, scratch)
            if status != UNVERIFIED:
                self._lap("refine", count)
                return status, count
            plan.resolve(self._snapshot.txn, scratch.gather.candidates[:count])

    def _rescore(self, scratch: Scratch, count: int, k: int, stages: Stages) -> Scored:
        offered = 2 * stages.rescored
        while True:
            rows = scratch.shortlist.rows[: min(offered, count)].copy()
            scored = self.score(
                rows, scratch.shortlist.estimates, k, stages.deviations, stages.rescored
            )
            if len(scored[0]) < offered:
                self._lap("rescore", len(scored[0]))
                return scored
            offered *= 4

    def score(
        self,
        rows: np.ndarray,
        estimates: np.ndarray = _NO_ESTIMATES,
        k: int = 0,
        deviations: float = 0.0,
        least: int = 0,
    ) -> Scored:
        """Score rows int64 [n] or, given estimates float64 [>= n], enough of them for a top k."""
        state, snapshot = self._state, self._snapshot
        if state.head.frozen:
            held = [copy.encode() for copy in copies_of(snapshot, rows)]
            addresses = np.array([rows_address(value) for value in held], np.int64)
        else:
            addresses = state.copies.resolve(snapshot.txn, rows, snapshot.committed_rows)
        half = state.head.stored_as == "float16"
        scores, heap = np.empty(len(rows)), np.empty(min(k, len(rows)))
        count = rescore(
            addresses, half, self._vectors, self.query, estimates, deviations, least, heap, scores
        )
        return rows[:count], scores[:count]
