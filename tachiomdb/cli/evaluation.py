"""Measuring a database's quality and latency on a set of queries."""

import time
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tachiomdb import Connection, DataError, Hit
from tachiomdb.cli.qrels import Qrels
from tachiomdb.errors import needs_extra
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.types import ArrayLike, Id, Mode, Progress

CUTOFF = 10
_RUN_TAG = "tachiomdb"
_EXACT_BATCH = 16

Run = dict[Id, list[Hit]]


class Question(NamedTuple):
    """A query, with what its mode needs of it."""

    vectors: ArrayLike  # or its text, in hybrid mode, if the model can read none of that
    keywords: str | None


class Searching(NamedTuple):
    """How the queries are searched."""

    k: int
    ranking: dict[str, Any]  # the options of `search` that decide which hits are right
    method: dict[str, Any]  # and those that decide how hard it looks for them
    skips_own_id: bool  # as BEIR does, some of whose queries are documents too

    def hits(self, con: Connection, query_id: Id, query: Question) -> list[Hit]:
        k, options = self.k + self.skips_own_id, self.ranking | self.method
        return self.kept(query_id, con.search(query.vectors, k, keywords=query.keywords, **options))

    def kept(self, query_id: Id, hits: Iterable[Hit]) -> list[Hit]:
        if not self.skips_own_id:
            return list(hits)
        return [hit for hit in hits if str(hit.id) != str(query_id)][: self.k]


def questions(
    con: Connection, queries: dict[Id, Any], texts: dict[Id, str], mode: Mode
) -> dict[Id, Question]:
    """From queries as text or vectors. Text is encoded now, so that it is not timed."""
    by_name = {str(name): text for name, text in texts.items()}
    made = {}
    for name, query in queries.items():
        if mode != "semantic" and str(name) not in by_name:
            raise DataError(f"{mode} search needs text, and queries.jsonl has no query {name!r}")
        if isinstance(query, str) and mode != "keyword":
            try:
                query = con.encode_query(query)
            except DataError:
                if mode == "semantic":  # a hybrid search does without what the model cannot read
                    raise
        made[name] = Question(query, by_name.get(str(name)) if mode != "semantic" else None)
    return made


def timed_run(
    con: Connection, queries: dict[Id, Question], searching: Searching, progress: Progress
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
    con: Connection, queries: dict[Id, Question], searching: Searching, progress: Progress
) -> list[list[Hit]]:
    found: list[list[Hit]] = []
    asked = list(queries.values())
    for first in range(0, len(queries), _EXACT_BATCH):
        vectors, keywords = zip(*asked[first : first + _EXACT_BATCH], strict=True)
        found += con.search_many(
            vectors, CUTOFF + 1, keywords=keywords, exact=True, **searching.ranking
        )
        progress("searching exactly", len(found), len(queries))
    return list(map(searching.kept, queries, found))


def recall(run: Run, exact: list[list[Hit]]) -> float:
    """The share of the exact top 10 that is returned. A tie with its last hit counts."""
    shares = []
    for hits, best in zip(run.values(), (own[:CUTOFF] for own in exact), strict=True):
        right = {hit.id for hit in best}
        found = sum(hit.id in right or hit.score == best[-1].score for hit in hits[:CUTOFF])
        shares.append(found / len(best) if best else 1)
    return float(np.mean(shares))


def labels_for(con: Connection, queries: Iterable[Id], qrels: Qrels) -> Qrels:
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
