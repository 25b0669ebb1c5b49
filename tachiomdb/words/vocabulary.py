"""Many texts as arrays of term numbers. Each distinct run between spaces is analysed only once."""

import struct
from collections.abc import Iterable

import numpy as np

from tachiomdb.words.analyser import SEQUENCE, Analyser, key_of, plain_word

_ENTRY = struct.Struct("=I").pack
_LONGEST_REMEMBERED = 40  # characters: a longer run seldom comes again
_BREAK = key_of("")  # no query has this term, so no phrase runs across it


class Vocabulary(dict[str, bytes]):
    """From a run to its entries: each a uint32, a term's number << 1 | whether it is a next word.

    A term that is no next word shares the position of the one before it.
    """

    def __init__(self, analyser: Analyser) -> None:
        self._word_key, self._runs = analyser.word_key, analyser.runs
        self._numbers: dict[int, int] = {}

    def _entry(self, key: int, is_next: bool) -> bytes:
        return _ENTRY(self._numbers.setdefault(key, len(self._numbers)) << 1 | is_next)

    def __missing__(self, run: str) -> bytes:
        if (word := plain_word(run)) is None:
            terms = (term for own in self._runs(run) for term in own)
            entries = b"".join([self._entry(term.key, term.kind in SEQUENCE) for term in terms])
        else:
            entries = self[word] if word != run else self._entry(self._word_key(word), True)
        if len(run) <= _LONGEST_REMEMBERED:
            self[run] = entries
        return entries

    def entries(self, texts: Iterable[str]) -> bytes:
        """Of a document that is made of several texts."""
        first, *others = (b"".join(map(self.__getitem__, text.split())) for text in texts)
        return self._entry(_BREAK, True).join([first, *others]) if others else first

    def term_keys(self) -> np.ndarray:
        """int64 [terms], by number."""
        return np.fromiter(self._numbers, np.int64, len(self._numbers))
