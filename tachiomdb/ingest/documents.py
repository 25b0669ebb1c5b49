"""Reading PDFs, word processors' files, books and slides."""

import re
from collections.abc import Iterator
from itertools import groupby

from tachiomdb.errors import DataError
from tachiomdb.ingest.converting import convert
from tachiomdb.ingest.sections import Heading, Section
from tachiomdb.ingest.web_pages import web_page

_PAGE_HEADER = re.compile(r"(.{1,100} )?\d+\n")  # a line that ends in the page's number


def _line_of(title: str, text: str, start: int) -> tuple[int, int]:
    """Where a bookmark's title stands on lines of its own, perhaps numbered; else at `start`."""
    words = r"\s+".join(map(re.escape, title.split()))
    line = re.compile(rf"^(?:\w{{0,3}}[\d.]{{1,12}} )?{words} *$", re.MULTILINE | re.IGNORECASE)
    return found.span() if words and (found := line.search(text, start)) else (start, start)


def pdf(data: bytes) -> Iterator[Heading | Section]:
    """Its bookmarks are its headings."""
    pages = convert("pdf", "PDF", data)
    if not any(text.strip() for text, _ in pages):
        raise DataError("it has no text, as a scan has none")
    for number, (text, bookmarks) in enumerate(pages, 1):
        if bookmarks and (top := _PAGE_HEADER.match(text)):
            text = f"{text[top.end() :]}\n{top[0]}"  # above a heading, it would be a passage alone
        start = 0
        for level, title in bookmarks:
            end, after = _line_of(title, text, start)
            yield Section(text[start:end], {"page": number}, {})
            yield Heading(level, title)
            start = after
        yield Section(text[start:], {"page": number}, {})


def document(suffix: str, data: bytes) -> Iterator[Heading | Section]:
    blocks = convert("document", "document", data, suffix)
    for level, run in groupby(blocks, key=lambda block: block[0]):
        texts = [text for _, text in run if text.strip()]
        if level is None:
            yield Section("\n\n".join(texts), {}, {})
        else:
            yield from (Heading(level, text) for text in texts)


def slides(data: bytes) -> Iterator[Section]:
    """A slide's title is the heading of that slide alone, and a lone title is the slide's text."""
    for number, html in enumerate(convert("slides", "presentation", data), 1):
        parts = web_page(html)
        titles = [part.text for part in parts[:1] if isinstance(part, Heading) and parts[1:]]
        text = "\n\n".join(part.text for part in parts[len(titles) :])
        yield Section(text, {"page": number}, {}, headings=tuple(titles), new_headings=len(titles))
