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
def last_at_most(values: np.ndarray, value: int) -> int:
    """The position of the last of sorted values int64 [n] that is at most `value`, or zero."""
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if values[natural(middle)] <= value else (low, middle)
    return low


@inline
def descending_key(score: float, payload: int) -> int:
    """A key that sorts high scores first and, among equals, low 32-bit payloads first."""
    bits = int64(np.float32(score).view(np.int32))
    return ~(bits ^ (bits >> 63 & 0x7FFFFFFF)) << 32 | payload


@inline
def _sink(keys: np.ndarray, at: int, key: float) -> None:
    """Put a key at `at` of the min-heap keys [n], or as far below it as it belongs."""
    while 2 * at + 1 < len(keys):
        child = 2 * at + 1
        child += child + 1 < len(keys) and keys[natural(child + 1)] < keys[natural(child)]
        if keys[natural(child)] >= key:
            break
        keys[natural(at)], at = keys[natural(child)], child
    keys[natural(at)] = key


@loop
def offer(heap: np.ndarray, score: float) -> bool:
    """Let a score into the min-heap float64 [k], if it beats the lowest there."""
    if score <= heap[0]:
        return False
    _sink(heap, int64(0), score)
    return True


@loop
def heapify(keys: np.ndarray) -> None:
    """Make keys int64 [n] a heap, with the lowest first."""
    for at in range(len(keys) // 2 - 1, -1, -1):
        _sink(keys, at, keys[at])


@loop
def pop_lowest(keys: np.ndarray) -> int:
    """Of a heap keys int64 [n], which is then one shorter."""
    lowest = keys[0]
    _sink(keys, int64(0), keys[len(keys) - 1])
    return lowest


@inline
def observe(seen: tuple[float, float, float], value: float) -> tuple[float, float, float]:
    """Welford's update of (count, mean, sum of squared deviations)."""
    count, mean, squares = seen
    moved = mean + (value - mean) / (count + 1)
    return count + 1, moved, squares + (value - mean) * (value - moved)


@inline
def forget(seen: tuple[float, float, float], value: float) -> tuple[float, float, float]:
    """Undo `observe` of a value, which must not be the only one."""
    count, mean, squares = seen
    moved = mean - (value - mean) / (count - 1)
    return count - 1, moved, squares - (value - mean) * (value - moved)


@inline
def deviation(seen: tuple[float, float, float]) -> float:
    count, _, squares = seen
    return np.sqrt(max(squares, 0.0) / max(count - 1, 1.0))


@inline
def upper_bound(seen: tuple[float, float, float], deviations: float) -> float:
    return seen[1] + deviations * deviation(seen)
