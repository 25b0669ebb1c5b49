"""Making a new database file."""

import os
import shutil
import tempfile

from tachiomdb.guards import waiting_up_to
from tachiomdb.storage import catalogue, drafts, files
from tachiomdb.storage.claim import GRACE
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.manifest import Head
from tachiomdb.types import StoredAs


def create_if_missing(path: str, stored_as: StoredAs | None, timeout: float) -> None:
    """Without `stored_as`, the default collection's type is chosen when it is first opened."""

    def fill() -> None:
        if files.is_blank(path):  # another process may have come first
            files.check_creatable(path)
            head = Head(stored_as or "compact", is_chosen=stored_as is not None)
            catalogue.write_empty(draft.txn, head)
            draft.publish()

    drafts.sweep(path := os.path.realpath(path))
    if files.is_blank(path):
        draft = Draft(path, like=path if os.path.exists(path) else None)
        draft.write(fill, 0, waiting_up_to(max(timeout, GRACE), "its creation"))


def create_private(stored_as: StoredAs | None) -> str:
    """A database in a temporary folder of its own, to open with `Access.PRIVATE`."""
    folder = tempfile.mkdtemp(prefix="tachiomdb-")
    try:
        create_if_missing(path := os.path.join(folder, "memory"), stored_as, 0)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return path
