"""Searching one generation through its index: each stage passes fewer documents to the next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.search import tuning
from tachiomdb.engine.search.scoring import Scored, Scorer
from tachiomdb.kernels.compiled import choose_probes, gather, refine, rescore, sift
from tachiomdb.kernels.layout import DONE, NARROW, SKEWED, Rescoring
from tachiomdb.types import SearchSettings


class Method(NamedTuple):
    effort: float
    exact: bool
    settings: SearchSettings


class Among(NamedTuple):
    """The rows that may be returned."""

    allowed: np.ndarray  # uint8 [rows / 8], a bitmap
    documents: int  # about how many of them the generation has
    fair_share: float  # that a filter lets through of all rows; zero if there is none to watch


class Cascade:
    """The kernels stop each stage. This decides what to do when one has had too little to go on."""

    def __init__(self, scorer: Scorer, plan: Plan, among: Among, k: int, method: Method) -> None:
        self._scorer, self._plan, self._among = scorer, plan, among
        self._k, self._method = k, method
        share, centroids = max(among.documents, 1) / plan.documents, plan.index.centroids.vectors
        scan = centroids.length * centroids.stride <= limits.SCAN_VALUES
        tokens, width = scorer.vectors.shape
        sizes = among.documents, share, plan.mean_length, centroids.length
        shape = tuning.Shape(tokens, width, *sizes, plan.stand_ins, scan)
        self._stages = tuning.choose_stages(k, method.effort, method.settings, shape)
        self._dials = self._stages.dials
        self._scratch = scorer.workspace.scratch(plan.capacity)
        self._run = partial(plan.pager.run, scorer.txn, self._scratch.missing)

    def search(self) -> Scored | None:
        """Scored rows that should include the top k, or None if it is better to score them all."""
        among, stages = self._among, self._stages
        if stages.adapts:
            if self._dials.fewest > limits.CANDIDATE_SHARE * among.documents:
                return None
            if among.fair_share:
                self._dials = tuning.watching_for_skew(self._dials, among.fair_share)
        self._gather()
        status, sifted = self._sift()
        while status != SKEWED:
            if status == NARROW and self._widen(sifted):
                status, sifted = self._sift()
                continue
            if sifted < self._k:
                return None
            if not stages.adapts or (status == NARROW and self._method.settings.k_centroids):
                return self._rescore(self._refine(sifted)[1])
            if status != DONE:
                return self._give_up(sifted)
            refined, listed = self._refine(sifted)
            if not tuning.is_doubtful(self._dials, sifted, refined):
                scored = self._rescore(listed)
                if len(scored[0]) < listed:
                    return scored
                listed *= 2  # rescoring starts over, so it should not have to do so often
            # A stage could rule out none of its documents, so the one before it stopped too soon.
            if (deeper := tuning.deepened(self._dials, listed, self._plan.mean_length)) is None:
                return self._give_up(sifted)
            self._dials = deeper
            if deeper.fewest > sifted:
                status, sifted = self._sift()
        return self._search_weak_matches()

    def _give_up(self, sifted: int) -> Scored | None:
        """Gather has said too little. Where scoring all takes too long, score all that it gave."""
        if self._stages.may_scan:
            return None
        self._dials = tuning.sparing_nothing(self._dials, sifted)
        return self._rescore(self._refine(sifted)[1])

    def _gather(self) -> None:
        index, scorer, dials, scratch = self._plan.index, self._scorer, self._dials, self._scratch
        scorer.tables = None
        self._unit, met = self._run(choose_probes, index, scorer.query, dials, scratch)
        scorer.lap("centroids", met)
        self._reached = self._run(gather, index, dials, scratch)
        scorer.lap("gather", self._reached)

    def _widen(self, sifted: int) -> bool:
        """Gather again with more probes, unless the caller has fixed them and they give k hits."""
        if sifted >= self._k and self._method.settings.k_centroids:
            return False
        if wider := tuning.widened(self._dials, self._plan.index.centroids.vectors.length):
            self._dials = wider
            self._gather()
        return wider is not None

    def _search_weak_matches(self) -> Scored | None:
        k, effort = tuning.under_skew(self._dials, self._method.effort)
        among, method = self._among._replace(fair_share=0), self._method._replace(effort=effort)
        return Cascade(self._scorer, self._plan, among, k, method).search()

    def _sift(self) -> tuple[int, int]:
        given = self._plan.index, self._scorer.query, self._among.allowed, self._reached
        status, sifted = self._run(sift, *given, self._dials, self._unit, self._scratch)
        self._scorer.lap("refine", sifted)
        return status, sifted

    def _refine(self, sifted: int) -> tuple[int, int]:
        index, query = self._plan.index, self._scorer.query
        counts = self._run(refine, index, query, sifted, self._dials, self._unit, self._scratch)
        self._scorer.lap("refine", 0)
        return counts

    def _rescore(self, listed: int) -> Scored:
        """The shortlist's best, a few at a time, since finding their copies may verify chunks."""
        scorer, plan, stages = self._scorer, self._plan, self._stages
        shortlist = self._scratch.shortlist
        heap, scores = np.full(min(self._k, listed), -np.inf), np.empty(listed)
        rule = self._unit, shortlist.estimates, stages.rescored, stages.deviations
        done, offered = 0, 2 * stages.rescored
        while True:
            places = scorer.places(plan.shelf, shortlist.rows[: min(offered, listed)])
            task = Rescoring(*rule, heap, scores, done)
            done = rescore(plan.index, places, scorer.vectors, scorer.query, task, self._scratch)
            if done < offered or done == listed:
                scorer.lap("rescore", done)
                scorer.tables = plan, self._unit
                return shortlist.rows[:done].copy(), scores[:done]
            offered *= 2
