"""Cutting a section into passages that fit the encoder, each beginning with its headings."""

from collections.abc import Callable, Iterator
from typing import Any

from tachiomdb.errors import needs_extra
from tachiomdb.ingest.sections import Section

_PASSAGE_CHARACTERS = 1000  # for an encoder that states no length
_HEADINGS_SHARE = 1 / 3  # of a passage, at most
_CHARACTERS_A_TOKEN = 32  # more than any real text has


class Splitter:
    def __init__(self, encoder: Any) -> None:
        with needs_extra("files", "splitting text"):
            from semantic_text_splitter import TextSplitter

        self._make_splitter = TextSplitter.from_callback
        self._size: Callable[[str], int] = len
        self._capacity = _PASSAGE_CHARACTERS
        if getattr(encoder, "document_length", None) and hasattr(encoder, "tokenize"):
            self._size = lambda text: len(encoder.tokenize(text, False))
            self._capacity = encoder.document_length
        self._reach = self._capacity * _CHARACTERS_A_TOKEN

    def _pieces(self, prefix: str, text: str) -> Iterator[tuple[int, str]]:
        """Each piece and where it starts, cut at the largest boundary that lets it fit.

        The library sees a few passages' worth at a time, as it is quadratic in a long line.
        """
        splitter = self._make_splitter(lambda piece: self._size(prefix + piece), self._capacity)
        start = 0
        while start < len(text):
            end = start + self._reach
            pieces = [(start + at, piece) for at, piece in splitter.chunk_indices(text[start:end])]
            if end < len(text) and len(pieces) > 1:
                end = pieces.pop()[0]  # it may go on past what the library saw
            yield from pieces
            start = end

    def _fitting(self, headings: tuple[str, ...]) -> int:
        """How many of the innermost headings fit into their share."""
        count, room = 0, self._capacity * _HEADINGS_SHARE
        while count < len(headings):
            together = "\n".join(headings[-count - 1 :])
            if len(together) > self._reach or self._size(together) > room:
                break
            count += 1
        return count

    def passages(self, section: Section) -> Iterator[tuple[int, str]]:
        """Each passage, and where in the section's text its own words start."""
        headings = section.headings
        first = len(headings) - self._fitting(headings)
        prefix = "\n".join(headings[first:]) + "\n\n" if headings[first:] else ""
        # A heading that is too long to repeat is read once, as text.
        lead = "".join(f"{h}\n" for h in headings[len(headings) - section.new_headings : first])
        text = section.text.lstrip()
        skipped = len(section.text) - len(text)
        for start, piece in self._pieces(prefix, lead + text):
            yield skipped + max(0, start - len(lead)), prefix + piece
