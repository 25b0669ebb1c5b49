"""Finding the words in a text, and the identifiers that they make up."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import Any

import regex


class Kind(Enum):
    """Only the first two follow each other in a phrase. The rest overlap them."""

    WORD = auto()  # letters and digits
    CHARACTER = auto()  # of a script that has no spaces
    CHARACTER_PAIR = auto()  # which stands in for the words of such a script
    CASE_PART = auto()  # Args, in parseArgs
    DIGIT_PART = auto()  # DEP and 0005, in DEP0005
    ACCENTED = auto()  # a word again, to be stemmed with its accents
    WORD_PAIR = auto()  # main.py, in src/main.py
    IDENTIFIER = auto()  # src/main.py, v18.2.0 and parseArgs


Run = Any  # a match of `_RUN`
Piece = tuple[Kind, int, int]  # with its start and end

_LETTER = r"[[\p{L}\p{N}\p{Radical}]--\p{Default_Ignorable_Code_Point}]"
# Korean has spaces, but joins its particles to words.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Line_Break=SA}]"
_INSIDE_WORDS = r"\p{M}\N{SOFT HYPHEN}\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"
_SPACED_LETTER = rf"[{_LETTER}--{_UNSPACED}]"
_ONE_WORD = rf"{_SPACED_LETTER}[{_SPACED_LETTER}{_INSIDE_WORDS}]*+"
_ONE_CHARACTER = rf"(?=[{_LETTER}&&{_UNSPACED}])\X"
_JOINT = r"(?:[-./\\:@]|::|_++|[./]_++|_++\.)"

_RUN = regex.compile(
    rf"(?P<word>{_ONE_WORD})(?:{_JOINT}(?P<word>{_ONE_WORD}))*+(?P<sign>(?:\+\+|#)(?!\w))?"
    rf"|(?P<character>{_ONE_CHARACTER})++",
    regex.VERSION1,
)
# Before a capital that starts a part, as in parseArgs and XMLHttp, but not in URLs.
_CASE_CHANGE = regex.compile(
    r"(?<=\p{Ll}\p{M}?)(?=\p{Lu})|(?<=[\p{Lu}\d]\p{M}?)(?=\p{Lu}\p{M}?\p{Ll})(?!.s(?!\p{Ll}))"
)
_DIGITS_OR_LETTERS = regex.compile(r"\d+|\D+")
_NAME, _VERSION = (r"[^-./\\:@_]++", "[-_]++"), (r"\d++", r"\.")
# Identifiers that count by themselves inside a longer one.
_INNER = [regex.compile(rf"{part}(?:{joint}{part})*+") for part, joint in (_NAME, _VERSION)]
_JOINED = regex.compile("[-._]")
_WRAPPED = regex.compile(rf"\r?\n(?<={_UNSPACED}\p{{M}}*\r?\n)(?={_UNSPACED})", regex.VERSION1)
_MOST_PARTS = 12  # a word of more is a hash or encoded data, whose parts mean nothing


def is_in_one_piece(word: str) -> bool:
    """Whether it is plainly a word without parts, as most are."""
    return word.isdecimal() or (word.isalpha() and (word[1:].islower() or word.isupper()))


def _parts(text: str, start: int, end: int) -> Iterator[Piece]:
    word = text[start:end]
    if is_in_one_piece(word):
        return
    cuts = [0, *(found.start() for found in _CASE_CHANGE.finditer(word)), len(word)]
    by_case = list(pairwise(cuts))
    by_digits = [
        found.span() for span in by_case for found in _DIGITS_OR_LETTERS.finditer(word, *span)
    ]
    if len(by_digits) > _MOST_PARTS:
        return
    if len(by_case) > 1:
        yield Kind.IDENTIFIER, start, end
        yield from ((Kind.CASE_PART, start + a, start + b) for a, b in by_case)
    uncut = (found.span() for found in _DIGITS_OR_LETTERS.finditer(word))  # iPhone, in iPhone15
    parts = {*by_digits, *uncut} - {*by_case, (0, len(word))}
    yield from ((Kind.DIGIT_PART, start + a, start + b) for a, b in sorted(parts))


def _identifiers(text: str, words: list[tuple[int, int]], end: int) -> Iterator[Piece]:
    start = words[0][0]
    spans = {(start, end)}
    yield from ((Kind.WORD_PAIR, first[0], second[1]) for first, second in pairwise(words))
    if len(words) == 2 and text[words[0][1]] == "-" and end == words[1][1]:
        return  # ordinary language, for which the pair is enough
    for pattern in _INNER if len(words) > 1 else ():
        inner = pattern.finditer(text, start, words[-1][1])
        spans |= {found.span() for found in inner if _JOINED.search(found[0])}
    yield from ((Kind.IDENTIFIER, *span) for span in sorted(spans))


def unwrapped(text: str) -> str:
    """Without the line breaks that fall within a word of a script that has no spaces."""
    return text if text.isascii() or "\n" not in text else _WRAPPED.sub("", text)


def runs(text: str) -> Iterator[Run]:
    """Each word, identifier or row of characters."""
    return _RUN.finditer(text)


def characters_of(run: Run) -> list[str]:
    """Empty unless it is a row of them."""
    return run.captures("character")


def pieces_of(run: Run) -> list[Piece]:
    characters: list[tuple[int, int]] = run.spans("character")
    if characters:
        pairs = [(Kind.CHARACTER_PAIR, a[0], b[1]) for a, b in pairwise(characters)]
        return [(Kind.CHARACTER, *span) for span in characters] + pairs
    words: list[tuple[int, int]] = run.spans("word")
    pieces: list[Piece] = []
    for span in words:
        pieces += [(Kind.WORD, *span), *_parts(run.string, *span)]
    if len(words) > 1 or run["sign"]:
        pieces += _identifiers(run.string, words, run.end())
    return pieces
