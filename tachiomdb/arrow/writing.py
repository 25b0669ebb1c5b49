"""Documents or hits as a stream of Arrow batches, with a column for each key of their metadata."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tachiomdb import tagged
from tachiomdb.arrow.columns import JSON, NULL, NULL_IS_ABSENT, arrow_type, common_kind, kind_of
from tachiomdb.errors import OperationalError
from tachiomdb.types import Document, Hit

Row = Document | Hit

_MOST_KEYS = 1024  # that get a column
_BATCH_ROWS, _BATCH_BYTES = 4096, 1 << 24
_ABSENT = object()


def _json(values: Iterable[Any]) -> pa.Array:
    texts = [None if value is _ABSENT else tagged.dumps(value) for value in values]
    return pa.array(texts, arrow_type(JSON))


def _lists(cells: Sequence[np.ndarray | None], kind: pa.DataType) -> pa.Array:
    """Of vectors float32 [tokens, dim] or of token ids int64 [tokens], with one copy."""
    given = [cell for cell in cells if cell is not None]
    if not given:
        return pa.nulls(len(cells), kind)
    values = pa.array(np.concatenate(given).ravel())
    if given[0].ndim == 2:
        values = pa.FixedSizeListArray.from_arrays(values, given[0].shape[1])
    starts = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    missing = pa.array([cell is None for cell in cells])
    return pa.LargeListArray.from_arrays(starts, values, kind, mask=missing)


class _Layout:
    """The columns that some rows need. Keys that get none of their own stay in `metadata`."""

    def __init__(self, rows: Iterable[Row], fields: dict[str, pa.DataType]) -> None:
        """`fields` are those of the rows to write, apart from `id` and `metadata`."""
        self._fields, self._has_rest = fields, False
        self._reserved = {*Document._fields, *fields}
        self._kinds = {"id": NULL}
        count, counts = 0, Counter[str]()
        for row in rows:
            self._widen(row)
            counts.update(key for key in row.metadata or () if key in self._kinds)
            count += 1
        schema = [
            pa.field("id", arrow_type(self._kinds["id"])),
            *map(pa.field, fields, fields.values()),
        ]
        for key, kind in list(self._kinds.items())[1:]:
            note = NULL_IS_ABSENT if counts[key] < count else None
            schema.append(pa.field(key, arrow_type(kind), metadata=note))
        rest = [pa.field("metadata", arrow_type(JSON))] if self._has_rest else []
        self.schema = pa.schema(schema + rest)

    def _widen(self, row: Row) -> None:
        kinds = self._kinds
        kinds["id"] = common_kind(kinds["id"], kind_of(row.id))
        for key, value in (row.metadata or {}).items():
            if key.lower() in self._reserved or (key not in kinds and len(kinds) > _MOST_KEYS):
                self._has_rest = True
            else:
                kinds[key] = common_kind(kinds.get(key, NULL), kind_of(value))

    def _rest(self, row: Row) -> Any:
        entries = (row.metadata or {}).items()
        return {k: value for k, value in entries if k == "id" or k not in self._kinds} or _ABSENT

    def _column(self, rows: Sequence[Row], field: pa.Field) -> pa.Array:
        name = field.name
        if name in ("vectors", "token_ids"):
            return _lists([getattr(row, name) for row in rows], field.type)
        if name == "metadata":
            return _json(map(self._rest, rows))
        if name == "id" or name in self._fields:
            values = [getattr(row, name) for row in rows]
        else:
            values = [(row.metadata or {}).get(name, _ABSENT) for row in rows]
        if self._kinds.get(name) == JSON:
            return _json(values)
        return pa.array([None if value is _ABSENT else value for value in values], field.type)

    def batch(self, rows: Sequence[Row]) -> pa.RecordBatch:
        before = self._kinds.copy(), self._has_rest
        for row in rows:
            self._widen(row)
        if before != (self._kinds, self._has_rest):
            raise OperationalError(
                "the metadata changed while it was read, and no longer fits the table's columns: "
                "scan inside `with con.snapshot():`"
            )
        return pa.record_batch([self._column(rows, field) for field in self.schema], self.schema)


def _in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.text or "") + getattr(getattr(row, "vectors", None), "nbytes", 0)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def reader_of(
    outline: Iterable[Row], rows: Iterable[Row], are_hits: bool, dimension: int | None
) -> pa.RecordBatchReader:
    """`outline` is the same rows, perhaps without vectors. A `dimension` asks for those."""
    fields = {"text": pa.large_string()}
    if are_hits:
        fields = {"score": pa.float64(), "mean_score": pa.float64()} | fields
    elif dimension:
        vectors = pa.large_list(pa.list_(pa.float32(), dimension))
        fields = {"vectors": vectors, "token_ids": pa.large_list(pa.int64())} | fields
    layout = _Layout(outline, fields)
    return pa.RecordBatchReader.from_batches(layout.schema, map(layout.batch, _in_batches(rows)))
