"""What maintenance is due: pure functions of the head, the manifest and the live rows."""

from collections.abc import Callable
from itertools import takewhile
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.engine.parts.pieces import Info, Piece, pieces_of
from tachiomdb.errors import ProgrammingError
from tachiomdb.kernels.word_layout import LEXICON_ROWS
from tachiomdb.storage.manifest import Head, Manifest, SegmentInfo
from tachiomdb.words.analyser import analyser_for

_LEAST_DRIFT = 1 / 16  # before a large side table counts, which keeps the total cost linear


class Task(NamedTuple):
    kind: Literal["train", "index", "merge"]
    first_row: int = 0
    end_row: int = 0
    of_words: bool = False


def drift(head: Head, manifest: Manifest) -> float:
    if not manifest.generations:
        return 0.0
    newest = manifest.generations[-1]
    return (head.churn - newest.churn) / newest.tokens


def side_centroids(manifest: Manifest) -> int:
    newest = {generation.part for generation in manifest.generations[-1:]}
    return sum(
        s.side_centroids - s.gone_side_centroids
        for s in manifest.segments
        if s.generation in newest
    )


def check_trainable(head: Head) -> None:
    if head.copies_dropped:
        raise ProgrammingError("cannot re-cluster: the stored copy of the vectors was dropped")


def training_is_due(head: Head, manifest: Manifest) -> bool:
    if head.copies_dropped:
        return False
    if not manifest.generations:
        return head.tokens >= limits.TRAIN_TOKENS
    most_side = limits.SIDE_CENTROIDS * sqrt(manifest.generations[-1].centroids)
    return drift(head, manifest) >= (_LEAST_DRIFT if side_centroids(manifest) > most_side else 1)


def _merge_due(pieces: list[Piece[Info]], fit: Callable[[int, float, int], bool]) -> Task | None:
    """Neighbours merge when that doubles even the largest, so a row is copied log n times.

    `fit` says whether one part can hold so many documents and tokens, and a range of so many rows.
    """
    for start, first in enumerate(pieces):
        documents, tokens, largest, end_row = 0, 0.0, 0.0, None
        for count, piece in enumerate(pieces[start:], 1):
            documents, tokens = documents + piece.documents, tokens + piece.tokens
            largest = max(largest, piece.tokens)
            if not fit(documents, tokens, piece.end_row - first.first_row):
                break
            if count >= limits.MERGE_SEGMENTS and tokens >= 2 * largest:
                end_row = piece.end_row
        if end_row is not None:
            return Task("merge", first.first_row, end_row)
    for piece in pieces:
        if piece.dead_share > limits.DEAD_SHARE:
            return Task("merge", piece.first_row, piece.end_row)
    return None


def _fit_a_segment(documents: int, tokens: float, rows: int) -> bool:
    return documents <= limits.SEGMENT_DOCUMENTS and tokens <= limits.SEGMENT_TOKENS


def _fit_a_lexicon(documents: int, entries: float, rows: int) -> bool:
    return rows <= LEXICON_ROWS and entries < limits.LEXICON_ENTRIES


def _due_for_words(head: Head, manifest: Manifest, live: np.ndarray) -> Task | None:
    if head.has_uncounted_texts:
        return Task("index", head.texts_from, head.next_row, of_words=True)
    for info in manifest.lexicons:
        if info.signature != analyser_for(head.language).signature:
            return Task("index", info.first_row, info.end_row, of_words=True)
    pieces = pieces_of(manifest.lexicons, live, 0, head.texts_from) if manifest.lexicons else []
    merge = _merge_due([piece for piece in pieces if piece.info], _fit_a_lexicon)
    return merge and merge._replace(of_words=True)


def _due_for_vectors(head: Head, manifest: Manifest, live: np.ndarray) -> list[Task]:
    tasks = [Task("train")] if training_is_due(head, manifest) else []
    if not manifest.generations:
        return tasks
    newest, pieces = manifest.generations[-1], pieces_of(manifest.segments, live, 0, head.seal_from)

    def is_stale(piece: Piece[SegmentInfo]) -> bool:
        return piece.info is None or piece.info.generation != newest.part

    for start, piece in enumerate(pieces):
        if is_stale(piece):
            *_, last = takewhile(is_stale, pieces[start:])
            index = Task("index", piece.first_row, last.end_row)
            # Finish one re-clustering before the next, or steady writes would starve it.
            return [index, *tasks] if piece.first_row < newest.end_row else [*tasks, index]
    merge = _merge_due(pieces, _fit_a_segment)
    return [*tasks, merge] if merge else tasks


def due(head: Head, manifest: Manifest, live: np.ndarray) -> list[Task]:
    """The first task of each kind that is due, most urgent first. live is the bitmap of rows."""
    tasks, words = _due_for_vectors(head, manifest, live), _due_for_words(head, manifest, live)
    if words is None:
        return tasks
    # Until words are indexed, every process that searches them has to do that for itself.
    return [words, *tasks] if words.kind == "index" else [*tasks, words]
