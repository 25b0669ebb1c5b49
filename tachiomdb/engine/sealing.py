"""Making documents what a slab stores, with as little work as their present form allows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tachiomdb.engine.parts.codecs import Codec
from tachiomdb.engine.parts.generation import Generation, mean_decoder
from tachiomdb.engine.parts.slab import Sealed
from tachiomdb.engine.reading import Batch
from tachiomdb.index.grid import Grid, choose_grid
from tachiomdb.kernels.layout import GRID, STRETCHED, Floats
from tachiomdb.storage.transaction import Transaction


class Sealer:
    def __init__(
        self, codec: Codec, generation: Generation | None, map_may_move: bool = False
    ) -> None:
        """Coding goes on between reads. If the map may move then, the centroids are copied.

        Otherwise the generation must be `whole`.
        """
        self._codec, self.generation, self._needs_copy = codec, generation, map_may_move
        self._grid: Grid | None = generation.grid if generation else None
        self._width = 0

    def mean(self) -> np.ndarray:
        """float32 [width], once a batch has been read."""
        if self.generation:
            return self.generation.coder.mean
        return self._grid.mean if self._grid else np.zeros(self._width, np.float32)

    def read(self, txn: Transaction, batch: Batch) -> Callable[[], Sealed]:
        """Copy out what is needed of a batch. Returns the rest of the work, for any thread."""
        source, target, codec = batch.shelf.generation, self.generation, self._codec
        same_codes = source and target and source.part.number == target.part.number
        sealed = Sealed(batch.rows, batch.lengths, batch.codes() if same_codes else None, [])
        self._width = batch.shelf.width
        if np.isin(batch.kinds, codec.sealed_kinds).all() and (same_codes or not codec.write):
            sealed = sealed._replace(copies=batch.copies())
            if same_codes or target is None:
                return partial(self._with_topics, sealed)
        if target and self._needs_copy:
            self.generation = Generation(txn, target.part.number, in_memory=True).whole(txn)
            self._needs_copy = False
        floats = batch.floats()
        if self._grid is None and GRID in codec.sealed_kinds:
            self._grid = choose_grid(floats.vectors, target.coder.mean if target else None)
        return partial(self._finish, sealed, floats)

    def _finish(self, sealed: Sealed, floats: Floats) -> Sealed:
        codes, generation = sealed.codes, self.generation
        if self._grid is not None:
            self._codec.settle(floats, sealed.lengths, self._grid)
        if codes is None and generation is not None:
            # Without copies no re-clustering will ever follow, so the side table has to stay small.
            spare_side = STRETCHED in self._codec.sealed_kinds
            codes = generation.coder.encode(floats.vectors, floats.token_ids, spare_side)
        if sealed.copies:
            return self._with_topics(sealed._replace(codes=codes))
        decoder = (
            generation.decoder(codes.side) if generation and codes else mean_decoder(self.mean())
        )
        copies = self._codec.sealed_copies(floats, sealed.lengths, codes, decoder)
        return self._with_topics(sealed._replace(codes=codes, copies=copies))

    def _with_topics(self, sealed: Sealed) -> Sealed:
        if self.generation is None or sealed.codes is None:
            return sealed
        return sealed._replace(topics=self.generation.coder.topics(sealed.codes, sealed.lengths))
