"""Time Tac alone on one core, against the reference's and against Faiss k-means at one budget."""

import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
import tachiom
from measuring import Workload, compile_kernels, folder_argument, one_core, searcher

import tachiomdb
from tachiomdb.index import tac
from tachiomdb.index.byte_vectors import ByteVectors, squared_norms
from tachiomdb.index.sampling import Sample
from tachiomdb.index.workers import Workers

_BATCH = 1 << 15


def batches(count: int) -> list[slice]:
    return [slice(first, first + _BATCH) for first in range(0, count, _BATCH)]


def our_tac(vectors: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From float16 vectors to centroids and each vector's own, as the reference goes."""
    parts = [
        ByteVectors.quantise(vectors[span].astype(np.float32)) for span in batches(len(vectors))
    ]
    rows = ByteVectors.join(parts, vectors.shape[1])
    found = tac.cluster(Sample(rows, tokens, np.ones(len(tokens), np.float32)), Workers())
    targets, labels = found.centroids.as_targets(found.starts), []
    for span in batches(len(vectors)):
        centred = rows[span].decode() - found.mean
        labels.append(targets.assign(centred, found.vocabulary.route(centred, tokens[span])))
    return found.centroids.decode() + found.mean, np.concatenate(labels)


def report(
    name: str, began: float, vectors: np.ndarray, centroids: np.ndarray, labels: np.ndarray
) -> None:
    seconds, spans = time.perf_counter() - began, batches(len(vectors))
    error = sum(squared_norms(vectors[s] - centroids[labels[s]]).sum(dtype=float) for s in spans)
    click.echo(
        f"{name:<10}{seconds:7.1f} s, {len(centroids)} centroids, MSE {error / len(labels):.5f}"
    )


def with_faiss(vectors: np.ndarray, budget: int) -> tac.Clustering:
    """One global k-means, as a clustering whose one stand-in token has every centroid."""
    import faiss

    faiss.omp_set_num_threads(1)
    floats, width, began = vectors.astype(np.float32), vectors.shape[1], time.perf_counter()
    kmeans: Any = faiss.Kmeans(width, budget, niter=10)
    kmeans.train(floats)
    squares, labels = kmeans.assign(floats)
    report("Faiss", began, vectors, kmeans.centroids, labels)
    mean, sizes = (
        floats.mean(axis=0, dtype=float).astype(np.float32),
        np.bincount(labels, None, budget),
    )
    radii = np.bincount(labels, np.sqrt(squares.clip(0)), budget) / sizes.clip(1)
    pooled = np.array([tac.POOLED, tac.POOLED])
    vocabulary = tac.Vocabulary(np.array([tac.NO_TOKEN]), pooled, ByteVectors.quantise(floats[:1]))
    centroids = ByteVectors.quantise(kmeans.centroids - mean)
    return tac.Clustering(
        mean, vocabulary, centroids, radii.astype(np.float32), np.array([0, budget])
    )


def show_recall(name: str, workload: Workload, path: Path) -> None:
    with tachiomdb.connect(path) as con:
        con.load(workload.documents)
        results = workload.measure({e: searcher(con, e) for e in (0.2, 1)}, rounds=3)
    for effort, (milliseconds, recall) in results.items():
        click.echo(f"{name} centroids, effort {effort}: recall {recall:.4f}, {milliseconds:.2f} ms")


@click.command(help=__doc__)
@folder_argument
@click.option("--faiss", "also_faiss", is_flag=True, help="Also Faiss, and searches over both.")
def main(folder: Path, also_faiss: bool) -> None:
    workload = Workload(folder)
    vectors, tokens = workload.collection.vectors, np.load(folder / "token_ids.npy")
    with tempfile.TemporaryDirectory() as scratch, one_core():
        compile_kernels(Path(scratch), workload.documents)
        began, (centroids, labels) = time.perf_counter(), our_tac(vectors, tokens)
        report("tachiomdb", began, vectors, centroids, labels)
        began, theirs = time.perf_counter(), tachiom.Tac(len(centroids))
        theirs.train(str(folder / "documents.npy"), str(folder / "token_ids.npy"))
        report("tachiom", began, vectors, theirs.centroids, theirs.assignments)
        if also_faiss:
            show_recall("Tac", workload, Path(scratch, "tac.tdb"))
            with mock.patch.object(
                tac, "cluster", return_value=with_faiss(vectors, len(centroids))
            ):
                show_recall("Faiss", workload, Path(scratch, "faiss.tdb"))


if __name__ == "__main__":
    main()
