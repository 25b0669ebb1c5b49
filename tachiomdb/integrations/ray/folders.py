"""Which node holds which shard. The files themselves say so, since a node's id does not last."""

import os
import re
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import tachiomdb
from tachiomdb import OperationalError, ProgrammingError

# Every node has the second, so that the folder is not taken for new while its shards are away.
_SHARD, _MARKER = "shard-{}-of-{}.tdb", "{}-shards"
_NAME = re.compile(r"shard-(\d+)-of-(\d+)\.tdb|(\d+)-shards")

Node = str  # Ray's id of it


class Contents(NamedTuple):
    """Of the folder on one node."""

    counts: set[int]  # the numbers of shards that its names speak of
    files: dict[int, tuple[str, int, int]]  # by shard: the host, device and inode


def path_of(folder: str, shard: int, shards: int) -> str:
    """On the node that runs this."""
    return os.path.join(os.path.expanduser(folder), _SHARD.format(shard, shards))


def absence(folder: str, shard: int, shards: int) -> str:
    return f"no live node has its file {os.path.join(folder, _SHARD.format(shard, shards))!r}"


def _look(folder: str) -> Contents:
    contents, place = Contents(set(), {}), Path(folder).expanduser()
    for path in place.iterdir() if place.is_dir() else ():
        if named := _NAME.fullmatch(path.name):
            contents.counts.add(int(named[2] or named[3]))
            if named[1] and path.is_file() and (status := path.stat()).st_size:
                contents.files[int(named[1])] = socket.gethostname(), status.st_dev, status.st_ino
    return contents


def _create(folder: str, own: list[int], shards: int, options: dict[str, Any]) -> None:
    Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
    for shard in own:
        tachiomdb.connect(path_of(folder, shard, shards), **options).close()
    Path(folder, _MARKER.format(shards)).expanduser().touch()


@ray.remote(num_cpus=0)
def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def pinned_to(node: Node) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def run_on(node: Node, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    return _run.options(scheduling_strategy=pinned_to(node)).remote(function, *arguments)


def result_of(task: ray.ObjectRef) -> Any:
    """What a task of `run_on` returns, or its failure as one of our own errors."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        raise (
            cause if isinstance(cause, tachiomdb.Error) else OperationalError(str(cause))
        ) from error


def live_nodes() -> dict[Node, dict[str, Any]]:
    if not ray.is_initialized():
        raise ProgrammingError(
            'shards need a Ray that you have started: call ray.init("auto") first'
        )
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def survey(folder: str, timeout: float) -> dict[Node, Contents | None]:
    """What each live node has, or None if it did not say in time."""
    tasks = {node: run_on(node, _look, folder) for node in sorted(live_nodes())}
    done, _ = ray.wait(list(tasks.values()), num_returns=len(tasks), timeout=timeout)
    found: dict[Node, Contents | None] = dict.fromkeys(tasks)
    for node, task in tasks.items():
        with suppress(OperationalError):
            found[node] = result_of(task) if task in done else None
    return found


def holder_of(shard: int, found: Mapping[Node, Contents | None]) -> Node | None:
    """Nodes on one machine may all see one file. Every client then picks the same of them."""
    holders = {node: own.files[shard] for node, own in found.items() if own and shard in own.files}
    if len(set(holders.values())) > 1:
        hosts = ", ".join(host for host, *_ in holders.values())
        raise OperationalError(f"shard {shard} has several files, on {hosts}: remove the stale one")
    return list(holders)[shard % len(holders)] if holders else None


def create(folder: str, shards: int, labels: Mapping[str, str], options: dict[str, Any]) -> None:
    """Spread empty shards evenly over the nodes that have CPUs and all of some labels."""
    nodes = live_nodes()
    fit = sorted(
        name
        for name, node in nodes.items()
        if node["Resources"].get("CPU") and labels.items() <= node["Labels"].items()
    )
    if not fit:
        raise OperationalError(f"no node has CPUs{f' and the labels {labels}' if labels else ''}")
    own = {node: [s for s in range(shards) if fit[s % len(fit)] == node] for node in nodes}
    for task in [run_on(node, _create, folder, own[node], shards, options) for node in nodes]:
        result_of(task)
