"""One whole training run: Tac, then the PQ codebook, then the graph."""

from dataclasses import dataclass

import numpy as np

from tachiomdb.index import pq, tac
from tachiomdb.index.byte_vectors import squared_norms
from tachiomdb.index.graph import Graph, build_graph
from tachiomdb.index.grid import choose_grid
from tachiomdb.index.sampling import Sample
from tachiomdb.index.workers import Workers

_STRAY_FACTOR = 1.5  # times the longest usual residual: new vectors fit less well than the sample
_NOISE = 0.02  # of a vector's length: about what 8-bit rounding moves it


@dataclass(frozen=True)
class Trained:
    clustering: tac.Clustering
    penalties: np.ndarray  # float32 [centroids], half their squared norms
    largest_norm: float
    longest_residual: float
    codes: np.ndarray  # float32 [subspaces, 256, 4]
    graph: Graph
    precision: float  # of the grid for compact copies


def train(sample: Sample, workers: Workers) -> Trained:
    clustering = tac.cluster(sample, workers)
    targets = clustering.centroids.as_targets(clustering.starts)
    picks = np.random.default_rng(0).permutation(len(sample.vectors))
    picks = picks[: pq.sample_size(len(clustering.mean))]
    vectors = sample.vectors.decode(picks)
    noise = max(_NOISE * float(np.sqrt(np.median(squared_norms(vectors)))), 1e-16)
    precision = choose_grid(vectors, clustering.mean).precision
    vectors -= clustering.mean
    labels = targets.assign(vectors, clustering.vocabulary.route(vectors, sample.tokens[picks]))
    residuals = vectors[labels >= 0] - targets.decode(labels[labels >= 0])
    lengths = pq.normalise(residuals)
    longest = _STRAY_FACTOR * float(np.quantile(np.append(lengths, 0), 0.999))
    norm = max(float(np.sqrt(2 * targets.penalties.max())), noise)
    return Trained(
        clustering,
        targets.penalties,
        norm,
        max(longest, noise),
        pq.train_codes(residuals[lengths > noise / 2], workers),
        build_graph(clustering.centroids, norm, workers),
        precision,
    )
