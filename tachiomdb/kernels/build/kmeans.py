"""k-means of one small group of vectors after another, each while it is in the cache."""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D, F64_2D, I64_1D
from tachiomdb.kernels.build.nearest import best_vectors
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, Paged, Query
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural, record_address
from tachiomdb.kernels.simd.quantise import decode_vector, pack_block, quantise, to_columns
from tachiomdb.kernels.simd.ranking import offer
from tachiomdb.kernels.spaces import Fitting

_SEEDING_ROUNDS = 5
_ITERATIONS = 10
_SETTLED = 200  # iterating stops once fewer than one vector in this many moves


@inline
def _squared_distance(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for j in range(len(first)):
        total += (first[j] - second[j]) * (first[j] - second[j])
    return float(total)


@loop
def _seed(vectors: np.ndarray, centroids: np.ndarray, attempt: int, space: Fitting) -> None:
    """Move empty centroids to badly served vectors, so that rare senses get their own.

    The first attempt places them all, at random.
    """
    empty = 0
    for number in range(len(centroids)):
        empty += not attempt or space.members[number] == 0
    if not empty:
        return
    heap, needs = space.heap[:empty], space.needs
    for i in range(empty):
        heap[i] = -1
    for i in range(len(vectors)):
        label = space.labels[i]
        distance = _squared_distance(vectors[i], centroids[natural(label)]) if attempt else 1.0
        needs[i] = distance * space.jitter[(i + 7919 * attempt) % len(space.jitter)]
        offer(heap, needs[i])
    at = 0
    for number in range(len(centroids)):
        if not attempt or space.members[number] == 0:
            while at < len(vectors) - 1 and needs[at] < heap[0]:
                at += 1
            for j in range(vectors.shape[1]):
                centroids[number, j] = vectors[natural(at), j]
            at = min(at + 1, len(vectors) - 1)


@inline
def _count_in(vector: np.ndarray, label: int, sign: int, space: Fitting) -> None:
    sums = space.sums[natural(label)]
    for j in range(len(vector)):
        sums[j] += np.float32(sign) * vector[j]
    space.members[natural(label)] += sign


@loop
def _reassign(vectors: np.ndarray, centroids: np.ndarray, picks: np.ndarray, space: Fitting) -> int:
    """Give each vector to its nearest centroid; return how many moved."""
    count, width = centroids.shape
    quantise(centroids, space.quantised, space.scales)
    for number in range(count):
        squares = np.float32(0)
        for j in range(width):
            value = np.float32(space.quantised[number, j]) - np.float32(128)
            squares += value * value
        space.penalties[number] = squares * space.scales[number] * space.scales[number] / 2
    stored, moved = Paged(space.address, width, count, int64(0), int64(0)), 0
    for first in range(0, len(vectors), LANES):
        block = space.blocks[first // LANES]
        best_vectors(stored, space.scales, space.penalties, int64(0), count, block, picks)
        for i in range(first, min(first + LANES, len(vectors))):
            old, new = space.labels[natural(i)], int64(picks[natural(i - first)])
            if new != old:
                _count_in(vectors[natural(i)], old, -1, space)
                _count_in(vectors[natural(i)], new, 1, space)
                space.labels[natural(i)], moved = new, moved + 1
    return moved


@loop
def _move_to_means(centroids: np.ndarray, space: Fitting) -> bool:
    """Returns whether every centroid has members."""
    all_used = True
    for number in range(len(centroids)):
        all_used &= space.members[number] > 0
        share = 1 / max(space.members[number], 1)
        for j in range(centroids.shape[1]):
            centroids[number, j] = space.sums[number, j] * share
    return all_used


@loop
def _iterate(vectors: np.ndarray, centroids: np.ndarray, work: Query, space: Fitting) -> None:
    for first in range(0, len(vectors), LANES):
        to_columns(vectors[first:], work.tokens[: len(vectors) - first], work.columns[0])
        pack_block(work.columns[0], space.blocks[first // LANES])
    per_round = -(-len(centroids) // _SEEDING_ROUNDS)
    rounds = -(-len(centroids) // per_round)
    for attempt in range(rounds - 1 + _ITERATIONS):
        placed = centroids[: per_round * (attempt + 1)]
        _seed(vectors, placed, attempt, space)
        moved = _reassign(vectors, placed, work.picks[0], space)
        # Seeds stay put until all are placed. Beside means, which shrink towards the middle,
        # a late seed would attract only itself.
        if attempt >= rounds - 1:
            all_used = _move_to_means(centroids, space)
            if attempt >= rounds and moved <= all_used * len(vectors) // _SETTLED:
                return


@loop
def fit_groups(
    vectors: F32_2D,
    starts: I64_1D,
    firsts: I64_1D,
    work: Query,
    space: Fitting,
    centroids: F32_2D,
    radii: F32_1D,
) -> None:
    """Cluster each group of vectors float32 [n, width] into its centroids float32 [m, width].

    starts and firsts int64 [groups + 1] bound the groups' vectors and centroids. radii float32 [m]
    gets the members' mean distance, or -1 for a centroid without any.
    """
    for group in range(len(starts) - 1):
        own, first = vectors[starts[group] : starts[group + 1]], firsts[group]
        fitted = centroids[first : firsts[group + 1]]
        for number in range(len(fitted)):
            space.members[number] = 0
            for j in range(own.shape[1]):
                space.sums[number, j] = 0
        for i in range(len(own)):
            space.labels[i] = 0
            _count_in(own[i], int64(0), 1, space)
        if len(fitted) > 1:
            _iterate(own, fitted, work, space)
        _move_to_means(fitted, space)
        for number in range(len(fitted)):
            radii[first + number] = 0 if space.members[number] else -1
        for i in range(len(own)):
            label = natural(space.labels[i])
            distance = np.sqrt(_squared_distance(own[i], fitted[label]))
            radii[first + space.labels[i]] += distance / space.members[label]


@loop
def add_moments(
    stored: Paged,
    scales: F32_1D,
    mean: F32_1D,
    labels: I64_1D,
    vector: F32_1D,
    moments: F64_2D,
) -> None:
    """Add the stored vectors, less mean [width], to moments [*, width + 2] at their labels.

    A label's moments are its sum, its sum of squared norms, and its count. labels [n] are negative
    for none; scales [n]; vector [width] is working space.
    """
    for i in range(stored.length):
        if labels[i] >= 0:
            decode_vector(record_address(stored, i), False, scales[i], vector)
            target = moments[natural(labels[i])]
            for j in range(len(vector)):
                target[j] += vector[j] - mean[j]
            target[len(vector)] += _squared_distance(vector, mean)
            target[len(vector) + 1] += 1
