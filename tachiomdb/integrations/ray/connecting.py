"""Opening, making, resharding and compacting a folder of shards."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import tachiomdb
from tachiomdb import Compaction, DataError, OperationalError, ProgrammingError, ShardError
from tachiomdb.integrations.ray import folders
from tachiomdb.integrations.ray.actors import Actors, stop_actor
from tachiomdb.sharded import Options, ShardedConnection, copy_collections, folder_on_each_machine
from tachiomdb.types import Progress, silent

PathLike = str | os.PathLike[str]

MAX_SHARDS = 4096
_TRIES = 25
_STARTING = 60.0  # seconds for Ray to start a worker on a busy node, however short the timeout


def _count_in(folder: str, found: Mapping[str, Any]) -> int | None:
    counts = {count for contents in found.values() if contents for count in contents.counts}
    if len(counts) > 1:
        raise OperationalError(f"{folder!r} mixes sets of {sorted(counts)} shards")
    return next(iter(counts), None)


def _absent(folder: str, shards: int, found: Mapping[str, Any]) -> dict[int, str]:
    lost = (shard for shard in range(shards) if folders.holder_of(shard, found) is None)
    return {shard: folders.absence(folder, shard, shards) for shard in lost}


def _reach(folder: str, shards: int | None, labels: Mapping[str, str], options: Options) -> Actors:
    survey = partial(folders.survey, folder, _STARTING)
    if _count_in(folder, found := survey()) is None:
        if shards is None or options.readonly:
            raise OperationalError(
                f"no live node has shards in {folder!r}: to make them, pass shards="
            )
        if None in found.values():
            raise OperationalError(
                f"a node did not say if it has shards in {folder!r}: does it have tachiomdb?"
            )
        folders.create(
            folder, shards, labels, {"collection": options.collection, "vectors": options.vectors}
        )
        found = survey()
    elif shards and _absent(folder, shards, found) and _count_in(folder, found) == shards:
        found = survey()  # another client may be making them just now
    if (count := _count_in(folder, found)) is None or shards not in (None, count):
        raise ProgrammingError(f"{folder!r} has {count} shards, not {shards}: reshard changes that")
    if (absent := _absent(folder, count, found)) and not options.allow_partial:
        raise ShardError(absent)
    return Actors(folder, count, found)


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
    name, checked = folder_on_each_machine(folder), Options(**options)
    folders.live_nodes()  # before a model is loaded in vain
    return ShardedConnection(
        partial(_reach, name, shards, dict(node_labels or {}), checked), checked
    )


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
    is_file = os.path.isfile(path := os.path.expanduser(source))
    opened = partial(tachiomdb.connect, path) if is_file else partial(connect_shards, source)
    target = partial(connect_shards, folder, shards, node_labels=node_labels, timeout=timeout)
    with opened(readonly=True, timeout=timeout) as con:
        return copy_collections(con, target, resume, progress or silent)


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
    found = folders.survey(name := folder_on_each_machine(folder), _STARTING)
    if (count := _count_in(name, found)) is None:
        raise OperationalError(f"no live node has shards in {name!r}")
    if absent := _absent(name, count, found):
        raise ShardError(absent)
    done = []
    for shard in range(count):  # in turn, since each takes its node's cores, and room for a copy
        stop_actor(name, shard, count, node := str(folders.holder_of(shard, found)))
        done.append(folders.result_of(folders.run_on(node, _compact, name, shard, count, options)))
    return done
