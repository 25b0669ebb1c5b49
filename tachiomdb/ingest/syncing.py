"""Keeping a database's passages in step with files.

There is no separate table of files. Each passage's metadata has a fingerprint, "DIGEST:COUNT": the
digest of its file, and how many passages that file makes. A file is up to date if COUNT passages
have its current digest, which also shows whether an earlier run was interrupted.
"""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from tachiomdb.encoders.encoder import Encoder, passages
from tachiomdb.encoding import BATCH_TEXTS
from tachiomdb.errors import DataError
from tachiomdb.ingest import files
from tachiomdb.ingest.files import Section
from tachiomdb.ingest.finding import Selection
from tachiomdb.ingest.skipping import Skip
from tachiomdb.ingest.store import Store
from tachiomdb.types import Added, Document, Id, Progress
from tachiomdb.validation.documents import check_record

_OWN_FIELDS = ("source", "line", "page", "fingerprint")


def _from(source: Any) -> dict[str, Any]:
    """The filter for passages that `add` made. A user's own documents have no fingerprint."""
    return {"source": source, "fingerprint": {"$exists": True}}


def _has_vanished(source: str) -> bool:
    """Whether the file is gone, has become a folder, or is now reached only through a link."""
    try:
        relinked = os.path.realpath(folder := os.path.dirname(source)) != folder
        return relinked or stat.S_ISDIR(os.stat(source).st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def _source_of(document: Document) -> Any:
    return (document.metadata or {}).get("source")


def _check_section(section: Section) -> None:
    try:
        check_record(Document(0 if section.id is None else section.id, text=section.text))
    except DataError as error:
        ((unit, number),) = section.place.items()
        raise DataError(f"{unit} {number}: {error}") from error


def _is_synced(document: Document) -> bool:
    return "fingerprint" in (document.metadata or {}) and isinstance(_source_of(document), str)


class _Change(NamedTuple):
    """A file that differs from what the database has of it."""

    path: Path
    digest: str
    sections: list[Section]
    stored: dict[Id, Document]  # its passages in the database


class Sync:
    """One call of `add`."""

    def __init__(
        self,
        con: Store,
        encoder: Callable[[], Encoder],
        report: Progress,
        selection: Selection,
        prune: bool,
        dry_run: bool,
    ) -> None:
        self._con, self._encoder, self._report = con, encoder, report
        self._selection, self._may_prune, self._dry_run = selection, prune, dry_run

    def _rival(self, section: Section, change: _Change) -> Document | None:
        """The document from elsewhere that keeps a record from having its own id, if any."""
        if section.id is None or section.id in change.stored:
            return None
        holder = self._con.get(section.id)
        if holder and _is_synced(holder) and holder.text == section.text:
            return None if _has_vanished(_source_of(holder)) else holder  # a renamed file keeps it
        return holder

    def _own_id(self, section: Section, change: _Change) -> Id:
        """A record's id, or PATH#ID if a document from elsewhere has it or once had."""
        qualified = f"{change.path}#{section.id}"
        is_taken = qualified in change.stored or self._rival(section, change)
        return qualified if is_taken else section.id

    def _wants_another_files_id(self, change: _Change) -> bool:
        new = (s for s in change.sections if f"{change.path}#{s.id}" not in change.stored)
        rivals = (self._rival(section, change) for section in new)
        return any(rival and _is_synced(rival) for rival in rivals)

    def _documents(self, change: _Change) -> Iterator[Document]:
        source, seen = str(change.path), Counter[str]()
        for section in change.sections:
            fields = {
                f"record_{k}" if k in _OWN_FIELDS else k: v for k, v in section.metadata.items()
            }
            metadata = {"source": source, **section.place, **fields}
            if section.id is not None:
                yield Document(self._own_id(section, change), text=section.text, metadata=metadata)
                continue
            line, counted = 1, 0
            for start, text in passages(self._encoder(), section.text, section.markdown):
                if section.has_lines:
                    line, counted = line + section.text.count("\n", counted, start), start
                    metadata = metadata | {"line": line}
                # The id comes from the text, so an edit elsewhere in the file leaves it as it is
                # and the passage need not be encoded again.
                name = xxh3_64_hexdigest(text.encode())
                seen[name] += 1
                yield Document(f"{source}#{name}-{seen[name]}", text=text, metadata=metadata)

    def _wanted(self, change: _Change) -> list[Document]:
        """The passages that the file should have, without their vectors."""
        found: dict[Id, Document] = {}
        for document in self._documents(change):
            if found.setdefault(check_record(document).id, document) is not document:
                raise DataError(f"it has the id {document.id!r} more than once")
        mark = {"fingerprint": f"{change.digest}:{len(found)}"}
        return [d._replace(metadata={**(d.metadata or {}), **mark}) for d in found.values()]

    def _encoded(self, name: str, documents: list[Document]) -> Iterator[list[Document]]:
        for first in range(0, len(documents), BATCH_TEXTS):
            if len(documents) > BATCH_TEXTS:
                self._report(f"encoding {name}", first, len(documents))
            yield self._con.encode(documents[first : first + BATCH_TEXTS])

    def _read(self, path: Path) -> _Change | None:
        """None if the database is up to date with the file."""
        con, data, source = self._con, files.read_bytes(path), str(path)
        digest, count = files.digest_of(path, data), con.count(where=_from(source))
        up_to_date = {"source": source, "fingerprint": f"{digest}:{count}"}
        if count and count == con.count(where=up_to_date):
            return None
        sections = files.read_sections(path, data)
        for section in sections:
            _check_section(section)
        return _Change(path, digest, sections, {d.id: d for d in con.scan(where=_from(source))})

    def _apply(self, change: _Change) -> int | None:
        """Update a file's passages. Returns how many were encoded, or None for no change."""
        con, path, stored, wanted = self._con, change.path, change.stored, self._wanted(change)
        if not wanted and not stored:
            return None
        kept = {d.id: d for d in wanted if d.id in stored and stored[d.id].text == d.text}
        batches = self._encoded(path.name, [d for d in wanted if d.id not in kept])
        changed = [d for d in kept.values() if d.metadata != stored[d.id].metadata]
        if len(kept) == len(stored) and not changed:
            # Passages are only added, so each batch may commit, and an interrupted run resumes.
            for batch in batches:
                con.upsert_many(batch)
        else:
            # Encoded first, so that the transaction does not hold the lock while the model runs.
            encoded = [document for batch in batches for document in batch]
            with con.transaction():
                present = {document.id for document in con.scan(where=_from(str(path)))}
                con.delete(present - kept.keys())
                for document in changed:
                    con.update(document.id, metadata=document.metadata)
                con.upsert_many(encoded)
        return len(wanted) - len(kept)

    def _prune(self, root: Path) -> list[str]:
        skipped = self._selection.skipped.items()
        unwanted = {Path(p) for p, why in skipped if why not in (Skip.NOT_INCLUDED, Skip.HIDDEN)}

        def is_unwanted(path: Path) -> bool:
            return path not in self._selection.files and bool(unwanted & {path, *path.parents})

        under = self._con.scan(where=_from({"$prefix": os.path.join(root, "")}))
        gone = [s for s in set(map(_source_of, under)) if _has_vanished(s) or is_unwanted(Path(s))]
        for source in () if self._dry_run else gone:
            self._con.delete(where=_from(source))
        return gone

    def run(self) -> Added:
        (selection := self._selection).find()
        failures, paths = selection.failures, []
        changes: dict[str, str] = {}
        for path, root in selection.files.items():
            if path == root or path.suffix.lower() in files.READERS:
                paths.append(path)
            else:
                selection.skipped[str(path)] = Skip.BINARY
        for root in filter(Path.is_dir, selection.roots if self._may_prune else ()):
            changes |= dict.fromkeys(self._prune(root), "removed")
        removed = len(changes)
        outcomes: list[int | None] = []

        def sync(path: Path, may_wait: bool) -> bool:
            """Returns False if the file is left for the second pass."""
            self._report("adding files", min(len(outcomes) + len(failures), len(paths)), len(paths))
            try:
                change = self._read(path)
                if change and may_wait and self._wants_another_files_id(change):
                    return False
                if change and (change.sections or change.stored):
                    outcomes.append(0 if self._dry_run else self._apply(change))
                    changes[str(path)] = "changed" if change.stored else "new"
                else:
                    outcomes.append(None)
            except DataError as error:
                failures[str(path)] = str(error)
            return True

        # A record may have moved here from a file that comes later. So a file that wants another
        # file's id waits for the second pass, by when that file has given the id up if it will.
        waiting = [path for path in paths if not sync(path, may_wait=True)]
        for path in waiting:
            sync(path, may_wait=False)
        encoded = [count for count in outcomes if count is not None]
        skipped = {path: str(why) for path, why in selection.skipped.items()}
        return Added(
            len(encoded), outcomes.count(None), removed, sum(encoded), failures, skipped, changes
        )
