"""The one operation that builds lexicons: index the words of a range of rows."""

from collections.abc import Callable

import numpy as np

from tachiomdb.engine.parts.lexicon import ReadRecords, list_rows, write_lexicon
from tachiomdb.index.workers import Workers
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import LexiconInfo
from tachiomdb.storage.parts import PartWriter
from tachiomdb.words.analyser import RELEASES, analyser_for


def index_words(
    read: ReadRecords,
    live: np.ndarray,
    span: tuple[int, int],
    language: str | None,
    new_part: Callable[[], PartWriter],
    workers: Workers,
) -> LexiconInfo:
    """Write a lexicon for the rows of a bitmap uint8 [*] in a span, or for as many as fit.

    It has no part if none of them has text.
    """
    analyser = analyser_for(language)
    lists, end_row, documents, entries = list_rows(
        read, liveness.rows_in(live, *span), span[1], analyser, workers
    )
    if lists is None:
        return LexiconInfo(None, span[0], end_row)
    write_lexicon(part := new_part(), lists)
    return LexiconInfo(
        part.number, span[0], end_row, documents, entries, analyser.signature, RELEASES
    )
