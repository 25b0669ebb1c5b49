"""A Ray Data sink, whose tasks write straight to the shards."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from ray.data import Datasink
from ray.data.block import BlockAccessor

from tachiomdb.arrow import rows_of
from tachiomdb.integrations.ray.connecting import connect_shards
from tachiomdb.sharded import ShardedConnection, folder_on_each_machine

_ARRAYS = ("vectors", "token_ids")
_ROWS_AT_ONCE = 1024


def _rows(block: Any) -> Iterator[dict[str, Any]]:
    """Ray has types of its own for arrays, so it converts those columns."""
    table = BlockAccessor.for_block(block).to_arrow()
    arrays = [name for name in _ARRAYS if name in table.column_names]
    empty = [name for name in arrays if table[name].null_count == len(table)]
    table = table.drop_columns(empty)
    arrays = [name for name in arrays if name not in empty]
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = table.slice(first, _ROWS_AT_ONCE)
        columns = BlockAccessor.for_block(rows).to_numpy(arrays) if arrays else {}
        for number, fields in enumerate(rows_of(rows.drop_columns(arrays))):
            yield fields | {name: cells[number] for name, cells in columns.items()}


class ShardSink(Datasink):
    """Upserts rows by their `id`. With a `model`, each task encodes the rows that have only text.

    The arguments are those of `connect_shards`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], shards: int | None = None, **options: Any
    ) -> None:
        self._connect = partial(connect_shards, folder_on_each_machine(folder), shards, **options)
        self._held: ShardedConnection | None = None  # so that the actors outlast each task

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def on_write_start(self, schema: Any = None) -> None:
        self._held = self._held or self._connect()

    def write(self, blocks: Iterable[Any], ctx: Any) -> int:
        with self._connect() as con:
            return con.load((row for block in blocks for row in _rows(block)), index=False)

    def on_write_complete(self, write_result: Any) -> None:
        held = self._held or self._connect()
        self._held = None
        with held:
            held.maintain()

    def on_write_failed(self, error: Exception) -> None:
        if self._held is not None:
            self._held.close(wait=False)
        self._held = None
