"""Copying the latest commit to a new file, while others go on writing."""

import os

from tachiomdb.engine.database import Database
from tachiomdb.engine.offline.copying import check_copy, check_room, walk_values
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.sessions import ReadSession
from tachiomdb.engine.snapshot import Read, read_within
from tachiomdb.guards import always, waiting_up_to
from tachiomdb.index.workers import Workers
from tachiomdb.storage import catalogue, files, migrations
from tachiomdb.storage.claim import Access
from tachiomdb.storage.contents import Selection
from tachiomdb.storage.drafts import Draft
from tachiomdb.storage.transaction import Transaction


def _copy_collections(read: Read, target: Transaction, workers: Workers) -> None:
    catalogue.write_names(target, read(lambda snapshot: catalogue.named(snapshot.txn)))
    for prefix in read(lambda snapshot: catalogue.prefixes(snapshot.txn)):
        own, txn = read_within(read, prefix), catalogue.within(target, prefix)
        parts = own(lambda snapshot: snapshot.manifest().parts())
        for key, value in walk_values(own, Selection(frozenset(parts)), workers):
            txn.put(key, value, last=True)


def backup(
    target: str, overwrite: bool, source: Database, timeout: float, workers: Workers
) -> None:
    target = os.path.realpath(target)
    like = None if source.claim.private else source.environment.path
    replaced, session, draft = Lease(), ReadSession(source), Draft(target, like)

    def write() -> None:
        files.check_not_a_lock_file(target)
        if overwrite and not files.is_blank(target):
            make_way = replaced.open(target, timeout, Access.ALONE).environment.make_way
        else:
            make_way = None
            files.check_vacant(target)
        session.begin()
        _, size = session.read(lambda snapshot: snapshot.txn.size())
        check_room(target, size)

        def fill() -> None:
            _copy_collections(session.read, draft.txn, workers)
            # In its source's format, so that a backup made before upgrading can be gone back to.
            draft.txn.put_signature(session.read(lambda s: migrations.stored_signature(s.txn)))
            check_copy(source, draft, workers)
            draft.publish(make_way)

        draft.write(fill, size, waiting_up_to(timeout, "a backup"))

    always(write, session.end, replaced.release)
