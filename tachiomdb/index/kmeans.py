"""Many small independent k-means at once."""

from typing import NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import starts_of
from tachiomdb.kernels.compiled import fit_groups
from tachiomdb.kernels.layout import empty_query
from tachiomdb.kernels.spaces import empty_fitting


class Clusters(NamedTuple):
    centroids: np.ndarray  # float32 [m, width], group by group
    radii: np.ndarray  # float32 [m], the members' mean distance
    counts: np.ndarray  # int64 [groups]: as wanted, unless a group has fewer distinct vectors


def kmeans(vectors: np.ndarray, sizes: np.ndarray, wanted: np.ndarray, seed: int) -> Clusters:
    """Cluster each group of vectors by itself, into wanted int64 [groups] centroids.

    vectors float32 [n, width] lie in consecutive groups of sizes int64 [groups], none empty.
    """
    wanted, width = np.minimum(wanted, sizes), vectors.shape[1]
    firsts, jitter = starts_of(wanted), np.random.default_rng(seed).exponential(size=sizes.max())
    space = empty_fitting(int(wanted.max()), width, 1 / (jitter + 1e-12))
    centroids, radii = np.zeros((firsts[-1], width), np.float32), np.empty(firsts[-1], np.float32)
    fit_groups(vectors, starts_of(sizes), firsts, empty_query(1, width), space, centroids, radii)
    used = radii >= 0
    return Clusters(centroids[used], radii[used], np.diff(starts_of(used)[firsts]))
