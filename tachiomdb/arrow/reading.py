"""An Arrow stream as rows of Python values, in which arrays are views of its own buffers."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tachiomdb import tagged
from tachiomdb.arrow.columns import NULL_IS_ABSENT, ROW_NUMBERS
from tachiomdb.errors import DataError

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1024, 1 << 22
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def _block(column: pa.Array) -> np.ndarray | None:
    """Its numbers as one array [rows, ...], unless they are ragged or some are missing."""
    if column.null_count or not len(column):
        return None
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.to_numpy_ndarray()
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.to_numpy()
    if not isinstance(column.type, _LISTS) or np.ptp(column.value_lengths().to_numpy()):
        return None
    items = _block(column.flatten())
    return None if items is None else items.reshape(len(column), -1, *items.shape[1:])


def _arrays(column: pa.Array) -> list[Any]:
    """Cells that make no array are left as lists, so that their document's error says why."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return [cell.to_numpy() if cell.is_valid else None for cell in column]
    column = getattr(column, "storage", column)  # of an extension type, such as Array2D
    if not isinstance(column.type, _LISTS) or (items := _block(column.flatten())) is None:
        return column.to_pylist()
    ends = column.value_lengths().fill_null(0).to_numpy().cumsum().tolist()
    spans = zip(pairwise([0, *ends]), column.is_valid().to_pylist(), strict=True)
    return [items[start:end] if is_valid else None for (start, end), is_valid in spans]


def cells_of(column: Any, name: str) -> list[Any]:
    """Of anything that Arrow can make an array of."""
    try:
        column = column if isinstance(column, pa.Array) else pa.array(column)
        if isinstance(column, pa.ChunkedArray):
            return [cell for chunk in column.chunks for cell in cells_of(chunk, name)]
        if name.lower() in ("vectors", "token_ids"):
            return _arrays(column)
        cells = column.to_pylist(maps_as_pydicts="strict")
        if isinstance(column.type, pa.JsonType):
            return [None if cell is None else tagged.loads(cell) for cell in cells]
        return cells
    except (ValueError, KeyError, OverflowError, pa.ArrowException) as error:
        raise DataError(f"cannot read the column {name!r}: {error}") from error


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names = batch.schema.names
    cells = zip(*map(cells_of, batch.columns, names), strict=True)
    rows = [dict(zip(names, row, strict=True)) for row in cells]
    for field, column in zip(batch.schema, batch.columns, strict=True):
        is_row_number = field.name.startswith(ROW_NUMBERS)
        if is_row_number or NULL_IS_ABSENT.items() <= (field.metadata or {}).items():
            for row, is_null in zip(rows, column.is_null().to_pylist(), strict=True):
                if is_row_number or is_null:
                    del row[field.name]
    return rows


def rows_of(table: Any) -> Iterator[dict[str, Any]]:
    """Of anything with the Arrow stream interface."""
    try:
        reader = pa.RecordBatchReader.from_stream(table)
        if twice := [n for n in reader.schema.names if reader.schema.get_field_index(n) < 0]:
            raise DataError(f"the table has two columns named {twice[0]!r}")
        for batch in reader:
            step = min(_BYTES_AT_ONCE * len(batch) // (batch.nbytes + 1) + 1, _ROWS_AT_ONCE)
            for first in range(0, len(batch), step):
                yield from _rows(batch.slice(first, step))
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"cannot read the {type(table).__name__} as a table: {error}") from error
