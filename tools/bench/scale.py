"""Memory, opening, threads, and collections without token ids."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import psutil
from measuring import (
    Cost,
    Workload,
    anonymous_megabytes,
    compile_kernels,
    cost_of,
    exact_scores,
    folder_argument,
    in_new_process,
    load_into,
    one_core,
    searcher,
)

import tachiomdb
from tachiomdb import Document
from tachiomdb.cli.folder import Folder, read_queries

_PAGES, _PAGE_VECTORS, _NOISE = 2000, 1030, 0.01


@click.group(help=__doc__)
def main() -> None:
    pass


def _load(folder: Path, path: Path) -> Cost:
    return load_into(path, Folder(folder))


def _recluster(path: Path) -> Cost:
    with tachiomdb.connect(path) as con:
        return cost_of(con.recluster)


def _first_query(path: Path, query: np.ndarray) -> tuple[float, float]:
    began = time.perf_counter()
    with tachiomdb.connect(path) as con:
        con.search(query).fetchall()
        return 1e3 * (time.perf_counter() - began), anonymous_megabytes(psutil.Process())


def _show_opening(path: Path, queries: list[np.ndarray]) -> None:
    took, memory = np.median([in_new_process(_first_query, path, q) for q in queries[:7]], axis=0)
    click.echo(f"opening and a first query: {took:.0f} ms, {memory:.0f} MB")


def _show_threads(con: tachiomdb.Connection, queries: list[np.ndarray]) -> None:
    def one_by_one(part: list[np.ndarray]) -> None:
        for query in part:
            con.search(query).fetchall()

    def in_threads(threads: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(one_by_one, (queries[first::threads] for first in range(threads))))

    def seconds(name: str, threads: int) -> float:
        began = time.perf_counter()
        in_threads(threads) if name == "search" else con.search_many(queries, threads=threads)
        return time.perf_counter() - began

    one_by_one(queries)
    for name in ("search", "search_many"):
        ratio = np.median([seconds(name, 1) / seconds(name, 2) for _ in range(5)])
        click.echo(f"{name} on two threads: {ratio:.2f} times one")


@main.command()
@folder_argument
def resources(folder: Path) -> None:
    """Time and peak memory of load, recluster and a first query; two threads against one."""
    queries = list(read_queries(folder).values())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "scale.tdb")
        compile_kernels(Path(scratch), list(Folder(folder)))
        click.echo(f"load: {in_new_process(_load, folder, path)}")
        _show_opening(path, queries)
        with tachiomdb.connect(path) as con:
            _show_threads(con, queries)
        click.echo(f"recluster: {in_new_process(_recluster, path)}")


def _time_compiling(folder: Path) -> float:
    documents = [Document(n, np.random.default_rng(n).normal(size=(50, 32))) for n in range(1000)]
    began = time.perf_counter()
    compile_kernels(folder, documents)
    tachiomdb.compact(folder / "warm-up.tdb", vectors="none")
    with tachiomdb.connect(folder / "warm-up.tdb") as con:
        con.get(0)
    return time.perf_counter() - began


@main.command()
def compiling() -> None:
    """A small job that needs every kernel, with an empty cache and then with a full one."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TACHIOMDB_CACHE"] = cache
        for state in ("empty", "full"):
            os.mkdir(folder := Path(cache, state))
            click.echo(f"{state} cache: {in_new_process(_time_compiling, folder):.1f} s")


def _as_pages(workload: Workload) -> None:
    """Make it pages of 1,030 vectors, each of whole documents drawn at random, with noise."""
    rng, pages = np.random.default_rng(0), []
    for number in range(_PAGES):
        drawn = [workload.documents[i] for i in rng.integers(0, len(workload.documents), 200)]
        count = np.searchsorted(np.cumsum([len(d.vectors) for d in drawn]), _PAGE_VECTORS) + 1
        vectors, ids = (
            np.concatenate([d[f] for d in drawn[:count]])[:_PAGE_VECTORS] for f in (1, 2)
        )
        noise = rng.standard_normal(vectors.shape, np.float32)
        pages.append(Document(number, vectors + _NOISE * noise, ids))
    workload.documents, workload.queries = pages, workload.queries[:150]
    workload.truth = np.argsort(-exact_scores(pages, workload.queries))


@main.command()
@folder_argument
@click.option("--pages", is_flag=True, help="On 2,000 pages generated from the collection.")
def stand_ins(folder: Path, pages: bool) -> None:
    """Load and search with and without token ids, on one core."""
    workload = Workload(folder)
    if pages:
        _as_pages(workload)
    bare = [document._replace(token_ids=None) for document in workload.documents]
    with tempfile.TemporaryDirectory() as scratch, one_core():
        compile_kernels(Path(scratch), bare)
        for name, documents in (("with", workload.documents), ("without", bare)):
            seconds = load_into(path := Path(scratch, name), documents).seconds
            with tachiomdb.connect(path) as con:
                milliseconds, recall = workload.measure({name: searcher(con)}, rounds=3)[name]
            click.echo(f"{name} ids: load {seconds:.1f} s, {milliseconds:.2f} ms at {recall:.4f}")


if __name__ == "__main__":
    main()
