"""All of a collection's words in one state: its lexicons, and others in memory for the rest."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tachiomdb.engine.parts.lexicon import Lexicon, list_rows
from tachiomdb.engine.parts.pager import Pager
from tachiomdb.engine.parts.shelf import as_records
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import ask_for_positions, find_lists, mark_phrase
from tachiomdb.kernels.spaces import none_missing
from tachiomdb.kernels.word_layout import LEXICON
from tachiomdb.storage import liveness
from tachiomdb.storage.manifest import Head, Manifest
from tachiomdb.storage.transaction import Transaction
from tachiomdb.words.analyser import Analyser, analyser_for

_REDONE_ROWS = 1024  # a lexicon in memory of more is never made again to take in new rows


class InMemory(NamedTuple):
    """The words of a range of rows that is in no lexicon on disk."""

    first_row: int
    end_row: int
    lexicon: Lexicon | None  # None if no row has text
    live_rows: np.ndarray  # bool [rows], when it was made
    rules: tuple[Analyser, int]  # and the head's `names_stamp`


class WordIndex:
    """It pins no snapshot, and keeps alive all that its records point to."""

    def __init__(
        self,
        txn: Transaction,
        head: Head,
        manifest: Manifest,
        live: np.ndarray,
        open_lexicon: Callable[[int], Lexicon],
        known: Sequence[InMemory],
        committed_rows: int,
    ) -> None:
        """live is the bitmap of rows. Its `in_memory` may be `known` to any other state."""
        self.version, self.head, self.live = txn.version, head, live
        self.analyser = analyser_for(head.language)
        self._rules = self.analyser, head.names_stamp
        self._known = {piece.first_row: piece for piece in known if piece.rules == self._rules}
        self.in_memory: list[InMemory] = []

        def read(first_row: int, end_row: int) -> list[Lexicon | None]:
            # Rows from `committed_rows` on may be other documents' after a rollback.
            border = min(max(first_row, committed_rows), end_row)
            self.in_memory += (lasting := self._read(txn, first_row, border))
            return [piece.lexicon for piece in lasting + self._make(txn, border, end_row)]

        found: list[Lexicon | None] = []
        for info in manifest.lexicons:
            if info.part is not None and info.signature == self.analyser.signature:
                found.append(open_lexicon(info.part))
            else:
                found += read(info.first_row, info.end_row)
        found += read(head.texts_from, head.next_row)
        self._known.clear()
        self.lexicons = [lexicon for lexicon in found if lexicon]
        self._survivors = [lexicon.survivors(live) for lexicon in self.lexicons]
        self.documents = sum(own.documents for own in self._survivors)
        self.words = sum(own.words for own in self._survivors)
        fields = map(Lexicon.describe, self.lexicons, self._survivors)
        self.records = as_records(list(fields), LEXICON)
        self._pager = Pager(array for lexicon in self.lexicons for array in lexicon.chunks)

    def _make(self, txn: Transaction, first_row: int, end_row: int) -> list[InMemory]:
        pieces = []
        while first_row < end_row:
            rows = liveness.rows_in(self.live, first_row, end_row)
            lists, end, *_ = list_rows(
                lambda work: work(txn), rows, end_row, self.analyser, Workers()
            )
            lexicon = lists and Lexicon.in_memory(lists)
            bits = liveness.bits_in(self.live, first_row, end)
            pieces.append(InMemory(first_row, end, lexicon, bits, self._rules))
            first_row = end
        return pieces

    def _read(self, txn: Transaction, first_row: int, end_row: int) -> list[InMemory]:
        """As `_make`, but with the known pieces that lack none of the live rows."""
        pieces = []
        while (piece := self._known.get(first_row)) and piece.end_row <= end_row:
            if (liveness.bits_in(self.live, first_row, piece.end_row) > piece.live_rows).any():
                break
            pieces.append(piece)
            first_row = piece.end_row
        # New rows take in any small piece before them, so that there are only a few pieces.
        while pieces and first_row < end_row:
            if first_row - pieces[-1].first_row > min(end_row - first_row, _REDONE_ROWS):
                break
            first_row = pieces.pop().first_row
        return pieces + self._make(txn, first_row, end_row)

    def find(
        self, txn: Transaction, keys: Sequence[int] | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The terms' lists int64 [lexicons, terms, 4], and their live holders int64 [terms]."""
        lists = np.empty((len(self.records), len(keys), 4), np.int64)
        holders, missing = np.empty(len(keys), np.int64), none_missing()
        given = self.records, np.array(keys, np.int64), self.live, lists, holders, missing
        self._pager.run(txn, missing, find_lists, *given)
        return lists, holders

    def having(
        self, txn: Transaction, phrases: Sequence[Sequence[int]], among: np.ndarray
    ) -> np.ndarray:
        """The rows of a bitmap uint8 [*] that have all of the phrases, as another such bitmap."""
        for phrase in phrases:
            keys, words = np.unique(phrase, return_inverse=True)
            lists, found, missing = self.find(txn, keys)[0], np.zeros_like(among), none_missing()
            if len(phrase) > 1:
                self._pager.run(txn, missing, ask_for_positions, self.records, lists, missing)
            cursors = np.empty((len(phrase), 3), np.int64)
            mark_phrase(self.records, lists.take(words, axis=1), among, found, cursors)
            if not (among := found).any():
                break
        return among
