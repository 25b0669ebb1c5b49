"""Growing the map under a process's snapshots and caches, which all point into it."""

from tachiomdb.engine.snapshot import Snapshot
from tachiomdb.storage.environment import Environment
from tachiomdb.storage.mapping import LastingTransaction

Lasting = dict[LastingTransaction, Snapshot]  # the reads that are open between calls


def prepare(environment: Environment, lasting: Lasting, full: bool) -> int | None:
    """The map's next size, if it is to grow, with every open snapshot moved out of its way.

    Without a snapshot to move, growing is cheap, so it is done before room runs out.
    """
    mapping, idle = environment.mapping, not lasting and not environment.is_writing
    due = full or mapping.is_outgrown() or (idle and mapping.is_tight())
    if not due or (size := mapping.next_size(full)) <= mapping.size():
        return None  # another thread has seen to it
    for txn, snapshot in lasting.copy().items():
        if txn.is_open:
            snapshot.forget_addresses()
            mapping.move_aside(txn)
    return size
