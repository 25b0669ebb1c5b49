"""Search one collection with tachiomdb and four peers, in turns and on one core.

Install fast-plaid, lancedb, qdrant-edge-py and tachiom beside tachiomdb, in an environment of their
own: the first pins its own torch. Each has its defaults, but for the reference's quick build,
LanceDB's refine factor, without which its recall is about 0.7, and fast-plaid's number of full
scores, whose default takes five times as long.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import lancedb
import numpy as np
import pyarrow as pa
import qdrant_edge as qdrant
import tachiom
import torch
from fast_plaid.search import FastPlaid
from lancedb.index import IvfPq
from measuring import (
    K,
    Searcher,
    Workload,
    build_reference,
    folder_argument,
    load_into,
    reference_searcher,
    searcher,
)

import tachiomdb

# Each fills the folder with its index, if asked to, and searches that.
Opener = Callable[[Path, list[tachiomdb.Document] | None], Searcher]


def ours(folder: Path, documents: list[tachiomdb.Document] | None) -> Searcher:
    if documents:
        load_into(folder / "index", documents)
    return searcher(tachiomdb.connect(folder / "index", readonly=True))


def reference(folder: Path, documents: list[tachiomdb.Document] | None) -> Searcher:
    if documents:
        build_reference(documents, quick=True).save(str(folder / "index"))
    return reference_searcher(tachiom.Tachiom.load(str(folder / "index")))


def plaid(folder: Path, documents: list[tachiomdb.Document] | None) -> Searcher:
    index = FastPlaid(str(folder), device="cpu")
    if documents:
        index.create([torch.tensor(document.vectors) for document in documents])
    search = partial(index.search, top_k=K, n_full_scores=256, show_progress=False)
    return Searcher(
        lambda query: search(torch.tensor(query[None]))[0],
        lambda hits: [position for position, _ in hits],
    )


def lance(folder: Path, documents: list[tachiomdb.Document] | None) -> Searcher:
    database = lancedb.connect(folder)
    if documents:
        kind = pa.list_(pa.list_(pa.float32(), documents[0].vectors.shape[1]))
        vectors = pa.array([list(d.vectors.astype(np.float32)) for d in documents], kind)
        rows = pa.table({"id": range(len(documents)), "vector": vectors})
        database.create_table("documents", rows).create_index("vector", config=IvfPq("cosine"))
    table = database.open_table("documents")
    return Searcher(
        lambda query: (
            table.search(query).select(["id", "_distance"]).limit(K).refine_factor(10).to_arrow()
        ),
        lambda hits: hits["id"].to_pylist(),
    )


def edge(folder: Path, documents: list[tachiomdb.Document] | None) -> Searcher:
    if documents:
        maxsim = qdrant.MultiVectorConfig(qdrant.MultiVectorComparator.MaxSim)
        dimension = documents[0].vectors.shape[1]
        vectors = qdrant.EdgeVectorParams(dimension, qdrant.Distance.Dot, multivector_config=maxsim)
        new = qdrant.EdgeShard.create(str(folder), qdrant.EdgeConfig(vectors))
        for document in documents:
            point = qdrant.Point(document.id, document.vectors.tolist())
            new.update(qdrant.UpdateOperation.upsert_points([point]))
        new.close()
    shard = qdrant.EdgeShard.load(str(folder))
    return Searcher(
        lambda q: shard.query(qdrant.QueryRequest(K, query=qdrant.Query.Nearest(q.tolist()))),
        lambda points: [point.id for point in points],
    )


SYSTEMS: dict[str, Opener] = {
    "tachiomdb": ours,
    "tachiom": reference,
    "fast-plaid": plaid,
    "LanceDB": lance,
    "Qdrant Edge": edge,
}


def bytes_on_disk(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


@click.command(help=__doc__)
@folder_argument
@click.argument("indexes", type=Path)
@click.option("--queries", default=50, show_default=True)
def main(folder: Path, indexes: Path, queries: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before their threads are started
    torch.set_num_threads(1)
    workload, searchers = Workload(folder), {}
    workload.queries, workload.truth = workload.queries[:queries], workload.truth[:queries]
    for name, opener in SYSTEMS.items():
        (indexes / name).mkdir(parents=True, exist_ok=True)
        is_built = any((indexes / name).iterdir())  # fast-plaid's takes a quarter of an hour
        searchers[name] = opener(indexes / name, None if is_built else workload.documents)
    for name, (took, recall) in workload.measure(searchers, rounds=3).items():
        size = bytes_on_disk(indexes / name) / workload.tokens
        click.echo(f"| {name} | {took:.2f} at {recall:.3f} | {size:.0f} |")


if __name__ == "__main__":
    main()
