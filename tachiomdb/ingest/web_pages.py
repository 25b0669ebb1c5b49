"""The text that a browser shows of HTML, and its headings."""

import re
from collections import Counter
from collections.abc import Callable
from html.parser import HTMLParser

from tachiomdb.ingest.sections import Heading, Section

_UNSHOWN = {"script", "style", "template", "svg", "nav", "noscript", "iframe", "select"}
_LEVELS = {"title": 0, **{f"h{level}": level for level in range(1, 7)}}
_PARAGRAPHS = re.compile(
    "p|div|pre|blockquote|[uod]l|table|hr|section|article|aside|main|header|footer|figure|"
    "figcaption|details|summary|address|form|fieldset|center|body"
)
_SMALL_GAPS = dict.fromkeys(("br", "li", "tr", "dt", "dd", "caption"), "\n") | {
    "td": " ",
    "th": " ",
}
_ENDLESS_REFERENCE = re.compile(r"&#[0-9]{100,};?")  # the parser raises on one too long for int()
_GAPS = ("", " ", "\n", "\n\n")  # the narrowest first
_ANCHOR_SIGNS = ("¶", "§", "#")  # which manuals put beside a heading, as a link to it

_Undo = Callable[[], None]


class _Reader(HTMLParser):
    """What is not shown is read too, and dropped at its end tag. Left open, it hides nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Heading | Section] = []
        self._pieces: list[str] = []
        self._gap = ""  # the white space that is due before the next text
        self._line = 1  # where the first of the pieces is
        self._level: int | None = None  # of the heading that is being read
        self._is_preformatted = False
        # The open elements that are not shown, each with what drops its content. Other divs are
        # listed with None, to tell whose end tag a </div> is.
        self._open: list[tuple[str, _Undo | None]] = []
        self._open_counts = Counter[str]()

    def end_part(self) -> None:
        text = "".join(self._pieces)
        if self._level is None:
            self.parts.append(Section(text, {"line": self._line}, {}))
        else:
            self.parts.append(Heading(self._level, text))
        self._pieces, self._level = [], None

    def _separate(self, tag: str) -> None:
        gap = "\n\n" if _PARAGRAPHS.fullmatch(tag) else _SMALL_GAPS.get(tag, "")
        self._gap = max(self._gap, gap, key=_GAPS.index)

    def _checkpoint(self) -> _Undo:
        """A function that forgets all that is read from now on."""
        parts, pieces = len(self.parts), len(self._pieces)
        state = self._pieces, self._gap, self._line, self._level, self._is_preformatted

        def undo() -> None:
            self._pieces, self._gap, self._line, self._level, self._is_preformatted = state
            del self.parts[parts:], self._pieces[pieces:]

        return undo

    def _close(self, tag: str) -> _Undo | None:
        """End the innermost open element of that name, and any that were left open inside it."""
        while self._open_counts[tag]:
            name, undo = self._open.pop()
            self._open_counts[name] -= 1
            if name == tag:
                return undo
        return None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        is_unshown = tag in _UNSHOWN or (tag == "div" and ("role", "navigation") in attrs)
        if is_unshown or tag == "div":
            self._open.append((tag, self._checkpoint() if is_unshown else None))
            self._open_counts[tag] += 1
        if tag in _LEVELS:
            self.end_part()
            self._level = _LEVELS[tag]
        else:
            if self._level is not None and self._pieces and tag == "p":  # a heading left open
                self.end_part()
            self._is_preformatted |= tag == "pre"
            self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if undo := self._close(tag):
            undo()
        elif tag in _LEVELS:
            self.end_part()
        else:
            self._is_preformatted &= tag != "pre"
            self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self._level is not None and data in _ANCHOR_SIGNS:
            return
        text = data if self._is_preformatted else " ".join(data.split())
        if not self._is_preformatted and data[:1].isspace():
            self._gap = self._gap or " "
        if text:
            if not self._pieces:
                self._line = self.getpos()[0] + data[: -len(data.lstrip())].count("\n")
            self._pieces.append(self._gap * bool(self._pieces) + text)
            self._gap = " " * (not self._is_preformatted and data[-1].isspace())

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Browsers take "<![" for a comment, where the base class may raise."""
        return self.parse_bogus_comment(i)


def web_page(html: str) -> list[Heading | Section]:
    reader = _Reader()
    # A last tag flushes the text before it. `close` would too, but is quadratic in unclosed tags.
    reader.feed(_ENDLESS_REFERENCE.sub("\ufffd", html) + "<p>")
    reader.end_part()
    parts = [part for part in reader.parts if part.text.strip()]
    first, second, *_ = [part.text for part in parts if isinstance(part, Heading)] + ["", ""]
    is_repeated = parts and parts[0] == Heading(0, first) and second and second in first
    return parts[1:] if is_repeated else parts  # a title mostly repeats the first heading
