"""From text to terms: the numbers under which words are indexed and looked up."""

import threading
import unicodedata
from functools import cache
from typing import NamedTuple

import regex
import Stemmer
from xxhash import xxh3_64_intdigest

from tachiomdb.words.folding import fold
from tachiomdb.words.splitting import Kind, Run, pieces_of, runs

DEFAULT_LANGUAGE, NO_STEMMING = "english", "none"
LANGUAGES = (*Stemmer.algorithms(), NO_STEMMING)
RELEASES = f"{unicodedata.unidata_version} {regex.__version__} {Stemmer.version()}"
SEQUENCE = (Kind.WORD, Kind.CHARACTER)  # the kinds that phrases are made of
_RULES = 1  # increase it when any text gets other terms, and files are then indexed again
_LONGEST_STEMMED = 64
# These are not stemmed, since getFile and getFiles are different things. Their marks differ so
# that sys.path finds itself before sys.path_hooks.
_AS_WRITTEN = {Kind.WORD_PAIR: "+", Kind.IDENTIFIER: "="}


class Term(NamedTuple):
    key: int  # a hash of 63 bits
    kind: Kind
    start: int
    end: int


def key_of(spelling: str) -> int:
    return xxh3_64_intdigest(spelling.encode()) >> 1


class Analyser(threading.local):
    """Of one language. Each thread has its own stemmer, which is not safe to share."""

    def __init__(self, language: str) -> None:
        self.language = language
        stems = language != NO_STEMMING
        self._stem = Stemmer.Stemmer(language, 0).stemWord if stems else str
        self._needs_accents = stems and language != DEFAULT_LANGUAGE
        # A stemmer's rules change between its releases, and terms of other rules would not match.
        release = ".".join(Stemmer.version().split(".")[:2]) if stems else ""
        self.signature = f"{_RULES} {language} {release}"

    def word_key(self, folded: str) -> int:
        return key_of(self._stem(folded) if len(folded) <= _LONGEST_STEMMED else folded)

    def key(self, kind: Kind, piece: str) -> int:
        if kind in _AS_WRITTEN:
            return key_of(_AS_WRITTEN[kind] + fold(piece).replace("\\", "/"))
        return self.word_key(fold(piece))

    def terms(self, run: Run) -> list[Term]:
        terms, text = [], run.string
        for kind, start, end in pieces_of(run):
            piece = text[start:end]
            key = self.key(kind, piece)
            terms.append(Term(key, kind, start, end))
            # Folded first, a word is found without its accents, but its ending may go unnoticed.
            if self._needs_accents and kind is Kind.WORD and len(piece) <= _LONGEST_STEMMED:
                stem = self._stem(unicodedata.normalize("NFKC", piece).lower())
                if (accented := key_of(fold(stem))) != key:
                    terms.append(Term(accented, Kind.ACCENTED, start, end))
        return terms

    def runs(self, text: str) -> list[list[Term]]:
        """The terms of each word, identifier or row of characters."""
        return list(map(self.terms, runs(text)))


@cache
def analyser_for(language: str | None) -> Analyser:
    return Analyser(language or DEFAULT_LANGUAGE)
