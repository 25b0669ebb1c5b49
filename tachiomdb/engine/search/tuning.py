"""From `k`, `effort` and the paper's knobs to the dials of each stage."""

from functools import lru_cache
from math import ceil, sqrt
from typing import NamedTuple

from tachiomdb.kernels.layout import LANES, MAX_BEAM, WORD, Dials
from tachiomdb.types import SearchSettings

_UNLIMITED = 1 << 32


class Tuning(NamedTuple):
    """The numbers behind a search at `effort=1`. The benchmarks say where they were chosen."""

    # The stopping rules learn their errors from the scores that they see, and need this many.
    smallest_depth: int = 10
    # Errors are about normal, so this many standard deviations miss one document in 700.
    deviations: float = 3

    probes: int = 36  # per query token, within the paper's 20 to 40
    probes_by_depth: float = 0.25  # an exponent: more hits need few more probes
    probes_per_beam: int = 3  # query tokens share a walk, so each one's beam can be narrow
    widening: int = 4  # times the probes, when they have reached too few documents

    # A true hit's rank in gather's order grows with the collection and with k, but more slowly.
    candidates_by_documents: float = 0.75  # an exponent, as is the next
    candidates_by_depth: float = 0.7
    documents_per_candidate: int = 9  # after those exponents
    candidates_per_hit: int = 5  # at least, in a small collection
    # Gather says less about documents and queries shorter than these, which are cheaper to refine.
    short_document: int = 64
    short_query: int = 16
    # Go on this many times further than the top last changed: each change promises more.
    patience: float = 2
    patience_by_effort: float = 0.75  # an exponent
    patient_query: int = 4  # with fewer tokens, a top that has stopped changing may be mere luck

    # The share of a residual that points along a query token, which is larger in few dimensions.
    reach: float = 0.125
    reach_by_width: float = 0.8  # an exponent
    reach_by_query: float = 0.35  # an exponent: a short query makes a wrong skip count for more

    # If the top still changes after a twelfth to a quarter of the documents, score them all. The
    # lower share holds where that is cheap, and the higher one where it costs about the same.
    futile_shares: tuple[int, int] = (12, 4)
    cheap_tokens: int = 250_000  # a few milliseconds of exact scoring

    # Take as many of gather's best as should leave 64 after a filter. Chance leaves under 39 once
    # in 3,000 times, so fewer mean that the filter shuns the query's best. What it lets through is
    # then weak and nearly tied, and is searched for ten times the hits with three times the effort.
    skew_expected: int = 64
    skew_least: int = 39
    skew_depth: int = 10
    skew_effort: int = 3


TUNING = Tuning()


class Stages(NamedTuple):
    shortlist: Dials
    rescored: int  # at least this many are rescored
    deviations: float  # how far off a PQ score may be before rescoring stops


class Shape(NamedTuple):
    """The sizes of a query and of the index that it searches."""

    query_tokens: int
    width: int
    documents: int  # that may be returned
    document_tokens: int  # on average


def _spare_candidates(depth: int, shape: Shape) -> float:
    by_size = shape.documents**TUNING.candidates_by_documents / TUNING.documents_per_candidate
    by_size *= (depth / TUNING.smallest_depth) ** TUNING.candidates_by_depth
    by_documents = max(1, TUNING.short_document / shape.document_tokens)
    by_query = max(1, TUNING.short_query / shape.query_tokens)
    return max(TUNING.candidates_per_hit * depth, by_size) * sqrt(by_documents) * sqrt(by_query)


def _futile_after(shape: Shape) -> int:
    cheap, costly = (shape.documents // share for share in TUNING.futile_shares)
    return max(cheap, costly - TUNING.cheap_tokens // shape.document_tokens)


@lru_cache(maxsize=256)
def choose_stages(k: int, effort: float, settings: SearchSettings, shape: Shape) -> Stages:
    depth, root = max(k, TUNING.smallest_depth), sqrt(effort)
    deeper = depth / TUNING.smallest_depth
    # Under a long query, scores lie closer together and weaker matches decide the order.
    longer = max(1, shape.query_tokens / LANES)
    probes = ceil(TUNING.probes * root * deeper**TUNING.probes_by_depth * sqrt(longer))
    probes = min(settings.k_centroids or probes, MAX_BEAM)
    # Few tokens share fewer visits, and a wider walk then costs no more.
    shorter = LANES / min(shape.query_tokens, LANES)
    beam = settings.ef_search or ceil(probes / TUNING.probes_per_beam * sqrt(shorter))
    fixed = settings.k_docs_to_score
    fewest = max(fixed, k) if fixed else ceil(depth + _spare_candidates(depth, shape) * effort)
    fewest = min(fewest, _UNLIMITED)
    reach = max(
        TUNING.reach * shorter**TUNING.reach_by_query,
        2 * (WORD / shape.width) ** TUNING.reach_by_width,
    )
    patience = TUNING.patience * max(1, TUNING.patient_query / shape.query_tokens)
    shortlist = Dials(
        probes=probes,
        beam=min(beam, MAX_BEAM),
        depth=depth,
        fewest=fewest,
        most=fewest if fixed else _UNLIMITED,
        futile=_UNLIMITED if fixed else max(fewest, _futile_after(shape)),
        reached_only=not (fixed or settings.k_centroids),
        patience=1 + patience * effort**TUNING.patience_by_effort,
        spared=depth // TUNING.smallest_depth - 1,  # a long top's last few hits matter little
        alpha=-1.0 if settings.alpha is None else float(settings.alpha),
        warm_up=2 * depth,
        deviations=TUNING.deviations * sqrt(root),
        reach=reach * root,
    )
    return Stages(shortlist, depth + int(2 * root), TUNING.deviations * root)


def watching_for_skew(dials: Dials, fair_share: float) -> Dials:
    """Under a filter that lets that share of all documents through."""
    sample = int(TUNING.skew_expected / fair_share)
    return dials._replace(skew_sample=sample, skew_least=TUNING.skew_least)


def widened(dials: Dials, centroids: int) -> Dials | None:
    """Dials that reach more documents, or None if only scoring everything would."""
    if dials.probes >= min(centroids, MAX_BEAM):
        return None
    probes, beam = (min(TUNING.widening * dial, MAX_BEAM) for dial in (dials.probes, dials.beam))
    return dials._replace(probes=probes, beam=beam)
