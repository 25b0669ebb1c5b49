"""Filtered searches against NumPy over the matches, and their time against an unfiltered one.

Every query has another filter. An "equality" or "range" is unrelated to the query; an "excluding"
filter is such a range less the query's 1,000 best documents. Recall is given against the
original vectors, and against the stored ones, since rounding decides among nearly tied documents.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from measuring import K, Workload, exact_scores, folder_argument, load_into, one_core

import tachiomdb

SHARES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.99)
_EXCLUDED = 1000

Case = tuple[dict[str, Any] | None, np.ndarray]  # a filter, and which documents it matches


def buckets(ranks: np.ndarray, share: float) -> np.ndarray:
    """Values that are each held by that share of the documents, but for a remainder."""
    return ranks // max(1, round(share * len(ranks)))


def cases(ranks: np.ndarray, scores: np.ndarray) -> Iterator[tuple[str, list[Case]]]:
    rng, count = np.random.default_rng(0), len(ranks)
    best = np.argsort(-scores)[:, :_EXCLUDED]
    for number, share in enumerate(SHARES):
        values, size = buckets(ranks, share), max(1, round(share * count))
        picks = rng.integers(0, count // size, len(scores))
        yield f"equality {share:.2%}", [({f"f{number}": v}, values == v) for v in picks]
        ranged, excluding = [], []
        for low, own in zip(rng.integers(0, count - size + 1, len(scores)), best, strict=True):
            condition, inside = (
                {"$gte": low, "$lt": low + size},
                (low <= ranks) & (ranks < low + size),
            )
            ranged.append(({"rank": condition}, inside))
            without = inside & ~np.isin(np.arange(count), own)
            excluding.append(({"rank": condition | {"$nin": ranks[own]}}, without))
        yield f"range {share:.2%}", list(ranged)
        yield f"excluding {share:.2%}", list(excluding)


def timed(
    con: tachiomdb.Connection, queries: list[np.ndarray], wheres: list[Any]
) -> tuple[float, list[Any]]:
    began = time.perf_counter()
    found = [con.search(q, K, where=w).fetchall() for q, w in zip(queries, wheres, strict=True)]
    return 1e3 * (time.perf_counter() - began) / len(queries), found


def best_stored(con: tachiomdb.Connection, query: np.ndarray, ids: np.ndarray) -> np.ndarray:
    documents = list(filter(None, map(con.get, ids)))
    return ids[np.argsort(-exact_scores(documents, [query])[0])[:K]]


def measure(
    con: tachiomdb.Connection, queries: list[np.ndarray], ranks: np.ndarray, scores: np.ndarray
) -> None:
    for name, own in cases(ranks, scores):
        times, recalls, of_stored = [], [], []
        for _ in range(3):
            milliseconds, found = timed(con, queries, [where for where, _ in own])
            times.append((milliseconds, timed(con, queries, [None] * len(queries))[0]))
        for query, hits, (_, matches), row in zip(queries, found, own, scores, strict=True):
            true = np.flatnonzero(matches)[np.argsort(-row[matches])[: 20 * K]]
            ids = [hit.id for hit in hits]
            assert len(ids) == len(true[:K]) and matches[ids].all()
            recalls += np.isin(true[:K], ids).tolist()
            of_stored += np.isin(best_stored(con, query, true), ids).tolist()
        filtered, plain = np.median(times, axis=0)
        click.echo(
            f"{name:<18}recall {np.mean(recalls):.4f} ({np.mean(of_stored):.4f} of the stored), "
            f"{filtered:6.2f} ms, {filtered / plain:.2f} times unfiltered"
        )


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    workload = Workload(folder)
    queries = workload.queries[1 :: max(1, len(workload.queries) // 100)]
    ranks = np.random.default_rng(1).permutation(len(workload.documents))
    fields = {"rank": ranks} | {f"f{n}": buckets(ranks, share) for n, share in enumerate(SHARES)}
    documents = (
        d._replace(metadata={name: values[int(d.id)] for name, values in fields.items()})
        for d in workload.documents
    )
    with tempfile.TemporaryDirectory() as scratch:
        load_into(path := Path(scratch, "filtering.tdb"), documents)
        scores = exact_scores(workload.documents, queries)
        with tachiomdb.connect(path) as con, one_core():
            measure(con, queries, ranks, scores)


if __name__ == "__main__":
    main()
