"""Vectors held as 8-bit rows with a scale each, and nearest-row search over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tachiomdb.kernels import compiled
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
class Rows:
    """Rows in memory."""

    values: np.ndarray  # uint8 [n, width], offset by 128
    scales: np.ndarray  # float32 [n]

    @classmethod
    def quantise(cls, vectors: np.ndarray) -> "Rows":
        """From contiguous vectors float32 [n, width]."""
        rows = cls(np.empty(vectors.shape, np.uint8), np.empty(len(vectors), np.float32))
        compiled.quantise_rows(vectors, rows.values, rows.scales)
        return rows

    @classmethod
    def join(cls, parts: Sequence["Rows"], width: int) -> "Rows":
        values = [np.empty((0, width), np.uint8), *(part.values for part in parts)]
        scales = [np.empty(0, np.float32), *(part.scales for part in parts)]
        return cls(np.concatenate(values), np.concatenate(scales))

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, picks: np.ndarray | slice) -> "Rows":
        return Rows(self.values[picks], self.scales[picks])

    @property
    def paged(self) -> Paged:
        return paged(self.values)

    def decode(self, picks: np.ndarray | None = None) -> np.ndarray:
        """Rows picks int64 [m], or all, as float32 [m, width]."""
        return decode(self.paged, self.scales, np.arange(len(self)) if picks is None else picks)

    def as_targets(self, starts: np.ndarray) -> "Targets":
        return Targets(self.paged, self.scales, squared_norms(self.decode()) / 2, starts, self)


def decode(rows: Paged, scales: np.ndarray, picks: np.ndarray, half: bool = False) -> np.ndarray:
    """Rows picks int64 [m], with scales float32 [rows], as float32 [m, width]."""
    out = np.empty((len(picks), rows.stride // 2 if half else rows.stride), np.float32)
    compiled.decode_rows(rows, scales, half, picks, out)
    return out


@dataclass(frozen=True)
class Targets:
    """Rows in consecutive groups, in memory or on disk, that vectors are assigned to."""

    rows: Paged
    scales: np.ndarray  # float32 [rows]
    penalties: np.ndarray  # float32 [rows], half the squared norms
    starts: np.ndarray  # int64 [groups + 1]
    memory: object  # keeps what `rows` points to alive

    def assign(self, vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The nearest row int64 [n] of each vector's own group, or -1 where its group is -1.

        vectors float32 [n, width]; groups int64 [n].
        """
        labels, work = np.full(len(vectors), -1, np.int64), empty_query(1, vectors.shape[1])
        compiled.assign(
            vectors,
            order_by(groups),
            groups,
            self.starts,
            self.rows,
            self.scales,
            self.penalties,
            work,
            labels,
        )
        return labels

    def decode(self, picks: np.ndarray) -> np.ndarray:
        """Rows picks int64 [m] as float32 [m, width]."""
        return decode(self.rows, self.scales, picks)
