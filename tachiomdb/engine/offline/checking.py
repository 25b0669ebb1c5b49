"""Checking a whole database: every checksum, and that its parts agree with each other."""

from functools import partial

import numpy as np

from tachiomdb.engine.database import Database
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.pieces import unindexed_rows
from tachiomdb.engine.parts.segment import Segment
from tachiomdb.engine.sessions import in_one_state
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.guards import waiting_up_to
from tachiomdb.index import postings
from tachiomdb.index.byte_vectors import padded_width
from tachiomdb.index.workers import BATCH_VALUES, Workers
from tachiomdb.kernels.layout import LENGTH_BITS
from tachiomdb.storage import fields, files, liveness, records
from tachiomdb.storage.contents import Census, Selection, Walk
from tachiomdb.storage.copies import copy_shape
from tachiomdb.storage.manifest import GenerationInfo, Head, Manifest, SegmentInfo
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Progress

_ROWS_PER_READ = 1024


def _require(holds: bool | np.bool_, otherwise: str) -> None:
    if not holds:
        raise Damage(otherwise)


def _check_manifest(head: Head, manifest: Manifest) -> None:
    bounds = [row for segment in manifest.segments for row in (segment.first_row, segment.end_row)]
    bounds += [head.seal_from, head.next_row]
    _require(bounds == sorted(bounds), "the segments' ranges of rows are out of order")
    parts, generations = manifest.parts(), {info.part for info in manifest.generations}
    distinct = len(parts) == len(manifest.generations) + len(manifest.segments)
    _require(distinct and max(parts, default=-1) < head.next_part, "a part's number is taken twice")
    used = {segment.generation for segment in manifest.segments}
    _require(used <= generations, "a segment's generation is missing")


def _check_generation(snapshot: Snapshot, info: GenerationInfo) -> None:
    generation = Generation(snapshot.txn, info.part)
    centroids, what = generation.coder.centroids, f"generation {info.part}"
    sizes = {centroids.vectors.length, len(centroids.scales), generation.neighbours.length}
    sizes |= {len(generation.radii), centroids.starts[-1]}
    _require(sizes == {info.centroids}, f"{what} has arrays of different lengths")
    _require(
        centroids.vectors.stride == padded_width(snapshot.head.dimension), f"{what} is misshapen"
    )
    links = generation.part.copy_paged(snapshot.txn, "graph", generation.neighbours, np.uint32)
    highest = max(links.max(), generation.entry_points.max())
    _require(highest < info.centroids, f"the graph of {what} leads to no centroid")


def _check_row(snapshot: Snapshot, row: int, copied: bool) -> tuple[int, int]:
    """Returns the row's numbers of tokens and of entries in the metadata index."""
    txn, record = snapshot.txn, records.read_record(snapshot.txn, row)
    what = f"document {record.id!r}"
    _require(records.find_row(txn, record.id) == row, f"the id of {what} leads elsewhere")
    shape = (record.tokens, padded_width(snapshot.head.dimension)) if copied else None
    _require(copy_shape(txn, row) == shape, f"the vectors of {what} are missing or misshapen")
    entries = fields.entries_of(record.metadata)
    keys = [key for field, terms in entries.items() for key in fields.entry_keys(row, field, terms)]
    _require(all(txn.get(key) is not None for key in keys), f"the metadata index lacks {what}")
    return record.tokens, len(keys)


