"""Rewriting a database without its dead rows and free pages."""

import os
from typing import NamedTuple

from tachiomdb.engine.database import Database
from tachiomdb.engine.offline.copying import check_copy, check_room
from tachiomdb.engine.offline.rewriting import Conversion, Rewrite
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.sessions import in_one_state
from tachiomdb.engine.snapshot import Read
from tachiomdb.errors import DataError, OperationalError
from tachiomdb.guards import always, waiting_up_to
from tachiomdb.index.workers import Workers
from tachiomdb.storage import files
from tachiomdb.storage.claim import Access
from tachiomdb.storage.drafts import Draft
from tachiomdb.types import Compaction


class Options(NamedTuple):
    recluster: bool
    vectors: Conversion
    dry_run: bool


def _compact(
    source: Database, read: Read, target: str, options: Options, workers: Workers
) -> Compaction:
    path, mapping = source.claim.path, source.environment.mapping
    rewrite = Rewrite(read, options.recluster, options.vectors)
    if options.vectors == "none" and not rewrite.head.copies_dropped:
        raise DataError(f"{path!r} holds no documents to make an index of")
    before, (_, size) = source.call(mapping.used_bytes), read(lambda snapshot: snapshot.txn.size())
    after = max(size + rewrite.change_in_bytes(mapping.page_size), size // 8)
    check_room(target, after + rewrite.sample_bytes())

    def fill() -> int:
        rewrite.write(draft, draft.txn, os.path.dirname(target), workers)
        check_copy(source, draft, workers)
        source.claim.check_in_place()
        return draft.publish(source.environment.make_way if target == path else None)

    if not options.dry_run:
        draft = Draft(target, like=path)
        after = draft.write(fill, max(before, after), waiting_up_to(0, "another compaction"))
    return Compaction(rewrite.head.documents, before, after, rewrite.retrains)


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
