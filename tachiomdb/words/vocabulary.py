"""Many texts as arrays of terms. What recurs is analysed only once."""

import struct
from collections.abc import Callable, Iterable
from functools import cache
from operator import add

from tachiomdb.words.analyser import SEQUENCE, Analyser, key_of
from tachiomdb.words.splitting import Kind, Run, characters_of, is_in_one_piece, runs, unwrapped

_ENTRY = struct.Struct("=Q").pack
_LONGEST_REMEMBERED = 40  # characters: a longer piece seldom comes again
_MOST_KEPT = 1 << 17  # pieces that are remembered from one lexicon to the next: about 20 MB
_AROUND_WORDS = "\"'()[]{}<>,.;:!?*`%"
_BREAK = key_of("")  # no query has this term, so no phrase runs across it


def _entry(key: int, is_next: bool) -> bytes:
    return _ENTRY(key << 1 | is_next)


class _Remembered(dict[str, bytes]):
    """As `functools.cache`, but faster, and only for short pieces."""

    def __init__(self, make: Callable[[str], bytes]) -> None:
        self._make = make

    def __missing__(self, piece: str) -> bytes:
        made = self._make(piece)
        if len(piece) <= _LONGEST_REMEMBERED:
            self[piece] = made
        return made


class Vocabulary:
    """An entry is a uint64: a term's key << 1 | whether it is the text's next word.

    A term that is no next word shares the position of the one before it. Threads may share it.
    """

    def __init__(self, analyser: Analyser) -> None:
        self._word_key, self._terms = analyser.word_key, analyser.terms
        key = analyser.key
        self._between_spaces = _Remembered(self._analyse)
        self._characters = _Remembered(lambda own: _entry(key(Kind.CHARACTER, own), True))
        self._pairs = _Remembered(lambda own: _entry(key(Kind.CHARACTER_PAIR, own), False))

    def _of_run(self, run: Run) -> bytes:
        if row := characters_of(run):  # whole rows seldom recur, but their pieces do
            pairs = map(self._pairs.__getitem__, map(add, row, row[1:]))
            return b"".join([*map(self._characters.__getitem__, row), *pairs])
        return b"".join([_entry(term.key, term.kind in SEQUENCE) for term in self._terms(run)])

    def _analyse(self, piece: str) -> bytes:
        if (core := piece.strip(_AROUND_WORDS)) != piece:
            return self._between_spaces[core]
        if piece.isascii() and is_in_one_piece(piece):
            return _entry(self._word_key(piece.lower()), True)
        return b"".join(map(self._of_run, runs(piece)))

    def entries(self, texts: Iterable[str]) -> bytes:
        """Of a document that is made of several texts."""
        look_up = self._between_spaces.__getitem__
        first, *others = (b"".join(map(look_up, unwrapped(text).split())) for text in texts)
        return _entry(_BREAK, True).join([first, *others]) if others else first

    def shrink(self) -> None:
        for table in (self._between_spaces, self._characters, self._pairs):
            if len(table) > _MOST_KEPT:
                table.clear()


vocabulary_of = cache(Vocabulary)
