"""An open LMDB file. Keeping threads out of each other's way is the engine's job."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import lmdb

from tachiomdb.guards import Result, always
from tachiomdb.storage import files, opening, platform
from tachiomdb.storage.claim import Access, FileClaim
from tachiomdb.storage.locks import lmdb_lock_path
from tachiomdb.storage.mapping import Mapping
from tachiomdb.storage.semaphores import Semaphores
from tachiomdb.storage.transaction import Transaction


class Environment:
    mapping: Mapping

    def __init__(self, path: str, access: Access) -> None:
        self.path, self.claim = path, FileClaim(path, access)
        self.writable = self._verified = False
        self._handle: Any = None
        self._semaphores = Semaphores(lmdb_lock_path(path))
        self._writing: Transaction | None = None

    def open(self) -> None:
        """Try once, without waiting. `close` must follow, even if this fails."""
        self.claim.enter()
        if locked := self.claim.turns is not None:
            self.writable = os.access(self.path, os.W_OK)
            files.check_lock_file(self.path)
            self._semaphores.before_opening()
        self._handle = opening.open_lmdb(self.claim, self.writable)
        if locked:
            self._semaphores.after_opening()
        self.mapping = Mapping(self._handle, self.claim, self.writable)
        self._handle.reader_check()
        self.read(partial(opening.verify, self.claim))
        self._verified = True
        self.claim.let_others_open()
        self.claim.remove_if_private()

    def begin(self, txn: Transaction) -> None:
        """To begin a write, the caller holds the turn to write."""
        if txn.writable:
            self._handle.reader_check()  # a killed reader would block the reuse of pages
            self._semaphores.before_writing(self._handle)
            self._writing = txn
        try:
            txn.begin(self._handle)
        except lmdb.ReadersFullError:
            self._handle.reader_check()
            txn.begin(self._handle)

    @property
    def is_writing(self) -> bool:
        return self._writing is not None and self._writing.is_open

    def read(self, work: Callable[[Transaction], Result]) -> Result:
        """Run `work` on the latest commit."""
        txn = Transaction(False, self.mapping.page_size)

        def begin_and_work() -> Result:
            self.begin(txn)
            return work(txn)

        return always(begin_and_work, txn.close)

    def commit(self, txn: Transaction) -> None:
        if self.claim.private:
            return txn.commit()
        self.claim.check_in_place()  # or nobody could ever open what is committed
        self.claim.sync_name_once()
        txn.commit()
        if platform.FULL_SYNC is not None:  # LMDB uses it for all but the page that commits
            self._handle.sync(True)
        self.mapping.extend_file()

    def make_way(self) -> None:
        """Let a file that is held alone be replaced. Openers go on waiting until `close`."""
        self._handle.close()
        if not platform.CAN_REPLACE_OPEN_FILE:
            self.claim.close_file()

    def close(self) -> None:
        if self._handle is not None:
            self._handle.close()
        self._semaphores.close()
        if self._verified:
            self.mapping.trim_after_closing()
        self.claim.leave()

    def after_fork(self, in_use: bool) -> bool:
        """In the child: close the parent's handle if that is safe, and say whether it was."""
        if in_use or self.is_writing:
            # Closing would hang or end the parent's transaction, so the handle must never go.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._handle))
            return False
        self._handle.close()
        return True
