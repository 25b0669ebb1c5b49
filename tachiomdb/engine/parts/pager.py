"""Giving kernels the chunks that they find missing."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tachiomdb.guards import Result
from tachiomdb.storage.parts import Chunks, verify_chunks
from tachiomdb.storage.transaction import Transaction


class Pager:
    """A kernel names a missing chunk by where its address belongs, in some array's table."""

    def __init__(self, arrays: Iterable[Chunks]) -> None:
        self._arrays = sorted((own for own in arrays if len(own)), key=lambda own: own.table)
        self._tables = np.array([own.table for own in self._arrays], np.int64)

    def run(
        self, txn: Transaction, missing: np.ndarray, kernel: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Run a kernel until it lists nothing in missing int64 [*], which its arguments hold."""
        while True:
            missing[0] = 0
            result = kernel(*arguments)
            if not missing[0]:
                return result
            entries = np.unique(missing[1 : missing[0] + 1])
            owners = self._tables.searchsorted(entries, "right") - 1
            numbers = (entries - self._tables[owners]) // 8
            wanted = zip(owners.tolist(), numbers.tolist(), strict=True)
            verify_chunks(txn, [(self._arrays[owner], number) for owner, number in wanted])
