"""A collection's values as a whole: walking, counting and copying them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tachiomdb.storage import keys
from tachiomdb.storage.fields import read_entries, read_stamp
from tachiomdb.storage.transaction import Damage, Transaction

_BATCH_BYTES = 4 << 20

_WITHOUT_ROWS = (keys.ID, keys.MODEL, keys.PART)

Item = tuple[bytes, bytes]


class Census(NamedTuple):
    """How many values there are of the kinds that belong to rows."""

    ids: int
    records: int
    copies: int
    entries: int


class Selection(NamedTuple):
    """What to walk."""

    parts: frozenset[int] | None = None  # None for all
    rows: bool = True  # if not, only the parts, the model and the ids are walked


class Walk:
    """Every value in key order, verified, in batches that may be read in separate calls."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._next: bytes | None = keys.HEAD
        self._counts: Counter[bytes] = Counter()
        self._stamped = 0

    def _after_unwanted(self, key: bytes) -> bytes | None:
        parts, rows = self._selection
        if key[:1] == keys.PART and parts is not None and keys.number_in(key) not in parts:
            return keys.numbered(keys.PART, keys.number_in(key) + 1)
        return bytes([key[0] + 1]) if not rows and key[:1] not in _WITHOUT_ROWS else None

    def _items(self, txn: Transaction) -> Iterator[Item]:
        while self._next is not None:
            first, self._next = self._next, None
            for key, value in txn.items_from(first):
                if key[:1] == keys.NAMED:  # the default collection ends here
                    return
                if key[:1] not in keys.KINDS:
                    raise Damage(f"key {key.hex()} is of no known kind")
                if (skip_to := self._after_unwanted(key)) is not None:
                    self._next = skip_to
                    break
                yield key, bytes(value)

    def batch(self, txn: Transaction) -> list[Item]:
        """The next values; none at the end."""
        items, size = [], 0
        for key, value in self._items(txn):
            items.append((key, value))
            self._counts[key[:1]] += 1
            if key[:1] == keys.STAMP:
                block, field = keys.run_in(key)
                self._stamped += len(read_entries(txn, block, field, read_stamp(txn, block, field)))
            size += len(value) + 128
            if size >= _BATCH_BYTES:
                self._next = key + b"\0"
                break
        return items

    def census(self) -> Census:
        """Once the walk has ended."""
        if self._stamped != self._counts[keys.ENTRY]:
            raise Damage("the metadata index has entries that no stamp counts")
        return Census(*(self._counts[k] for k in (keys.ID, keys.RECORD, keys.COPY, keys.ENTRY)))
