"""Metadata values as terms: bytes that sort as the values do, none the prefix of another."""

import struct
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

# A term's first byte. PRESENT stands for a value that filters can only ask the existence of.
PRESENT, _NONE, _FALSE, _TRUE, _NUMBER, _STRING, _MOMENT = (bytes([tag]) for tag in range(1, 8))
_BEYOND = b"\xff\xff\xff"  # sorts after whatever follows a term, or a string's prefix, in a key
_EPOCH = datetime.min.replace(tzinfo=UTC)

Span = tuple[bytes, bytes]  # the terms from the first up to, but without, the second
EVERYTHING: Span = (b"", _BEYOND)


def _number(value: int | float) -> bytes:
    """The nearest float, then by how much an integer differs from it."""
    whole = isinstance(value, int)
    nearest = float(max(-sys.float_info.max, min(value, sys.float_info.max)) if whole else value)
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest + 0.0))
    bits ^= (1 << 64) - 1 if bits >> 63 else 1 << 63
    rest = int(value) - int(nearest) if whole else 0
    size = -(-rest.bit_length() // 8)
    signed_size = (1 << 15) + (size if rest >= 0 else -size)
    return struct.pack(">QH", bits, signed_size) + (rest % (1 << 8 * size)).to_bytes(size, "big")


def _moment(value: date) -> bytes:
    """On one time line: a date is its midnight, and a time without a zone is UTC."""
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH + timedelta(days=1)
    return (since // timedelta(microseconds=1)).to_bytes(8, "big")


def _open_string(value: str) -> bytes:
    return _STRING + value.encode().replace(b"\0", b"\0\xff")


def term(value: Any) -> bytes:
    if isinstance(value, str):
        return _open_string(value) + b"\0\0"
    if isinstance(value, bool):
        return _TRUE if value else _FALSE
    if isinstance(value, int | float) and value == value:
        return _NUMBER + _number(value)
    if isinstance(value, Decimal):  # as the number that is written alike: 19.99 finds it
        return _NUMBER + _number(int(value) if value == int(value) else float(value))
    if isinstance(value, date):
        return _MOMENT + _moment(value)
    return _NONE if value is None else PRESENT


def field_terms(
    metadata: Mapping[str, Any] | None, prefix: str = ""
) -> Iterator[tuple[str, bytes]]:
    """Each field's dotted name, with a term for its value or for each element of its list."""
    for name, value in (metadata or {}).items():
        waiting = [value]
        while waiting:
            element = waiting.pop()
            if isinstance(element, list | tuple) and element:
                waiting += element
                continue
            yield prefix + name, term(element)
            if isinstance(element, dict):
                yield from field_terms(element, f"{prefix}{name}.")


def terms_of(metadata: Mapping[str, Any] | None, field: str) -> set[bytes]:
    return {term for name, term in field_terms(metadata) if name == field}


def is_ordered(term: bytes) -> bool:
    return term[:1] in (_NUMBER, _STRING, _MOMENT)


def equal_to(term: bytes) -> Span:
    return term, term + _BEYOND


def above(term: bytes, inclusive: bool) -> Span:
    return term if inclusive else term + _BEYOND, bytes([term[0] + 1])


def below(term: bytes, inclusive: bool) -> Span:
    return term[:1], term + _BEYOND if inclusive else term


def starting_with(prefix: str) -> Span:
    return equal_to(_open_string(prefix))