class _Check:
    def __init__(self, read: Read, report: Progress) -> None:
        self._read, self._report = read, report
        self._head, self._manifest, self._live = read(lambda s: (s.head, s.manifest(), s.live()))
        self._rows = liveness.rows_in(self._live, 0, self._head.next_row)
        self._lengths = np.zeros(len(self._rows), np.int64)

    def values(self) -> Census:
        walk, done, (total, _) = Walk(Selection()), 1, self._read(lambda s: s.txn.size())
        while batch := self._read(lambda snapshot: walk.batch(snapshot.txn)):
            done += len(batch)
            self._report("checking values", min(done, total), total)
        self._read(lambda _: _require(done == total, f"{done} of its {total} values are left"))
        return self._read(lambda _: walk.census())

    def _some_rows(self, span: slice, copied: np.ndarray, snapshot: Snapshot) -> int:
        pairs = zip(self._rows[span].tolist(), copied[span].tolist(), strict=True)
        self._lengths[span], entries = np.array([_check_row(snapshot, *pair) for pair in pairs]).T
        return int(entries.sum())

    def documents(self, census: Census) -> None:
        head, rows, entries = self._head, self._rows, 0
        tail = unindexed_rows(self._live, self._manifest, head.next_row)
        copied = np.isin(rows, tail) | (not head.frozen)
        for first in range(0, len(rows), _ROWS_PER_READ):
            span = slice(first, min(first + _ROWS_PER_READ, len(rows)))
            entries += self._read(partial(self._some_rows, span, copied))
            self._report("checking documents", span.stop, len(rows))
        expected = Census(len(rows), len(rows), int(copied.sum()), entries)
        counted = (len(rows), self._lengths.sum(), self._lengths[rows >= head.seal_from].sum())

        def compare(snapshot: Snapshot) -> None:
            _require(census == expected, "it holds values of documents that do not exist")
            stated = (head.documents, head.tokens, head.unsealed_tokens)
            _require(counted == stated, "its counts of documents and tokens are wrong")

        self._read(compare)

    def _segment(self, info: SegmentInfo, snapshot: Snapshot) -> None:
        segment, what = Segment(snapshot.txn, info.part), f"segment {info.part}"
        rows, sizes = segment.rows, (info.documents, info.tokens, info.side_centroids)
        _require(sizes == (len(rows), segment.tokens, len(segment.side)), f"{what} is misshapen")
        steps = np.diff(rows, prepend=info.first_row - 1, append=info.end_row)
        _require((steps > 0).all(), f"{what} holds rows outside its range")
        span = slice(*np.searchsorted(self._rows, [info.first_row, info.end_row]))
        live = np.isin(rows, self._rows[span])
        same = np.array_equal(segment.lengths[live], self._lengths[span])
        _require(same, f"{what} lacks a document, or some of its tokens")

        trained = next(g.centroids for g in self._manifest.generations if g.part == info.generation)
        centroids, pairs, done = trained + info.side_centroids, [], 0
        while done < len(rows):
            most = BATCH_VALUES // segment.side.values.shape[1]
            _, lengths, codes = segment.read_codes(snapshot.txn, rows[done:], most)
            _require(codes.tags.max() >> LENGTH_BITS < centroids, f"{what} names no centroid")
            pairs.append(postings.document_pairs(codes.tags, lengths, done))
            done += len(lengths)
        due, stored = postings.invert(np.concatenate(pairs), centroids), segment.lists(snapshot.txn)
        same = all(map(np.array_equal, vars(due).values(), vars(stored).values()))
        _require(same, f"the inverted lists of {what} differ from its codes")

    def index(self) -> None:
        manifest = self._manifest
        self._read(lambda snapshot: _check_manifest(snapshot.head, manifest))
        for generation in manifest.generations:
            self._read(partial(_check_generation, info=generation))
        for done, segment in enumerate(manifest.segments, 1):
            self._read(partial(self._segment, segment))
            self._report("checking the index", done, len(manifest.segments))


def check_contents(read: Read, report: Progress) -> None:
    """Raise on the first fault. Every `read` must see the same state."""
    check = _Check(read, report)
    check.documents(check.values())
    check.index()


def check(database: Database, timeout: float, workers: Workers) -> None:
    environment = database.environment

    # The open snapshot also keeps later commits from reusing the pages that are being walked.
    def pages_and_contents(read: Read) -> None:
        workers.report("checking pages", 0, None)
        find_fault = partial(files.tree_fault, environment.path)
        waiting = partial(waiting_up_to, timeout, "a writer")
        has_name = not environment.claim.private
        if has_name and (fault := environment.claim.confirmed(find_fault, waiting)):
            raise files.translate(environment.path, Damage(fault))
        check_contents(read, workers.report)

    in_one_state(database, pages_and_contents)
