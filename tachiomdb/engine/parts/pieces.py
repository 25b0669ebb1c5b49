"""How parts of one kind divide the rows: into their own ranges, and the gaps between them."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import LexiconInfo, Manifest, SegmentInfo, SlabInfo

Info = TypeVar("Info", SegmentInfo, SlabInfo, LexiconInfo)


class Piece(NamedTuple, Generic[Info]):
    first_row: int
    end_row: int
    documents: int  # live now
    info: Info | None  # None for a gap

    @property
    def tokens(self) -> float:
        """About how many of its tokens are live. A gap does not know."""
        return self.info.tokens * self.documents / self.info.documents if self.info else 0

    @property
    def dead_share(self) -> float:
        return 1 - self.documents / self.info.documents if self.info else 0


def pieces_of(
    infos: Sequence[Info], live: np.ndarray, first_row: int, end_row: int
) -> list[Piece[Info]]:
    """Those that start in a range of rows and, where they hold live rows, the gaps between them."""
    spans: list[tuple[int, int, Info | None]] = []
    for info in infos:
        if first_row <= info.first_row < end_row:
            spans += [(first_row, info.first_row, None), (info.first_row, info.end_row, info)]
            first_row = info.end_row
    spans.append((first_row, end_row, None))
    pieces = (Piece(a, b, len(liveness.rows_in(live, a, b)), info) for a, b, info in spans if a < b)
    return [piece for piece in pieces if piece.info or piece.documents]


def unindexed_rows(live: np.ndarray, manifest: Manifest, end_row: int) -> np.ndarray:
    """The rows int64 [*] of the bitmap `live` that lie between and after the segments."""
    firsts = [0, *(segment.end_row for segment in manifest.segments)]
    ends = [*(segment.first_row for segment in manifest.segments), end_row]
    gaps = [liveness.rows_in(live, a, b) for a, b in zip(firsts, ends, strict=True) if a < b]
    return np.concatenate([np.empty(0, np.int64), *gaps])
