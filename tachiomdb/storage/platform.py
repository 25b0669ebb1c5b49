"""All that differs between Linux, macOS and Windows: locks, maps, syncing and replacing files."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from typing import Literal

Advice = Literal["normal", "random", "soon"]  # how mapped pages will be read

if sys.platform == "win32":
    import msvcrt
    import time

    import pywintypes
    import win32con
    import win32file
    import winerror

    CAN_REPLACE_OPEN_FILE = False
    MAP_EXTENDS_FILE = True  # LMDB sets the file's length to the size of its map
    FULL_SYNC = None
    # Windows forbids others to read locked bytes, so a whole file is locked far past its end.
    _PAST_THE_END = 1 << 62
    _REPLACE_ATTEMPTS = 40

    def open_for_locking(path: str, flags: int, permissions: int) -> int:
        """Unlike `os.open`, this lets the file be renamed or deleted while it is open."""
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        access = win32file.GENERIC_READ | (win32file.GENERIC_WRITE if writes else 0)
        sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
        sharing |= win32file.FILE_SHARE_DELETE
        disposition = win32file.CREATE_NEW if flags & os.O_EXCL else win32file.OPEN_EXISTING
        try:
            handle = win32file.CreateFile(path, access, sharing, None, disposition, 0, None)
        except pywintypes.error as error:
            raise OSError(0, error.strerror, path, error.winerror) from error
        return msvcrt.open_osfhandle(handle.Detach(), os.O_NOINHERIT)

    def _at(start: int) -> object:
        place = pywintypes.OVERLAPPED()
        place.OffsetHigh, place.Offset = divmod(start, 1 << 32)
        return place

    def lock_bytes(descriptor: int, start: int, length: int, shared: bool = False) -> bool:
        kind = win32con.LOCKFILE_FAIL_IMMEDIATELY
        kind |= 0 if shared else win32con.LOCKFILE_EXCLUSIVE_LOCK
        try:
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), kind, length, 0, _at(start))
        except pywintypes.error as error:
            if error.winerror != winerror.ERROR_LOCK_VIOLATION:
                raise OSError(0, error.strerror, None, error.winerror) from error
            return False
        return True

    def unlock_bytes(descriptor: int, start: int, length: int) -> None:
        with suppress(pywintypes.error):  # they were not locked
            win32file.UnlockFileEx(msvcrt.get_osfhandle(descriptor), length, 0, _at(start))

    def lock_file(descriptor: int, shared: bool = False) -> bool:
        return lock_bytes(descriptor, _PAST_THE_END, 1, shared)

    def unlock_file(descriptor: int) -> None:
        unlock_bytes(descriptor, _PAST_THE_END, 1)

    def share_file_lock(descriptor: int) -> bool:
        # With both kinds of lock on the same bytes, unlocking removes the exclusive one.
        shared = lock_file(descriptor, shared=True)
        unlock_bytes(descriptor, _PAST_THE_END, 1)
        return shared

    def mark_file(descriptor: int) -> bool:
        return lock_bytes(descriptor, _PAST_THE_END + 1, 1, shared=True)

    def is_marked(descriptor: int) -> bool:
        if is_free := lock_bytes(descriptor, _PAST_THE_END + 1, 1):
            unlock_bytes(descriptor, _PAST_THE_END + 1, 1)
        return not is_free

    def copy_access(like: os.stat_result, descriptor: int, permissions: int) -> None:
        """A new file takes its folder's access list, as the database did."""

    def is_mine(status: os.stat_result) -> bool:
        return True

    def spare_map_bytes(needed: int) -> int:
        return max(needed // 2, 1 << 20)

    def can_reserve(size: int) -> bool:
        return True

    def advise(address: int, size: int, advice: Advice) -> None:
        """Windows reads a few pages around each that it lacks, and no more."""

    def sync(path: str) -> None:
        with open(path, "r+b") as file:
            os.fsync(file)

    def replace(source: str, target: str) -> None:
        for attempts_left in reversed(range(_REPLACE_ATTEMPTS)):
            try:
                os.replace(source, target)
                break
            except PermissionError:  # a virus scanner, or an opener, is looking at the target
                if not attempts_left:
                    raise
                time.sleep(0.05)
        sync(target)

    def sync_name(path: str) -> None:
        """A folder cannot be synced, but any sync of a file writes the journal of its rename."""

else:
    import fcntl
    import struct

    CAN_REPLACE_OPEN_FILE = True
    MAP_EXTENDS_FILE = False
    # On macOS, fsync and O_DSYNC stop at the drive's own cache.
    FULL_SYNC: int | None = getattr(fcntl, "F_FULLFSYNC", None)
    _RANGE = struct.Struct("hhqqi4x")  # Linux's flock: kind, origin, start, length and process
    open_for_locking = os.open
    _ADVICE = {"normal": mmap.MADV_NORMAL, "random": mmap.MADV_RANDOM, "soon": mmap.MADV_WILLNEED}
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def lock_bytes(descriptor: int, start: int, length: int, shared: bool = False) -> bool:
        """Lock a range of a file against other processes, unless one of them holds it.

        The lock is the whole process's, and closing any descriptor of that file drops it.
        """
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, length, start)
            return True
        return False

    def unlock_bytes(descriptor: int, start: int, length: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, length, start)

    def lock_file(descriptor: int, shared: bool = False) -> bool:
        """Lock a file until this descriptor is closed, unless another descriptor holds it."""
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return True
        return False

    def unlock_file(descriptor: int) -> None:
        with suppress(OSError):  # the file system has no locks
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def share_file_lock(descriptor: int) -> bool:
        """Turn an exclusive `lock_file` into a shared one."""
        return lock_file(descriptor, shared=True)

    def mark_file(descriptor: int) -> bool:
        """Leave a second shared lock, apart from `lock_file`'s. Only Linux keeps the two apart."""
        if sys.platform == "linux":
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _RANGE.pack(fcntl.F_RDLCK, 0, 0, 1, 0))
        return True

    def is_marked(descriptor: int) -> bool:
        if sys.platform != "linux":
            return False
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _RANGE.pack(fcntl.F_WRLCK, 0, 0, 1, 0))
        return _RANGE.unpack(found)[0] != fcntl.F_UNLCK

    def copy_access(like: os.stat_result, descriptor: int, permissions: int) -> None:
        """Give a file another's owner and these permissions, as far as this user may."""
        for owner in ((-1, like.st_gid), (like.st_uid, -1)):
            with suppress(PermissionError):  # only root gives files away
                os.chown(descriptor, *owner)
        with suppress(PermissionError):  # FAT has no permissions
            os.chmod(descriptor, permissions)

    def is_mine(status: os.stat_result) -> bool:
        return status.st_uid == os.geteuid()

    def spare_map_bytes(needed: int) -> int:
        """Generous, since it costs only address space, and each growth empties the caches."""
        return max(3 * needed, 64 << 20)

    def can_reserve(size: int) -> bool:
        """Whether this process has that much address space left."""
        with suppress(OSError, OverflowError):
            mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE, prot=0).close()
            return True
        return False

    def advise(address: int, size: int, advice: Advice) -> None:
        _madvise(address, size, _ADVICE[advice])

    def sync(path: str) -> None:
        """Put a file, or a folder's list of names, on the disk."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if FULL_SYNC is not None:
                fcntl.fcntl(descriptor, FULL_SYNC)
        finally:
            os.close(descriptor)

    def replace(source: str, target: str) -> None:
        """Rename within a folder, durably."""
        os.replace(source, target)
        sync_name(target)

    def sync_name(path: str) -> None:
        with suppress(PermissionError):  # a folder that may not be listed cannot be opened
            sync(os.path.dirname(path))
