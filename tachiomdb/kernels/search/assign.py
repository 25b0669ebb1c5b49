"""Finding vectors' nearest centroids by walking the graph."""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D, I64_1D
from tachiomdb.kernels.build.nearest import keep_best
from tachiomdb.kernels.jit.compiler import loop
from tachiomdb.kernels.layout import LANES, Centroids, Query
from tachiomdb.kernels.search.query import fill_query
from tachiomdb.kernels.search.walk import find_centroids, largest_norm
from tachiomdb.kernels.simd.lanes import int64, load, splat, store, to_float
from tachiomdb.kernels.spaces import WalkSpace


@loop
def nearest_by_walk(
    centroids: Centroids,
    penalties: F32_1D,
    vectors: F32_2D,
    beam: int,
    work: Query,
    space: WalkSpace,
    missing: I64_1D,
    labels: I64_1D,
) -> None:
    """Label vectors [n, width] with the nearest centroids that their walks meet, in labels [n].

    penalties [centroids] are half of their squared norms.
    """
    for first in range(0, len(vectors), LANES):
        fill_query(vectors[first : first + LANES], work)
        top, best = splat(-np.inf, np.float32), splat(0, np.int32)
        if largest_norm(work) > 0:
            unit = find_centroids(centroids, work, False, beam, beam, space, missing)
            for slot in range(space.counts[0, 0]):
                centroid = int64(space.met[0, slot])
                closeness = to_float(load(space.lanes, slot * LANES)) - penalties[centroid] * unit
                top, best = keep_best(closeness, centroid, top, best)
        store(work.picks, 0, best)
        for lane in range(min(LANES, len(vectors) - first)):
            labels[first + lane] = work.picks[0, lane]
