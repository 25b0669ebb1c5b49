"""Reading the filter language. Whatever is not understood is refused, never ignored."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from tachiomdb.engine.search.filters import All, Filter, Has, Mentions, Not, Some
from tachiomdb.errors import DataError
from tachiomdb.storage import terms
from tachiomdb.storage.terms import Span
from tachiomdb.validation.metadata import MAX_ITEMS, MAX_KEY_LENGTH, MAX_NESTING, plain_scalar
from tachiomdb.validation.scalars import check_keywords, check_string, show

_RANGES = {
    "$gt": (terms.above, False),
    "$gte": (terms.above, True),
    "$lt": (terms.below, False),
    "$lte": (terms.below, True),
}
_OPERATORS = ("$eq", "$ne", *_RANGES, "$in", "$nin", "$exists", "$prefix")


def check_field(name: Any, what: str) -> str:
    if not isinstance(name, str):
        raise DataError(f"{what} must name a field with a str, not {show(name)}")
    return check_string(name, f"the field name in {what}", MAX_KEY_LENGTH * MAX_NESTING)


def _term(value: Any, at: str) -> bytes:
    if isinstance(value, list | tuple | Set | np.ndarray | Mapping):
        raise DataError(f"{at} must be a single value, not {show(value)}; $in takes several")
    if (term := terms.term(plain_scalar(value, at))) == terms.PRESENT:
        raise DataError(f"{at} is {show(value)}, but NaN and bytes cannot be compared")
    return term


def _overlap(first: list[Span], second: list[Span]) -> list[Span]:
    """Each side is one span, or spans of single values, which overlap only if they are equal."""
    if len(first) > 1 and len(second) > 1:
        return sorted(set(first) & set(second))
    cut = ((max(a[0], b[0]), min(a[1], b[1])) for a in first for b in second)
    return [(low, high) for low, high in cut if low < high]


def _all_of(filters: list[Filter]) -> Filter:
    return filters[0] if len(filters) == 1 else All(tuple(filters))


class _Parser:
    def __init__(self) -> None:
        self._items = 0

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > MAX_ITEMS:
            raise DataError(f"where is past the limit of {MAX_ITEMS} values and conditions")

    def _spans(self, operator: str, operand: Any, at: str) -> list[Span]:
        if operator in ("$eq", "$ne"):
            return [terms.equal_to(_term(operand, at))]
        if operator in ("$in", "$nin"):
            operand = np.asarray(operand) if hasattr(operand, "__array__") else operand
            is_array = isinstance(operand, np.ndarray) and operand.ndim == 1
            if not (is_array or isinstance(operand, list | tuple | Set | range)):
                raise DataError(f"{at} must be a list of values, not {show(operand)}")
            self._count(len(operand[: MAX_ITEMS + 1] if isinstance(operand, range) else operand))
            return sorted({terms.equal_to(_term(value, f"a value of {at}")) for value in operand})
        term = _term(operand, at)
        if operator == "$prefix":
            if not isinstance(operand, str):
                raise DataError(f"{at} must be a str, not {show(operand)}")
            return [terms.starting_with(operand)]
        if not terms.is_ordered(term):
            raise DataError(f"{at} must be a number, a str or a date, not {show(operand)}")
        side, inclusive = _RANGES[operator]
        return [side(term, inclusive)]

    def _condition(self, field: str, condition: Any, at: str) -> Filter:
        if not isinstance(condition, Mapping):
            return Has(field, (terms.equal_to(_term(condition, at)),))
        if not condition:
            raise DataError(f"{at} is an empty condition")
        self._count(len(condition))
        parts: list[Filter] = []
        wanted: list[Span] | None = None  # one element of a list must lie in all of these
        for operator, operand in condition.items():
            if operator not in _OPERATORS:
                raise DataError(
                    f"{at} has the unknown operator {show(operator)}: use one of "
                    f"{' '.join(_OPERATORS)}, and 'a.b' for a nested field"
                )
            here = f"{at}[{operator!r}]"
            if operator == "$exists":
                if not isinstance(operand, bool | np.bool_):
                    raise DataError(f"{here} must be True or False, not {show(operand)}")
                exists = Has(field, (terms.EVERYTHING,))
                parts.append(exists if operand else Not(exists))
            elif operator in ("$ne", "$nin"):
                parts.append(Not(Has(field, tuple(self._spans(operator, operand, here)))))
            else:
                spans = self._spans(operator, operand, here)
                wanted = spans if wanted is None else _overlap(wanted, spans)
        return _all_of(parts if wanted is None else [Has(field, tuple(wanted)), *parts])

    def _entry(self, name: str, value: Any, at: str, depth: int) -> Filter:
        if not name.startswith("$"):
            return self._condition(name, value, at)
        if name == "$not":
            return Not(self.parse(value, at, depth + 1))
        if name == "$text":
            self._count(len(words := check_keywords(value, at)) // 2)
            return Mentions(words)
        if name not in ("$and", "$or"):
            raise DataError(f"{at} is neither a field nor one of $and, $or, $not and $text")
        if not isinstance(value, list | tuple) or not value:
            raise DataError(f"{at} must be a list of at least one filter, not {show(value)}")
        self._count(len(value))
        parts = tuple(self.parse(part, f"{at}[{i}]", depth + 1) for i, part in enumerate(value))
        return All(parts) if name == "$and" else Some(parts)

    def parse(self, where: Any, at: str, depth: int) -> Filter:
        if depth > MAX_NESTING:
            raise DataError(f"where is over {MAX_NESTING} levels deep")
        if not isinstance(where, Mapping) or not where:
            raise DataError(f"{at} must be a mapping of at least one entry, not {show(where)}")
        self._count(len(where))
        named = ((check_field(name, at), value) for name, value in where.items())
        return _all_of([self._entry(n, value, f"{at}[{show(n)}]", depth) for n, value in named])


def check_where(where: Any) -> Filter | None:
    """None and an empty mapping are no filter."""
    if where is None or (isinstance(where, Mapping) and not where):
        return None
    return _Parser().parse(where, "where", 1)
