"""From `k`, `effort` and the paper's knobs to the dials of each stage."""

from functools import lru_cache
from math import ceil, log, sqrt
from typing import NamedTuple

from tachiomdb.kernels.layout import LANES, MAX_BEAM, WORD, Dials
from tachiomdb.kernels.spaces import BATCH
from tachiomdb.types import SearchSettings

_UNLIMITED = 1 << 32


class Tuning(NamedTuple):
    """The numbers behind a search at `effort=1`. The benchmarks say where they were chosen."""

    # The stopping rules learn their errors from the scores that they see, and need this many.
    smallest_depth: int = 10
    widening: int = 4  # times the work, when a stage turns out to have done too little
    effort_by_query: float = 0.4  # an exponent: in a short query, residuals decide more
    short_query: int = 4  # a shorter one gets no more effort than this
    stand_in_effort: float = 1  # more without token ids, since rare words then lack centroids

    probes: int = 36  # per query token, within the paper's 20 to 40
    probes_by_depth: float = 0.25  # an exponent: more hits need few more probes
    usual_centroids: int = 80_000
    probes_by_centroids: float = 0.35  # an exponent: finer centroids cover less each
    probes_per_beam: float = 2  # query tokens share a walk, so each one's beam can be narrow
    sample_tokens: int = 400  # of the documents from which the floors are measured
    sample_documents: tuple[int, int] = (3, 16)  # at least, and at most
    # These four are as in `Dials`.
    plateau: float = 0.75
    siblings_per_probe: int = 200
    imputed: float = 0.15
    promising: float = 0.3

    lead_postings: int = 2000
    lead_share: float = 0.12
    strong_gain: int = 170
    band: float = 4  # times as many documents get their topics as are sifted
    first_band: int = 500

    candidates_per_hit: float = 2.4  # are sifted at least, so that their later half says something
    confidence: float = 3.8  # in standard deviations
    confidence_by_effort: float = 1.1  # times its logarithm
    usual_documents: int = 100_000
    confidence_by_documents: float = 0.12  # likewise, since more of them are left unseen
    confidence_by_depth: float = 0.3  # likewise, since one of many hits matters less
    # Sifting goes on for as long again as it took the top to settle, and longer with more effort.
    patience_by_effort: float = 0.75  # an exponent

    # The share of a residual that points along a query token, which is larger in few dimensions.
    reach: float = 0.125
    reach_by_width: float = 0.8  # an exponent
    reach_by_query: float = 0.35  # an exponent: a short query makes a wrong skip count for more

    # So many more than the hits are always refined and rescored, to learn the errors from.
    spare_refined: int = 6
    spare_rescored: int = 2
    refine_deviations: float = 4  # sifting's errors have long tails
    # If refining cannot stop before this share of the sifted, sifting has stopped too soon.
    doubtful_share: float = 0.8
    deepening: int = 2
    # Refining costs nearly as much as scoring all does. Unless it is this few tokens, it therefore
    # goes only a quarter as deep as sifting may.
    cheap_tokens: int = 100_000
    rescore_deviations: float = 3  # PQ's are about normal, so this misses one document in 700

    # Sifting gives up after this share of the documents, and they are all scored instead. In a
    # collection of more tokens than this, it ends after that many, and only those are scored.
    futile_share: float = 0.6
    most_tokens: int = 1 << 22
    # Scoring them all decodes only those that their codes leave in contention, by a wide margin.
    scan_least: int = 32
    scan_deviations: float = 4.5

    # Take as many of gather's best as should leave 64 after a filter. Chance leaves under 39 once
    # in 3,000 times, so fewer mean that the filter shuns the query's best. What it lets through is
    # then weak and nearly tied, and is searched for ten times the hits with three times the effort.
    skew_expected: int = 64
    skew_least: int = 39
    skew_depth: int = 10
    skew_effort: int = 3


TUNING = Tuning()


class Stages(NamedTuple):
    dials: Dials
    adapts: bool  # false if the caller has limited the candidates, by their number or by alpha
    may_scan: bool  # whether everything is scored if gather says too little
    rescored: int  # at least this many are rescored
    deviations: float  # how far off a PQ score may be before rescoring stops


class Shape(NamedTuple):
    """The sizes of a query and of the index that it searches."""

    query_tokens: int
    width: int
    documents: int  # that may be returned
    share: float  # that they are of all in the index, deleted ones too
    document_tokens: int  # on average
    centroids: int
    stand_ins: float  # the share of them that belong to no real token
    scan: bool  # whether it has so few centroids that all are scored


def _needed_effort(effort: float, shape: Shape) -> float:
    shorter = (LANES / max(shape.query_tokens, TUNING.short_query)) ** TUNING.effort_by_query
    return effort * max(shorter, 1 + TUNING.stand_in_effort * shape.stand_ins)


def _probes_and_beam(
    effort: float, deeper: float, settings: SearchSettings, shape: Shape
) -> tuple[int, int]:
    finer = max(shape.centroids / TUNING.usual_centroids, 1 / 4) ** TUNING.probes_by_centroids
    # Under a long query, scores lie closer together and weaker matches decide the order.
    longer = max(1, shape.query_tokens / LANES)
    probes = ceil(TUNING.probes * sqrt(effort * longer) * deeper**TUNING.probes_by_depth * finer)
    probes = min(settings.k_centroids or probes, MAX_BEAM)
    # Few tokens share fewer visits, and a wider walk then costs no more.
    shorter = LANES / min(shape.query_tokens, LANES)
    beam = min(
        settings.ef_search or ceil(probes / TUNING.probes_per_beam * sqrt(shorter)), MAX_BEAM
    )
    return probes if settings.k_centroids or settings.ef_search else max(probes, beam), beam


