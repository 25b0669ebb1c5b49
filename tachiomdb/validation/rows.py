"""Documents as users hold them: `Document`s, dicts, and the rows of tables."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from typing import Any

import numpy as np

from tachiomdb import tagged
from tachiomdb.errors import DataError
from tachiomdb.types import Document, Documents
from tachiomdb.validation.metadata import is_missing
from tachiomdb.validation.scalars import show

_ROWS_AT_ONCE = 1024
_DATASET_ROWS = 128  # fewer, since a shuffled dataset copies them
_TAKEN_AS_GIVEN = {str, int, np.ndarray, type(None)}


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


def _given(cell: Any) -> Any:
    """pandas fills an empty cell of any type with NaN."""
    if type(cell) in _TAKEN_AS_GIVEN:
        return cell
    return None if is_missing(cell) or (isinstance(cell, float) and cell != cell) else cell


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
    others = dict(row)
    *cells, metadata = [_given(others.pop(name, None)) for name in _field_columns(tuple(others))]
    metadata = (others or None) if metadata is None else _joined(metadata, others, cells[0])
    return Document._make([*cells, metadata])


def _is_a(value: object, module: str, *classes: str) -> bool:
    """Without importing the module: if nobody has, the value cannot be from it."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), c, ()) for c in classes))


def _is_table(value: object) -> bool:
    is_dataset = _is_a(value, "datasets", "Dataset", "IterableDataset")
    return is_dataset or hasattr(value, "__arrow_c_stream__")


def _pandas_cells(column: Any) -> list[Any]:
    if hasattr(column.dtype, "pyarrow_dtype"):
        from tachiomdb import arrow

        return arrow.cells_of(column, str(column.name))
    return list(map(_given, column.tolist()))


def _pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """Not through Arrow, which would copy the whole frame, and refuses a matrix in a cell."""
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"the table has two columns named {twice!r}")
    levels = {name: at for at, name in enumerate(frame.index.names) if name not in (None, *frame)}
    for first in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[first : first + _ROWS_AT_ONCE]
        columns = {
            name: _pandas_cells(part.index.get_level_values(at)) for name, at in levels.items()
        }
        yield from _zipped(columns | {name: _pandas_cells(cells) for name, cells in part.items()})


def _zipped(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _column_rows(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if columns and all(map(_is_table, columns.values())) and "id" not in columns:
        raise DataError(f"expected one table, but there are several: pick one of {list(columns)}")
    listed = (c for c in columns.values() if np.iterable(c) and not isinstance(c, str | Mapping))
    lengths = [len(column) for column in listed if isinstance(column, Sized)]
    if len(lengths) < len(columns) or len(set(lengths)) != 1:
        raise DataError(
            "a dict must hold lists of one length, its columns: put a single document in a list"
        )
    return _zipped(columns)


def _arrow_rows(table: Any) -> Iterator[dict[str, Any]]:
    from tachiomdb import arrow

    return arrow.rows_of(table)


def _polars_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """A column of Python objects, such as UUIDs, would reach Arrow as their addresses."""
    objects = [column for column in frame if column.dtype.is_object()]
    rows = _arrow_rows(frame.with_columns(**{column.name: None for column in objects}))
    for number, row in enumerate(rows):
        yield row | {column.name: column[number] for column in objects}


def _dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    shown = getattr(dataset, "format", {})
    if shown.get("type") == "custom":  # a transform, which Arrow's format would replace
        yield from dataset
        return
    chosen = {} if shown.get("output_all_columns", True) else {"columns": shown["columns"]}
    for batch in dataset.with_format("arrow", **chosen).iter(batch_size=_DATASET_ROWS):
        yield from _arrow_rows(batch)


def _table_rows(table: Any) -> Iterator[dict[str, Any]]:
    if _is_a(table, "pandas", "DataFrame"):
        yield from _pandas_rows(table)
    elif _is_a(table, "polars", "DataFrame"):
        yield from _polars_rows(table)
    elif hasattr(table, "__arrow_c_stream__"):
        yield from _arrow_rows(table)
    else:
        yield from _dataset_rows(table)


def each_document(given: Documents) -> Iterator[Document]:
    """They are not checked yet. Tables are read a few rows at a time."""
    if isinstance(given, Mapping):
        given = _column_rows(given)
    elif _is_table(given) and not _is_a(given, "pandas", "Series"):
        given = _table_rows(given)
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
        elif _is_table(item):
            yield from map(_document_of, _table_rows(item))
        else:
            raise DataError(f"expected a tachiomdb.Document or a dict, not a {type(item).__name__}")


def count_of(given: Documents) -> int | None:
    """How many documents `each_document` will give, if that is known."""
    holds_tables = isinstance(given, list | tuple) and any(map(_is_table, given[:1]))
    if holds_tables or isinstance(given, Mapping):
        return None
    return len(given) if isinstance(given, Sized) else None
