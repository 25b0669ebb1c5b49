"""The bitmap of live rows, in chunks so that a write touches only one."""

import numpy as np

from tachiomdb.storage import keys
from tachiomdb.storage.transaction import Transaction

_CHUNK_BYTES = 1024
_CHUNK_ROWS = 8 * _CHUNK_BYTES


def set_live(txn: Transaction, row: int, live: bool) -> None:
    number, bit = divmod(row, _CHUNK_ROWS)
    key = keys.numbered(keys.LIVE, number)
    chunk = bytearray(txn.get(key) or _CHUNK_BYTES)
    chunk[bit >> 3] = chunk[bit >> 3] & ~(1 << (bit & 7)) | live << (bit & 7)
    if live or chunk.count(0) < _CHUNK_BYTES:
        txn.put(key, bytes(chunk))
    else:
        txn.delete(key)


def read_bitmap(txn: Transaction, end_row: int) -> np.ndarray:
    """uint8 [*] with a bit, lowest first, for each row below `end_row`."""
    chunks = np.zeros((end_row // _CHUNK_ROWS + 1, _CHUNK_BYTES), np.uint8)
    for key in txn.keys_from(keys.LIVE, keys.LIVE):
        chunk = txn.require(key)
        chunks[keys.number_in(key)] = chunk
    return chunks.ravel()


def bits_in(bitmap: np.ndarray, first_row: int, end_row: int) -> np.ndarray:
    """bool [rows], of a range."""
    bits = np.unpackbits(bitmap[first_row >> 3 : (end_row >> 3) + 1], bitorder="little")
    return bits[first_row & 7 :][: end_row - first_row].view(bool)


def rows_in(bitmap: np.ndarray, first_row: int, end_row: int) -> np.ndarray:
    """The rows int64 [*] of a range whose bits are set."""
    return np.flatnonzero(bits_in(bitmap, first_row, end_row)) + first_row


def bitmap_of(rows: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A bitmap as long as `like` with the bits of rows int64 [*] set."""
    bitmap = np.zeros_like(like)
    np.bitwise_or.at(bitmap, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    return bitmap


def bits_of(rows: np.ndarray, bitmap: np.ndarray) -> np.ndarray:
    """bool [n], for rows int64 [n]."""
    return bitmap[rows >> 3] >> (rows & 7) & 1 > 0


def among(rows: np.ndarray, bitmap: np.ndarray) -> np.ndarray:
    """Those of rows int64 [*] whose bits are set."""
    return rows[bits_of(rows, bitmap)]


def count(bitmap: np.ndarray) -> int:
    return int(np.bitwise_count(bitmap.view(np.uint64)).sum())


def still_live(txn: Transaction, rows: np.ndarray) -> np.ndarray:
    """Those of sorted rows int64 [*] that are live. It reads only their chunks of the bitmap."""
    kept, numbers = [rows[:0]], rows // _CHUNK_ROWS
    for number in sorted(set(numbers.tolist())):
        if (chunk := txn.get(keys.numbered(keys.LIVE, number))) is not None:
            first = number * _CHUNK_ROWS
            kept.append(
                among(rows[numbers == number] - first, np.frombuffer(chunk, np.uint8)) + first
            )
    return np.concatenate(kept)


def write_first_rows(txn: Transaction, count: int) -> None:
    """A new bitmap in which the first `count` rows are live."""
    for number, first in enumerate(range(0, count, _CHUNK_ROWS)):
        bits = np.packbits(np.arange(first, first + _CHUNK_ROWS) < count, bitorder="little")
        txn.put(keys.numbered(keys.LIVE, number), bits.tobytes())
