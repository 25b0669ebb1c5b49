"""Measuring a database's quality and latency on a set of queries."""

import time
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tachiomdb import Connection, DataError, Hit, SearchSettings
from tachiomdb.cli.qrels import Qrels
from tachiomdb.errors import needs_extra
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.types import Id, Progress

CUTOFF = 10
_RUN_TAG = "tachiomdb"
_EXACT_BATCH = 16

Run = dict[Id, list[Hit]]


class Searching(NamedTuple):
    """How the queries are searched."""

    k: int
    effort: float
    exact: bool
    settings: SearchSettings
    skips_own_id: bool  # as BEIR does, some of whose queries are documents too

    def hits(self, con: Connection, query_id: Id, query: np.ndarray) -> list[Hit]:
        options: dict[str, Any] = {
            "effort": self.effort,
            "exact": self.exact,
            "settings": self.settings,
        }
        return self.kept(query_id, con.search(query, self.k + self.skips_own_id, **options))

    def kept(self, query_id: Id, hits: Iterable[Hit]) -> list[Hit]:
        if not self.skips_own_id:
            return list(hits)
        return [hit for hit in hits if str(hit.id) != str(query_id)][: self.k]


def timed_run(
    con: Connection, queries: dict[Id, np.ndarray], searching: Searching, progress: Progress
) -> tuple[Run, np.ndarray]:
    """The hits, and milliseconds float64 [queries] one query at a time, after a warming pass."""
    progress("warming up", 0, len(queries))
    for query_id, query in queries.items():
        try:
            searching.hits(con, query_id, query)
        except DataError as error:
            raise DataError(f"query {query_id!r}: {error}") from error
    run, times = {}, []
    for query_id, query in queries.items():
        began = time.perf_counter()
        run[query_id] = searching.hits(con, query_id, query)
        times.append(time.perf_counter() - began)
        if len({str(hit.id) for hit in run[query_id]}) < len(run[query_id]):
            raise DataError(
                "the database has ids such as 1 and '1', which labels cannot tell apart"
            )
        progress("searching", len(run), len(queries))
    return run, 1e3 * np.array(times)


def exact_hits(
    con: Connection, queries: dict[Id, np.ndarray], searching: Searching, progress: Progress
) -> list[list[Hit]]:
    found: list[list[Hit]] = []
    vectors = list(queries.values())
    for first in range(0, len(queries), _EXACT_BATCH):
        found += con.search_many(vectors[first : first + _EXACT_BATCH], CUTOFF + 1, exact=True)
        progress("searching exactly", len(found), len(queries))
    return list(map(searching.kept, queries, found))


def recall(run: Run, exact: list[list[Hit]]) -> float:
    """The share of the exact top 10 that is returned. A tie with its last hit counts."""
    shares = [
        sum(hit.score >= best[-1].score for hit in hits[:CUTOFF]) / len(best) if best else 1
        for hits, best in zip(run.values(), (own[:CUTOFF] for own in exact), strict=True)
    ]
    return float(np.mean(shares))


def labels_for(con: Connection, queries: dict[Id, np.ndarray], qrels: Qrels) -> Qrels:
    """The labels of these queries. Labels that match nothing raise, rather than score zero."""
    labels = {str(query): qrels[str(query)] for query in queries if str(query) in qrels}
    if not labels:
        raise DataError("no query id of the labels is among the queries: check queries_ids.npy")
    if not any(stored_ids(con, name) for grades in labels.values() for name in grades):
        raise DataError("no document id of the labels is in the database: check doc_ids.npy")
    return labels


def evaluator() -> ModuleType:
    with needs_extra("eval", "measuring quality against labels"):
        import ir_measures
    return ir_measures


def quality(run: Run, labels: Qrels) -> dict[str, float]:
    ir_measures = evaluator()
    measures = {
        "nDCG@10": ir_measures.nDCG @ 10,
        "MRR@10": ir_measures.RR @ 10,
        "Success@5": ir_measures.Success @ 5,
    }
    # Ranks stand in for scores, because the evaluator would put tied scores in its own order.
    ranked = {
        str(query): {str(hit.id): -float(rank) for rank, hit in enumerate(hits)}
        for query, hits in run.items()
    }
    values = ir_measures.calc_aggregate(measures.values(), labels, ranked)
    return {name: values[measure] for name, measure in measures.items()}


def check_run_path(path: Path) -> None:
    if not path.parent.is_dir():
        raise DataError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.is_dir():
        raise DataError(f"cannot write {path}: it is a folder")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.readline(1 << 18).split()[5:] != [_RUN_TAG.encode()]:
                raise DataError(f"{path} exists and is not a run that tachiomdb wrote")


def write_run(path: Path, run: Run) -> None:
    lines = []
    for query, hits in run.items():
        for rank, hit in enumerate(hits, 1):
            for name in (str(query), str(hit.id)):
                if name.split() != [name] or not name.isprintable():
                    raise DataError(f"a TREC run cannot hold the id {name!r}")
            lines.append(f"{query} Q0 {hit.id} {rank} {hit.score:.9g} {_RUN_TAG}\n")
    path.write_text("".join(lines), "utf-8", newline="\n")
