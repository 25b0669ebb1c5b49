"""Encoding and committing the edits of many small files together."""

from collections.abc import Iterable
from pathlib import Path

from tachiomdb.encoding import BATCH_TEXTS
from tachiomdb.errors import DataError
from tachiomdb.ingest.editing import Edit
from tachiomdb.ingest.fingerprints import from_source
from tachiomdb.ingest.store import Store
from tachiomdb.types import Document, Id, Progress


class Batch:
    def __init__(self, con: Store, report: Progress) -> None:
        self._con, self._report = con, report
        self._edits: list[Edit] = []
        self._ids: set[Id] = set()  # those that the waiting edits write or delete
        self.encoded = 0
        self.failures: dict[Path, str] = {}

    def settle(self, ids: Iterable[Id]) -> None:
        """Write the waiting edits if they touch these ids, so that a look-up finds them."""
        if not self._ids.isdisjoint(ids):
            self.flush()

    def add(self, edit: Edit, stored_ids: Iterable[Id]) -> None:
        fresh = edit.fresh
        if edit.kept is None and len(fresh) > BATCH_TEXTS:
            # Passages are only added, so each batch may commit, and an interrupted run resumes.
            self.flush()
            for first in range(0, len(fresh), BATCH_TEXTS):
                self._report(f"encoding {edit.path.name}", first, len(fresh))
                part = fresh[first : first + BATCH_TEXTS]
                self._write([edit._replace(fresh=part, reused={} if first else edit.reused)])
            return
        self._edits.append(edit)
        self._ids.update(stored_ids, (document.id for document in (*fresh, *edit.reused.values())))
        if max(len(self._ids), len(self._edits)) >= BATCH_TEXTS:
            self.flush()

    def flush(self) -> None:
        edits, self._edits, self._ids = self._edits, [], set()
        try:
            self._write(edits)
        except DataError:  # which file's fault it is shows when each is written alone
            for edit in edits:
                try:
                    self._write([edit])
                except DataError as error:
                    self.failures[edit.path] = str(error)

    def _encode(self, edits: list[Edit]) -> list[Document]:
        fresh = [document for edit in edits for document in edit.fresh]
        encoded = []
        for first in range(0, len(fresh), BATCH_TEXTS):
            if len(fresh) > 2 * BATCH_TEXTS:
                self._report(f"encoding {edits[-1].path.name}", first, len(fresh))
            encoded += self._con.encode(fresh[first : first + BATCH_TEXTS])
        return encoded

    def _write(self, edits: list[Edit]) -> None:
        if not edits:
            return
        # Encoded first, so that the transaction does not hold the lock while the model runs.
        con, encoded = self._con, self._encode(edits)
        with con.transaction():
            for edit in edits:
                if edit.kept is not None:
                    con.delete({d.id for d in con.scan(from_source(str(edit.path)))} - edit.kept)
                for stored_id, document in edit.reused.items():
                    # If another process has taken it meanwhile, the next run repairs the file.
                    if stored_id in con:
                        con.update(stored_id, metadata=document.metadata)
                        if document.id not in con:
                            con.rename(stored_id, document.id)
            con.upsert_many(encoded)
        self.encoded += len(encoded)
