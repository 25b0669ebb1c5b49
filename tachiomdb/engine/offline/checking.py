"""Checking a whole database: every checksum, and that its parts agree with each other."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tachiomdb.engine.database import Database
from tachiomdb.engine.indexing import invert_slab
from tachiomdb.engine.offline.word_checking import check_lexicon
from tachiomdb.engine.parts.codecs import codec_of
from tachiomdb.engine.parts.generation import Generation
from tachiomdb.engine.parts.segment import Inverter, Segment
from tachiomdb.engine.parts.slab import Slab
from tachiomdb.engine.reading import read_batch
from tachiomdb.engine.sessions import in_one_state
from tachiomdb.engine.snapshot import Read, Snapshot, read_within
from tachiomdb.guards import waiting_up_to
from tachiomdb.index.byte_vectors import padded_width
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.layout import DOCUMENT_BITS
from tachiomdb.storage import catalogue, fields, files, liveness, records
from tachiomdb.storage.contents import Census, Selection, Walk
from tachiomdb.storage.copies import copy_shape
from tachiomdb.storage.manifest import (
    GenerationInfo,
    Head,
    LexiconInfo,
    Manifest,
    SegmentInfo,
    SlabInfo,
)
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Progress
from tachiomdb.words.analyser import analyser_for

_ROWS_PER_READ = 1024


def _require(holds: bool | np.bool_, otherwise: str) -> None:
    if not holds:
        raise Damage(otherwise)


def _check_manifest(head: Head, manifest: Manifest) -> None:
    for infos in (manifest.segments, manifest.slabs):
        bounds = [row for info in infos for row in (info.first_row, info.end_row)]
        bounds += [head.seal_from, head.next_row]
        _require(bounds == sorted(bounds), "the ranges of rows of its parts are out of order")
    bounds = [row for info in manifest.lexicons for row in (info.first_row, info.end_row)]
    bounds += [head.texts_from, head.next_row]
    _require(bounds == sorted(bounds), "the ranges of rows of its lexicons are out of order")
    numbers = [info.part for info in manifest.generations]
    numbers += [info.part for info in manifest.segments]
    # A slab without copies is of format 1, and has its segment's number.
    numbers += [info.part for info in manifest.slabs if info.has_copies]
    numbers += [info.part for info in manifest.lexicons if info.part is not None]
    distinct = len(set(numbers)) == len(numbers)
    _require(
        distinct and max(numbers, default=-1) < head.next_part, "a part's number is taken twice"
    )
    used = {info.generation for info in manifest.segments}
    generations = {g.part for g in manifest.generations}
    _require(used <= generations, "a segment's generation is missing")
    in_segments = [
        slab
        for segment in manifest.segments
        for slab in manifest.slabs_of(segment)
        if slab.generation == segment.generation and slab.end_row <= segment.end_row
    ]
    coded = [slab for slab in manifest.slabs if slab.generation is not None]
    _require(in_segments == coded, "a slab is not in a segment of its generation")


def _check_generation(snapshot: Snapshot, info: GenerationInfo) -> None:
    generation = Generation(snapshot.txn, info.part)
    generation.vectors.verify(snapshot.txn)
    centroids, what = generation.trained, f"generation {info.part}"
    sizes = {centroids.vectors.length, len(centroids.scales), generation.graph.paged.length}
    sizes |= {len(generation.radii), centroids.starts[-1]}
    _require(sizes == {info.centroids}, f"{what} has arrays of different lengths")
    _require(
        centroids.vectors.stride == padded_width(snapshot.head.dimension), f"{what} is misshapen"
    )
    links = generation.graph.copy(snapshot.txn, np.uint32)
    highest = max(links.max(), generation.entry_points.max())
    _require(highest < info.centroids, f"the graph of {what} leads to no centroid")


def _check_row(snapshot: Snapshot, row: int, copied: bool) -> tuple[int, int, bool]:
    """Returns the row's tokens, its entries in the metadata index, and whether it has text."""
    txn, record = snapshot.txn, records.read_record(snapshot.txn, row)
    what = f"document {record.id!r}"
    _require(records.find_row(txn, record.id) == row, f"the id of {what} leads elsewhere")
    shape = (record.tokens, padded_width(snapshot.head.dimension)) if copied else None
    _require(copy_shape(txn, row) == shape, f"the vectors of {what} are missing or misshapen")
    entries = fields.entries_of(record.metadata)
    keys = [key for field, terms in entries.items() for key in fields.entry_keys(row, field, terms)]
    _require(all(txn.get(key) is not None for key in keys), f"the metadata index lacks {what}")
    return record.tokens, len(keys), bool(record.text)


