"""An open LMDB file. Keeping threads out of each other's way is the engine's job."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import lmdb

from tachiomdb.guards import always, waiting_up_to
from tachiomdb.storage import files, platform
from tachiomdb.storage.locks import lmdb_lock_path
from tachiomdb.storage.mapping import LastingTransaction, Mapping, first_size
from tachiomdb.storage.presence import Access, Presence
from tachiomdb.storage.semaphores import Semaphores
from tachiomdb.storage.transaction import Damage, Transaction

Result = TypeVar("Result")

MAX_READERS = 1024


class Environment:
    mapping: Mapping

    def __init__(self, path: str, access: Access) -> None:
        self.path, self.presence = path, Presence(path, access)
        self.writable = self._verified = self._name_is_synced = False
        self._handle: Any = None
        self._semaphores = Semaphores(lmdb_lock_path(path))
        self._writing: Transaction | None = None

    def open(self) -> None:
        """Try once, without waiting. `close` must follow, even if this fails."""
        path, no_wait = self.path, partial(waiting_up_to, 0, "another writer")
        self.presence.enter()
        locked = self.presence.turns is not None
        self.writable = locked and os.access(path, os.W_OK)
        if locked:
            files.check_lock_file(path)
            self._semaphores.before_opening()
        if self.presence.confirmed(
            self._is_cut_short, no_wait
        ):  # reading past its end would be a SIGBUS
            raise Damage("it is cut short")
        self._handle = lmdb.open(
            path,
            map_size=first_size(path),
            subdir=False,
            readonly=not self.writable,
            lock=locked,
            create=False,
            sync=not self.presence.private,
            mode=0o666,
            max_readers=MAX_READERS,
            max_spare_txns=0,
        )
        if locked:
            self._semaphores.after_opening()
        self.mapping = Mapping(self._handle, self.presence, self.writable)
        self._handle.reader_check()
        self.read(partial(files.check_format, path))
        self.read(Transaction.visit_leaves)
        if self.presence.confirmed(lambda: not files.read_header(path).commits_alternate, no_wait):
            raise Damage("its header is inconsistent")
        self._verified = True
        self.presence.let_others_open()
        self.presence.remove_if_private()

    def _is_cut_short(self) -> bool:
        short = files.read_header(self.path).used_bytes > os.path.getsize(self.path)
        return short and files.tree_fault(self.path) is not None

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

    def move_aside(self, txn: LastingTransaction) -> None:
        txn.move_to_a_copy(self._handle, files.scratch_folder(self.path))

    def read(self, work: Callable[[Transaction], Result]) -> Result:
        """Run `work` on the latest commit."""
        txn = Transaction(False, self.mapping.page_size)

        def begin_and_work() -> Result:
            self.begin(txn)
            return work(txn)

        return always(begin_and_work, txn.close)

    def commit(self, txn: Transaction) -> None:
        if self.presence.private:
            return txn.commit()
        self.presence.check_in_place()  # or nobody could ever open what is committed
        if not self._name_is_synced:  # whoever gave it its name may have been killed before that
            try:
                platform.sync_name(self.path)
            except OSError as error:
                raise files.translate(self.path, error) from error
            self._name_is_synced = True
        txn.commit()
        if platform.FULL_SYNC is not None:  # LMDB uses it for all but the page that commits
            self._handle.sync(True)
        # LMDB never writes pages that were freed in the transaction that made them, and a file
        # that lacks its last ones would look truncated.
        with suppress(OSError):
            status, used = os.stat(self.path), self.mapping.used_bytes()
            if status.st_size < used and os.path.samestat(status, self.presence.status):
                os.truncate(self.path, used)

    def make_way(self) -> None:
        """Let a file that is held alone be replaced. Openers go on waiting until `close`."""
        self._handle.close()
        if not platform.CAN_REPLACE_OPEN_FILE:
            self.presence.close_file()

    def close(self) -> None:
        if self._handle is not None:
            self._handle.close()
        self._semaphores.close()
        if self._verified:
            self._verified = False
            self.mapping.trim_after_closing()
        self.presence.leave()

    def after_fork(self, in_use: bool) -> bool:
        """In the child: close the parent's handle if that is safe, and say whether it was."""
        if in_use or self.is_writing:
            # Closing would hang or end the parent's transaction, so the handle must never go.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._handle))
            return False
        self._handle.close()
        return True
