"""The stored copies that are values of their own: those of the tail, and all of format 1.

A copy of 8 or 16 bits is a header, the vectors [tokens, width], their scales float32 [tokens], then
the token ids in the narrowest unsigned type, if there are any. In a slab it has the same bytes.
"""

import struct
from itertools import takewhile

import numpy as np

from tachiomdb.kernels.layout import COPY_HEADER
from tachiomdb.storage import keys
from tachiomdb.storage.readahead import address_of
from tachiomdb.storage.transaction import ALIGNING_BYTES, Transaction

_HEADER = struct.Struct("=IHHq")  # width, kind, bytes per token id, tokens
_PADDING = ALIGNING_BYTES - COPY_HEADER  # so that the vectors start on a cache line
COPIED_BYTES = 64 << 20


def plain_copy(values: np.ndarray, scales: np.ndarray, token_ids: np.ndarray | None) -> bytes:
    """The value for values uint8 or uint16 [tokens, width] with scales float32 [tokens]."""
    ids = np.empty(0, np.uint8)
    if token_ids is not None:
        ids = token_ids.astype(np.min_scalar_type(token_ids.max()))
    tokens, width = values.shape
    header = _HEADER.pack(width, values.itemsize, ids.nbytes // tokens, tokens)
    return b"".join([bytes(_PADDING), header, values.data, scales.data, ids.data])


def header_alone(kind: int) -> bytes:
    """A copy of a kind that stores nothing."""
    return _HEADER.pack(COPY_HEADER, kind, 0, 0)


def copy_address(value: bytes | memoryview | np.ndarray) -> int:
    """Where kernels are pointed in a value."""
    return address_of(value) + _PADDING


def read_value(txn: Transaction, row: int) -> memoryview:
    return txn.require(keys.numbered(keys.COPY, row))


def write_value(txn: Transaction, row: int, value: bytes | memoryview) -> None:
    txn.put(keys.numbered(keys.COPY, row), value)


def copy_shape(txn: Transaction, row: int) -> tuple[int, int] | None:
    """The tokens and width of a row's copy, if it has one of the right length."""
    if (stored := txn.get(keys.numbered(keys.COPY, row))) is None:
        return None
    width, value_bytes, id_bytes, tokens = _HEADER.unpack_from(stored, _PADDING)
    whole = len(stored) == ALIGNING_BYTES + tokens * (width * value_bytes + 4 + id_bytes)
    return (tokens, width) if whole else None


def drop_copies(txn: Transaction, first_row: int, end_row: int) -> None:
    from_first = txn.keys_from(keys.numbered(keys.COPY, first_row), keys.COPY)
    end = keys.numbered(keys.COPY, end_row)
    for key in list(takewhile(lambda key: key < end, from_first)):
        txn.delete_in_place(key)


class CopyAddresses:
    """Where each row's copy is, looked up and verified once and shared by later transactions.

    A row's number is never reused and its copy never changes, so an address holds in every
    transaction in which the row has that value. Small values move, and are copied up to a budget.
    """

    def __init__(self, end_row: int) -> None:
        self._addresses = np.zeros(2 * end_row + 1024, np.int64)
        self._copied: list[np.ndarray] = []
        self._copied_bytes = 0

    def serves(self, end_row: int) -> bool:
        return end_row <= len(self._addresses) and self._copied_bytes < COPIED_BYTES

    def resolve(self, txn: Transaction, rows: np.ndarray, committed_rows: int) -> np.ndarray:
        """The addresses int64 [n] of live rows int64 [n], valid as long as the txn's views are."""
        addresses = self._addresses[rows]
        if np.count_nonzero(addresses) == len(addresses):
            return addresses
        for at in np.flatnonzero(addresses == 0).tolist():
            row = int(rows[at])
            value: memoryview | np.ndarray
            value = read_value(txn, row)
            lasting = row < committed_rows and txn.stays_in_place(value)
            if not lasting and row < committed_rows and self._copied_bytes < COPIED_BYTES:
                value, lasting = np.array(value), True
                self._copied.append(value)
                self._copied_bytes += value.nbytes + 128
            addresses[at] = copy_address(value)
            if lasting:
                self._addresses[row] = addresses[at]
        return addresses
