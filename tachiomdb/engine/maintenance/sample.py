"""Training on a sample of the stored copies."""

import errno
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tachiomdb.engine.parts.vectors import Batch, read_batch, to_floats, to_tokens
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.errors import OperationalError
from tachiomdb.index.byte_vectors import ByteVectors, padded_width
from tachiomdb.index.sampling import Sample, sampling_rates
from tachiomdb.index.training import Trained, train
from tachiomdb.index.workers import Workers
from tachiomdb.storage import liveness


def _batches(read: Read, rows: np.ndarray, stage: str, workers: Workers) -> Iterator[Batch]:
    done = 0

    def read_next(snapshot: Snapshot) -> Batch:
        return read_batch(snapshot.txn, rows[done:])

    while done < len(rows):
        batch = read(read_next)
        done += batch.consumed
        workers.report(stage, done, len(rows))
        if batch.copies:
            yield batch


def _count_tokens(batches: Iterator[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """The sorted token ids int64 [known] and their counts int64 [known]."""
    tokens, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def add_up() -> None:
        distinct, labels = np.unique(np.concatenate(tokens), return_inverse=True)
        tokens[:] = [distinct]
        counts[:] = [np.bincount(labels, np.concatenate(counts)).astype(np.int64)]

    for batch in batches:
        distinct, times = np.unique(to_tokens(batch.copies), return_counts=True)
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
    known, counts = _count_tokens(_batches(read, rows, "counting tokens", workers))
    if not len(known):
        return None
    rates, rng = sampling_rates(counts, width), np.random.default_rng(0)
    scales, kinds = [np.empty(0, np.float32)], [np.empty(0, np.int64)]
    for batch in _batches(read, rows, "sampling", workers):
        distinct, labels = np.unique(to_tokens(batch.copies), return_inverse=True)
        labels = np.searchsorted(known, distinct)[labels]
        picks = np.flatnonzero(rng.random(len(labels)) < rates[labels])
        drawn = ByteVectors.quantise(to_floats(batch.copies, picks))
        spill.write(drawn.values.data)
        scales.append(drawn.scales)
        kinds.append(labels[picks])
    if not len(labels := np.concatenate(kinds)):
        return None
    spill.flush()
    values = np.asarray(np.memmap(spill, np.uint8, "r", shape=(len(labels), width)))
    weights = (1 / rates).astype(np.float32)
    return Sample(ByteVectors(values, np.concatenate(scales)), known[labels], weights[labels])


def train_on(read: Read, folder: str, workers: Workers) -> Trained | None:
    """Train on the documents that there are, if any. The sample lies in a nameless file."""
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
    return None if sample is None else train(sample, workers)
