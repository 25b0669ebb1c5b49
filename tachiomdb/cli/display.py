"""A hit as a terminal shows it."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from tachiomdb import Hit, Match
from tachiomdb.cli.common import printable

_SHOWN_CHARACTERS = 1200  # a longer text is shown around its best match
# Every query token matches something, so only matches with this share of the best score are marked.
_STRONG = 0.75


def _place(hit: Hit) -> str:
    metadata = hit.metadata or {}
    if not isinstance(source := metadata.get("source"), str):
        return str(hit.id)
    path, here = Path(source), Path.cwd()
    place = str(path.relative_to(here)) if path.is_relative_to(here) else source
    place += f":{metadata['line']}" if "line" in metadata else ""
    place += f", page {metadata['page']}" if "page" in metadata else ""
    return place if str(hit.id).startswith(source) else f"{place} ({hit.id})"


def _passage(text: str, matches: Sequence[Match]) -> str:
    placed = sorted(((m.score, m.span) for m in matches if m.span), reverse=True)
    strong = {
        at for score, span in placed if score >= _STRONG * placed[0][0] for at in range(*span)
    }
    first = placed[0][1][0] - _SHOWN_CHARACTERS // 2 if placed else 0
    first = max(0, min(first, len(text) - _SHOWN_CHARACTERS))
    end, shown = first + _SHOWN_CHARACTERS, ["..."] * (first > 0)
    for word in re.compile(r"\w+|\s+|.").finditer(text, first, end):
        if word[0].isspace():
            _, newline, indent = word[0].rpartition("\n")
            shown.append("\n    " + " " * len(indent.expandtabs(4)) if newline else " ")
        elif strong.isdisjoint(range(*word.span())):
            shown.append(printable(word[0]))
        else:
            shown.append(click.style(printable(word[0]), fg="red", bold=True))
    return "".join(shown) + "..." * (end < len(text))


def show_hit(hit: Hit, matches: Sequence[Match]) -> None:
    click.echo(f"{click.style(printable(_place(hit)), fg='cyan')}  {hit.score:.2f}")
    if hit.text:
        click.echo(f"    {_passage(hit.text, matches)}\n")
