"""Working memory for searches, reused because fresh pages cost more than a search does."""

import operator

from tachiomdb.index.workers import available_cores
from tachiomdb.kernels.layout import LANES, empty_query
from tachiomdb.kernels.spaces import Capacity, DecodeSpace, Scratch, empty_decoding, empty_scratch

_KEPT = available_cores() + 2
_KEPT_BLOCKS = 16  # the space of a longer query is freed


class Workspace:
    def __init__(self, blocks: int, width: int) -> None:
        self.shape = (blocks, width)
        self.query = empty_query(blocks, width)
        self._capacity = Capacity(0, 0, 0)
        self._scratch: Scratch | None = None
        self._decoding = empty_decoding(width, 0)

    def decoding(self, longest: int) -> DecodeSpace:
        if len(self._decoding.starts) <= longest:
            self._decoding = empty_decoding(self.shape[1], 2 * longest)
        return self._decoding

    def scratch(self, needed: Capacity) -> Scratch:
        if self._scratch is None or any(map(operator.gt, needed, self._capacity)):
            self._scratch = None
            roomy = ((size + size // 4) // LANES * LANES + LANES for size in needed)
            self._capacity = Capacity(*map(max, roomy, self._capacity))
            self._scratch = empty_scratch(*self.shape, self._capacity)
        return self._scratch


class Workspaces:
    def __init__(self) -> None:
        self._idle: list[Workspace] = []

    def take(self, blocks: int, width: int) -> Workspace:
        for workspace in self._idle[::-1]:
            if workspace.shape == (blocks, width):
                try:
                    self._idle.remove(workspace)
                except ValueError:  # another thread took it first
                    continue
                return workspace
        return Workspace(blocks, width)

    def give_back(self, workspace: Workspace) -> None:
        if workspace.shape[0] <= _KEPT_BLOCKS:
            self._idle.append(workspace)
            del self._idle[:-_KEPT]
