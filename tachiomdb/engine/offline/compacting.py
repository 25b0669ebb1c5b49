"""Rewriting a database without its dead rows and free pages."""

import os
from functools import partial
from typing import NamedTuple

from tachiomdb.engine.collection import missing
from tachiomdb.engine.database import Database
from tachiomdb.engine.offline.copying import check_copy, check_room
from tachiomdb.engine.offline.rewriting import Conversion, Rewrite
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.sessions import in_one_state
from tachiomdb.engine.snapshot import Read, read_within
from tachiomdb.errors import DataError, OperationalError, ProgrammingError
from tachiomdb.guards import always, waiting_up_to
from tachiomdb.index.workers import Workers
from tachiomdb.storage import catalogue, files
from tachiomdb.storage.claim import Access
from tachiomdb.storage.drafts import Draft
from tachiomdb.types import Compaction


class Options(NamedTuple):
    recluster: bool
    vectors: Conversion
    language: str | None
    dry_run: bool
    collection: str | None  # the only one to change, or None for all


def _plan(read: Read, path: str, options: Options) -> dict[bytes, Rewrite]:
    """Each collection's rewrite by its prefix, in the order of their keys."""
    named, only = read(lambda snapshot: catalogue.named(snapshot.txn)), options.collection
    if only is not None and only not in named:
        raise ProgrammingError(read(partial(missing, only)))
    heads = read(lambda s: {prefix: s.within(prefix).head for prefix in catalogue.prefixes(s.txn)})
    chosen = list(heads) if only is None else [named[only]]
    languages = dict.fromkeys(chosen, options.language)
    holding = [prefix for prefix in chosen if heads[prefix].tokens or heads[prefix].copies_dropped]
    if options.vectors == "none" and not holding:
        raise DataError(f"{only or path!r} holds no documents to make an index of")
    # Those without copies are passed over, unless there is no other. `Rewrite` then says why not.
    if not all(heads[prefix].copies_dropped for prefix in holding):
        chosen = [prefix for prefix in chosen if not heads[prefix].copies_dropped]
    changes = dict.fromkeys(chosen, (options.recluster, options.vectors))
    return {
        p: Rewrite(read_within(read, p), *changes.get(p, (False, None)), languages.get(p))
        for p in heads
    }


def _compact(
    source: Database, read: Read, target: str, options: Options, workers: Workers
) -> Compaction:
    path, mapping = source.claim.path, source.environment.mapping
    rewrites = (by_prefix := _plan(read, path, options)).values()
    before, (_, size) = source.call(mapping.used_bytes), read(lambda snapshot: snapshot.txn.size())
    after = max(size + sum(r.change_in_bytes(mapping.page_size) for r in rewrites), size // 8)
    check_room(target, after + max(rewrite.sample_bytes() for rewrite in rewrites))

    def fill() -> int:
        catalogue.write_names(draft.txn, read(lambda snapshot: catalogue.named(snapshot.txn)))
        for prefix, rewrite in by_prefix.items():
            txn = catalogue.within(draft.txn, prefix)
            rewrite.write(draft, txn, os.path.dirname(target), workers)
        check_copy(source, draft, workers)
        source.claim.check_in_place()
        return draft.publish(source.environment.make_way if target == path else None)

    if not options.dry_run:
        draft = Draft(target, like=path)
        after = draft.write(fill, max(before, after), waiting_up_to(0, "another compaction"))
    documents = sum(rewrite.head.documents for rewrite in rewrites)
    return Compaction(documents, before, after, any(rewrite.retrains for rewrite in rewrites))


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
