"""Working out how a file's stored passages must change."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from tachiomdb.encoders.encoder import Encoder
from tachiomdb.errors import DataError
from tachiomdb.ingest.fingerprints import Fingerprint, from_source, has_vanished, source_of
from tachiomdb.ingest.sections import Section
from tachiomdb.ingest.splitting import Splitter
from tachiomdb.ingest.store import Store
from tachiomdb.types import Document, Id
from tachiomdb.validation.documents import check_record

_OWN_FIELDS = ("source", "line", "page", "fingerprint")


class Change(NamedTuple):
    """A file that differs from what the database has of it."""

    path: Path
    fingerprint: Fingerprint  # but for its number of passages
    sections: list[Section]
    stored: dict[Id, Document]  # its passages in the database


class Edit(NamedTuple):
    """What to write for a file. No document here has vectors."""

    path: Path
    fresh: list[Document]  # to be encoded
    reused: dict[Id, Document]  # what each of these stored documents becomes
    kept: set[Id] | None  # the file's other passages are deleted; None if passages are only added


def _text_name(text: str | None) -> str:
    return xxh3_64_hexdigest(str(text).encode())


class Editor:
    """`doomed` are the files that this run prunes. Their passages serve others that need them."""

    def __init__(self, con: Store, encoder: Callable[[], Encoder], doomed: set[Path]) -> None:
        self._con, self._encoder, self._doomed = con, encoder, doomed

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self._encoder())

    @cached_property
    def _spares(self) -> dict[str, list[Id]]:
        """The doomed passages that are no records, by their text."""
        spares = defaultdict(list)
        for path in self._doomed:
            for document in self._con.scan(from_source(str(path))):
                if str(document.id).startswith(f"{path}#"):
                    spares[_text_name(document.text)].append(document.id)
        return spares

    def _rival(self, section: Section, change: Change) -> Document | None:
        """The document from elsewhere that keeps a record from having its own id, if any."""
        if section.id is None or section.id in change.stored:
            return None
        if section.id not in self._con:  # cheaper than the scan
            return None
        holder = next(iter(self._con.scan(ids=[section.id])), None)
        if holder is None or (source := source_of(holder)) in self._doomed:
            return None
        if source == change.path:  # another process has added it meanwhile
            return None
        if source and holder.text == section.text and has_vanished(source, Fingerprint.of(holder)):
            return None  # the record has moved here
        return holder

    def _own_id(self, section: Section, change: Change) -> Id:
        """A record's id, or PATH#ID if a document from elsewhere has it or once had."""
        qualified = f"{change.path}#{section.id}"
        is_taken = qualified in change.stored or self._rival(section, change)
        return qualified if is_taken else section.id

    def wants_another_files_id(self, change: Change) -> bool:
        new = (s for s in change.sections if f"{change.path}#{s.id}" not in change.stored)
        rivals = (self._rival(section, change) for section in new)
        return any(rival and source_of(rival) for rival in rivals)

    def _documents(self, change: Change) -> Iterator[Document]:
        source, seen = str(change.path), Counter[str]()
        for section in change.sections:
            fields = {
                f"record_{k}" if k in _OWN_FIELDS else k: v for k, v in section.metadata.items()
            }
            metadata = {"source": source, **section.place, **fields}
            if section.id is not None:
                yield Document(self._own_id(section, change), text=section.text, metadata=metadata)
                continue
            counted = 0
            for start, text in self._splitter.passages(section):
                if section.has_lines:
                    line = metadata["line"] + section.text.count("\n", counted, start)
                    metadata, counted = metadata | {"line": line}, start
                # The id comes from the text, so an edit elsewhere in the file leaves it as it is
                # and the passage need not be encoded again.
                seen[name := _text_name(text)] += 1
                yield Document(f"{source}#{name}-{seen[name]}", text=text, metadata=metadata)

    def _wanted(self, change: Change) -> list[Document]:
        """The passages that the file should have."""
        found = list(self._documents(change))
        mark = {"fingerprint": str(change.fingerprint._replace(passages=len(found)))}
        return [d._replace(metadata={**(d.metadata or {}), **mark}) for d in found]

    def _with_same_text(self, document: Document, change: Change) -> Id | None:
        """A stored document whose vectors this one can take over."""
        if document.id in change.stored:
            return document.id if change.stored[document.id].text == document.text else None
        if document.id in self._con:  # a record of a file that is gone
            holders = self._con.scan(ids=[document.id])
            return next((holder.id for holder in holders if holder.text == document.text), None)
        spares = self._spares.get(_text_name(document.text))
        return spares.pop() if spares else None

    def edit(self, change: Change) -> Edit:
        fresh, reused, kept = [], {}, set()
        for document in self._wanted(change):
            if (stored_id := self._with_same_text(document, change)) is None:
                fresh.append(document)
            elif (
                stored_id not in change.stored
                or change.stored[stored_id].metadata != document.metadata
            ):
                reused[stored_id] = document
            else:
                kept.add(stored_id)
        is_addition = len(kept) == len(change.stored)
        return Edit(change.path, fresh, reused, None if is_addition else kept | reused.keys())


def check_sections(sections: list[Section]) -> None:
    """Refuse a file that has a record which cannot be stored."""
    ids = set()
    for section in sections:
        own_id = 0 if section.id is None else section.id
        try:
            check_record(Document(own_id, text=section.text, metadata=section.metadata))
        except DataError as error:
            place = "".join(f"{unit} {number}: " for unit, number in section.place.items())
            raise DataError(f"{place}{error}") from error
        if section.id is not None and section.id in ids:
            raise DataError(f"it has the id {section.id!r} more than once")
        ids.add(section.id)
