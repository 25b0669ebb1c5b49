"""Documents' vectors: their stored copies or, where those were dropped, what the codes hold."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.engine.parts.vectors import make_copy, to_floats
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.index.byte_vectors import starts_of
from tachiomdb.index.workers import BATCH_VALUES
from tachiomdb.storage import records
from tachiomdb.storage.copies import Copy, read_copy
from tachiomdb.storage.manifest import SegmentInfo
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Document, Id


def _decoded(snapshot: Snapshot, info: SegmentInfo, rows: np.ndarray) -> Iterator[tuple[int, Copy]]:
    coder = snapshot.open_part(Generation, info.generation).coder
    segment = snapshot.open_part(Segment, info.part)
    while len(rows):
        coded = segment.read_codes(snapshot.txn, rows, BATCH_VALUES // len(coder.mean))
        vectors = coder.decode(coded.codes)[:, : snapshot.head.dimension]
        values, scales, _ = make_copy(vectors, None, snapshot.head.stored_as)
        spans = pairwise(starts_of(coded.lengths).tolist())
        for row, (first, end) in zip(coded.rows.tolist(), spans, strict=True):
            yield row, Copy(values[first:end], scales[first:end], None)
        rows = rows[len(coded.rows) :]


def copies_of(snapshot: Snapshot, rows: np.ndarray) -> list[Copy]:
    """The copies of live rows int64 [*]."""
    decoded: dict[int, Copy] = {}
    for info in snapshot.manifest().segments if snapshot.head.frozen else ():
        inside = rows[(info.first_row <= rows) & (rows < info.end_row)]
        if len(inside):
            decoded.update(_decoded(snapshot, info, inside))
    copies = []
    for row in rows.tolist():
        if (copy := decoded.get(row) or read_copy(snapshot.txn, row)) is None:
            raise Damage(f"row {row} has no vectors")
        copies.append(copy)
    return copies


def get(snapshot: Snapshot, document_id: Id) -> Document | None:
    row = records.find_row(snapshot.txn, document_id)
    if row is None:
        return None
    record, (copy,) = records.read_record(snapshot.txn, row), copies_of(snapshot, np.array([row]))
    vectors = np.ascontiguousarray(to_floats([copy])[:, : snapshot.head.dimension])
    token_ids = None if copy.token_ids is None else copy.token_ids.astype(np.int64)
    return Document(record.id, vectors, token_ids, record.text, record.metadata)
