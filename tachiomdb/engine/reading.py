"""Reading documents' vectors, codes and copies, wherever they lie and of whatever kind."""

from bisect import bisect_right
from itertools import pairwise

import numpy as np

from tachiomdb.engine.parts.shelf import Shelf
from tachiomdb.engine.parts.slab import copied
from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.index.byte_vectors import padded_width, starts_of
from tachiomdb.index.coding import Codes
from tachiomdb.index.workers import BATCH_VALUES
from tachiomdb.kernels import compiled
from tachiomdb.kernels.layout import NO_TOKEN, WORD, Floats
from tachiomdb.kernels.spaces import empty_decoding
from tachiomdb.storage import liveness, records
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Document, Id

_MOST_DOCUMENTS = 1 << 14  # in a batch


class Batch:
    """Live rows of one slab, or of the tail. Use it only within the read that made it."""

    def __init__(
        self, snapshot: Snapshot, shelf: Shelf, rows: np.ndarray, most_tokens: float
    ) -> None:
        """Of rows int64 [*], it takes those that reach `most_tokens`, and at least one."""
        places = shelf.places(snapshot.txn, rows, snapshot.apart_copies)
        compiled.describe_copies(places, facts := np.empty((3, len(rows)), np.int64))
        count = np.searchsorted(facts[1].cumsum(), most_tokens) + 1
        self.shelf, self.rows, self.places = shelf, rows[:count], places[:count]
        self.kinds, self.lengths, self._sizes = facts[:, :count]
        self.tokens = int(self.lengths.sum())

    def token_ids(self) -> np.ndarray:
        """int64 [tokens]."""
        compiled.read_token_ids(self.places, token_ids := np.empty(self.tokens, np.int64))
        return token_ids

    def floats(self) -> Floats:
        shelf, steps = self.shelf, np.empty(self.tokens, np.float32)
        vectors = np.empty((self.tokens, shelf.width), np.float32)
        space = empty_decoding(shelf.width, int(self.lengths.max(initial=0)))
        compiled.decode_copies(shelf.decoder, self.places, space, vectors, steps)
        return Floats(vectors, steps, self.token_ids())

    def copies(self) -> list[bytes]:
        data = copied(self.places[:, 0], self._sizes).tobytes()
        return [data[start:end] for start, end in pairwise(starts_of(self._sizes).tolist())]

    def codes(self) -> Codes:
        """Of a batch whose shelf has a generation."""
        subspaces = self.shelf.width // WORD
        codes = copied(self.places[:, 1], subspaces * self.lengths).reshape(-1, subspaces)
        return Codes(
            copied(self.places[:, 2], 4 * self.lengths).view(np.uint32), codes, self.shelf.side
        )


def read_batch(
    snapshot: Snapshot, rows: np.ndarray, most_tokens: float = np.inf
) -> tuple[Batch, int]:
    """A batch from the start of rows int64 [*], and how many of them are dealt with.

    Rows that have been deleted meanwhile are left out, so the batch may be empty.
    """
    head, slabs = snapshot.head, snapshot.manifest().slabs
    at = bisect_right(slabs, rows[0], key=lambda info: info.end_row)
    inside = at < len(slabs) and slabs[at].first_row <= rows[0]
    if inside:
        end_row = slabs[at].end_row
    else:
        end_row = slabs[at].first_row if at < len(slabs) else head.next_row
    most_tokens = min(most_tokens, BATCH_VALUES // padded_width(head.dimension))
    expected = int(most_tokens * head.documents / max(head.tokens, 1)) + 1
    asked = rows[: min(np.searchsorted(rows, end_row), expected, _MOST_DOCUMENTS)]
    live = liveness.still_live(snapshot.txn, asked)
    batch = Batch(snapshot, snapshot.shelf_of(slabs[at] if inside else None), live, most_tokens)
    whole = len(batch.rows) == len(live)
    return batch, len(asked) if whole else int(np.searchsorted(asked, batch.rows[-1])) + 1


def whole_documents(snapshot: Snapshot, batch: Batch) -> list[Document]:
    """Each owns its arrays, so that keeping one does not keep the whole batch."""
    vectors, _, token_ids = batch.floats()
    spans, documents = pairwise(starts_of(batch.lengths).tolist()), []
    for row, (start, end) in zip(batch.rows.tolist(), spans, strict=True):
        document_id, _, text, metadata = records.read_record(snapshot.txn, row)
        own_vectors = vectors[start:end, : snapshot.head.dimension].copy()
        own_ids = None if token_ids[start] == NO_TOKEN else token_ids[start:end].copy()
        documents.append(Document(document_id, own_vectors, own_ids, text, metadata))
    return documents


def get(snapshot: Snapshot, document_id: Id) -> Document | None:
    row = records.find_row(snapshot.txn, document_id)
    if row is None:
        return None
    batch, _ = read_batch(snapshot, np.array([row]))
    if not len(batch.rows):
        raise Damage(f"document {document_id!r} has no live row")
    return whole_documents(snapshot, batch)[0]
