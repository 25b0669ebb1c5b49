"""Finding a query's best rows: by the index, or by scoring one and all."""

from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.search.cascade import Among, Cascade, Method
from tachiomdb.engine.search.scoring import Scored, Scorer
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Head

_SORTED_WHOLE = 256  # of more scores than this, only those that reach the top are sorted


def _index_pays(head: Head, matching: int) -> bool:
    # A selective filter makes gather work harder for each document that it may return.
    least = limits.EXACT_TOKENS * min(head.documents / matching, 8)
    return matching * head.tokens >= least * head.documents


def _under(
    scorer: Scorer, plan: Plan, allowed: np.ndarray, matching: int, k: int, method: Method
) -> list[Scored]:
    """Search one generation. The bitmap `allowed` has `matching` rows in the whole collection."""
    state = scorer.state
    if method.exact:
        return scorer.exactly(plan.shelf, plan.rows_in(allowed))
    fair_share, parts = 0.0, []
    if allowed is not state.live:
        indexed = sum(plan.documents for plan in state.plans.values())  # dead ones too
        fair_share = matching / (indexed + len(state.unindexed_rows))
    if len(plan.outsized_rows) and len(outsized := liveness.among(plan.outsized_rows, allowed)):
        parts = scorer.exactly(plan.shelf, outsized)
        allowed = allowed & ~liveness.bitmap_of(outsized, allowed)
    if _index_pays(state.head, matching) and scorer.fits(plan):
        among = Among(allowed, plan.documents * matching // state.head.documents, fair_share)
        if scored := Cascade(scorer, plan, among, k, method).search():
            return [*parts, scored]
    return parts + scorer.scan(plan, plan.rows_in(allowed), k)


def contenders(scorer: Scorer, allowed: np.ndarray, k: int, method: Method) -> Scored:
    """Rows of a bitmap uint8 [*] that include its top k. Others may score minus infinity."""
    state, whole = scorer.state, allowed is scorer.state.live
    if not (matching := state.head.documents if whole else liveness.count(allowed)):
        return np.empty(0, np.int64), np.empty(0)
    unindexed = state.unindexed_rows if whole else liveness.among(state.unindexed_rows, allowed)
    parts = scorer.exactly(state.unindexed, unindexed)
    for plan in state.plans.values():
        parts += _under(scorer, plan, allowed, matching, k, method)
    if len(parts) == 1:
        return parts[0]
    rows, scores = map(np.concatenate, zip(*parts, strict=True))
    return rows, scores


def score_given(scorer: Scorer, rows: np.ndarray) -> list[Scored]:
    """Sorted live rows int64 [n], wherever they lie."""
    parts = []
    for plan in scorer.state.plans.values():
        own, rows = rows[held := plan.holds(rows)], rows[~held]
        if len(plan.outsized_rows):
            parts += scorer.exactly(plan.shelf, np.intersect1d(own, plan.outsized_rows))
            own = np.setdiff1d(own, plan.outsized_rows)
        parts += scorer.screen(plan, own)
    return parts + scorer.exactly(scorer.state.unindexed, rows)


def top_of(rows: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """Where the best k of rows int64 [n] with scores float64 [n] are. Of ties, the oldest wins."""
    if len(rows) <= max(k, _SORTED_WHOLE):
        return np.lexsort((rows, -scores))[:k]
    contending = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return contending[np.lexsort((rows[contending], -scores[contending]))[:k]]


class SemanticRanker(NamedTuple):
    scorer: Scorer
    method: Method

    def best(self, allowed: np.ndarray, k: int) -> list[tuple[int, float]]:
        rows, scores = contenders(self.scorer, allowed, k, self.method)
        top = top_of(rows, scores, k)
        return list(zip(rows[top].tolist(), scores[top].tolist(), strict=True))

    def mean_score(self, row: int, score: float) -> float:
        return score / len(self.scorer.vectors)

    def close(self) -> None:
        self.scorer.close()
