"""Choosing the Arrow type that gives all of a column's values back unchanged."""

from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa

# A note on a column in which null stands for a key that the document does not have.
NULL_IS_ABSENT = {b"tachiomdb:null": b"absent"}
ROW_NUMBERS = "__index_level_"  # how pandas begins the name of a column for its index

_MOST_FIELDS = 256  # of a struct
_DECIMAL_DIGITS = 38
_TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),  # too long for a float to hold
    "float": pa.float64(),
    "str": pa.large_string(),
    "bytes": pa.large_binary(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "zoned time": pa.timestamp("us", "UTC"),
    "json": pa.json_(pa.large_string()),
}
_PLAIN = {type(None): "null", bool: "bool", float: "float", str: "str", bytes: "bytes"}
_WIDER = {frozenset({"int", "long"}): "long", frozenset({"int", "float"}): "float"}


class Kind(NamedTuple):
    name: str  # one of `_TYPES`, or "list", "struct" or "decimal"
    parts: Any = None  # a list's kind, a struct's by name, or the digits around a decimal's point


NULL, JSON = Kind("null"), Kind("json")  # the second is for whatever no other kind holds
_KINDS = {kind: Kind(name) for kind, name in (_PLAIN | {date: "date"}).items()}


def is_name(key: str) -> bool:
    """Arrow's C interface would cut it at a NUL."""
    return "\0" not in key


def _decimal(whole_digits: int, places: int) -> Kind:
    fits = whole_digits + places <= _DECIMAL_DIGITS
    return Kind("decimal", (whole_digits, places)) if fits else JSON


def _list(item: Kind) -> Kind:
    return JSON if item == JSON else Kind("list", item)


def _struct(fields: Mapping[str, Kind]) -> Kind:
    fits = 0 < len(fields) <= _MOST_FIELDS and JSON not in fields.values()
    return Kind("struct", fields) if fits and all(map(is_name, fields)) else JSON


def kind_of(value: Any) -> Kind:
    """Of a stored id or metadata value."""
    if plain := _KINDS.get(type(value)):
        return plain
    if isinstance(value, int):
        bits = value.bit_length()
        return Kind("int") if bits <= 53 else Kind("long") if bits < 64 else JSON
    if isinstance(value, datetime):
        return Kind("zoned time" if value.tzinfo else "time")
    if isinstance(value, Decimal):
        return _decimal(max(value.adjusted() + 1, 1), max(-int(value.as_tuple().exponent), 0))
    if isinstance(value, list):
        return _list(reduce(common_kind, map(kind_of, value), NULL))
    if isinstance(value, dict):
        return _struct({name: kind_of(item) for name, item in value.items()})
    return JSON


def common_kind(first: Kind, second: Kind) -> Kind:
    if first == second or second == NULL:
        return first
    if first == NULL:
        return second
    if first.name != second.name:
        return Kind(_WIDER.get(frozenset({first.name, second.name}), "json"))
    if first.name == "decimal":
        return _decimal(*map(max, first.parts, second.parts))
    if first.name == "list":
        return _list(common_kind(first.parts, second.parts))
    if first.parts.keys() != second.parts.keys():
        return JSON
    return _struct(
        {name: common_kind(own, second.parts[name]) for name, own in first.parts.items()}
    )


def arrow_type(kind: Kind) -> pa.DataType:
    if kind.name == "decimal":
        return pa.decimal128(_DECIMAL_DIGITS, kind.parts[1])
    if kind.name == "list":
        return pa.large_list(arrow_type(kind.parts))
    if kind.name == "struct":
        return pa.struct({name: arrow_type(own) for name, own in kind.parts.items()})
    return _TYPES[kind.name]
