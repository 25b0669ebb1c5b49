"""`MetadataFilters` in our own filter language."""

import math
from datetime import date
from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

from tachiomdb import Connection
from tachiomdb.types import Where

_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.CONTAINS: "$eq",  # a list matches if one of its elements does
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.ANY: "$in",
    FilterOperator.NIN: "$nin",
}
_NOT_EMPTY = ({"$gt": ""}, {"$gte": -math.inf}, {"$gte": date.min}, {"$in": [True, False]})


def _containing(con: Connection, key: str, part: str, ignores_case: bool) -> list[str]:
    """The key's values that have a part. No index has parts of strings, so all are read."""
    found = (document.metadata.get(key) for document in con.scan({key: {"$gte": ""}}))
    values = {value for value in found if isinstance(value, str)}
    return [v for v in values if (part.lower() in v.lower() if ignores_case else part in v)]


def _condition(con: Connection, given: MetadataFilter) -> Where:
    key, operator = given.key, given.operator
    value: Any = given.value
    if operator in _OPERATORS:
        return {key: {_OPERATORS[operator]: value}}
    if operator == FilterOperator.ALL:
        listed = value if isinstance(value, list) else [value]
        return {"$and": [{key: {"$exists": True}}, *({key: item} for item in listed)]}
    if operator == FilterOperator.IS_EMPTY:
        return {"$not": {"$or": [{key: condition} for condition in _NOT_EMPTY]}}
    ignores_case = {FilterOperator.TEXT_MATCH: False, FilterOperator.TEXT_MATCH_INSENSITIVE: True}
    return {key: {"$in": _containing(con, key, str(value), ignores_case[operator])}}


def where_of(con: Connection, filters: MetadataFilters | None) -> Where | None:
    if filters is None:
        return None
    each = (
        where_of(con, part) if isinstance(part, MetadataFilters) else _condition(con, part)
        for part in filters.filters
    )
    if not (parts := list(filter(None, each))):
        return None
    if filters.condition == FilterCondition.NOT:
        return {"$not": {"$or": parts}}
    return {"$or" if filters.condition == FilterCondition.OR else "$and": parts}
