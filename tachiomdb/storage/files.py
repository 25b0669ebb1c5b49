"""Telling our files from others before LMDB touches them, and naming what went wrong."""

import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import lmdb
import lmdb.verify

from tachiomdb.errors import DatabaseError, Error, OperationalError
from tachiomdb.storage import migrations
from tachiomdb.storage.locks import lmdb_lock_path, side_files, turns_path
from tachiomdb.storage.transaction import Damage, Transaction

_LMDB_MAGIC = (0xBEEFC0DE).to_bytes(4, sys.byteorder)
_PAGE = struct.Struct("=Q2xHI")  # a page's number, its flags and, if it starts a value, its pages
_OVERFLOW = 4  # the flags of the first page of a large value
# Of each of LMDB's two meta pages: magic, page size, the flags of its two trees, the last page in
# use, and the number of the commit.
_META = struct.Struct("=16x4s20xIH46xH42xQQ")
_TREE_FLAGS, _INTEGER_KEYS = 0x7E, 0x08
_DAMAGE = Damage | lmdb.CorruptedError | lmdb.PageNotFoundError | lmdb.CursorFullError
MAP_FULL = lmdb.MapFullError  # by this process's write
OUTGROWN = (lmdb.MapFullError, lmdb.MapResizedError)  # or by another process's
FAILURES = (lmdb.Error, Damage)  # what `translate` must be called on


class Header(NamedTuple):
    page_size: int
    used_bytes: int
    commits_alternate: bool  # if not, LMDB may take the older commit for the newer


def _not_a_database(path: str) -> DatabaseError:
    return DatabaseError(f"{path!r} is not a tachiomdb database")


def _disk_is_full(path: str) -> bool:
    folder = os.path.dirname(path)
    return os.path.isdir(folder) and shutil.disk_usage(folder).free < 1 << 20


def translate(path: str, error: BaseException, verb: str = "use") -> Error:
    """The error to raise for damage, or for a failure of LMDB or the system."""
    if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
        return _not_a_database(path)
    if isinstance(error, _DAMAGE):
        return DatabaseError(f"{path!r} is damaged: {error}")
    if not isinstance(error, FileNotFoundError | PermissionError) and _disk_is_full(path):
        return OperationalError(f"cannot write {path!r}: the disk is full")
    culprit = getattr(error, "filename", None) if verb == "open" else None
    cause = getattr(error, "strerror", None) or error
    return OperationalError(f"cannot {verb} {culprit or path!r}: {cause}")


def scratch_folder(path: str) -> str:
    """For temporary data: beside the database if possible, where its size is planned for."""
    folder = os.path.dirname(path)
    return folder if os.access(folder, os.W_OK) else tempfile.gettempdir()


def is_blank(path: str) -> bool:
    return not os.path.exists(path) or (os.path.isfile(path) and os.path.getsize(path) == 0)


def check_vacant(path: str) -> None:
    if not is_blank(path):
        raise OperationalError(f"{path!r} exists already")
    check_not_a_lock_file(path)


def check_not_a_lock_file(path: str) -> None:
    if os.path.isfile(stem := path.rpartition("-")[0]) and path in side_files(stem):
        raise OperationalError(f"{path!r} is the name of a lock file of {stem!r}")


def _read_at(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size).ljust(size, b"\0")


def check_creatable(path: str) -> None:
    if os.path.exists(path) and not is_blank(lmdb_lock_path(path)):
        raise DatabaseError(
            f"{path!r} is empty, but its lock file shows that it held a database: "
            "restore it from a backup, or delete it to start again"
        )
    if not os.path.exists(turns_path(path)):
        check_lock_file(path)


def read_header(path: str) -> Header:
    """Raises unless LMDB can safely be given the file."""
    if os.path.isdir(path):
        raise OperationalError(f"{path!r} is a folder, not a database file")
    if not os.path.isfile(path):
        raise _not_a_database(path)
    *first, even_last_page, even_commit = _META.unpack(_read_at(path, 0, _META.size))
    magic, page_size, free_flags, main_flags = first
    if magic != _LMDB_MAGIC:
        raise _not_a_database(path)
    *second, odd_last_page, odd_commit = _META.unpack(_read_at(path, page_size, _META.size))
    # LMDB trusts these fields, and aborts the process on some other values.
    usual = (free_flags & _TREE_FLAGS, main_flags) == (_INTEGER_KEYS, 0)
    if not usual or second != first or not page_size:
        raise DatabaseError(f"{path!r} is not a tachiomdb database, or its header is damaged")
    last_page = odd_last_page if odd_commit > even_commit else even_last_page
    alternate = abs(even_commit - odd_commit) == 1 and odd_commit % 2 == 1
    return Header(page_size, (last_page + 1) * page_size, alternate)


def tree_faults(path: str) -> list[str]:
    """What is wrong with LMDB's own pages, read without LMDB."""
    try:
        return list(lmdb.verify.verify(path, subdir=False))
    except (lmdb.verify.VerifyError, struct.error) as error:
        return [str(error)]


def tree_fault(path: str) -> str | None:
    return next(iter(tree_faults(path)), None)


def ends_inside_a_value(path: str, page_size: int) -> bool:
    """`tree_fault` looks only at the first of a large value's pages, which says how many it has."""
    pages, rest = divmod(os.path.getsize(path), page_size)
    for page in reversed(range(pages)):
        number, flags, count = _PAGE.unpack(_read_at(path, page * page_size, _PAGE.size))
        if number == page:
            return bool(rest) or (flags == _OVERFLOW and page + count > pages)
    return True


def check_lock_file(path: str) -> None:
    """Only while this process has `path` closed: reading the lock file drops its locks."""
    lock_path = lmdb_lock_path(path)
    if is_blank(lock_path):
        # LMDB maps its new lock file, and a page that the disk has no room for is a SIGBUS.
        if os.access(os.path.dirname(path), os.W_OK) and _disk_is_full(path):
            raise OperationalError(f"cannot open {path!r}: the disk is full")
    elif _read_at(lock_path, 0, len(_LMDB_MAGIC)) not in (_LMDB_MAGIC, bytes(len(_LMDB_MAGIC))):
        raise OperationalError(f"{lock_path!r} is in the way: the lock file needs that name")


def check_format(path: str, txn: Transaction) -> None:
    if not (stored := migrations.stored_signature(txn)).startswith(migrations.SIGNATURE):
        raise _not_a_database(path)
    migrations.check_readable(path, stored)


@contextmanager
def leaving_no_trace(path: str) -> Iterator[None]:
    """If the block finds that the file is not ours to open, remove the lock files that it made."""
    sides = side_files(path)
    unused = not any(map(os.path.exists, sides))
    try:
        yield
    except DatabaseError as error:
        for side in sides if unused and type(error) is DatabaseError else ():
            with suppress(OSError):
                os.unlink(side)
        raise
