"""msgpack, extended to dates, decimals, integers of any size, tuples and NumPy arrays."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import msgpack
import numpy as np

_BIG_INT, _DATE, _DATETIME, _ARRAY, _TUPLE, _DECIMAL = range(6)


def _pack_extension(value: object) -> msgpack.ExtType:
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, pack(list(value), keep_tuples=True))
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INT, b"%x" % value)
    if isinstance(value, date):
        code = _DATETIME if isinstance(value, datetime) else _DATE
        return msgpack.ExtType(code, value.isoformat().encode())
    if isinstance(value, Decimal):
        return msgpack.ExtType(_DECIMAL, str(value).encode())
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(_ARRAY, pack([value.dtype.str, value.shape, value.tobytes()]))
    raise TypeError(f"cannot store a {type(value).__name__}")


def _unpack_extension(code: int, data: bytes) -> object:
    if code == _TUPLE:
        # Not `unpackb`, which takes 40 kB of stack: nested tuples would overflow a small one.
        nested = msgpack.Unpacker(
            ext_hook=_unpack_extension, read_size=len(data), max_buffer_size=len(data) + 1024
        )
        nested.feed(data)
        return tuple(nested.unpack())
    if code == _BIG_INT:
        return int(data, 16)
    if code == _DECIMAL:
        return Decimal(data.decode())
    if code == _ARRAY:
        dtype, shape, values = unpack(data)
        return np.frombuffer(values, dtype).reshape(shape).copy()
    return (datetime if code == _DATETIME else date).fromisoformat(data.decode())


def pack(value: object, keep_tuples: bool = False) -> bytes:
    return msgpack.packb(value, default=_pack_extension, strict_types=keep_tuples)


unpack: Callable[[bytes | memoryview], Any] = partial(msgpack.unpackb, ext_hook=_unpack_extension)