def _confidence(effort: float, deeper: float, shape: Shape) -> float:
    larger = max(shape.documents / TUNING.usual_documents, 1 / 100)
    more = TUNING.confidence_by_effort * log(effort) + TUNING.confidence_by_documents * log(larger)
    return TUNING.confidence + more - TUNING.confidence_by_depth * log(deeper)


def _reach(shape: Shape) -> float:
    by_query = TUNING.reach * max(1, LANES / shape.query_tokens) ** TUNING.reach_by_query
    return max(by_query, 2 * (WORD / shape.width) ** TUNING.reach_by_width)


@lru_cache(maxsize=256)
def choose_stages(k: int, effort: float, settings: SearchSettings, shape: Shape) -> Stages:
    affordable = int(TUNING.most_tokens * max(1, effort)) // shape.document_tokens
    depth, effort = max(k, TUNING.smallest_depth), _needed_effort(effort, shape)
    deeper, root = depth / TUNING.smallest_depth, sqrt(effort)
    probes, beam = _probes_and_beam(effort, deeper, settings, shape)
    fixed = min(max(settings.k_docs_to_score, k), _UNLIMITED) if settings.k_docs_to_score else 0
    fewest = fixed or min(ceil(depth * TUNING.candidates_per_hit * max(1, effort)), _UNLIMITED)
    wider = root * sqrt(deeper) / shape.share  # how many more documents gather has to offer
    # With very few tokens, a top that has stopped changing may be mere luck.
    patience = max(1, TUNING.short_query / shape.query_tokens)
    few, many = TUNING.sample_documents
    dials = Dials(
        scan=shape.scan,
        probes=probes,
        beam=beam,
        sample=min(max(TUNING.sample_tokens // shape.document_tokens, few), many),
        plateau=1.0 if settings.k_centroids else TUNING.plateau,
        crowd=min(probes, TUNING.probes),
        siblings=TUNING.siblings_per_probe * probes,
        imputed=TUNING.imputed,
        promising=TUNING.promising,
        lead_postings=min(ceil(TUNING.lead_postings * wider), _UNLIMITED),
        lead_share=1.0 if fixed else TUNING.lead_share * wider,
        strong_gain=TUNING.strong_gain,
        first_band=min(ceil(TUNING.first_band * wider * root), _UNLIMITED),
        band=float(TUNING.band),
        depth=depth,
        fewest=fewest,
        most=fixed or _UNLIMITED,
        futile=max(fewest, min(int(TUNING.futile_share * shape.documents), affordable)),
        confidence=_confidence(effort, deeper, shape),
        patience=1 + patience * effort**TUNING.patience_by_effort,
        spared=depth // TUNING.smallest_depth - 1,  # a long top's last few hits matter little
        alpha=-1.0 if settings.alpha is None else float(settings.alpha),
        warm_up=fixed or depth + int(TUNING.spare_refined * root),
        deviations=TUNING.refine_deviations * root,
        reach=_reach(shape) * root,
    )
    adapts = not fixed and settings.alpha is None
    may_scan = adapts and not settings.k_centroids and shape.documents <= affordable
    return Stages(
        dials,
        adapts,
        may_scan,
        depth + int(TUNING.spare_rescored * root),
        TUNING.rescore_deviations * root,
    )


def watching_for_skew(dials: Dials, fair_share: float) -> Dials:
    """Under a filter that lets that share of all documents through."""
    sample = int(TUNING.skew_expected / fair_share)
    return dials._replace(skew_sample=sample, skew_least=TUNING.skew_least)


def under_skew(dials: Dials, effort: float) -> tuple[int, float]:
    """The `k` and `effort` for a filter that shuns the query's best."""
    return TUNING.skew_depth * dials.depth, TUNING.skew_effort * effort


def widened(dials: Dials, centroids: int) -> Dials | None:
    """Dials that reach more documents, or None if only scoring everything would."""
    if dials.probes >= min(centroids, MAX_BEAM) and dials.lead_share >= 1:
        return None
    probes, beam = (min(TUNING.widening * dial, MAX_BEAM) for dial in (dials.probes, dials.beam))
    return dials._replace(probes=probes, beam=beam, lead_share=1.0)


def is_doubtful(dials: Dials, sifted: int, refined: int) -> bool:
    return refined >= max(TUNING.doubtful_share * sifted, dials.warm_up + BATCH)


def deepened(dials: Dials, shortlisted: int, document_tokens: int) -> Dials | None:
    """Dials for a longer shortlist, when all of one is in contention. None if that is futile."""
    deepest = max(dials.futile // 4, min(dials.futile, TUNING.cheap_tokens // document_tokens))
    if (fewest := TUNING.deepening * shortlisted) > deepest:
        return None
    return dials._replace(fewest=max(fewest, dials.fewest), warm_up=shortlisted)


def sparing_nothing(dials: Dials, sifted: int) -> Dials:
    """Dials that refine every token of every candidate."""
    return dials._replace(warm_up=sifted, reach=float(_UNLIMITED))
