"""Finding a query's best rows: by the index, or by scoring one and all."""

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
    return parts + scorer.scan(plan, allowed, k)


def best_rows(
    scorer: Scorer, allowed: np.ndarray, k: int, method: Method
) -> list[tuple[int, float]]:
    """The top k rows of a bitmap uint8 [*] and their scores. Among ties, the oldest wins."""
    state, whole = scorer.state, allowed is scorer.state.live
    if not (matching := state.head.documents if whole else liveness.count(allowed)):
        return []
    unindexed = state.unindexed_rows if whole else liveness.among(state.unindexed_rows, allowed)
    parts = scorer.exactly(state.unindexed, unindexed)
    for plan in state.plans.values():
        parts += _under(scorer, plan, allowed, matching, k, method)
    rows, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if len(rows) > max(k, _SORTED_WHOLE):
        contending = scores >= np.partition(scores, -k)[-k]
        rows, scores = rows[contending], scores[contending]
    top = np.lexsort((rows, -scores))[:k]
    return list(zip(rows[top].tolist(), scores[top].tolist(), strict=True))
