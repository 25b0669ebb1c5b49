"""Choosing documents by ids and a filter: for searching, counting, scanning and deleting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tachiomdb.engine import reading
from tachiomdb.engine.search.filters import Filter, matching, matching_rows
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.storage import liveness, records
from tachiomdb.types import Document, Id

_SCANNED_TOKENS = 2048  # whose vectors are decoded at once, and fit the processor's cache


class Scope(NamedTuple):
    """The documents with one of the ids that match the filter. None is no restriction."""

    ids: Sequence[Id] | None = None
    where: Filter | None = None


def select(snapshot: Snapshot, scope: Scope, among: np.ndarray) -> np.ndarray:
    """The scope's rows within a bitmap uint8 [*] of live rows, as one of the same length."""
    if scope.ids is not None:
        found = (records.find_row(snapshot.txn, document_id) for document_id in scope.ids)
        rows = np.array([row for row in found if row is not None], np.int64)
        among = among & liveness.bitmap_of(rows, among)
    return matching(snapshot, scope.where, among)


def count(snapshot: Snapshot, where: Filter | None) -> int:
    if where is None:
        return snapshot.head.documents
    return liveness.count(matching(snapshot, where, snapshot.live()))


def rows_of(snapshot: Snapshot, scope: Scope) -> np.ndarray:
    """The scope's rows int64 [*], in order."""
    return liveness.rows_in(select(snapshot, scope, snapshot.live()), 0, snapshot.head.next_row)


def scan(
    snapshot: Snapshot, rows: np.ndarray, where: Filter | None, vectors: bool = False
) -> list[Document | None]:
    """For sorted rows int64 [*], each one's document, or None if it is gone or no longer matches.

    With `vectors` it may stop early, after at least one.
    """
    left = matching_rows(snapshot, where, liveness.still_live(snapshot.txn, rows))
    if vectors and len(left):
        batch, count = reading.read_batch(snapshot, left, _SCANNED_TOKENS)
        rows, left = rows[rows <= left[count - 1]], batch.rows
        found = reading.whole_documents(snapshot, batch)
    else:
        stored = (records.read_record(snapshot.txn, row) for row in left.tolist())
        found = [Document(record.id, None, None, record.text, record.metadata) for record in stored]
    return list(map(dict(zip(left.tolist(), found, strict=True)).get, rows.tolist()))
