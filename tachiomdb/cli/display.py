"""A hit as a terminal shows it."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import click

from tachiomdb import Hit, Match
from tachiomdb.cli.common import printable

_SHOWN_CHARACTERS = 1200  # a longer text is shown around a match
# Every query token matches something, so only matches with this share of the best score are marked.
_STRONG = 0.75
_SHOWN_PIECE = re.compile(r"\s+|\S+")

Span = tuple[int, int]


def _place(hit: Hit) -> str:
    metadata = hit.metadata or {}
    if not isinstance(source := metadata.get("source"), str):
        return str(hit.id)
    path, here = Path(source), Path.cwd()
    place = str(path.relative_to(here)) if path.is_relative_to(here) else source
    place += f":{metadata['line']}" if "line" in metadata else ""
    place += f", sheet {metadata['sheet']}" if "sheet" in metadata else ""
    place += f", page {metadata['page']}" if "page" in metadata else ""
    return place if str(hit.id).startswith(source) else f"{place} ({hit.id})"


def strong_spans(matches: Sequence[Match]) -> list[Span]:
    """Of a hit's semantic matches, the best first."""
    placed = sorted(((m.score, m.span) for m in matches if m.span), reverse=True)
    return [span for score, span in placed if score >= _STRONG * placed[0][0]]


def _passage(text: str, spans: Sequence[Span]) -> str:
    strong = {at for span in spans for at in range(*span)}
    first = spans[0][0] - _SHOWN_CHARACTERS // 2 if spans else 0
    first = max(0, min(first, len(text) - _SHOWN_CHARACTERS))
    end = first + _SHOWN_CHARACTERS
    shown = ["..."] if first else []
    for word in _SHOWN_PIECE.finditer(text, first, end):
        if word[0].isspace():
            _, newline, indent = word[0].rpartition("\n")
            shown.append("\n    " + " " * len(indent.expandtabs(4)) if newline else " ")
            continue
        for marked, places in groupby(range(*word.span()), strong.__contains__):
            piece = printable("".join(text[at] for at in places))
            shown.append(click.style(piece, fg="red", bold=True) if marked else piece)
    return "".join(shown) + "..." * (end < len(text))


def show_hit(hit: Hit, spans: Sequence[Span]) -> None:
    """With some spans of its text marked. A long text is shown around the first."""
    click.echo(f"{click.style(printable(_place(hit)), fg='cyan')}  {hit.score:.2f}")
    if hit.text:
        click.echo(f"    {_passage(hit.text, spans)}\n")
