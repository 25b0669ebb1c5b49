"""Checking vectors and token ids, from NumPy, torch or nested lists."""

import math
from typing import Any

import numpy as np
import numpy.ma  # now, since a fork while another thread imports it would hang the child

from tachiomdb.errors import DataError
from tachiomdb.kernels.compiled import plain_peak
from tachiomdb.types import ArrayLike

MAX_DIMENSION = 4096
MAX_TOKENS = 1 << 20  # in one document or query
MAX_VALUES = 1 << 28  # tokens times dimension
SMALLEST, LARGEST = 1e-12, 1e12  # of the largest value, so that float32 holds every product


def _from_torch(values: Any) -> Any:
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return tensor.float() if "bfloat16" in str(tensor.dtype) else tensor  # which NumPy lacks


def _check_size(values: Any, what: str) -> None:
    """By the first row of each level, before converting nested lists takes time and memory."""
    shape: list[int] = []
    while isinstance(values, list | tuple | range) and values and len(shape) < 4:
        shape.append(len(values))
        values = values[0]
    shape += getattr(values, "shape", ())
    if max(shape, default=0) > MAX_TOKENS or math.prod(shape) > MAX_VALUES:
        raise DataError(f"{what} are past the limit of {MAX_TOKENS} rows and {MAX_VALUES} values")
    if len(shape) > 1 and shape[-1] > MAX_DIMENSION and math.prod(shape[:-1]) > 1:
        raise DataError(f"{what} have dimension {shape[-1]}, not 1 to {MAX_DIMENSION}")


def as_array(values: ArrayLike, what: str) -> np.ndarray:
    if type(values) is np.ndarray and not (values.dtype.kind == "O" and values.ndim == 1):
        return values
    try:
        if type(values) is np.ndarray:  # of rows, as pandas holds a cell of a Parquet file
            values = values.tolist()
        if isinstance(values, np.ma.MaskedArray):
            return values.filled(0)  # masked rows become padding
        if isinstance(values, list | tuple | range):
            _check_size(values, what)
            are_tensors = any(hasattr(row, "detach") for row in values[:1])
            return np.asarray(list(map(_from_torch, values)) if are_tensors else values)
        return np.asarray(_from_torch(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{what} are not a rectangular array of numbers: {error}") from error


def check_vectors(values: ArrayLike, owner: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Contiguous float32 [tokens, dim] and, if padding was dropped, the kept rows bool [given]."""
    if values is None:
        raise DataError(f"{owner} has no vectors: pass them, or its text with connect(model=...)")
    given = as_array(values, f"the vectors of {owner}")
    if given.dtype.kind not in "fiu" and given.dtype.name != "bfloat16":
        raise DataError(f"{owner} has vectors of type {given.dtype}, not real numbers")
    if given.ndim == 3 and len(given) == 1:
        given = given[0]
    if given.ndim in (1, 2) and len(given) == 0:
        raise DataError(f"{owner} has no rows")
    if given.ndim != 2:
        raise DataError(f"{owner} has shape {given.shape}, not [tokens, dim] or [1, tokens, dim]")
    if not 1 <= given.shape[1] <= MAX_DIMENSION:
        raise DataError(f"{owner} has dimension {given.shape[1]}, not 1 to {MAX_DIMENSION}")
    if len(given) > MAX_TOKENS or given.size > MAX_VALUES:
        most = min(MAX_TOKENS, MAX_VALUES // given.shape[1])
        raise DataError(f"{owner} has {len(given)} rows, and the limit is {most}")

    wide = given.dtype.kind == "f" and given.itemsize > 4  # checked before a cast can overflow
    vectors = given if wide else np.ascontiguousarray(given, np.float32)
    if not wide and vectors.flags.aligned and SMALLEST <= plain_peak(vectors) <= LARGEST:
        return vectors, None
    peaks = np.abs(vectors).max(axis=1)
    largest = peaks.max()
    if not SMALLEST <= largest <= LARGEST:
        if not np.isfinite(largest):
            row = np.flatnonzero(~np.isfinite(peaks))[0]
            found = "NaN" if np.isnan(peaks[row]) else "infinity"
            raise DataError(f"{owner} has {found} in row {row}")
        if largest == 0:
            raise DataError(f"{owner} has no rows other than all-zero padding")
        raise DataError(
            f"the largest value of {owner} is {largest:.3g}, not {SMALLEST:g} to {LARGEST:g}"
        )
    if wide or not vectors.flags.aligned:
        vectors = np.array(vectors, np.float32, order="C")
        peaks = peaks.astype(np.float32)
    if np.count_nonzero(peaks) == len(peaks):
        return vectors, None
    return vectors[peaks > 0], peaks > 0


def check_token_ids(
    values: ArrayLike, kept: np.ndarray | None, rows: int, owner: str
) -> np.ndarray:
    ids = as_array(values, f"the token ids of {owner}")
    if ids.ndim == 2 and len(ids) == 1:
        ids = ids[0]
    if ids.shape != (rows,):
        raise DataError(f"{owner} has {rows} vectors, but token ids of shape {ids.shape}")
    if ids.dtype.kind not in "iu":
        raise DataError(f"{owner} has token ids of type {ids.dtype}, not integers")
    ids = ids if kept is None else ids[kept]
    if ids.min() < 0 or int(ids.max()) >= 1 << 63:
        raise DataError(f"{owner} has token ids outside 0 to 2**63 - 1")
    return ids
