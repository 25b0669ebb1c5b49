"""Opening, making, resharding and compacting a folder of shards."""

import atexit
import os
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import tachiomdb
from tachiomdb import Compaction, DataError, OperationalError, ProgrammingError, ShardError
from tachiomdb.connection import PathLike
from tachiomdb.integrations.ray import folders
from tachiomdb.integrations.ray.actors import Actors, stop_actor
from tachiomdb.sharded import (
    STARTING,
    Options,
    ShardedConnection,
    copy_collections,
    folder_on_each_machine,
)
from tachiomdb.types import Progress, silent

MAX_SHARDS = 4096
_TRIES = 25  # to compact a file that is still open


def _reach(folder: str, shards: int | None, labels: Mapping[str, str], options: Options) -> Actors:
    survey = partial(folders.survey, folder, max(options.timeout, STARTING))
    if (found := survey()).shards() is None:
        found.check_complete()
        if shards is None or options.readonly:
            hint = "" if options.readonly else ": to make them, pass shards="
            raise OperationalError(f"no live node has shards in {folder!r}{hint}")
        made = {"collection": options.collection, "vectors": options.vectors}
        folders.create(folder, shards, labels, made)
        found = survey()
    elif found.shards() == shards and found.absent(shards or 0):
        time.sleep(1)  # another client may be making them just now
        found = survey()
    if (count := found.shards()) is None or shards not in (None, count):
        raise ProgrammingError(f"{folder!r} has {count} shards, not {shards}: reshard changes that")
    if (absent := found.absent(count)) and not options.allow_partial:
        raise ShardError(absent)
    return Actors(found, count)


def _close_at_exit(reference: Callable[[], ShardedConnection | None]) -> None:
    if (con := reference()) is not None:
        con.close(wait=False)


def connect_shards(
    folder: PathLike,
    shards: int | None = None,
    *,
    node_labels: Mapping[str, str] | None = None,
    **options: Any,
) -> ShardedConnection:
    """Open the shards that a Ray cluster's nodes have in `folder`, or make so many `shards`.

    New ones go to the nodes that have CPUs and all `node_labels`. The options are those of
    `connect`, and `allow_partial`, with which a search goes on without shards that cannot answer.
    """
    if shards is not None and (type(shards) is not int or not 1 <= shards <= MAX_SHARDS):
        raise DataError(f"shards must be an integer from 1 to {MAX_SHARDS}, not {shards!r}")
    labels = {} if node_labels is None else node_labels
    if not isinstance(labels, Mapping):
        raise DataError(f"node_labels must be a mapping, not {node_labels!r}")
    name, checked = folder_on_each_machine(folder), Options(**options)
    folders.check_attached()  # before a model is loaded in vain
    con = ShardedConnection(partial(_reach, name, shards, dict(labels), checked), checked)
    atexit.register(_close_at_exit, weakref.ref(con))
    return con


def reshard(
    source: PathLike,
    folder: PathLike,
    shards: int,
    *,
    resume: bool = False,
    node_labels: Mapping[str, str] | None = None,
    timeout: float = 30,
    progress: Progress | None = None,
) -> int:
    """Copy a file, or a folder of shards, into new shards; return how many documents."""
    if folder_on_each_machine(source) == folder_on_each_machine(folder):
        raise DataError("resharding needs a new folder")
    if not isinstance(resume, bool) or not callable(report := progress or silent):
        raise DataError("resume must be True or False, and progress a function")
    is_file = os.path.isfile(path := os.path.expanduser(source))
    opened = partial(tachiomdb.connect, path) if is_file else partial(connect_shards, source)
    target = partial(connect_shards, folder, shards, node_labels=node_labels, timeout=timeout)
    with opened(readonly=True, timeout=timeout) as con:
        return copy_collections(con, target, resume, report)


def _compact(folder: str, shard: int, shards: int, options: dict[str, Any]) -> Compaction:
    path = folders.path_of(folder, shard, shards)
    for _ in range(_TRIES):  # while its actor ends
        with suppress(tachiomdb.BusyError):
            return tachiomdb.compact(path, **options)
        time.sleep(0.2)
    return tachiomdb.compact(path, **options)


def compact_shards(folder: PathLike, **options: Any) -> list[Compaction]:
    """Compact each shard in place, with the options of `compact`. It is away meanwhile."""
    if not options.keys().isdisjoint(("output", "progress")):
        raise DataError("shards are compacted in place, without output or progress")
    found = folders.survey(name := folder_on_each_machine(folder), STARTING)
    if (count := found.shards()) is None:
        raise OperationalError(f"no live node has shards in {name!r}")
    if absent := found.absent(count):
        raise ShardError(absent)
    done = []
    for shard in range(count):  # in turn, since each takes its node's cores, and room for a copy
        node = str(found.holder_of(shard))
        stop_actor(found, shard, count, node)
        done.append(folders.result_of(folders.run_on(node, _compact, name, shard, count, options)))
    return done
