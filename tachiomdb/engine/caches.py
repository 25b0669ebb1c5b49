"""What is kept from one reading of a collection to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tachiomdb.engine.parts.plan import Plan
from tachiomdb.engine.parts.shelf import Shelf
from tachiomdb.engine.parts.word_index import InMemory, WordIndex
from tachiomdb.engine.workspace import Workspaces
from tachiomdb.storage.copies import CopyAddresses
from tachiomdb.storage.manifest import Head, Manifest, SegmentInfo
from tachiomdb.storage.runs import Run

_CACHED_FIELDS = 32


@dataclass(frozen=True)
class Searchable:
    """What a search needs of one state. It pins no snapshot."""

    version: int
    head: Head
    live: np.ndarray  # uint8 [rows / 8], a bitmap
    unindexed_rows: np.ndarray  # int64 [*], the live rows in no segment
    unindexed: Shelf  # where those are
    plans: dict[tuple[SegmentInfo, ...], Plan]
    copies: CopyAddresses


class Caches:
    """Shared by a process's connections to a collection. Racing threads at worst repeat work."""

    def __init__(self, workspaces: Workspaces | None = None) -> None:
        self._named: dict[bytes, Caches] = {}  # the default collection's hold the others'
        self.latest: Searchable | None = None
        self.latest_words: WordIndex | None = None
        self.words_in_memory: list[InMemory] = []
        self.parts: dict[tuple[type, int], Any] = {}
        self.workspaces = workspaces or Workspaces()
        # A field's runs by block, each with the last version in which it was current.
        self.runs_of: Callable[[str], dict[int, tuple[int | None, Run]]]
        self.runs_of = lru_cache(_CACHED_FIELDS)(lambda field: {})
        self._manifest = b"", Manifest()

    def within(self, prefix: bytes) -> "Caches":
        return self._named.get(prefix) or self._named.setdefault(prefix, Caches(self.workspaces))

    def forget(self, prefix: bytes) -> None:
        self._named.pop(prefix, None)

    def manifest(self, stored: bytes) -> Manifest:
        """Parts that a new one no longer names are forgotten."""
        known, manifest = self._manifest
        if stored != known:
            self._manifest = stored, (manifest := Manifest.parse(stored))
            named = manifest.parts()
            for key in [key for key in self.parts.copy() if key[1] not in named]:
                self.parts.pop(key, None)
        return manifest
