"""Writing a database file under another name, so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import lmdb

from tachiomdb.errors import OperationalError
from tachiomdb.guards import Result, Waiting, always, wait_until
from tachiomdb.storage import files, migrations, platform
from tachiomdb.storage.locks import LockFile
from tachiomdb.storage.transaction import Transaction

# Opening would import it, and a fork while another thread does that would hang the child.
with suppress(ImportError):
    import_module("lmdb._envid")

_SUFFIX = ".tachiomdb-draft"
_COMMIT_BYTES = 16 << 20  # LMDB holds a transaction's pages in memory


def name_for(target: str) -> str:
    return str(Path(target).with_name(f".{Path(target).name}{_SUFFIX}"))


def _remove_if_abandoned(draft: Path) -> None:
    with suppress(OSError), LockFile(str(draft), "r") as file:
        if platform.lock_file(file.fileno()) and file.is_in_place():
            draft.unlink()


def sweep(target: str) -> None:
    """Remove the draft that a killed creation or compaction of this file left."""
    _remove_if_abandoned(Path(name_for(target)))


def sweep_folder(folder: str) -> None:
    for draft in Path(folder).glob(f".*{_SUFFIX}"):
        _remove_if_abandoned(draft)


class DraftTransaction(Transaction):
    """It commits and begins again whenever it has grown large."""

    __slots__ = ("_environment", "_uncommitted")

    def begin(self, environment: Any) -> None:
        super().begin(environment)
        self._environment, self._uncommitted = environment, 0

    def _store(self, key: bytes, stored: bytes, last: bool = False) -> None:
        super()._store(key, stored, last)
        self._uncommitted += len(key) + len(stored)
        if self._uncommitted > _COMMIT_BYTES:
            self.flush()

    def flush(self) -> None:
        """After this, the addresses of what is written hold until the draft is published."""
        self.commit()
        self.begin(self._environment)


class Draft:
    """The next version of `target`, with the owner and permissions of the file `like`.

    It is locked for as long as `write` runs. So one process at a time drafts a target, and whoever
    opens the published file waits until then.
    """

    txn: DraftTransaction

    def __init__(self, target: str, like: str | None = None) -> None:
        self._target, self._like = target, like
        self.path = name_for(target)
        self._file: LockFile | None = None
        self._handle: Any = None

    def write(self, work: Callable[[], Result], room: int, waiting: Waiting) -> Result:
        """Run `work`, which fills the draft with up to about `room` bytes, and publishes it."""
        folder = os.path.dirname(self._target)
        if not os.path.isdir(folder):
            raise OperationalError(
                f"cannot create {self._target!r}: the folder {folder!r} does not exist"
            )

        def open_and_work() -> Result:
            wait_until(self._claim, waiting)
            options: dict[str, Any] = {"lock": False, "sync": False, "lib_version": 0}
            self._handle = lmdb.open(self.path, 2 * room + (64 << 20), subdir=False, **options)
            self.txn = DraftTransaction(True, self._handle.stat()["psize"])
            self.txn.begin(self._handle)
            self.txn.put_signature(migrations.signature())
            return work()

        try:
            return always(open_and_work, self._close)
        except (lmdb.Error, OSError) as error:
            raise files.translate(self._target, error) from error

    def _claim(self) -> bool:
        sweep(self._target)
        with suppress(FileExistsError):
            self._file = LockFile(self.path, "x", 0o600 if self._like else 0o666)
            if platform.lock_file(self._file.fileno()) and self._file.is_in_place():
                return True
            self._file.close()  # another process took it for abandoned
        return False

    def publish(self, make_way: Callable[[], None] | None = None) -> int:
        """Sync it and give it the target's name. Returns its size.

        The target must be vacant, unless `make_way` is given, which lets it be replaced.
        """
        assert self._file is not None
        self.txn.commit()
        self._handle.close()
        size = files.read_header(self.path).used_bytes
        os.truncate(self.path, size)  # on Windows, the file is as long as its map was
        if self._like:
            like = os.stat(self._like)
            platform.copy_access(like, self._file.fileno(), like.st_mode)
            shutil.copystat(self._like, self.path)
            os.utime(self.path)
        platform.sync(self.path)
        if make_way:
            make_way()
        else:
            files.check_vacant(self._target)
        platform.replace(self.path, self._target)
        return size

    def _close(self) -> None:
        if self._handle is not None:
            self._handle.close()
        if self._file is not None and not self._file.closed:
            with suppress(OSError):  # it is then swept later
                if self._file.is_in_place():
                    os.unlink(self.path)
            self._file.close()
