"""A lexicon: the words of the texts of a range of rows. It lies on disk, or only in memory."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from tachiomdb.engine import limits
from tachiomdb.index.word_lists import WordLists, list_words
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.layout import Paged, chunked
from tachiomdb.kernels.word_layout import LEXICON_ROWS
from tachiomdb.storage import liveness, records
from tachiomdb.storage.parts import PagedChunks, PartReader, PartWriter
from tachiomdb.storage.transaction import Transaction
from tachiomdb.words.analyser import Analyser
from tachiomdb.words.vocabulary import vocabulary_of

_PAGED = ("terms", "postings", "positions")
_ROWS_PER_READ = 256
_ALL_IN_ONE_CHUNK = 1 << 32

# Runs a function on a transaction, which may be another one each time.
ReadRecords = Callable[[Callable[[Transaction], Any]], Any]


class Listed(NamedTuple):
    lists: WordLists | None  # None if no row had text
    end_row: int  # where it stopped
    documents: int  # live rows, with or without text
    entries: int  # each occurrence of each term


def list_rows(
    read: ReadRecords, rows: np.ndarray, end_row: int, analyser: Analyser, workers: Workers
) -> Listed:
    """The words of the live rows int64 [*] before `end_row`, or of as many as fit one lexicon."""
    fitting = int(rows.searchsorted(rows[0] + LEXICON_ROWS)) if len(rows) else 0
    vocabulary, found, entries, size, done = vocabulary_of(analyser), [], [], 0, 0
    while done < fitting and size < limits.LEXICON_ENTRIES:
        batch = rows[done : min(done + _ROWS_PER_READ, fitting)].tolist()
        for row, texts in read(lambda txn: records.read_texts(txn, batch)):  # noqa: B023
            found.append(row)
            entries.append(vocabulary.entries(texts))
            size += len(entries[-1]) // 8
        workers.report("indexing words", done := done + len(batch), len(rows))
    vocabulary.shrink()
    lists = list_words(found, entries) if found else None
    return Listed(lists, end_row if done == len(rows) else int(rows[done]), done, size)


def write_lexicon(part: PartWriter, lists: WordLists) -> None:
    fields = lists._asdict()
    part.write_summary(fields | {name: part.write_paged(name, fields[name]) for name in _PAGED})


class Survivors(NamedTuple):
    """What is left of a lexicon's documents in one state."""

    documents: int
    words: int
    dead: np.ndarray  # int64 [*], the other documents


class Lexicon:
    """On disk, its chunks are verified as searches first need them."""

    def __init__(self, fields: dict[str, Any], arrays: dict[str, Paged]) -> None:
        self.chunks: list[PagedChunks] = []
        self._fields, self._arrays = fields, arrays  # which keep alive what kernels are pointed to
        self.rows = fields["documents"].astype(np.int64) + fields["first_row"]
        self.lengths: np.ndarray = fields["lengths"]
        self._by_document = np.zeros(fields["documents"][-1] + 1, np.uint32)
        self._by_document[fields["documents"]] = self.lengths
        self._last_survivors: tuple[bytes, Survivors] | None = None

    @classmethod
    def read(cls, txn: Transaction, number: int) -> Self:
        summary = (part := PartReader(number)).read_summary(txn)
        chunks = [PagedChunks(part, name, summary[name]) for name in _PAGED]
        lexicon = cls(summary, {array.name: array.paged for array in chunks})
        lexicon.chunks = chunks
        return lexicon

    @classmethod
    def in_memory(cls, lists: WordLists) -> Self:
        fields, arrays = lists._asdict(), {}
        for name in _PAGED:
            table = np.array([(array := fields[name]).ctypes.data])
            arrays[name] = chunked(table, array[0].nbytes, len(array), _ALL_IN_ONE_CHUNK)
        return cls(fields, arrays)

    def survivors(self, live: np.ndarray) -> Survivors:
        """Under a bitmap uint8 [*]. Most commits leave its rows as they were."""
        own_bits = live[self.rows[0] >> 3 : (self.rows[-1] >> 3) + 1].tobytes()
        if (last := self._last_survivors) is None or last[0] != own_bits:
            dead = liveness.among(self.rows, ~live) - self._fields["first_row"]
            words = int(self.lengths.sum()) - int(self._by_document[dead].sum())
            last = own_bits, Survivors(len(self.rows) - len(dead), words, dead)
            self._last_survivors = last
        return last[1]

    def describe(self, survivors: Survivors) -> dict[str, Any]:
        """Its LEXICON record. The caller keeps the survivors alive."""
        buckets, large_counts = self._fields["buckets"], self._fields["large_counts"]
        return {name: (a.addresses.ctypes.data, *a[1:]) for name, a in self._arrays.items()} | {
            "first_row": self._fields["first_row"],
            "documents": len(self._by_document),
            "lengths": self._by_document.ctypes.data,
            "buckets": buckets.ctypes.data,
            "bucket_bits": (len(buckets) - 1).bit_length() - 1,
            "large_counts": large_counts.ctypes.data,
            "large_count": len(large_counts),
            "dead": survivors.dead.ctypes.data,
            "dead_count": len(survivors.dead),
        }
