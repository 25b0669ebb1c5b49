"""Sorting, a running top k and running statistics, none of which allocate."""

import numpy as np

from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural


@loop
def sort_keys(keys: np.ndarray) -> None:
    """Shell sort of keys int64 [n], ascending."""
    gap = len(keys)
    while gap > 1:
        gap = gap // 3 | 1
        for i in range(gap, len(keys)):
            key, at = keys[natural(i)], i
            while at >= gap and keys[natural(at - gap)] > key:
                keys[natural(at)] = keys[natural(at - gap)]
                at -= gap
            keys[natural(at)] = key


@inline
def descending_key(score: float, payload: int) -> int:
    """A key that sorts high scores first and, among equals, low 32-bit payloads first."""
    bits = int64(np.float32(score).view(np.int32))
    return ~(bits ^ (bits >> 63 & 0x7FFFFFFF)) << 32 | payload


@loop
def offer(heap: np.ndarray, score: float) -> bool:
    """Let a score into the min-heap float64 [k], if it beats the lowest there."""
    if score <= heap[0]:
        return False
    at, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= score:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = score
    return True


@inline
def observe(seen: tuple[float, float, float], value: float) -> tuple[float, float, float]:
    """Welford's update of (count, mean, sum of squared deviations)."""
    count, mean, squares = seen
    moved = mean + (value - mean) / (count + 1)
    return count + 1, moved, squares + (value - mean) * (value - moved)


@inline
def upper_bound(seen: tuple[float, float, float], deviations: float) -> float:
    count, mean, squares = seen
    return mean + deviations * np.sqrt(max(squares, 0.0) / max(count - 1, 1.0))
