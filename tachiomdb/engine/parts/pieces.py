"""How a manifest divides the rows: into segments, and the unindexed rows around them."""

from typing import NamedTuple

import numpy as np

from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Manifest, SegmentInfo


class Piece(NamedTuple):
    """A segment, or the unindexed rows between two."""

    first_row: int
    end_row: int
    documents: int  # live now
    segment: SegmentInfo | None

    @property
    def tokens(self) -> float:
        """About how many of a segment's tokens are live."""
        return self.segment.tokens * self.documents / self.segment.documents if self.segment else 0


def pieces_of(manifest: Manifest, live: np.ndarray, first_row: int, end_row: int) -> list[Piece]:
    """The segments of a range of rows and, where they hold live rows, the gaps between them."""
    spans: list[tuple[int, int, SegmentInfo | None]] = []
    for segment in manifest.segments:
        if first_row <= segment.first_row < end_row:
            spans += [(first_row, segment.first_row, None)]
            spans += [(segment.first_row, segment.end_row, segment)]
            first_row = segment.end_row
    spans.append((first_row, end_row, None))
    pieces = (Piece(a, b, len(liveness.rows_in(live, a, b)), s) for a, b, s in spans if a < b)
    return [piece for piece in pieces if piece.segment or piece.documents]


def unindexed_rows(live: np.ndarray, manifest: Manifest, end_row: int) -> np.ndarray:
    """The rows int64 [*] of the bitmap `live` that lie between and after the segments."""
    firsts = [0, *(segment.end_row for segment in manifest.segments)]
    ends = [*(segment.first_row for segment in manifest.segments), end_row]
    gaps = [liveness.rows_in(live, a, b) for a, b in zip(firsts, ends, strict=True) if a < b]
    return np.concatenate([np.empty(0, np.int64), *gaps])
