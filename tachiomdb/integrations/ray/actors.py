"""Reaching each shard through a named actor, which all clients share."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import inf
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tachiomdb import OperationalError
from tachiomdb.integrations.ray import folders
from tachiomdb.integrations.ray.folders import Survey
from tachiomdb.sharded import STARTING, Call, Client, Patience, Shard, TooLateError

_NAMESPACE = "tachiomdb"
_POLL = 0.2  # seconds between checks on calls that take long
_SURVEY = 3.0  # seconds to wait for a node that may have died unnoticed
_STILL_ABSENT = 5.0  # seconds for which a shard that was not found is taken to be away
_WAITING = object()  # in place of an outcome


# It takes no CPU of Ray's, so that tasks which write to it cannot keep it from being scheduled.
@ray.remote(
    num_cpus=0,
    enable_task_events=False,
    max_restarts=-1,
    max_concurrency=64,
    concurrency_groups={"pulse": 1},
)
class ShardActor:
    def __init__(self, folder: str, shard: int, shards: int) -> None:
        self._shard = Shard(folders.path_of(folder, shard, shards))

    def serve(self, message: list[Any]) -> Any:
        client, method, arguments, deadline, is_repeat = message
        call = Call(Client(*client), method, tuple(arguments))
        result = self._shard.serve(call, deadline, is_repeat)
        return self._shard.is_unused if method == "close" else result

    @ray.method(concurrency_group="pulse")
    def pulse(self, client: Any) -> Any:
        return self._shard.progress_of(client)


def _name(found: Survey, shard: int, shards: int, node: str) -> str:
    return f"shard {shard} of {shards} in {found.contents[node].real_path} on {node}"


def stop_actor(found: Survey, shard: int, shards: int, node: str) -> None:
    """Its clients start another at their next call."""
    with suppress(ValueError):  # there is none
        ray.kill(ray.get_actor(_name(found, shard, shards, node), _NAMESPACE))


def _attachment() -> str:
    """It differs after each `ray.init`."""
    folders.check_attached()
    return ray.get_runtime_context().get_worker_id()


def _is_done(task: Any) -> bool:
    return bool(ray.wait([task], timeout=0)[0])


class _Attempts:
    """Getting one call through to one shard, however often it has to be sent."""

    def __init__(self, shard: int, call: Call, patience: Patience) -> None:
        self.call, self._shard = call, shard
        self._timeout, self._progress = patience.timeout, patience.progress
        self._deadline = time.monotonic() + self._timeout
        self._sent = False
        self.actor: Any = None
        self.task: Any = None
        self._pulse: Any = None

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def send(self, actor: Any) -> None:
        client, method, arguments = self.call
        deadline = time.time() + self.seconds_left()
        # As one list of plain values where possible, since Ray is slow over each other object.
        given = list(arguments) if method == "search" else arguments
        self.task = actor.serve.remote([list(client), method, given, deadline, self._sent])
        self.actor, self._sent, self._pulse = actor, True, None

    def check(self) -> Any:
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

    def __init__(self, found: Survey, shards: int) -> None:
        self._folder, self.shards = found.folder, shards
        self._actors: dict[int, Any] = {}
        self._missed: dict[int, float] = {}  # when each shard was last looked for in vain
        self._attachment = _attachment()
        self._adopt(found, range(shards))

    def _adopt(self, found: Survey, shards: Iterable[int]) -> None:
        for shard in shards:
            if (node := found.holder_of(shard)) is None:
                self._missed[shard] = time.monotonic()
                continue
            self._missed.pop(shard, None)
            self._actors[shard] = ShardActor.options(  # type: ignore[attr-defined]
                name=_name(found, shard, self.shards, node),
                namespace=_NAMESPACE,
                get_if_exists=True,
                lifetime="detached",
                scheduling_strategy=folders.pinned_to(node),
            ).remote(self._folder, shard, self.shards)

    def _outcome(self, shard: int, attempts: _Attempts, patience: Patience) -> Any:
        """The call's result, its error, or `_WAITING`."""
        try:
            if attempts.task is not None and (outcome := attempts.check()) is not _WAITING:
                if not isinstance(outcome, TooLateError) or not attempts.seconds_left():
                    return outcome
                attempts.task = None
        except RayError:
            if self._actors.get(shard) is attempts.actor:
                self._actors.pop(shard, None)
            attempts.task = None
        absence = folders.absence(self._folder, shard, self.shards)
        is_absent = time.monotonic() < self._missed.get(shard, -inf) + _STILL_ABSENT
        if is_absent and patience.skips_absent:
            return OperationalError(absence)
        # A new actor would have nothing to close.
        if attempts.seconds_left() and (attempts.task or attempts.call.method != "close"):
            return _WAITING
        silence = f"no answer in {patience.timeout:g} s"
        return OperationalError(f"{silence}: {absence}" if is_absent else silence)

    def _run(self, waiting: dict[int, _Attempts], patience: Patience) -> dict[int, Any]:
        outcomes: dict[int, Any] = {}
        pause = min(_POLL, patience.timeout / 4)
        while True:
            for shard, attempts in waiting.items():
                if attempts.task is None and (actor := self._actors.get(shard)):
                    attempts.send(actor)
            with suppress(RayError):  # each is then checked by itself
                results = ray.get([own.task for own in waiting.values() if own.task], timeout=pause)
                if len(results) == len(waiting) and TooLateError not in map(type, results):
                    return outcomes | dict(zip(waiting, results, strict=True))
            for shard in list(waiting):
                if (outcome := self._outcome(shard, waiting[shard], patience)) is not _WAITING:
                    outcomes[shard] = outcome
                    del waiting[shard]
            if not waiting:
                return outcomes
            if any(attempts.task is None for attempts in waiting.values()):
                time.sleep(pause)
            if lost := waiting.keys() - self._actors.keys():
                left = min(attempts.seconds_left() for attempts in waiting.values())
                self._adopt(folders.survey(self._folder, min(left, _SURVEY)), lost)

    def run(self, calls: Mapping[int, Call], patience: Patience) -> dict[int, Any]:
        closing = [shard for shard, call in calls.items() if call.method == "close"]
        if closing and not ray.is_initialized():
            return {}
        if (attachment := _attachment()) != self._attachment:  # Ray was shut down in between
            self._actors, self._attachment = {}, attachment
        waiting = {shard: _Attempts(shard, call, patience) for shard, call in calls.items()}
        outcomes = self._run(waiting, patience)
        for shard in closing:
            was_last_client = outcomes[shard] is True
            if was_last_client and (actor := self._actors.pop(shard, None)):
                ray.kill(actor)
        return outcomes

    def prepare_copy(self, folder: str, overwrite: bool) -> None:
        found = folders.survey(folder, STARTING)
        found.check_complete()
        if found.shards() not in (None, self.shards):
            raise OperationalError(f"{folder!r} has {found.shards()} shards of another database")
        if not overwrite and any(own.files for own in found.contents.values()):
            raise OperationalError(f"{folder!r} has shards already: overwrite replaces them")
        folders.mark(folder, self.shards)
