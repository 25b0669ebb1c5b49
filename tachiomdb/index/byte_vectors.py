"""Vectors held in 8 bits with a scale each, and finding the nearest of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tachiomdb.index.workers import BATCH_VALUES
from tachiomdb.kernels import compiled, layout
from tachiomdb.kernels.layout import LOW_HALF, WORD, Paged, empty_query, paged


def padded_width(dimension: int) -> int:
    return -(-dimension // WORD) * WORD


def squared_norms(vectors: np.ndarray) -> np.ndarray:
    """float32 [..., width] to float32 [...]."""
    return np.einsum("...i,...i->...", vectors, vectors)


def starts_of(counts: np.ndarray) -> np.ndarray:
    """counts int [n] to the bounds int64 [n + 1] of consecutive runs of those lengths."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def batches(count: int, width: int) -> Iterator[np.ndarray]:
    """The numbers below `count`, in parts int64 [*] whose vectors are small enough to decode."""
    size = BATCH_VALUES // width
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def order_by(groups: np.ndarray) -> np.ndarray:
    """The positions int64 [*] of groups int64 [n], group by group, leaving out negative ones."""
    keys = groups << 32 | np.arange(len(groups))
    keys.sort()  # several times as fast as a stable argsort
    return keys[np.searchsorted(keys, 0) :] & LOW_HALF


def sum_by_label(vectors: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Sums float64 [count, width] of vectors float32 [n, width] by labels int64 [n]."""
    sums = np.zeros((count, vectors.shape[1]))
    compiled.add_by_label(vectors, labels, sums)
    return sums


def mean_by_label(
    vectors: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Means float32 [count, width], zero where a label is unused, and sizes int64 [count]."""
    sizes = np.bincount(labels, minlength=count)
    means = sum_by_label(vectors, labels, count) / np.maximum(sizes, 1)[:, None]
    return means.astype(np.float32), sizes


@dataclass(frozen=True)
class ByteVectors:
    """Vectors in memory."""

    values: np.ndarray  # uint8 [n, width], offset by 128
    scales: np.ndarray  # float32 [n]

    @classmethod
    def quantise(cls, vectors: np.ndarray) -> "ByteVectors":
        """From contiguous vectors float32 [n, width]."""
        stored = cls(np.empty(vectors.shape, np.uint8), np.empty(len(vectors), np.float32))
        compiled.quantise(vectors, stored.values, stored.scales)
        return stored

    @classmethod
    def join(cls, parts: Sequence["ByteVectors"], width: int) -> "ByteVectors":
        values = [np.empty((0, width), np.uint8), *(part.values for part in parts)]
        scales = [np.empty(0, np.float32), *(part.scales for part in parts)]
        return cls(np.concatenate(values), np.concatenate(scales))

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, picks: np.ndarray | slice) -> "ByteVectors":
        return ByteVectors(self.values[picks], self.scales[picks])

    @property
    def paged(self) -> Paged:
        return paged(self.values)

    def decode(self, picks: np.ndarray | None = None) -> np.ndarray:
        """Vectors picks int64 [m], or all, as float32 [m, width]."""
        return decode(self.paged, self.scales, np.arange(len(self)) if picks is None else picks)

    def squared_norms(self) -> np.ndarray:
        """float32 [n], without holding all as floats at once."""
        parts = batches(*self.values.shape)
        return np.concatenate([self.scales[:0], *(squared_norms(self.decode(p)) for p in parts)])

    def largest_norm(self) -> float:
        """Zero if there is no vector."""
        return float(np.sqrt(self.squared_norms().max(initial=0)))

    def as_targets(self, starts: np.ndarray) -> "Targets":
        return Targets(self.paged, self.scales, self.squared_norms() / 2, starts, self)


NO_SIDE_TABLE = ByteVectors.join([], WORD)


def decode(stored: Paged, scales: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """Vectors picks int64 [m], with scales float32 [vectors], as float32 [m, width]."""
    out = np.empty((len(picks), stored.stride), np.float32)
    compiled.decode_picks(stored, scales, picks, out)
    return out


@dataclass(frozen=True)
class Targets:
    """Centroids in consecutive groups, in memory or on disk, that vectors are assigned to."""

    vectors: Paged
    scales: np.ndarray  # float32 [vectors]
    penalties: np.ndarray  # float32 [vectors], half the squared norms
    starts: np.ndarray  # int64 [groups + 1]
    memory: object  # keeps what `vectors` points to alive

    def assign(self, vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The nearest target int64 [n] of each vector's own group, or -1 where its group is -1.

        vectors float32 [n, width]; groups int64 [n].
        """
        labels, work = np.full(len(vectors), -1, np.int64), empty_query(1, vectors.shape[1])
        targets = layout.Targets(self.vectors, self.scales, self.penalties, self.starts)
        compiled.assign(vectors, order_by(groups), groups, targets, work, labels)
        return labels

    def decode(self, picks: np.ndarray) -> np.ndarray:
        """Vectors picks int64 [m] as float32 [m, width]."""
        return decode(self.vectors, self.scales, picks)
