"""What every kind of file is read into: runs of text, each with the headings above it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class Section(NamedTuple):
    """A text file, the text under a heading, a page, or a record."""

    text: str
    place: dict[str, int]  # {"line": its first line}, {"page": its page}, or nothing
    metadata: dict[str, Any]
    id: Any = None  # a record's id; a section that has one is not split into passages
    headings: tuple[str, ...] = ()  # the outermost first
    new_headings: int = 0  # how many of the last of those no earlier section has
    has_lines: bool = False  # whether its line breaks are the file's, so passages can count them


class Heading(NamedTuple):
    level: int  # the smaller, the further out
    text: str


def under_headings(parts: Iterable[Heading | Section]) -> Iterator[Section]:
    """The sections that have text, each with its headings.

    A heading with nothing under it goes with the next text, or else the last, so it can be found.
    """
    above: list[Heading] = []
    new: list[Heading] = []
    last = None
    for part in parts:
        if not part.text.strip():
            continue
        if isinstance(part, Heading):
            above = [heading for heading in above if heading.level < part.level]
            new.append(part._replace(text=" ".join(part.text.split())))
            continue
        if last:
            yield last
        last = part._replace(headings=tuple(h.text for h in above + new), new_headings=len(new))
        for heading in new:
            above = [*(outer for outer in above if outer.level < heading.level), heading]
        new = []
    rest = "\n".join(heading.text for heading in new)
    if last:
        yield last._replace(text=f"{last.text.rstrip()}\n\n{rest}") if rest else last
    elif len(new) > 1:  # an outline, whose headings are all its text
        yield Section(rest, {}, {})
