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


class _Typed(NamedTuple):
    """What lies between two spaces."""

    keys: tuple[int, ...]  # of the terms that rank
    stressed: tuple[int, ...]  # those that count again if the query is literal
    is_stop_word: bool
    is_identifier: bool
    sequences: tuple[Phrase, ...]  # of each word, identifier or row of characters
    bonds: tuple[Phrase, ...]  # single terms without which those could match something else


def _ranking(terms: list[Term]) -> list[Term]:
    """The terms that rank: p53 but not its p, and a pair of characters but not each alone."""
    pairs = [term for term in terms if term.kind is Kind.CHARACTER_PAIR]
    return pairs or [term for term in terms if term.kind is not Kind.DIGIT_PART]


def _stressed(terms: list[Term]) -> list[Term]:
    """A whole identifier, once for each of its parts, so that it outweighs them together."""
    identifiers = [term for term in terms if term.kind is Kind.IDENTIFIER]
    whole = sorted(identifiers, key=lambda term: term.end - term.start)[-1:]
    return whole * sum(term.kind in (Kind.WORD, Kind.CASE_PART) for term in terms)


def _is_bond(term: Term, text: str) -> bool:
    """C++ is not any C, and two characters with a full stop between them are no word."""
    return term.kind is Kind.CHARACTER_PAIR or text[term.end - 1] in "+#"


def _read(analyser: Analyser, text: str) -> _Typed:
    runs, stop_words = analyser.runs(text), _STOP_WORDS.get(analyser.language, frozenset())
    stops = [
        len(run) == 1 and text[run[0].start : run[0].end].lower() in stop_words for run in runs
    ]
    kept = runs if all(stops) else [run for run, stop in zip(runs, stops, strict=True) if not stop]
    kinds = {term.kind for run in runs for term in run}
    return _Typed(
        tuple(term.key for run in kept for term in _ranking(run)),
        tuple(term.key for run in runs for term in _stressed(run)),
        all(stops),
        not kinds.isdisjoint((Kind.IDENTIFIER, Kind.WORD_PAIR, Kind.DIGIT_PART)),
        tuple(tuple(term.key for term in run if term.kind in SEQUENCE) for run in runs),
        tuple((term.key,) for run in runs for term in run if _is_bond(term, text)),
    )


_remembered = lru_cache(1 << 14)(_read)


def _between_spaces(analyser: Analyser, text: str) -> list[_Typed]:
    return [
        _remembered(analyser, run) if len(run) <= _LONGEST_REMEMBERED else _read(analyser, run)
        for run in text.split()
    ]


def _phrases(quoted: list[list[_Typed]], unquoted: list[_Typed]) -> list[Phrase]:
    """Those that a text must have, to have all of this."""
    found = [
        tuple(key for own in each for part in own.sequences for key in part) for each in quoted
    ]
    found += [bond for each in quoted for own in each for bond in own.bonds]
    found += [phrase for own in unquoted for phrase in own.sequences + own.bonds]
    return list(dict.fromkeys(filter(None, found)))


def _split(analyser: Analyser, text: str) -> tuple[list[list[_Typed]], list[_Typed]]:
    """Each quotation, and the rest."""
    parts = _QUOTED.split(text)
    quoted = [_between_spaces(analyser, part) for part in parts[1::2]]
    return quoted, _between_spaces(analyser, " ".join(parts[::2]))


def read_keywords(analyser: Analyser, text: str) -> Keywords:
    quoted, unquoted = _split(analyser, text)
    ranking = [own for own in unquoted if not own.is_stop_word]
    is_literal = all(own.is_identifier for own in ranking)
    for each in quoted:
        telling = [own for own in each if not own.is_stop_word]
        ranking += telling or [own for own in each if own.keys]
    counts: dict[int, int] = {}
    for own in ranking or unquoted:
        for key in own.keys + own.stressed if is_literal else own.keys:
            counts[key] = counts.get(key, 0) + 1
    return Keywords(counts, _phrases(quoted, []) if quoted else [], is_literal and bool(ranking))


def required_phrases(analyser: Analyser, text: str) -> list[Phrase]:
    """For a filter: each word by itself, and each identifier and quotation in its order."""
    return _phrases(*_split(analyser, text))


def matching_spans(analyser: Analyser, keywords: Keywords, text: str) -> list[tuple[int, int]]:
    """Where a text has the keywords' terms and phrases, in order and without overlap."""
    terms = [term for run in analyser.runs(text) for term in run]
    found = [(term.start, term.end) for term in terms if term.key in keywords.counts]
    words = [term for term in terms if term.kind in SEQUENCE]
    keys = array("q", [word.key for word in words])
    for phrase in keywords.phrases:
        # Searching the keys as bytes finds every occurrence in linear time.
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
