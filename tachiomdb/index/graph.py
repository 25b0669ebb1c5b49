"""The centroid graph: built by hnswlib, kept as arrays, and checked against our own walk."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import NO_SIDE_TABLE, ByteVectors, squared_norms
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import add_links, fill_query, find_centroids
from tachiomdb.kernels.jit.loader import COMPILER_LOCK
from tachiomdb.kernels.layout import LANES, Centroids, empty_query, paged
from tachiomdb.kernels.spaces import empty_walk, none_missing

LINKS = 16  # hnswlib's M; the base layer has twice as many
EF_CONSTRUCTION = 100
MOST_ENTRY_POINTS = 256
_BATCH = 2048
_CHECKED_BEAM = 8
_MATCHES = 8


@dataclass(frozen=True)
class Graph:
    neighbours: np.ndarray  # uint32 [centroids, 2 * LINKS]; a spare place holds the node itself
    entry_points: np.ndarray  # uint32 [*], sorted

    def over(self, centroids: ByteVectors, norm: float) -> Centroids:
        """For kernels to walk. `norm` is at least the largest centroid's."""
        vectors = centroids.paged, centroids.scales
        no_side = NO_SIDE_TABLE.paged, NO_SIDE_TABLE.scales
        return Centroids(*vectors, *no_side, paged(self.neighbours), self.entry_points, norm)


def _in_batches(picks: np.ndarray) -> list[np.ndarray]:
    return np.array_split(picks, len(picks) // _BATCH + 1)


def build_graph(centroids: ByteVectors, norm: float, workers: Workers) -> Graph:
    """`norm` is about the largest centroid's."""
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
    del hnsw  # it and this copy of it are the largest things that training holds
    nodes = state["data_level0"].view(np.uint8).reshape(count, -1)
    labels = nodes[:, state["label_offset"] :].copy().view(np.int64)[:, 0]
    neighbours = np.empty((count, 2 * LINKS), np.uint32)
    for batch in _in_batches(np.arange(count)):
        links = np.ascontiguousarray(nodes[batch, : state["offset_data"]]).view(np.uint32)
        used = np.arange(2 * LINKS) < (links[:, :1] & 0xFFFF)
        neighbours[labels[batch]] = labels[np.where(used, links[:, 1:], batch[:, None])]
    # Scoring a whole upper layer in all lanes is cheaper than descending once per query token.
    levels = state["element_levels"][:count]
    highest = np.argsort(-levels, kind="stable")[: min(MOST_ENTRY_POINTS, count // LINKS + 1)]
    return Graph(neighbours, np.sort(labels[highest]).astype(np.uint32))


class _Trial(NamedTuple):
    """What walks found, each of which had a centroid as its query."""

    missed: np.ndarray  # int64 [*], those that belong among their best matches, yet were not met
    queries: np.ndarray  # int64 [n]
    matches: np.ndarray  # int64 [n], each one among the best that its query met


def _try_walks(centroids: ByteVectors, graph: Graph, norm: float, batch: np.ndarray) -> _Trial:
    """For the centroids batch int64 [*]."""
    (count, width), walked = centroids.values.shape, graph.over(centroids, norm)
    query, space, found = empty_query(1, width), empty_walk(1, count), [(batch[:0],) * 3]
    for picks in np.array_split(batch, len(batch) // LANES + 1):
        vectors = centroids.decode(picks) / np.float32(norm)
        if squared_norms(vectors).max(initial=0) > 1e-12:
            fill_query(vectors, query)
            unit = find_centroids(
                walked, query, False, _CHECKED_BEAM, _MATCHES, space, none_missing()
            )
            best = space.best[0, :, : len(picks)]
            lanes = space.lanes[0, : space.counts[0, 0], : len(picks)]
            belongs = squared_norms(vectors) * norm * unit > best[_CHECKED_BEAM - 1]
            slots, owners = np.divmod(np.flatnonzero(lanes > best[_MATCHES - 1]), len(picks))
            missed = picks[belongs & (space.slots[0, picks] < 0)]
            found.append((missed, picks[owners], space.met[0, slots].astype(np.int64)))
    return _Trial(*map(np.concatenate, zip(*found, strict=True)))


def complete_graph(graph: Graph, centroids: ByteVectors, norm: float, workers: Workers) -> Graph:
    """With more links. `norm` is at least the largest centroid's.

    HNSW loses outliers, which here are rare words, and leaves nearly half of its places for links
    empty. So each centroid gets links from its best matches. The few that walks miss even then
    become entry points.
    """
    completed, missed = Graph(graph.neighbours.copy(), graph.entry_points), []
    for batch in _in_batches(np.arange(len(centroids))):
        sources = graph.neighbours[batch].ravel().astype(np.int64)
        add_links(completed.neighbours, sources, np.repeat(batch, 2 * LINKS))
    batches = _in_batches(np.random.default_rng(1).permutation(len(centroids)))
    for trial in workers.map(partial(_try_walks, centroids, graph, norm), batches):
        add_links(completed.neighbours, trial.matches, trial.queries)
        missed.append(trial.missed)
        workers.report("checking links", len(missed), len(batches))
    again = workers.map(
        partial(_try_walks, centroids, completed, norm), _in_batches(np.concatenate(missed))
    )
    entry_points = np.concatenate([graph.entry_points, *(trial.missed for trial in again)])
    return Graph(completed.neighbours, np.unique(entry_points).astype(np.uint32))
