"""The centroid graph: built by hnswlib, kept as arrays, and checked against our own walk."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, squared_norms
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import fill_query, find_centroids
from tachiomdb.kernels.jit.loader import COMPILER_LOCK
from tachiomdb.kernels.layout import LANES, Centroids, empty_query, paged
from tachiomdb.kernels.spaces import empty_walk, none_missing

LINKS = 16  # hnswlib's M; the base layer has twice as many
EF_CONSTRUCTION = 100
MOST_ENTRY_POINTS = 256
_BATCH = 2048
_CHECKED_BEAM = 8


@dataclass(frozen=True)
class Graph:
    neighbours: np.ndarray  # uint32 [centroids, 2 * LINKS]; a spare place holds the node itself
    entry_points: np.ndarray  # uint32 [*], sorted


def _build_with_hnswlib(centroids: ByteVectors, norm: float, workers: Workers) -> Graph:
    with COMPILER_LOCK:  # a fork waits for this lock, so no child inherits half an import
        hnswlib = import_module("hnswlib")
    count, width = centroids.values.shape
    hnsw = hnswlib.Index("ip", width)
    hnsw.init_index(count, M=LINKS, ef_construction=EF_CONSTRUCTION)
    order = np.random.default_rng(0).permutation(count)  # a token's centroids are too alike
    for first in range(0, count, _BATCH):
        picks = order[first : first + _BATCH]
        hnsw.add_items(centroids.decode(picks) / np.float32(norm), picks, workers.threads)
        workers.report("linking centroids", first + len(picks), count)

    state = hnsw.__getstate__()[0]
    nodes = state["data_level0"].view(np.uint8).reshape(count, -1)
    labels = nodes[:, state["label_offset"] :].copy().view(np.int64)[:, 0]
    links = nodes[:, : state["offset_data"]].copy().view(np.uint32)
    used = np.arange(2 * LINKS) < (links[:, :1] & 0xFFFF)
    neighbours = np.empty(used.shape, np.uint32)
    neighbours[labels] = labels[np.where(used, links[:, 1:], np.arange(count)[:, None])]
    # Scoring a whole upper layer in all lanes is cheaper than descending once per query token.
    levels = state["element_levels"][:count]
    highest = np.argsort(-levels, kind="stable")[: min(MOST_ENTRY_POINTS, count // LINKS + 1)]
    return Graph(neighbours, np.sort(labels[highest]).astype(np.uint32))


def _missed_by_walk(
    centroids: ByteVectors, graph: Graph, norm: float, workers: Workers
) -> np.ndarray:
    """The centroids int64 [*] that belong among their own best matches, yet are not reached."""
    count, width = centroids.values.shape
    none = centroids[:0]
    walked = Centroids(
        centroids.paged,
        centroids.scales,
        none.paged,
        none.scales,
        paged(graph.neighbours),
        graph.entry_points,
        norm,
    )

    def check(batch: np.ndarray) -> np.ndarray:
        query, space = empty_query(1, width), empty_walk(1, count)
        missed = []
        for picks in np.array_split(batch, -(-len(batch) // LANES)):
            vectors = centroids.decode(picks) / np.float32(norm)
            if squared_norms(vectors).max() > 1e-12:
                fill_query(vectors, query)
                unit = find_centroids(walked, query, False, _CHECKED_BEAM, 0, space, none_missing())
                floors = space.best[0, _CHECKED_BEAM - 1, : len(picks)]
                belongs = squared_norms(vectors) * norm * unit > floors
                missed.append(picks[belongs & (space.slots[0, picks] < 0)])
        return np.concatenate([batch[:0], *missed])

    batches = np.array_split(np.random.default_rng(1).permutation(count), count // _BATCH + 1)
    missed = []
    for done, part in enumerate(workers.map(check, batches), 1):
        missed.append(part)
        workers.report("checking links", done, len(batches))
    return np.concatenate(missed)


def build_graph(centroids: ByteVectors, norm: float, workers: Workers) -> Graph:
    """`norm` is at least the largest centroid's.

    HNSW loses outliers, which here are rare words. Every walk starts from those as well.
    """
    graph = _build_with_hnswlib(centroids, norm, workers)
    missed = _missed_by_walk(centroids, graph, norm, workers)
    return Graph(graph.neighbours, np.union1d(graph.entry_points, missed).astype(np.uint32))


def nearest_centroids(
    centroids: Centroids, penalties: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    """For centred vectors float32 [n, width], the nearest centroid int64 [n] that a walk meets.

    penalties float32 [centroids] are half of their squared norms.
    """
    query, space = empty_query(1, vectors.shape[1]), empty_walk(1, centroids.vectors.length)
    labels = np.zeros(len(vectors), np.int64)
    for first in range(0, len(vectors), LANES):
        block = vectors[first : first + LANES]
        if squared_norms(block).max() > 1e-30:
            fill_query(block, query)
            unit = find_centroids(centroids, query, False, _CHECKED_BEAM, 0, space, none_missing())
            met = space.met[0, : space.counts[0, 0]]
            closeness = space.lanes[0, : len(met), : len(block)] - unit * penalties[met, None]
            labels[first : first + LANES] = met[closeness.argmax(axis=0)]
    return labels
