"""Reaching each shard through a named actor, which all clients share."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tachiomdb import OperationalError
from tachiomdb.integrations.ray import folders
from tachiomdb.sharded import Call, Shard
from tachiomdb.types import Progress

_NAMESPACE = "tachiomdb"
_LOOK = 0.2  # seconds between looks at calls that take long
_SURVEY = 3.0  # seconds to wait for a node that may have died unnoticed
_WAITING = object()


# It takes no CPU of Ray's, so that tasks which write to it cannot keep it from being scheduled.
@ray.remote(num_cpus=0, max_restarts=-1, max_concurrency=64, concurrency_groups={"pulse": 1})
class ShardActor:
    def __init__(self, folder: str, shard: int, shards: int) -> None:
        self._shard = Shard(folders.path_of(folder, shard, shards))

    def serve(self, call: Call, deadline: float, is_repeat: bool) -> Any:
        result = self._shard.serve(call, deadline, is_repeat)
        return self._shard.is_unused if call.method == "close" else result

    @ray.method(concurrency_group="pulse")
    def pulse(self, client: Any) -> Any:
        return self._shard.progress_of(client)


def _name(folder: str, shard: int, shards: int, node: str) -> str:
    return f"shard {shard} of {shards} in {folder} on {node}"


def stop_actor(folder: str, shard: int, shards: int, node: str) -> None:
    """Its clients start another at their next call."""
    with suppress(ValueError):  # there is none
        ray.kill(ray.get_actor(_name(folder, shard, shards, node), _NAMESPACE))


def _is_done(task: Any) -> bool:
    return bool(ray.wait([task], timeout=0)[0])


class _Attempts:
    """At one call of one shard."""

    def __init__(self, shard: int, call: Call, timeout: float, progress: Progress | None) -> None:
        self.call, self._shard, self._timeout, self._progress = call, shard, timeout, progress
        self._deadline, self._sent = time.monotonic() + timeout, False
        self.actor: Any = None
        self.task: Any = None
        self._pulse: Any = None

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def send(self, actor: Any) -> None:
        self.task = actor.serve.remote(self.call, time.time() + self.seconds_left(), self._sent)
        self.actor, self._sent, self._pulse = actor, True, None

    def look(self) -> Any:
        """The outcome, or `_WAITING`. It raises a `RayError` if the actor is gone."""
        if _is_done(self.task):
            try:
                return ray.get(self.task)
            except RayTaskError as error:
                return OperationalError(f"{type(error.cause).__name__}: {error.cause}")
        if self._progress is not None and (self._pulse is None or _is_done(self._pulse)):
            if self._pulse is not None:
                state = ray.get(self._pulse)
                self._deadline = time.monotonic() + self._timeout
                if state:
                    self._progress(f"shard {self._shard}: {state[0]}", *state[1:])
            self._pulse = self.actor.pulse.remote(self.call.client)
        return _WAITING


class Actors:
    """A `Transport`.

    Ray restarts an actor on its node. A node that has gone comes back under another id, so the
    file is looked for again.
    """

    def __init__(self, folder: str, shards: int, found: Mapping[str, Any]) -> None:
        """`found` is a survey of the folder."""
        self._folder, self.shards = folder, shards
        self._actors: dict[int, Any] = {}
        self._adopt(found, range(shards))

    def _adopt(self, found: Mapping[str, Any], shards: Iterable[int]) -> None:
        for shard in shards:
            if (node := folders.holder_of(shard, found)) is not None:
                self._actors[shard] = ShardActor.options(  # type: ignore[attr-defined]
                    name=_name(self._folder, shard, self.shards, node),
                    namespace=_NAMESPACE,
                    get_if_exists=True,
                    lifetime="detached",
                    scheduling_strategy=folders.pinned_to(node),
                ).remote(self._folder, shard, self.shards)

    def _drop(self, shard: int, actor: Any) -> None:
        if self._actors.get(shard) is actor:
            self._actors.pop(shard, None)

    def _outcome(self, shard: int, attempts: _Attempts, timeout: float) -> Any:
        """Or `_WAITING`."""
        try:
            if attempts.task is not None and (outcome := attempts.look()) is not _WAITING:
                return outcome
        except RayError:
            self._drop(shard, attempts.actor)
            attempts.task = None
        # A new actor would have nothing to close.
        if attempts.seconds_left() and (attempts.task or attempts.call.method != "close"):
            return _WAITING
        cause = f"no answer in {timeout:g} s"
        if shard not in self._actors:
            cause += f": its actor is gone, or {folders.absence(self._folder, shard, self.shards)}"
        return OperationalError(cause)

    def _run(self, waiting: dict[int, _Attempts], timeout: float) -> dict[int, Any]:
        outcomes: dict[int, Any] = {}
        while True:
            for shard, attempts in waiting.items():
                if attempts.task is None and (actor := self._actors.get(shard)):
                    attempts.send(actor)
            tasks = [attempts.task for attempts in waiting.values() if attempts.task]
            with suppress(RayError):  # each is then looked at by itself
                results = ray.get(tasks, timeout=min(_LOOK, timeout / 4))
                if len(results) == len(waiting):
                    return outcomes | dict(zip(waiting, results, strict=True))
            for shard in list(waiting):
                if (outcome := self._outcome(shard, waiting[shard], timeout)) is not _WAITING:
                    outcomes[shard] = outcome
                    del waiting[shard]
            if not waiting:
                return outcomes
            if lost := waiting.keys() - self._actors.keys():
                time.sleep(min(_LOOK, timeout / 4))
                left = min(attempts.seconds_left() for attempts in waiting.values())
                self._adopt(folders.survey(self._folder, min(left, _SURVEY)), lost)

    def run(
        self, calls: Mapping[int, Call], timeout: float, progress: Progress | None
    ) -> dict[int, Any]:
        waiting = {
            shard: _Attempts(shard, call, timeout, progress) for shard, call in calls.items()
        }
        outcomes = self._run(waiting, timeout)
        for shard, call in calls.items():
            was_last_client = call.method == "close" and outcomes[shard] is True
            if was_last_client and (actor := self._actors.pop(shard, None)):
                ray.kill(actor)
        return outcomes
