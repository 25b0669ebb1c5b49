"""Collections of any size, generated from a real one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tachiomdb import Document
from tachiomdb.cli.folder import Folder

NOISE = 0.01
_NOISE_ROWS = 100_000


class Spliced(Sequence[Document]):
    """Each document is the first half of a real one and the second half of another, with noise.

    Ids are positions. A smaller collection is the start of a larger one.
    """

    def __init__(self, folder: Path, tokens: int) -> None:
        self._real = real = list(Folder(folder))
        lengths = np.array([len(document.vectors) for document in real])
        enough = 2 * tokens // int(lengths.mean()) + 100
        choices = [len(real), len(real), _NOISE_ROWS]
        picks = np.random.default_rng(0).integers(0, choices, (enough, 3))
        first, second = lengths[picks[:, 0]], lengths[picks[:, 1]]
        spliced = first // 2 + second - second // 2
        count = np.searchsorted(spliced.cumsum(), tokens) + 1
        self._picks, self.lengths = picks[:count], spliced[:count]
        shape = lengths.max() + _NOISE_ROWS, real[0].vectors.shape[1]
        self._noise = NOISE * np.random.default_rng(1).standard_normal(shape, np.float32)

    def __len__(self) -> int:
        return len(self._picks)

    def __iter__(self) -> Iterator[Document]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: Any) -> Any:
        a, b, noise_from = self._picks[number]
        first, second = self._real[a], self._real[b]
        head, tail = slice(len(first.vectors) // 2), slice(len(second.vectors) // 2, None)
        vectors = np.concatenate([first.vectors[head], second.vectors[tail]], dtype=np.float32)
        vectors += self._noise[noise_from:][: len(vectors)]
        token_ids = np.concatenate([first.token_ids[head], second.token_ids[tail]])
        return Document(number, vectors, token_ids)

    def likeliest(self, queries: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Each query's best documents int64 [queries, count] by exact MaxSim without the noise.

        Only the real halves are scored, so it takes little longer for a large collection.
        """
        columns = np.concatenate(queries).T
        halves = np.empty((2, len(self._real), columns.shape[1]), np.float32)
        for number, document in enumerate(self._real):
            scores = document.vectors.astype(np.float32) @ columns
            for half, part in enumerate(np.split(scores, [len(scores) // 2])):
                halves[half, number] = part.max(0, initial=-np.inf)
        best = []
        for first, second in np.split(halves, len(queries), axis=2):
            tops = np.maximum(first[self._picks[:, 0]], second[self._picks[:, 1]])
            best.append(np.argpartition(-tops.sum(1), count)[:count])
        return np.array(best)
