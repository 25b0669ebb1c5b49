"""From `k`, `effort` and the paper's knobs to the dials of each stage."""

from functools import lru_cache
from math import ceil, sqrt
from typing import NamedTuple

from tachiomdb.kernels.layout import LANES, MAX_BEAM, WORD, Dials
from tachiomdb.types import SearchSettings

_SMALLEST_DEPTH = 10  # the stopping rules need this many scores to learn their errors from
_CHEAP_TOKENS = 250_000  # a few milliseconds of exact scoring
_UNLIMITED = 1 << 32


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


@lru_cache(maxsize=256)
def choose_stages(k: int, effort: float, settings: SearchSettings, shape: Shape) -> Stages:
    """Margins are in units that the data sets."""
    tokens, width, documents, document_tokens = shape
    depth, root = max(k, _SMALLEST_DEPTH), sqrt(effort)
    deeper = depth / _SMALLEST_DEPTH
    # Under a long query, scores lie closer together and weaker matches decide the order.
    longer = max(1, tokens / LANES)
    probes = min(settings.k_centroids or ceil(36 * root * deeper**0.25 * sqrt(longer)), MAX_BEAM)
    # Few tokens share fewer visits, and a wider walk then costs no more.
    shorter = LANES / min(tokens, LANES)
    beam = settings.ef_search or ceil(probes / 3 * sqrt(shorter))
    # The rank in gather's order of a true hit grows with the collection, though more slowly.
    spare = max(5 * depth, documents**0.75 / 9 * deeper**0.7)
    # Gather says less about short documents and short queries, which are also cheaper to refine.
    spare *= max(1, 64 / document_tokens) ** 0.5 * max(1, 16 / tokens) ** 0.5
    fixed = settings.k_docs_to_score
    fewest = min(max(fixed, k) if fixed else ceil(depth + spare * effort), _UNLIMITED)
    # Give up on gather early where scoring everything is cheap, and else once it costs no more.
    futile = max(fewest, documents // 12, documents // 4 - _CHEAP_TOKENS // document_tokens)
    shortlist = Dials(
        depth=depth,
        probes=probes,
        beam=min(beam, MAX_BEAM),
        fewest=fewest,
        most=fewest if fixed else _UNLIMITED,
        futile=_UNLIMITED if fixed else futile,
        reached_only=not (fixed or settings.k_centroids),
        patience=1 + 2 * effort**0.75,
        alpha=-1.0 if settings.alpha is None else float(settings.alpha),
        deviations=3 * sqrt(root),
        # In few dimensions a residual can point wholly along a query token; in many it cannot.
        # A short query gives a token few lanes to qualify in, and a wrong skip more weight.
        reach=max(0.125 * shorter**0.35, 2 * (WORD / width) ** 0.8) * root,
    )
    return Stages(shortlist, depth + int(2 * root), 3 * root)


def widened(dials: Dials, centroids: int) -> Dials | None:
    """Dials that reach more documents, or None if only scoring everything would."""
    if dials.probes >= min(centroids, MAX_BEAM):
        return None
    return dials._replace(
        probes=min(4 * dials.probes, MAX_BEAM), beam=min(4 * dials.beam, MAX_BEAM)
    )
