"""Checking a record of a model that a caller brings, such as one from an export."""

from typing import Any

import numpy as np

from tachiomdb.encoders.sketches import ROW_BYTES, read_sketch
from tachiomdb.errors import DataError
from tachiomdb.types import ModelInfo
from tachiomdb.validation.requests import check_query
from tachiomdb.validation.scalars import MAX_ID_LENGTH, check_count, check_flag, check_string, show

_LONGEST_SKETCH = 1 << 16


def check_model_name(value: object, field: str = "name") -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value:
        raise DataError(f"a model's {field} must be a str that is not empty, not {show(value)}")
    return check_string(value, f"a model's {field}", MAX_ID_LENGTH)


def _count(value: object, field: str) -> int | None:
    return None if value is None else check_count(f"a model's {field}", value)


def _sketch(value: Any, field: str) -> bytes | None:
    if value is None:
        return None
    is_whole = isinstance(value, bytes) and len(value) in range(0, _LONGEST_SKETCH, ROW_BYTES)
    if is_whole and np.isfinite(read_sketch(value)).all():
        return value
    raise DataError(f"a model's {field} must be as model_info() gave it, not {show(value)}")


def check_model_info(info: ModelInfo) -> ModelInfo:
    """The same record in plain Python types, which the file can store."""
    has_sample = not (isinstance(info.sample, list | tuple) and len(info.sample) == 0)
    sample = check_query([info.sample], "a model's sample")[0].tolist() if has_sample else []
    checked = ModelInfo(
        check_model_name(info.name),
        check_model_name(info.revision, "revision"),
        _count(info.document_length, "document_length"),
        _count(info.query_length, "query_length"),
        sample,
        check_flag("a model's loadable", info.loadable),
        _count(info.dimension, "dimension") or len(sample) or None,
        _sketch(info.document_sketch, "document_sketch"),
        _sketch(info.query_sketch, "query_sketch"),
    )
    if checked.loadable and checked.name is None:
        raise DataError("a model that is loadable must have a name")
    return checked
