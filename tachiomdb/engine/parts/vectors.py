"""Between float vectors and their stored copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tachiomdb.index.byte_vectors import ByteVectors, decode, padded_width
from tachiomdb.index.tac import NO_TOKEN
from tachiomdb.index.workers import BATCH_VALUES
from tachiomdb.kernels.layout import paged
from tachiomdb.storage.copies import Copy, read_copy
from tachiomdb.storage.transaction import Transaction
from tachiomdb.types import StoredAs


def pad(vectors: np.ndarray) -> np.ndarray:
    """float32 [n, dim] with zeros added up to a whole number of words."""
    missing = padded_width(vectors.shape[1]) - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing))) if missing else np.ascontiguousarray(vectors)


def make_copy(vectors: np.ndarray, token_ids: np.ndarray | None, stored_as: StoredAs) -> Copy:
    """From contiguous vectors float32 [n, dim] and token_ids int [n]."""
    vectors = pad(vectors)
    if stored_as == "int8":
        rows = ByteVectors.quantise(vectors)
        return Copy(rows.values, rows.scales, token_ids)
    # A power of two keeps any length in float16's range, and float16 input exact.
    exponents = np.maximum(np.frexp(np.abs(vectors).max(axis=1))[1] - 15, -120)
    scales = np.ldexp(np.float32(1), exponents)
    return Copy((vectors / scales[:, None]).astype(np.float16), scales, token_ids)


def to_floats(copies: Sequence[Copy], picks: np.ndarray | None = None) -> np.ndarray:
    """The copies' vectors, or their picks int64 [m], as float32 [*, width]."""
    values = np.concatenate([copy.values for copy in copies])
    scales = np.concatenate([copy.scales for copy in copies])
    picks = np.arange(len(scales)) if picks is None else picks
    return decode(paged(values), scales, picks, half=values.dtype == np.float16)


def to_tokens(copies: Sequence[Copy]) -> np.ndarray:
    """The copies' token ids int64 [*]."""
    ids = [np.full(len(c.scales), NO_TOKEN) if c.token_ids is None else c.token_ids for c in copies]
    return np.concatenate(ids, dtype=np.int64, casting="unsafe")


class Batch(NamedTuple):
    rows: np.ndarray  # int64 [n]
    copies: list[Copy]
    consumed: int  # how many of the rows asked for are dealt with


def read_batch(txn: Transaction, rows: np.ndarray, most_tokens: float = np.inf) -> Batch:
    """A batch from the start of rows int64 [*], leaving out those deleted meanwhile."""
    found, copies, tokens, consumed = [], [], 0, 0
    for row in map(int, rows):
        consumed += 1
        if (copy := read_copy(txn, row)) is not None:
            found.append(row)
            copies.append(copy)
            tokens += len(copy.scales)
            if tokens >= min(most_tokens, BATCH_VALUES // copy.values.shape[1]):
                break
    return Batch(np.array(found, np.int64), copies, consumed)
