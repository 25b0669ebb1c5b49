"""Checking that a lexicon holds exactly the words of its live rows' texts."""

import numpy as np

from tachiomdb.engine.parts.lexicon import Lexicon, list_rows
from tachiomdb.engine.parts.shelf import as_records
from tachiomdb.engine.snapshot import Read, Snapshot, read_records
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import digest_words
from tachiomdb.kernels.word_layout import LEXICON
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Head, LexiconInfo
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Progress
from tachiomdb.words.analyser import RELEASES, analyser_for


def _summed_up(lexicon: Lexicon, live: np.ndarray) -> np.ndarray:
    """int64 [3], which add up over lexicons: documents, words, and a digest of the lists."""
    survivors = lexicon.survivors(live)
    digest = digest_words(as_records([lexicon.describe(survivors)], LEXICON), live)
    return np.array([survivors.documents, survivors.words, digest])


def check_lexicon(
    read: Read, info: LexiconInfo, head: Head, live: np.ndarray, report: Progress
) -> None:
    """live is the bitmap of rows."""
    rows, due = liveness.rows_in(live, info.first_row, info.end_row), np.zeros(3, np.int64)
    workers = Workers(1, lambda stage, *done: report("checking words", *done))
    analyser = analyser_for(head.language)
    while len(rows):
        lists, _, done, _ = list_rows(read_records(read), rows, info.end_row, analyser, workers)
        due += _summed_up(Lexicon.in_memory(lists), live) if lists else 0
        rows = rows[done:]

    def compare(snapshot: Snapshot) -> None:
        assert info.part is not None
        stored = Lexicon.read(snapshot.txn, info.part)
        for array in stored.chunks:
            array.verify(snapshot.txn)
        inside = info.first_row <= stored.rows[0] and stored.rows[-1] < info.end_row
        # Other releases may rightly have made other words of a new character.
        compared = slice(None if info.releases == RELEASES else 1)
        if not inside or not np.array_equal(_summed_up(stored, live)[compared], due[compared]):
            raise Damage(f"the words of lexicon {info.part} differ from its documents' texts")

    read(compare)
