"""Checking metadata, and making it of the plain types that read back as they were written."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from tachiomdb.errors import DataError
from tachiomdb.types import Id
from tachiomdb.validation.scalars import MAX_INTEGER_BITS, MAX_TEXT, check_string, is_integer, show

MAX_NESTING = 64
MAX_ITEMS = 1 << 17  # values in one document's metadata, or in one filter
MAX_KEY_LENGTH = 1 << 12
_MOST_DIGITS = 1000  # of a Decimal, on either side of its point


def is_missing(value: Any) -> bool:
    """Whether it is None, or stands for no value in pandas or NumPy. NaN is a float."""
    if isinstance(value, np.datetime64):
        return bool(np.isnat(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _plain_decimal(value: Decimal, what: str) -> Decimal | float:
    if not value.is_finite():
        return math.nan if value.is_nan() else float(value)
    if max(value.adjusted(), -int(value.as_tuple().exponent)) > _MOST_DIGITS:
        raise DataError(f"{what} holds a Decimal of over {_MOST_DIGITS} digits")
    return Decimal(value)


def plain_scalar(value: Any, what: str) -> Any:
    if isinstance(value, str):
        return check_string(value, what, MAX_TEXT)
    if is_integer(value):
        if int(value).bit_length() > MAX_INTEGER_BITS:
            raise DataError(f"{what} holds an integer of over {MAX_INTEGER_BITS} bits")
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, UUID | PurePath):
        return check_string(str(value), what, MAX_TEXT)
    if isinstance(value, Decimal):
        return _plain_decimal(value, what)
    if isinstance(value, np.datetime64):
        moment = value.item()
        value = moment if isinstance(moment, date) else value.astype("datetime64[us]").item()
        if not isinstance(value, date):
            raise DataError(f"{what} holds a datetime64 past the years 1 to 9999")
    if isinstance(value, date):
        kind = datetime if isinstance(value, datetime) else date
        return kind.fromisoformat(value.isoformat())
    raise DataError(f"{what} holds a {type(value).__name__}, which cannot be stored: {show(value)}")


def check_metadata(metadata: Any, document_id: Id) -> dict[str, Any] | None:
    if metadata is None:
        return None
    what, items, size = f"the metadata of document {document_id!r}", 0, 0
    if not isinstance(metadata, Mapping):
        raise DataError(f"{what} must be a mapping, not {type(metadata).__name__}")

    def plain_key(key: Any) -> str:
        if not isinstance(key, str):
            raise DataError(f"{what} has the key {show(key)}, but keys must be strings")
        return check_string(key, f"a key in {what}", MAX_KEY_LENGTH)

    def plain(value: Any, depth: int) -> Any:
        nonlocal items, size
        if isinstance(value, np.ma.MaskedArray) and value.size <= MAX_ITEMS:
            value = value.tolist()  # with None for what is masked
        elif isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        if not isinstance(value, list | tuple | np.ndarray | Mapping):
            size += len(value) if isinstance(value, str | bytes) else 0
            if size > MAX_TEXT:
                raise DataError(f"{what} is over {MAX_TEXT} bytes long")
            return plain_scalar(value, what)
        items += len(value)
        if depth > MAX_NESTING or items > MAX_ITEMS:
            raise DataError(f"{what} is over {MAX_NESTING} levels deep or {MAX_ITEMS} values long")
        if isinstance(value, Mapping):
            return {plain_key(key): plain(item, depth + 1) for key, item in value.items()}
        listed = [plain(item, depth + 1) for item in value]
        return tuple(listed) if isinstance(value, tuple) else listed

    return plain(metadata, 1)
