"""What the frameworks' vector stores share: ordinary embeddings, and choosing varied hits."""

from typing import Any

import numpy as np

from tachiomdb import Connection, DataError, Hit
from tachiomdb.types import ArrayLike


def as_tokens(embedding: ArrayLike) -> ArrayLike:
    """An embedding [dim] as one token of length 1, whose MaxSim is its cosine. Others are kept."""
    if not len(embedding) or np.iterable(embedding[0]):
        return embedding
    return np.asarray(embedding)[None] / (np.linalg.norm(embedding) or 1)


def varied_hits(
    con: Connection, query: ArrayLike, k: int, candidates: int, relevance: float, **options: Any
) -> list[Hit]:
    """By maximal marginal relevance: each next hit is like the query, and unlike those before it.

    `relevance`, from 0 to 1, weighs the first against the second. A document is as like another as
    its tokens match that one's, on average.
    """
    if not 0 <= relevance <= 1:
        raise DataError(f"the weight of relevance must be from 0 to 1, not {relevance!r}")
    with con.snapshot():
        hits = con.search(query, max(k, candidates), **options).fetchall()
        vectors = {d.id: d.vectors for d in con.scan(ids=[hit.id for hit in hits], vectors=True)}
    chosen, left = hits[: min(k, 1)], hits[1:]
    likeness = np.full(len(left), -np.inf)  # to the most similar of the chosen
    while left and len(chosen) < k:
        last = vectors[chosen[-1].id].T
        likeness = np.maximum(likeness, [(vectors[h.id] @ last).max(axis=1).mean() for h in left])
        scores = np.array([hit.mean_score for hit in left])
        best = int(np.argmax(relevance * scores - (1 - relevance) * likeness))
        chosen.append(left.pop(best))
        likeness = np.delete(likeness, best)
    return chosen