class _Check:
    def __init__(self, read: Read, report: Progress) -> None:
        self._read, self._report = read, report
        self._head, self._manifest, self._live = read(lambda s: (s.head, s.manifest(), s.live()))
        self._rows = liveness.rows_in(self._live, 0, self._head.next_row)
        self._lengths = np.zeros(len(self._rows), np.int64)
        self._has_text = np.zeros(len(self._rows), bool)

    def _span(self, info: SegmentInfo | SlabInfo | LexiconInfo) -> slice:
        """Of the live rows."""
        return slice(*np.searchsorted(self._rows, [info.first_row, info.end_row]))

    def _some_rows(self, span: slice, copied: np.ndarray, snapshot: Snapshot) -> int:
        pairs = zip(self._rows[span].tolist(), copied[span].tolist(), strict=True)
        found = np.array([_check_row(snapshot, *pair) for pair in pairs])
        self._lengths[span], entries, self._has_text[span] = found.T
        return int(entries.sum())

    def documents(self, census: Census) -> None:
        head, rows, entries = self._head, self._rows, 0
        copied = np.ones(len(rows), bool)  # as a value of its own
        for info in self._manifest.slabs:
            copied[self._span(info)] = not info.has_copies and not head.copies_dropped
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

    def _slab(self, info: SlabInfo, snapshot: Snapshot) -> None:
        slab, what, span = Slab(snapshot.txn, info.part), f"slab {info.part}", self._span(info)
        sizes = (len(slab.rows), slab.lengths.sum(), len(slab.side))
        _require(
            sizes == (info.documents, info.tokens, info.side_centroids), f"{what} is misshapen"
        )
        topics = slab.topics.paged.length if slab.topics else info.documents
        _require(topics == info.documents, f"{what} lacks a document's topic")
        in_order = (np.diff(slab.rows, append=info.end_row) > 0).all()
        _require(in_order, f"{what} holds rows outside its range")
        rows = self._rows[span]
        same = np.array_equal(slab.lengths[np.isin(slab.rows, rows)], self._lengths[span])
        _require(same, f"{what} lacks a document, or some of its tokens")
        while len(rows) and info.has_copies:
            batch, consumed = read_batch(snapshot, rows)
            sound = np.isin(batch.kinds, codec_of(self._head).sealed_kinds).all()
            _require(sound, f"{what} holds copies of another type")
            rows = rows[consumed:]

    def _segment(self, info: SegmentInfo, snapshot: Snapshot) -> None:
        what, slabs = f"segment {info.part}", self._manifest.slabs_of(info)
        live = sum(self._span(slab).stop - self._span(slab).start for slab in slabs)
        _require(
            slabs != [] and live == len(self._rows[self._span(info)]), f"{what} lacks a document"
        )
        trained = next(g.centroids for g in self._manifest.generations if g.part == info.generation)
        inverter = Inverter(trained, info.gone_documents, info.gone_side_centroids)
        for slab in slabs:
            invert_slab(snapshot.txn, snapshot.open_part(Slab, slab.part), inverter)
            inverter.end_slab(slab)
        due = inverter.take_pairs()
        _require(inverter.side_centroids == info.side_centroids, f"{what} is misshapen")
        _require(
            due[-1] >> DOCUMENT_BITS < trained + info.side_centroids, f"{what} names no centroid"
        )
        differ = f"the inverted lists of {what} differ from its codes"
        for stored in Segment(snapshot.txn, info.part).lists(snapshot.txn).pairs():
            documents = stored & ((1 << DOCUMENT_BITS) - 1)
            held = stored[documents >= info.gone_documents]
            _require(np.array_equal(due[: len(held)], held), differ)
            due = due[len(held) :]
        _require(len(due) == 0, differ)

    def words(self) -> None:
        head, uncovered = self._head, self._has_text & (self._rows < self._head.texts_from)
        for info in self._manifest.lexicons:
            uncovered[self._span(info)] = False
            if info.signature == analyser_for(head.language).signature:
                check_lexicon(self._read, info, head, self._live, self._report)
        self._read(lambda _: _require(not uncovered.any(), "a document's text is in no lexicon"))

    def index(self) -> None:
        manifest = self._manifest
        for generation in manifest.generations:
            self._read(partial(_check_generation, info=generation))
        steps = [partial(self._slab, info) for info in manifest.slabs]
        steps += [partial(self._segment, info) for info in manifest.segments]
        for done, step in enumerate(steps, 1):
            self._read(step)
            self._report("checking the index", done, len(steps))


def _take_census(read: Read, count: Callable[[int], None]) -> Census:
    walk = Walk(Selection())
    while batch := read(lambda snapshot: walk.batch(snapshot.txn)):
        count(len(batch))
    return read(lambda _: walk.census())


def _check_values(read: Read, report: Progress) -> dict[bytes, Census]:
    """Every checksum. Returns each collection's census, by its prefix."""
    prefixes, (total, _) = read(lambda s: (catalogue.prefixes(s.txn), s.txn.size()))
    done = len(prefixes)  # the signature, and the names

    def count(values: int) -> None:
        nonlocal done
        done += values
        report("checking values", min(done, total), total)

    def check_names(snapshot: Snapshot) -> None:
        whole = all(catalogue.exists(snapshot.txn, prefix) for prefix in prefixes)
        _require(whole, "a collection has only its name left")

    read(check_names)
    counted = {prefix: _take_census(read_within(read, prefix), count) for prefix in prefixes}
    read(lambda _: _require(done == total, f"{done} of its {total} values are left"))
    return counted


def check_contents(read: Read, report: Progress) -> None:
    """Raise on the first fault. Every `read` must see the same state."""
    for prefix, census in _check_values(read, report).items():
        own = read_within(read, prefix)
        check = _Check(own, report)
        own(lambda snapshot: _check_manifest(snapshot.head, snapshot.manifest()))
        check.documents(census)
        check.index()
        check.words()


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
