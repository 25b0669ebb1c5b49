"""JSON for ids, text and metadata. What JSON lacks is an object of one tag, such as `$date`."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from tachiomdb.types import Document, Hit

_READERS: dict[str, Callable[[Any], Any]] = {
    "$date": lambda text: (date if len(text) <= 10 else datetime).fromisoformat(text),
    "$bytes": lambda text: b64decode(text, validate=True),
    "$decimal": Decimal,
    "$float": float,
    "$tuple": tuple,
    "$mapping": dict,  # pairs, for a mapping that would itself look like a tag
}


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        if len(value) == 1 and value.keys() <= _READERS.keys():
            return {"$mapping": [[key, _tagged(item)] for key, item in value.items()]}
        return {key: _tagged(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_tagged, value))
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, date):
        return {"$date": value.isoformat()}
    if isinstance(value, bytes):
        return {"$bytes": b64encode(value).decode()}
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _untagged(pairs: list[tuple[str, Any]]) -> Any:
    if len(pairs) == 1 and pairs[0][0] in _READERS:
        return _READERS[pairs[0][0]](pairs[0][1])
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


def dumps(value: Any) -> str:
    return json.dumps(_tagged(value))


def record(found: Document | Hit, **more: Any) -> dict[str, Any]:
    """Its fields, in the types that JSON has."""
    return _tagged({"id": found.id, **more, "text": found.text, "metadata": found.metadata})


def record_line(document: Document) -> str:
    """In ASCII, so that no reader can mistake its encoding."""
    return json.dumps(record(document))


def loads(text: str) -> Any:
    """Raises `ValueError`."""
    try:
        return json.loads(text, object_pairs_hook=_untagged)
    except (TypeError, RecursionError, ArithmeticError) as error:
        raise ValueError(str(error)) from error
