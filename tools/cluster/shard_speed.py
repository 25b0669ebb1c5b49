"""Shards against one file and against bare Ray: recall, the cost of a search, and scaling."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import click
import numpy as np
import psutil
from local_cluster import Cluster

sys.path.append(str(Path(__file__).parents[1] / "bench"))

import ray
from keyword_search import milliseconds_each, read_texts
from measuring import K, Workload, compile_kernels, folder_argument

import tachiomdb
from tachiomdb.cli.folder import read_queries, read_text_queries
from tachiomdb.integrations.ray import connect_shards
from tachiomdb.types import MODES


@ray.remote(num_cpus=0)
class Echo:
    def answer(self, query: np.ndarray) -> None:
        pass


@contextmanager
def on_cores(cores: int) -> Iterator[None]:
    """This process and all of the cluster's."""

    def pin(allowed: Sequence[int]) -> None:
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.Error, OSError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, allowed)

    pin((everything := sorted(os.sched_getaffinity(0)))[:cores])
    try:
        yield
    finally:
        pin(everything)


class Trial:
    def __init__(self, folder: Path, beir: Path, scratch: Path, rounds: int) -> None:
        self._scratch, self._rounds, self._work = scratch, rounds, (work := Workload(folder))
        texts, typed = read_texts(beir), read_text_queries(beir)
        named = zip(work.documents, work.collection.ids, strict=True)
        self.documents = [document._replace(text=texts[str(name)]) for document, name in named]
        self._keywords = [typed[name] for name in read_queries(folder)]

    def _many(self, con: Any, mode: str = "semantic", **options: Any) -> list[list[Any]]:
        keywords = None if mode == "semantic" else self._keywords
        return con.search_many(self._work.queries, mode=mode, keywords=keywords, **options)

    def _recall(self, con: Any) -> float:
        pairs = zip(self._work.truth, self._many(con), strict=True)
        return float(np.mean([np.isin(true[:K], [h.id for h in hits]) for true, hits in pairs]))

    def _one(self, con: Any, mode: str, slowest: list[float]) -> Callable[[int], Any]:
        """It notes the seconds of each search's slowest shard."""

        def search(number: int) -> Any:
            query = None if mode == "keyword" else self._work.queries[number]
            keywords = None if mode == "semantic" else self._keywords[number]
            cursor = con.search(query, mode=mode, keywords=keywords)
            slowest.append(max(stage.seconds for stage in cursor.stages))
            return cursor.fetchall()

        return search

    def compare_exact(self, shards: int) -> None:
        given = [d._replace(metadata={"group": d.id % 50}) for d in self.documents]
        with (
            tachiomdb.connect(self._scratch / "exact.tdb", vectors="float16") as one,
            connect_shards(self._scratch / "exact", shards, vectors="float16") as many,
        ):
            for con in (one, many):
                con.load(given)
            options: dict[str, Any] = {"where": {"group": {"$lt": 15}}, "group_by": "group"}
            for mode, own in ((mode, own) for mode in MODES for own in ({}, options)):
                first, second = (self._many(con, mode, exact=True, **own) for con in (one, many))
                pairs = list(zip(first, second, strict=True))
                tied = sum([h.score for h in a] == [h.score for h in b] for a, b in pairs)
                same = sum(a == b for a, b in pairs)
                click.echo(
                    f"exact {mode} {list(own)}: of {len(pairs)}, {same} equal, {tied} but for ties"
                )

    def compare_recall(self, shards: int) -> None:
        with (
            tachiomdb.connect(self._scratch / "one.tdb") as one,
            connect_shards(self._scratch / "recall", shards) as many,
        ):
            for con in (one, many):
                con.load(self.documents)
            click.echo(
                f"recall {self._recall(one):.4f}, on {shards} shards {self._recall(many):.4f}"
            )

    def _time_searches(self, con: Any) -> None:
        """A bare round trip takes a query's vectors to as many actors, which return nothing."""
        echoes = [Echo.remote() for _ in range(con.shards)]  # type: ignore[attr-defined]
        queries = self._work.queries
        for mode in MODES:
            searches = {"shards": self._one(con, mode, slowest := list[float]())}
            searches["bare"] = lambda n: ray.get(
                [echo.answer.remote(queries[n]) for echo in echoes]
            )
            whole, bare = milliseconds_each(searches, len(queries), self._rounds).values()
            shard = 1e3 * np.median(np.reshape(slowest, (-1, len(queries))).mean(axis=1)[1:])
            click.echo(
                f"  {mode:9}{whole:.3f} ms, slowest shard {shard:.3f}, bare {bare:.3f}: "
                f"{(whole - shard) / bare:.2f} round trips on top"
            )

    def scale(self, shards: int) -> None:
        with connect_shards(self._scratch / f"on-{shards}", shards) as con:
            with on_cores(shards):
                began = time.perf_counter()
                con.load(self.documents)
                click.echo(f"{shards} on as many cores: load {time.perf_counter() - began:.2f} s")
                for mode in MODES:
                    many = partial(self._many, con, mode, threads=1)
                    seconds = np.median([timeit(many, number=1) for _ in range(self._rounds)])
                    click.echo(
                        f"  {mode:9}search_many {len(self._keywords) / seconds:.0f} a second"
                    )
                few = self._work.queries[:6]
                seconds = timeit(lambda: con.search_many(few, exact=True, threads=1), number=1)
                click.echo(f"  exact    search_many {len(few) / seconds:.1f} a second")
            click.echo(f"  recall {self._recall(con):.4f}")
            self._time_searches(con)


@click.command(help=__doc__)
@folder_argument
@click.argument("beir", type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=5)
@click.option("--only-speed", is_flag=True)
def main(folder: Path, beir: Path, rounds: int, only_speed: bool) -> None:
    with tempfile.TemporaryDirectory() as name, Cluster(scratch := Path(name), [2]):
        trial = Trial(folder, beir, scratch, rounds)
        compile_kernels(scratch, trial.documents)
        for shards in (1, 2):
            trial.scale(shards)
        if not only_speed:
            trial.compare_recall(4)
            trial.compare_exact(4)


if __name__ == "__main__":
    main()
