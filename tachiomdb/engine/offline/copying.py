"""What backup and compaction share: copying one state of a database into a draft."""

import os
import shutil
from collections.abc import Iterator

from tachiomdb.engine.caches import Caches
from tachiomdb.engine.database import Database
from tachiomdb.engine.offline.checking import check_contents
from tachiomdb.engine.snapshot import Read, Snapshot
from tachiomdb.errors import DatabaseError, OperationalError
from tachiomdb.index.workers import Workers
from tachiomdb.storage import drafts, files
from tachiomdb.storage.contents import Item, Selection, Walk
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.transaction import Damage

_SLACK_BYTES = 2 << 20  # for lock files, and the pages that commits replace


def check_room(target: str, needed: int) -> None:
    folder = os.path.dirname(target)
    drafts.sweep_folder(folder)
    if os.path.isdir(folder) and (free := shutil.disk_usage(folder).free) < needed + _SLACK_BYTES:
        raise OperationalError(
            f"the disk is too full for {target!r}: it needs about "
            f"{(needed + _SLACK_BYTES) / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free"
        )


def walk_values(read: Read, selection: Selection, workers: Workers) -> Iterator[Item]:
    walk, done, (total, _) = Walk(selection), 0, read(lambda snapshot: snapshot.txn.size())
    while batch := read(lambda snapshot: walk.batch(snapshot.txn)):
        yield from batch
        workers.report("copying", done := done + len(batch), total)


def check_copy(source: Database, draft: Draft, workers: Workers) -> None:
    draft.txn.flush()
    snapshot = Snapshot(draft.txn, Caches())
    try:
        check_contents(lambda work: work(snapshot), workers.report)
    except Damage as error:  # the copy has whatever faults the source has
        raise files.translate(source.environment.path, error) from error
    if fault := files.tree_fault(draft.path):
        raise DatabaseError(f"the copy of {source.environment.path!r} came out damaged: {fault}")
