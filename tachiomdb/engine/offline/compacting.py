"""Rewriting a database without its dead rows and free pages."""

import os
from dataclasses import replace
from typing import NamedTuple

from tachiomdb.engine import limits
from tachiomdb.engine.database import Database
from tachiomdb.engine.indexing import index_rows
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.maintenance.sample import train_on
from tachiomdb.engine.offline.copying import check_copy, check_room, copy_values
from tachiomdb.engine.parts.generation import Generation, write_generation
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.sessions import in_one_state
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.errors import DataError, OperationalError
from tachiomdb.guards import always, waiting_up_to
from tachiomdb.index.byte_vectors import padded_width
from tachiomdb.index.sampling import sample_size
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.layout import WORD
from tachiomdb.storage import files
from tachiomdb.storage.claim import Access
from tachiomdb.storage.contents import Selection
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.manifest import GenerationInfo, Head, Manifest
from tachiomdb.storage.parts import PartWriter
from tachiomdb.types import Compaction


class Options(NamedTuple):
    recluster: bool
    drop_copies: bool
    dry_run: bool


def _estimate(snapshot: Snapshot, drop_copies: bool) -> int:
    """About the bytes of the compacted file."""
    head, manifest, (_, size) = snapshot.head, snapshot.manifest(), snapshot.txn.size()
    width = padded_width(head.dimension)
    per_coded_token = width // WORD + 8
    if manifest.generations or drop_copies:
        coded = sum(segment.tokens for segment in manifest.segments)
        size += (head.tokens - coded) * per_coded_token
    if drop_copies and not head.frozen:
        copies = head.tokens * (width * (2 if head.stored_as == "float16" else 1) + 6)
        half_a_page = snapshot.txn.page_size // 2
        size -= copies + head.documents * half_a_page * (copies > head.documents * half_a_page)
    return max(size, head.tokens * per_coded_token)


def _write_index(
    read: Read, head: Head, kept: GenerationInfo | None, draft: Draft, workers: Workers
) -> None:
    """Index every row afresh, under the kept generation or a new one, and update the head."""
    info = kept
    if info is None:
        trained = train_on(read, os.path.dirname(draft.path), workers)
        if trained is None:
            return
        centroids = len(trained.clustering.centroids)
        info = GenerationInfo(head.take_part(), centroids, head.tokens, head.churn, head.next_row)
        write_generation(PartWriter(info.part, draft.put), trained)
        head.trainings += 1
        draft.commit()
    manifest, generation, first_row = Manifest((info,)), Generation(draft.txn, info.part), 0
    while first_row < head.next_row:
        part = PartWriter(head.take_part(), draft.put)
        built = index_rows(read, first_row, head.next_row, part, workers, generation)
        manifest, first_row = manifest.replacing(first_row, *built), built.end_row
    manifest.write(draft.txn)
    head.mark_sealed()


def _compact(
    source: Database, read: Read, target: str, options: Options, workers: Workers
) -> Compaction:
    (recluster, drop_copies, dry_run), path = options, source.environment.path
    head, manifest = read(lambda snapshot: (replace(snapshot.head), snapshot.manifest()))
    if recluster:
        policy.check_trainable(head)
    if drop_copies and not (head.tokens or head.frozen):
        raise DataError(f"{path!r} holds no documents to make an index of")
    due = policy.training_is_due(head, manifest)
    kept = None if recluster or due or not manifest.generations else manifest.generations[-1]
    retrain = not kept and head.tokens >= (1 if recluster or drop_copies else limits.TRAIN_TOKENS)
    before, after = (
        source.call(source.environment.mapping.used_bytes),
        read(lambda snapshot: _estimate(snapshot, drop_copies)),
    )
    width = padded_width(head.dimension)
    check_room(target, after + (width * sample_size(head.tokens, width) if retrain else 0))
    if dry_run:
        return Compaction(head.documents, before, after, retrain)

    def fill() -> int:
        head.frozen |= drop_copies
        selection = Selection(frozenset([kept.part] if kept else []), copies=not head.frozen)
        copy_values(read, selection, draft, workers)
        Manifest().write(draft.txn)
        if kept or retrain:
            _write_index(read, head, kept, draft, workers)
        head.write(draft.txn)
        check_copy(source, draft, workers)
        source.claim.check_in_place()
        return draft.publish(source.environment.make_way if target == path else None)

    draft = Draft(target, like=path)
    size = draft.write(fill, before, waiting_up_to(0, "another compaction"))
    return Compaction(head.documents, before, size, retrain)


def compact(path: str, output: str | None, options: Options, workers: Workers) -> Compaction:
    target, lease = os.path.realpath(output or path), Lease()

    def open_and_compact() -> Compaction:
        if output is not None:
            files.check_vacant(target)
        source = lease.open(path, 0, Access.SHARED if output else Access.ALONE)
        if output is None and not source.environment.writable:
            raise OperationalError(f"{target!r} is write-protected: compact it to an output")
        source.claim.check_in_place()
        return in_one_state(source, lambda read: _compact(source, read, target, options, workers))

    return always(open_and_compact, lease.release)
