"""One whole training run: Tac, then the graph, then the PQ codebook."""

from dataclasses import dataclass, replace

import numpy as np

from tachiomdb.index import pq, tac
from tachiomdb.index.assigning import Assigner
from tachiomdb.index.byte_vectors import ByteVectors, batches, squared_norms
from tachiomdb.index.graph import Graph, build_graph, complete_graph
from tachiomdb.index.grid import choose_grid
from tachiomdb.index.sampling import Sample
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import add_by_label

_STRAY_FACTOR = 1.5  # times the longest usual residual: new vectors fit less well than the sample
_NOISE = 0.02  # of a vector's length: about what 8-bit rounding moves it
_WELL_SERVED = 0.7  # the share of the stand-ins' vectors that keep their own stand-in's centroid


@dataclass(frozen=True)
class Trained:
    clustering: tac.Clustering
    graph: Graph
    assigner: Assigner
    longest_residual: float
    codes: np.ndarray  # float32 [subspaces, 256, 4]
    precision: float  # of the grid for compact copies


def _assigner(clustering: tac.Clustering, graph: Graph, norm: float, poor: float) -> Assigner:
    centroids = clustering.centroids
    targets = centroids.as_targets(clustering.starts)
    return Assigner(clustering.vocabulary, targets, graph.over(centroids, norm), poor)


def _recentred(
    clustering: tac.Clustering, assigner: Assigner, sample: Sample, workers: Workers
) -> tac.Clustering:
    """Move each stand-in's centroids to the means of the vectors that they now get."""
    width, moved = len(clustering.mean), clustering.starts[len(clustering.vocabulary.routers)]
    shifts, sizes, radii = np.zeros((moved, width)), np.zeros(moved), np.zeros(moved)

    def assign(picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = sample.vectors.decode(picks) - clustering.mean
        labels, residuals = assigner.assign(centred, sample.tokens[picks])
        own = (labels >= 0) & (labels < moved)
        return labels[own], residuals[own]

    parts = list(batches(len(sample.vectors), width))
    for done, (labels, residuals) in enumerate(workers.map(assign, parts), 1):
        add_by_label(residuals, labels, shifts)
        np.add.at(sizes, labels, 1.0)
        np.add.at(radii, labels, np.sqrt(squared_norms(residuals), dtype=np.float64))
        workers.report("moving centroids", done, len(parts))
    shifts /= sizes.clip(1)[:, None]
    means = ByteVectors.quantise(clustering.centroids[:moved].decode() + np.float32(shifts))
    return replace(
        clustering,
        centroids=ByteVectors.join([means, clustering.centroids[moved:]], width),
        radii=np.append(np.float32(radii / sizes.clip(1)), clustering.radii[moved:]),
    )


def train(sample: Sample, workers: Workers, centroids: int | None = None) -> Trained:
    """With as nearly that many centroids as Tac's bounds allow, if a number is given."""
    sample = sample.without_outsized()
    clustering = tac.cluster(sample, workers, centroids)
    picks = np.random.default_rng(0).permutation(len(sample.vectors))
    picks = picks[: pq.sample_size(len(clustering.mean))]
    vectors, tokens = sample.vectors.decode(picks), sample.tokens[picks]
    noise = max(_NOISE * float(np.sqrt(np.median(squared_norms(vectors)))), 1e-16)
    precision = choose_grid(vectors, clustering.mean).precision
    vectors -= clustering.mean

    norm = max(clustering.centroids.largest_norm(), noise)
    graph = build_graph(clustering.centroids, norm, workers)
    poor = np.inf
    if (pooled := clustering.vocabulary.look_up(tokens) == tac.POOLED).any():
        assigner = _assigner(clustering, graph, norm, poor)
        _, residuals = assigner.assign(vectors[pooled], tokens[pooled])
        poor = max(float(np.quantile(pq.normalise(residuals), _WELL_SERVED)), noise)
        clustering = _recentred(clustering, replace(assigner, poor_residual=poor), sample, workers)
        norm = max(clustering.centroids.largest_norm(), noise)
    graph = complete_graph(graph, clustering.centroids, norm, workers)
    assigner = _assigner(clustering, graph, norm, poor)

    labels, residuals = assigner.assign(vectors, tokens)
    lengths = pq.normalise(residuals := residuals[labels >= 0])
    longest = _STRAY_FACTOR * float(np.quantile(np.append(lengths, 0), 0.999))
    codes = pq.train_codes(residuals[lengths > noise / 2], workers)
    return Trained(clustering, graph, assigner, max(longest, noise), codes, precision)
