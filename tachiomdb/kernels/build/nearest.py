"""The best 8-bit vector for each of 32 vectors, and the k-means steps built on it."""

import numpy as np

from tachiomdb.kernels.arrays import F32_1D, F32_2D, F64_2D, I64_1D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import LANES, Paged, Query, Targets
from tachiomdb.kernels.simd.dot import block_scales, dot_four
from tachiomdb.kernels.simd.lanes import Lanes, maximum, splat, store, where_above
from tachiomdb.kernels.simd.memory import natural, prefetch_span, record_address
from tachiomdb.kernels.simd.quantise import decode_vector, pack_block, to_columns

_READ_AHEAD = 2048  # bytes; the processor's own prefetcher stops at each page's end


@inline
def keep_best(scores: Lanes, index: int, top: Lanes, best: Lanes) -> tuple[Lanes, Lanes]:
    return maximum(scores, top), where_above(scores, top, index, best)


@loop
def best_vectors(
    stored: Paged,
    scales: np.ndarray,
    penalties: np.ndarray,
    first: int,
    end: int,
    block: np.ndarray,
    picks: np.ndarray,
) -> None:
    """Put in picks int32 [32] each lane's target in [first, end) of highest product less penalty.

    scales float32 [targets]; penalties the same, or [0] for none; block int32 [words + 2, 32].
    """
    top, best = splat(-np.inf, np.float32), splat(first, np.int32)
    lane_scales, last = block_scales(block), end - 1
    for a in range(first, end, 4):
        four = (a, min(a + 1, last), min(a + 2, last), min(a + 3, last))
        address = record_address(stored, a)
        prefetch_span(address + _READ_AHEAD, 4 * stored.stride)
        products = dot_four(
            address,
            record_address(stored, four[1]),
            record_address(stored, four[2]),
            record_address(stored, four[3]),
            block,
        )
        for i in range(4):
            number = natural(four[i])
            scores = products[i] * scales[number]
            if len(penalties):
                scores = scores * lane_scales - penalties[number]
            top, best = keep_best(scores, four[i], top, best)
    store(picks, 0, best)


@loop
def assign(
    vectors: F32_2D,
    order: I64_1D,
    groups: I64_1D,
    targets: Targets,
    work: Query,
    labels: I64_1D,
) -> None:
    """Label each vector named in `order` with the nearest target of its own group.

    vectors [n, width]; order [m], sorted by group; groups and labels [n].
    """
    stored, scales, penalties, starts = targets
    at = 0
    while at < len(order):
        group, end = groups[order[at]], at + 1
        while end < min(at + LANES, len(order)) and groups[order[end]] == group:
            end += 1
        first, last = starts[group], starts[group + 1]
        store(work.picks, 0, splat(first, np.int32))
        if last - first > 1:
            to_columns(vectors, order[at:end], work.columns[0])
            pack_block(work.columns[0], work.blocks[0])
            best_vectors(stored, scales, penalties, first, last, work.blocks[0], work.picks[0])
        for lane in range(end - at):
            labels[order[at + lane]] = work.picks[0, lane]
        at = end


@loop
def add_by_label(vectors: F32_2D, labels: I64_1D, sums: F64_2D) -> None:
    """Add vectors float32 [n, width] to sums float64 [*, width] at labels int64 [n]."""
    for i in range(len(vectors)):
        vector, target = vectors[i], sums[natural(labels[i])]
        for j in range(len(vector)):
            target[j] += vector[j]


@loop
def decode_picks(stored: Paged, scales: F32_1D, picks: I64_1D, out: F32_2D) -> None:
    """Vectors picks int64 [n], with scales float32 [vectors], to out float32 [n, width]."""
    for i in range(len(picks)):
        prefetch_span(record_address(stored, picks[min(i + 8, len(picks) - 1)]), stored.stride)
        decode_vector(record_address(stored, picks[i]), False, scales[natural(picks[i])], out[i])
