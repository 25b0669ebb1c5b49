"""Reading the tables of pandas, Polars, Hugging Face and Arrow as dicts, a few rows at a time."""

import sys
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from tachiomdb.errors import DataError
from tachiomdb.validation.metadata import is_missing

_ROWS_AT_ONCE = 1024
_DATASET_ROWS = 128  # fewer, since a shuffled dataset copies them
_TAKEN_AS_GIVEN = {str, int, np.ndarray, type(None)}


def none_if_empty(cell: Any) -> Any:
    """pandas fills an empty cell of any type with NaN."""
    if type(cell) in _TAKEN_AS_GIVEN:
        return cell
    return None if is_missing(cell) or (isinstance(cell, float) and cell != cell) else cell


def _is_a(value: object, module: str, *classes: str) -> bool:
    """Without importing the module: if nobody has, the value cannot be from it."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), c, ()) for c in classes))


def is_table(value: object) -> bool:
    is_dataset = _is_a(value, "datasets", "Dataset", "IterableDataset")
    is_stream = hasattr(value, "__arrow_c_stream__") and not _is_a(value, "pandas", "Series")
    return is_dataset or is_stream


def _pandas_cells(column: Any) -> list[Any]:
    if hasattr(column.dtype, "pyarrow_dtype"):
        from tachiomdb import arrow

        return arrow.cells_of(column, str(column.name))
    return list(map(none_if_empty, column.tolist()))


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


def column_rows(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if columns and all(map(is_table, columns.values())) and "id" not in columns:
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
    for part in frame.iter_slices(_ROWS_AT_ONCE):  # the whole might be copied into one chunk
        objects = [column for column in part if column.dtype.is_object()]
        rows = _arrow_rows(part.with_columns(**{column.name: None for column in objects}))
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


def table_rows(table: Any) -> Iterator[dict[str, Any]]:
    if _is_a(table, "pandas", "DataFrame"):
        yield from _pandas_rows(table)
    elif _is_a(table, "polars", "DataFrame"):
        yield from _polars_rows(table)
    elif hasattr(table, "__arrow_c_stream__"):
        yield from _arrow_rows(table)
    else:
        yield from _dataset_rows(table)
