"""Finding the headings of Markdown and reStructuredText."""

import re
from collections.abc import Iterator

from tachiomdb.ingest.sections import Heading, Section

_FENCE = re.compile(r" *(`{3,}+(?!.*`)|~{3,})")
_HASHES = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_RULE = re.compile(r"([=~^\"'`#*+-])\1+")
_RULE_LEVELS = {"=": 1, "-": 2}  # in Markdown
_FRONT_MATTER = re.compile(r"---\n(?:.+\n){1,100}?---\n")
_OPENS_HIDDEN = re.compile(r" {0,3}<(script|style|svg)\b", re.IGNORECASE)
_CLOSES_HIDDEN = re.compile(r"</(script|style|svg)>", re.IGNORECASE)
_LINK = re.compile(r"!?\[([^][]*+)\]\([^()]*+\)")

Marks = dict[int, Heading | None]  # by line: a heading, or None for another line that is no text


def _parts(lines: list[str], marks: Marks) -> Iterator[Heading | Section]:
    first = 0
    for at in (*sorted(marks), len(lines)):
        yield Section("\n".join(lines[first:at]), {"line": first + 1}, {}, has_lines=True)
        if heading := marks.get(at):
            yield heading
        first = at + 1


def _is_underlined(lines: list[str], at: int) -> bool:
    """Whether a line of text that starts in the first column has a rule below it."""
    line = lines[at]
    below = lines[at + 1].rstrip() if at + 1 < len(lines) else ""
    return bool(line[:1].strip() and _RULE.fullmatch(below) and not _RULE.fullmatch(line.rstrip()))


def markdown(text: str) -> Iterator[Heading | Section]:
    lines, front_matter = text.split("\n"), _FRONT_MATTER.match(text)
    marks: Marks = {}
    fence = closing_tag = ""
    last_closed = {
        name.lower(): at for at, line in enumerate(lines) for name in _CLOSES_HIDDEN.findall(line)
    }
    for at in range(front_matter[0].count("\n") if front_matter else 0, len(lines)):
        line = lines[at]
        if not fence and not closing_tag and (found := _OPENS_HIDDEN.match(line)):
            name = found[1].lower()  # one that is never closed is being talked about
            closing_tag = f"</{name}>" if at <= last_closed.get(name, -1) else ""
        if fence:
            fence = "" if line.strip().startswith(fence) and not line.strip(" \t`~") else fence
        elif closing_tag:
            closed = re.search(closing_tag, line, re.IGNORECASE)
            lines[at], closing_tag = (line[closed.end() :], "") if closed else ("", closing_tag)
        elif found := _FENCE.match(line):
            fence = found[1]
        elif found := _HASHES.match(line):
            title = found[2].rstrip()
            title = title.rstrip("#") if title.rstrip("#").endswith(" ") else title
            marks[at] = Heading(len(found[1]), _LINK.sub(r"\1", title))
        elif _is_underlined(lines, at) and (level := _RULE_LEVELS.get(lines[at + 1][0])):
            starts_paragraph = at == 0 or at - 1 in marks or not lines[at - 1].strip()
            if starts_paragraph:
                marks |= {at: Heading(level, _LINK.sub(r"\1", line)), at + 1: None}
    return _parts(lines, marks)


def restructured_text(text: str) -> Iterator[Heading | Section]:
    lines = text.split("\n")
    marks: Marks = {}
    levels: dict[tuple[str, bool], int] = {}  # each style of rule ranks by its first use
    for at in range(len(lines) - 1):
        title, rule = lines[at].strip(), lines[at + 1].rstrip()
        has_overline = at > 0 and at - 1 not in marks and lines[at - 1].rstrip() == rule
        is_ruled = _is_underlined([title if has_overline else lines[at], rule], 0)
        if is_ruled and len(rule) >= len(title):
            marks[at] = Heading(levels.setdefault((rule[0], has_overline), len(levels)), title)
            marks |= dict.fromkeys([at - 1, at + 1] if has_overline else [at + 1])
    return _parts(lines, marks)
