"""What a user types to search by keywords. Any string is valid, and only quotes mean something."""

import re
from array import array
from functools import lru_cache
from typing import NamedTuple

from tachiomdb.words.analyser import SEQUENCE, Analyser, Term
from tachiomdb.words.splitting import Kind

Phrase = tuple[int, ...]  # the keys of consecutive words

_QUOTES = (
    '"\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}\N{DOUBLE LOW-9 QUOTATION MARK}'
)
# A quote right after a digit is a sign for inches, and opens nothing.
_QUOTED = re.compile(f"(?<![0-9])[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]")
# They are indexed like any word, but rank only in a query that has no other.
_ENGLISH_STOP_WORDS = (
    "the a an this that these those of in on at to for from by with as into and or but if "
    "is are was were be been do does did has have had it its their they there i s "
    "what which when where why how"
)
_STOP_WORDS = {"english": frozenset(_ENGLISH_STOP_WORDS.split())}
_LONGEST_REMEMBERED = 100  # characters


class Keywords(NamedTuple):
    counts: dict[int, int]  # how often each term counts in the ranking, by its key
    phrases: list[Phrase]  # all of which a document must have
    is_literal: bool  # whether it is nothing but identifiers and phrases


class _Run(NamedTuple):
    """Of the text between two spaces."""

    keys: tuple[int, ...]  # of the terms that rank
    stressed: tuple[int, ...]  # those that count again if the query is literal
    is_stop_word: bool
    is_identifier: bool
    sequences: tuple[Phrase, ...]  # of each word, identifier or row of characters


def _ranking(terms: list[Term]) -> list[Term]:
    """A search for p53 is none for p, nor is one for a pair of characters one for either."""
    pairs = [term for term in terms if term.kind is Kind.CHARACTER_PAIR]
    return pairs or [term for term in terms if term.kind is not Kind.DIGIT_PART]


def _stressed(terms: list[Term]) -> list[Term]:
    """An identifier once more for each of its parts, so that no text passes it by those alone."""
    identifiers = [term for term in terms if term.kind is Kind.IDENTIFIER]
    whole = sorted(identifiers, key=lambda term: term.end - term.start)[-1:]
    return whole * sum(term.kind in (Kind.WORD, Kind.CASE_PART) for term in terms)


def _read(analyser: Analyser, text: str) -> _Run:
    runs, stop_words = analyser.runs(text), _STOP_WORDS.get(analyser.language, frozenset())
    stops = [
        len(run) == 1 and text[run[0].start : run[0].end].lower() in stop_words for run in runs
    ]
    kept = runs if all(stops) else [run for run, stop in zip(runs, stops, strict=True) if not stop]
    kinds = {term.kind for run in runs for term in run}
    return _Run(
        tuple(term.key for run in kept for term in _ranking(run)),
        tuple(term.key for run in runs for term in _stressed(run)),
        all(stops),
        not kinds.isdisjoint((Kind.IDENTIFIER, Kind.WORD_PAIR, Kind.DIGIT_PART)),
        tuple(tuple(term.key for term in run if term.kind in SEQUENCE) for run in runs),
    )


_remembered = lru_cache(1 << 14)(_read)


def _runs(analyser: Analyser, text: str) -> list[_Run]:
    return [
        _remembered(analyser, run) if len(run) <= _LONGEST_REMEMBERED else _read(analyser, run)
        for run in text.split()
    ]


def _phrases(analyser: Analyser, quoted: list[str]) -> list[Phrase]:
    each = (_runs(analyser, text) for text in quoted)
    joined = (tuple(key for run in runs for own in run.sequences for key in own) for runs in each)
    return list(dict.fromkeys(filter(None, joined)))


def read_keywords(analyser: Analyser, text: str) -> Keywords:
    runs, parts = _runs(analyser, text), _QUOTED.split(text)
    telling, phrases = [run for run in runs if not run.is_stop_word] or runs, []
    unquoted = telling
    if len(parts) > 1:
        phrases = _phrases(analyser, parts[1::2])
        unquoted = [run for run in _runs(analyser, " ".join(parts[::2])) if not run.is_stop_word]
    is_literal = all(run.is_identifier for run in unquoted)
    counts: dict[int, int] = {}
    for run in telling:
        for key in run.keys + run.stressed if is_literal else run.keys:
            counts[key] = counts.get(key, 0) + 1
    return Keywords(counts, phrases, is_literal)


def required_phrases(analyser: Analyser, text: str) -> list[Phrase]:
    """For a filter: each word by itself, and each identifier and quotation in its order."""
    parts = _QUOTED.split(text)
    unquoted = [own for run in _runs(analyser, " ".join(parts[::2])) for own in run.sequences]
    return list(dict.fromkeys(_phrases(analyser, parts[1::2]) + unquoted))


def matching_spans(analyser: Analyser, keywords: Keywords, text: str) -> list[tuple[int, int]]:
    """Where a text has the keywords' terms and phrases, in order and without overlap."""
    terms = [term for run in analyser.runs(text) for term in run]
    found = [(term.start, term.end) for term in terms if term.key in keywords.counts]
    words = [term for term in terms if term.kind in SEQUENCE]
    keys = array("q", [word.key for word in words])
    for phrase in keywords.phrases:
        first = -len(phrase)
        for between in keys.tobytes().split(array("q", phrase).tobytes())[:-1]:
            first += len(phrase) + len(between) // keys.itemsize
            found.append((words[first].start, words[first + len(phrase) - 1].end))
    spans: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans
