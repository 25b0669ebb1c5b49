"""Which node holds which shard. The files themselves say so, since a node's id does not last."""

import os
import re
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import tachiomdb
from tachiomdb import OperationalError, ProgrammingError

_SHARD = "shard-{}-of-{}.tdb"
# On every node, so that the folder is not taken for new while shards are away.
_MARKER = "{}-shards"
_CLAIM = "first-claim"  # on one node, so that of two clients who create it at once, one count wins
_NAME = re.compile(r"shard-(\d+)-of-(\d+)\.tdb|(\d+)-shards")
_NODE_CHECK = 0.5  # seconds between asking which nodes are still alive

Node = str  # Ray's id of it


class Contents(NamedTuple):
    """Of the folder on one node."""

    real_path: str
    counts: set[int]  # the numbers of shards that its names speak of
    files: dict[int, tuple[str, int, int]]  # by shard: the host, device and inode


class Survey(NamedTuple):
    folder: str
    contents: dict[Node, Contents]
    failures: dict[Node, str]  # why the other live nodes did not say

    def shards(self) -> int | None:
        """How many there are, or None if no node knows of any."""
        counts = {count for own in self.contents.values() for count in own.counts}
        if len(counts) > 1:
            raise OperationalError(f"{self.folder!r} mixes sets of {sorted(counts)} shards")
        return next(iter(counts), None)

    def holder_of(self, shard: int) -> Node | None:
        """Nodes on one machine may all see one file. Every client then picks the same of them."""
        found = {
            node: own.files[shard] for node, own in self.contents.items() if shard in own.files
        }
        if len(set(found.values())) > 1:
            places = ", ".join(f"{host} (node {node[:8]})" for node, (host, *_) in found.items())
            raise OperationalError(f"shard {shard} has a file on each of {places}: keep only one")
        return list(found)[shard % len(found)] if found else None

    def absent(self, shards: int) -> dict[int, str]:
        lost = (shard for shard in range(shards) if self.holder_of(shard) is None)
        return {shard: absence(self.folder, shard, shards) for shard in lost}

    def check_complete(self) -> None:
        if self.failures:
            node, cause = next(iter(self.failures.items()))
            raise OperationalError(f"node {node[:8]} cannot look into {self.folder!r}: {cause}")


def path_of(folder: str, shard: int, shards: int) -> str:
    """On the node that runs this."""
    return os.path.join(os.path.expanduser(folder), _SHARD.format(shard, shards))


def absence(folder: str, shard: int, shards: int) -> str:
    return f"no live node has its file {os.path.join(folder, _SHARD.format(shard, shards))!r}"


def _list(folder: str) -> Contents:
    contents = Contents(str(place := Path(folder).expanduser().resolve()), set(), {})
    for path in place.iterdir() if place.is_dir() else ():
        if named := _NAME.fullmatch(path.name):
            contents.counts.add(int(named[2] or named[3]))
            if named[1] and path.is_file() and (status := path.stat()).st_size:
                contents.files[int(named[1])] = socket.gethostname(), status.st_dev, status.st_ino
    return contents


def _claim(folder: str, shards: int) -> int:
    """Returns the count of whoever was first."""
    (place := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (place / _CLAIM).open("x") as claim:
        claim.write(str(shards))
    return int((place / _CLAIM).read_text() or shards)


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
        if isinstance(cause, tachiomdb.Error):
            raise cause from error
        raise OperationalError(str(cause)) from error


def check_attached() -> None:
    """Before any use of Ray, which would otherwise start a cluster by itself."""
    if not ray.is_initialized():
        raise ProgrammingError(
            'shards need a Ray that you have started: call ray.init("auto") first'
        )


def live_nodes() -> dict[Node, dict[str, Any]]:
    check_attached()
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def survey(folder: str, timeout: float) -> Survey:
    tasks = {node: run_on(node, _list, folder) for node in sorted(live_nodes())}
    found, deadline = Survey(folder, {}, {}), time.monotonic() + timeout
    while tasks:
        left = max(deadline - time.monotonic(), 0)
        done, _ = ray.wait(
            [*tasks.values()], num_returns=len(tasks), timeout=min(left, _NODE_CHECK)
        )
        alive = tasks if len(done) == len(tasks) else live_nodes()
        for node, task in list(tasks.items()):
            if task in done:
                try:
                    found.contents[node] = result_of(task)
                except OperationalError as error:
                    found.failures[node] = str(error)
            elif left and node in alive:
                continue
            else:
                found.failures[node] = "it did not answer"
            del tasks[node]
    return found._replace(contents=dict(sorted(found.contents.items())))


def mark(folder: str, shards: int) -> None:
    """Make the folder on every node, for shards that are about to be copied into it."""
    for task in [run_on(node, _create, folder, [], shards, {}) for node in live_nodes()]:
        result_of(task)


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
    if (claimed := result_of(run_on(min(nodes), _claim, folder, shards))) != shards:
        raise ProgrammingError(f"{folder!r} is being made with {claimed} shards, not {shards}")
    own = {node: [s for s in range(shards) if fit[s % len(fit)] == node] for node in nodes}
    for task in [run_on(node, _create, folder, own[node], shards, options) for node in nodes]:
        result_of(task)
