"""Documents or hits as a stream of Arrow batches, with a column for each key of their metadata."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tachiomdb import tagged
from tachiomdb.arrow.columns import (
    JSON,
    NULL,
    NULL_IS_ABSENT,
    ROW_NUMBERS,
    Kind,
    arrow_type,
    common_kind,
    is_name,
    kind_of,
)
from tachiomdb.errors import OperationalError
from tachiomdb.types import Document, Hit

Row = Document | Hit

_MOST_KEYS = 1024  # that get a column
_BATCH_ROWS, _BATCH_BYTES = 4096, 1 << 24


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


class _Survey:
    """The kinds of the ids and of each metadata key, in some rows."""

    def __init__(self, reserved: set[str]) -> None:
        self._reserved = reserved
        self.id, self.kinds = NULL, dict[str, Kind]()
        self.has_others = False  # keys that can get no column
        self.with_none = set[str]()

    def add(self, row: Row) -> None:
        self.id, kinds = common_kind(self.id, kind_of(row.id)), self.kinds
        for key, value in (row.metadata or {}).items():
            if key not in kinds and (len(kinds) == _MOST_KEYS or not self._may_name_a_column(key)):
                self.has_others = True
                continue
            kinds[key] = common_kind(kinds.get(key, NULL), kind_of(value))
            if value is None:
                self.with_none.add(key)

    def _may_name_a_column(self, key: str) -> bool:
        return (
            key.lower() not in self._reserved and is_name(key) and not key.startswith(ROW_NUMBERS)
        )

    def findings(self) -> object:
        return self.id, self.kinds.copy(), self.has_others, len(self.with_none)


class _Layout:
    """The columns that some rows need. Entries that fit none of them stay in `metadata`.

    That column is known by its name, and so is still read as JSON after another library has had it.
    """

    def __init__(self, rows: Iterable[Row], fields: dict[str, pa.DataType]) -> None:
        """`fields` are those of the rows to write, apart from `id` and `metadata`."""
        self._survey = survey = _Survey({*Document._fields, *fields})
        count, counts = 0, Counter[str]()
        for row in rows:
            survey.add(row)
            counts.update(survey.kinds.keys() & (row.metadata or ()))
            count += 1
        self._keys = {key: kind for key, kind in survey.kinds.items() if kind != JSON}
        self._sparse = {key for key in self._keys if counts[key] < count}
        schema = [pa.field(name, kind) for name, kind in fields.items()]
        for key, kind in self._keys.items():
            note = NULL_IS_ABSENT if key in self._sparse else None
            schema.append(pa.field(key, arrow_type(kind), metadata=note))
        if survey.has_others or self._keys != survey.kinds or self._sparse & survey.with_none:
            schema.append(pa.field("metadata", arrow_type(JSON)))
        self.schema = pa.schema([pa.field("id", arrow_type(survey.id)), *schema])

    def _rest(self, row: Row) -> str | None:
        rest = {
            key: value
            for key, value in (row.metadata or {}).items()
            if key not in self._keys or (value is None and key in self._sparse)
        }
        return tagged.dumps(rest) if rest else None

    def _column(self, rows: Sequence[Row], field: pa.Field) -> pa.Array:
        name = field.name
        if name in ("vectors", "token_ids"):
            return _lists([getattr(row, name) for row in rows], field.type)
        if name in self._keys:
            values = [(row.metadata or {}).get(name) for row in rows]
        elif name == "metadata":
            values = list(map(self._rest, rows))
        elif name == "id" and self._survey.id == JSON:
            values = [tagged.dumps(row.id) for row in rows]
        else:
            values = [getattr(row, name) for row in rows]
        return pa.array(values, field.type)

    def batch(self, rows: Sequence[Row]) -> pa.RecordBatch:
        before = self._survey.findings()
        for row in rows:
            self._survey.add(row)
        if before != self._survey.findings():
            raise OperationalError(
                "the metadata changed while it was read, and no longer fits the table's columns: "
                "scan inside `with con.snapshot():`"
            )
        return pa.record_batch([self._column(rows, field) for field in self.schema], self.schema)


def _size_of(row: Row) -> int:
    """About its bytes."""
    values = row.text, *(row.metadata or {}).values()
    sizes = (len(value) for value in values if isinstance(value, str | bytes | list | dict))
    return sum(sizes) + getattr(getattr(row, "vectors", None), "nbytes", 0)


def _in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += _size_of(row)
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
