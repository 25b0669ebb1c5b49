"""Training on a sample of the stored copies."""

import errno
from collections.abc import Callable, Iterator
from importlib import import_module
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tachiomdb.engine.reading import Batch, read_batch
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.errors import OperationalError
from tachiomdb.guards import Result
from tachiomdb.index.byte_vectors import ByteVectors, padded_width
from tachiomdb.index.sampling import Sample, sampling_rates
from tachiomdb.index.training import Trained, train
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.jit.loader import COMPILER_LOCK
from tachiomdb.storage import liveness


def _batches(
    read: Read, rows: np.ndarray, take: Callable[[Batch], Result], stage: str, workers: Workers
) -> Iterator[Result]:
    """What `take` copies out of each batch of rows int64 [*]."""
    done = 0

    def read_next(snapshot: Snapshot) -> tuple[list[Result], int]:
        batch, consumed = read_batch(snapshot, rows[done:])
        return [take(batch)] if batch.tokens else [], consumed

    while done < len(rows):
        taken, consumed = read(read_next)
        workers.report(stage, done := done + consumed, len(rows))
        yield from taken


def _count_tokens(batches: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted token ids int64 [known] and their counts int64 [known]."""
    tokens, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def add_up() -> None:
        distinct, labels = np.unique(np.concatenate(tokens), return_inverse=True)
        tokens[:] = [distinct]
        counts[:] = [np.bincount(labels, np.concatenate(counts)).astype(np.int64)]

    for token_ids in batches:
        distinct, times = np.unique(token_ids, return_counts=True)
        tokens.append(distinct)
        counts.append(times)
        if sum(map(len, tokens)) > 8 * len(tokens[0]):
            add_up()
    add_up()
    return tokens[0], counts[0]


def _draw(
    read: Read, rows: np.ndarray, width: int, spill: IO[bytes], workers: Workers
) -> Sample | None:
    """A sample of rows int64 [*], mapped from `spill`, or None if they have all been deleted."""
    known, counts = _count_tokens(_batches(read, rows, Batch.token_ids, "counting tokens", workers))
    if not len(known):
        return None
    rates, rng = sampling_rates(counts, width), np.random.default_rng(0)
    scales, kinds = [np.empty(0, np.float32)], [np.empty(0, np.int64)]
    for vectors, _, token_ids in _batches(read, rows, Batch.floats, "sampling", workers):
        distinct, labels = np.unique(token_ids, return_inverse=True)
        labels = np.searchsorted(known, distinct)[labels]
        picks = np.flatnonzero(rng.random(len(labels)) < rates[labels])
        drawn = ByteVectors.quantise(vectors if len(picks) == len(vectors) else vectors[picks])
        spill.write(drawn.values.data)
        scales.append(drawn.scales)
        kinds.append(labels[picks])
    if not len(labels := np.concatenate(kinds)):
        return None
    spill.flush()
    values = np.asarray(np.memmap(spill, np.uint8, "r", shape=(len(labels), width)))
    weights = (1 / rates).astype(np.float32)
    return Sample(ByteVectors(values, np.concatenate(scales)), known[labels], weights[labels])


def train_on(
    read: Read, folder: str, workers: Workers, centroids: int | None = None
) -> Trained | None:
    """Train on the documents that there are, if any. The sample lies in a nameless file."""
    with COMPILER_LOCK:  # which a fork waits for: a child would hang on a half-imported module
        import_module("numpy.random")
    head, live = read(lambda snapshot: (snapshot.head, snapshot.live()))
    rows, width = liveness.rows_in(live, 0, head.next_row), padded_width(head.dimension)
    try:
        with TemporaryFile(dir=folder) as spill:
            sample = _draw(read, rows, width, spill, workers)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"cannot write the training sample in {folder!r}: the disk is full"
        raise OperationalError(message) from error
    return None if sample is None else train(sample, workers, centroids)
