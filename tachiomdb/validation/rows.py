"""Documents as users hold them: `Document`s, dicts, and the rows of tables."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from typing import Any

from tachiomdb import tagged
from tachiomdb.errors import DataError
from tachiomdb.types import Document, Documents
from tachiomdb.validation.scalars import show
from tachiomdb.validation.tables import column_rows, is_table, none_if_empty, table_rows


@lru_cache(64)
def _field_columns(columns: tuple[Any, ...]) -> tuple[Any, ...]:
    """The column for each field of a `Document`, in any letter case."""
    found = []
    for field in Document._fields:
        alike = [name for name in columns if isinstance(name, str) and name.lower() == field]
        if len(alike) > 1 and field not in alike:
            raise DataError(f"the columns {alike[0]!r} and {alike[1]!r} could each be the {field}")
        found.append(alike[0] if len(alike) == 1 else field)
    if found[0] not in columns:
        raise DataError(f"a document needs an 'id', and this one has only {show(list(columns))}")
    return tuple(found)


def _joined(metadata: Any, others: dict[str, Any], document_id: Any) -> Any:
    owner = f"the metadata of document {show(document_id)}"
    if isinstance(metadata, str):
        try:
            metadata = tagged.loads(metadata)
        except ValueError as error:
            raise DataError(f"{owner} is a str, but not JSON: {error}") from error
    if not isinstance(metadata, Mapping):  # refused later, unless it is JSON's null
        return (others or None) if metadata is None else metadata
    if twice := [key for key in metadata if others.get(key) is not None]:
        raise DataError(f"{owner} has the key {twice[0]!r}, which is also a column")
    return {**others, **metadata}


def _document_of(row: Mapping[str, Any]) -> Document:
    """What a `Document` has no field for joins the metadata."""
    others, columns = dict(row), _field_columns(tuple(row))
    *cells, metadata = [none_if_empty(others.pop(name, None)) for name in columns]
    metadata = (others or None) if metadata is None else _joined(metadata, others, cells[0])
    return Document._make([*cells, metadata])


def each_document(given: Documents) -> Iterator[Document]:
    """They are not checked yet. Tables are read a few rows at a time."""
    if isinstance(given, Mapping):
        given = column_rows(given)
    elif is_table(given):
        given = table_rows(given)
    elif isinstance(given, Document | str) or not isinstance(given, Iterable):
        raise DataError(
            f"expected an iterable of Documents or dicts, or a table, not a {type(given).__name__}"
            ": put a single document in a list, and read a file or collect a lazy frame first"
        )
    for item in given:
        if isinstance(item, Document):
            yield item
        elif isinstance(item, Mapping):
            yield _document_of(item)
        elif is_table(item):
            yield from map(_document_of, table_rows(item))
        else:
            raise DataError(f"expected a tachiomdb.Document or a dict, not a {type(item).__name__}")


def count_of(given: Documents) -> int | None:
    """How many documents `each_document` will give, if that is known."""
    holds_tables = isinstance(given, list | tuple) and any(map(is_table, given[:1]))
    if holds_tables or isinstance(given, Mapping):
        return None
    return len(given) if isinstance(given, Sized) else None
