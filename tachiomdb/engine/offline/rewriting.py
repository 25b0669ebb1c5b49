"""Writing one state of a database into a new file: backup and compaction."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from tachiomdb.engine import limits
from tachiomdb.engine.database import Database, waiting_up_to
from tachiomdb.engine.indexing import Read, index_rows
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.maintenance.sample import train_on
from tachiomdb.engine.offline.checking import check_contents
from tachiomdb.engine.parts.generation import Generation, write_generation
from tachiomdb.engine.sessions import ReadSession
from tachiomdb.engine.snapshot import Caches, Snapshot
from tachiomdb.errors import DatabaseError, DataError, OperationalError
from tachiomdb.index.rows import padded_width
from tachiomdb.index.sampling import sample_size
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.layout import WORD
from tachiomdb.storage import drafts, files
from tachiomdb.storage.contents import Selection, Walk
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.manifest import GenerationInfo, Head, Manifest
from tachiomdb.storage.parts import PartWriter
from tachiomdb.storage.transaction import Damage
from tachiomdb.types import Compaction

_SLACK_BYTES = 2 << 20  # for lock files, and the pages that commits replace


class Options(NamedTuple):
    recluster: bool
    drop_copies: bool
    dry_run: bool


def _check_room(target: str, needed: int) -> None:
    folder = os.path.dirname(target)
    drafts.sweep_folder(folder)
    if os.path.isdir(folder) and (free := shutil.disk_usage(folder).free) < needed + _SLACK_BYTES:
        raise OperationalError(
            f"the disk is too full for {target!r}: it needs about "
            f"{(needed + _SLACK_BYTES) / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free"
        )


@contextmanager
def _held_alone(path: str, timeout: float) -> Iterator[Database]:
    holder = object()
    database = Database.open(path, holder, None, timeout, alone=True)
    try:
        yield database
    finally:
        database.release(holder)


def _copy_values(read: Read, selection: Selection, draft: Draft, workers: Workers) -> None:
    walk, done, (total, _) = Walk(selection), 0, read(lambda snapshot: snapshot.txn.size())
    while batch := read(lambda snapshot: walk.batch(snapshot.txn)):
        for key, value in batch:
            draft.put(key, value, last=True)
        done += len(batch)
        workers.report("copying", done, total)
    draft.commit()


def _check_copy(source: Database, draft: Draft, workers: Workers) -> None:
    draft.commit()
    snapshot = Snapshot(draft.txn, Caches())
    try:
        check_contents(lambda work: work(snapshot), workers.report)
    except Damage as error:  # the copy has whatever faults the source has
        raise files.translate(source.environment.path, error) from error
    if fault := files.tree_fault(draft.path):
        raise DatabaseError(f"the copy of {source.environment.path!r} came out damaged: {fault}")


def backup(
    source: Database, target: str, overwrite: bool, timeout: float, workers: Workers
) -> None:
    target = os.path.realpath(target)
    with ExitStack() as stack:
        if replacing := overwrite and not files.is_blank(target):
            stack.enter_context(_held_alone(target, timeout))
        else:
            files.check_vacant(target)
        read = stack.enter_context(closing(ReadSession(source))).read
        parts, (_, size) = read(lambda snapshot: (snapshot.manifest().parts(), snapshot.txn.size()))
        _check_room(target, size)
        with Draft(target, waiting_up_to(timeout, "a backup"), source.environment.path) as draft:
            _copy_values(read, Selection(frozenset(parts)), draft, workers)
            _check_copy(source, draft, workers)
            draft.publish(replace=replacing)
            stack.close()  # before anyone opens the new file under the old one's lock files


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
    source: Database,
    target: str,
    options: Options,
    workers: Workers,
    stack: ExitStack,
) -> Compaction:
    recluster, drop_copies, dry_run = options
    path, read = source.environment.path, stack.enter_context(closing(ReadSession(source))).read
    head, manifest = read(lambda snapshot: (replace(snapshot.head), snapshot.manifest()))
    if recluster:
        policy.check_trainable(head)
    if drop_copies and not (head.tokens or head.frozen):
        raise DataError(f"{path!r} holds no documents to make an index of")
    due = policy.training_is_due(head, manifest)
    kept = None if recluster or due or not manifest.generations else manifest.generations[-1]
    retrain = not kept and head.tokens >= (1 if recluster or drop_copies else limits.TRAIN_TOKENS)
    before, after = os.path.getsize(path), read(lambda snapshot: _estimate(snapshot, drop_copies))
    width = padded_width(head.dimension)
    _check_room(target, after + (width * sample_size(head.tokens, width) if retrain else 0))
    if dry_run:
        return Compaction(head.documents, before, after, retrain)

    head.frozen |= drop_copies
    with Draft(target, waiting_up_to(0, "another compaction"), path) as draft:
        selection = Selection(frozenset([kept.part] if kept else []), copies=not head.frozen)
        _copy_values(read, selection, draft, workers)
        Manifest().write(draft.txn)
        if kept or retrain:
            _write_index(read, head, kept, draft, workers)
        head.write(draft.txn)
        _check_copy(source, draft, workers)
        source.environment.check_in_place()
        after = draft.publish(replace=target == path)
        stack.close()  # before anyone opens the new file under the old one's lock files
    return Compaction(head.documents, before, after, retrain)


def compact(
    path: str,
    output: str | None,
    options: Options,
    workers: Workers,
) -> Compaction:
    target = os.path.realpath(output or path)
    with ExitStack() as stack:
        if output is None:
            source = stack.enter_context(_held_alone(path, 0))
            if not source.environment.writable:
                raise OperationalError(f"{target!r} is write-protected: compact it to an output")
        else:
            files.check_vacant(target)
            source = Database.open(path, stack, None, 0)
            stack.callback(source.release, stack)
        source.environment.check_in_place()
        return _compact(source, target, options, workers, stack)
