"""Asking the system for many values' pages at once, so that a cold file is read in parallel.

The lmdb package reads a value page by page as it returns it, and the system reads far around each
page that it lacks. So we look in LMDB's leaves for where the values lie. All of this is only
advice: a damaged leaf can make it useless, but not harmful.
"""

import ctypes
import mmap
import struct
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import numpy as np

from tachiomdb.storage import platform

_PAGE_NUMBER = struct.Struct("=Q")  # which starts each page
_NODE = struct.Struct("=IHH")  # before each key: its value's size, flags, and the key's size
_ON_OWN_PAGES = 1  # a flag: the key is followed by the value's first page, not by the value
_PAGE_HEADER = 16


def address_of(buffer: bytes | memoryview | np.ndarray) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


def _own_pages(key_address: int, key_size: int) -> tuple[int, int] | None:
    """The offset and bytes in the file of the value whose key is at an address, if it is large."""
    size, at = _NODE.size + key_size + _PAGE_NUMBER.size, key_address % mmap.PAGESIZE - _NODE.size
    if at < 0 or at + size > mmap.PAGESIZE:
        return None
    node = ctypes.string_at(key_address - _NODE.size, size)
    value_size, flags, _ = _NODE.unpack_from(node)
    (page,) = _PAGE_NUMBER.unpack(node[-_PAGE_NUMBER.size :])
    return (page * mmap.PAGESIZE, _PAGE_HEADER + value_size) if flags & _ON_OWN_PAGES else None


def ask_for(environment: Any, handle: Any, keys: Iterable[bytes]) -> None:
    """Up to the first key that is absent. `handle` is a read transaction."""
    if not (cursor := handle.cursor()).first():
        return
    leaf = address_of(cursor.key()) // mmap.PAGESIZE * mmap.PAGESIZE
    (page,) = _PAGE_NUMBER.unpack(ctypes.string_at(leaf, _PAGE_NUMBER.size))
    start, size = leaf - page * mmap.PAGESIZE, environment.info()["map_size"]
    if start < 0 or leaf >= start + size:
        return
    try:
        platform.advise(start, size, "random")
        for key in takewhile(cursor.set_key, keys):
            span = _own_pages(address_of(cursor.key()), len(key))
            if span and sum(span) <= size:
                platform.advise(start + span[0], span[1], "soon")
    finally:
        platform.advise(start, size, "normal")
