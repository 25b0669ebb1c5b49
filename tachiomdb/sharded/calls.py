"""Sending calls to shards, and what it means when some of them fail."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from xxhash import xxh3_64_intdigest

from tachiomdb.errors import BusyError, ClosedError, Error, OperationalError, ShardError
from tachiomdb.sharded.options import Options
from tachiomdb.types import Id, MaintenanceMode, Progress, silent

Item = TypeVar("Item")
# Seconds for a shard's process to start on a busy machine, however short the timeout.
STARTING = 60.0


class Client(NamedTuple):
    """A connection, as every call describes it: a shard may have restarted since the last."""

    name: str
    collection: str | None
    readonly: bool
    maintenance: MaintenanceMode
    timeout: float


class Call(NamedTuple):
    client: Client
    method: str  # of `Shard`
    arguments: tuple[Any, ...]


class Patience(NamedTuple):
    """How long to wait for a shard. A call is sent again meanwhile if its shard has gone away."""

    timeout: float
    # If there is one, the call may take any time, as long as its shard gives a sign of life
    # within each `timeout`.
    progress: Progress | None = None
    skips_absent: bool = False  # whether to fail at once for a shard that is known to be away


class TooLateError(BusyError):
    """A shard has not begun a write, and will not. It may be sent again."""


class Transport(Protocol):
    @property
    def shards(self) -> int: ...

    def run(self, calls: Mapping[int, Call], patience: Patience) -> dict[int, Any]:
        """Each shard's result of `Shard.serve`, or an exception if there is none."""

    def prepare_copy(self, folder: str, overwrite: bool) -> None:
        """Before any shard is backed up into a folder: raise unless they all may be."""


def shard_of(document_id: Id, shards: int) -> int:
    """Stored shards depend on this, so it must never change."""
    spelled = f"s{document_id}" if isinstance(document_id, str) else f"i{document_id:x}"
    return xxh3_64_intdigest(spelled.encode()) % shards


def raise_failures(outcomes: Mapping[int, Any], committed: Iterable[int] | None = None) -> None:
    """Bad input raises what one file would, unless some shard has committed all the same."""
    failed = {shard: own for shard, own in sorted(outcomes.items()) if isinstance(own, Exception)}
    if not failed:
        return
    first = next(iter(failed.values()))
    done = None if committed is None else sorted(committed)
    refused = all(
        isinstance(e, Error) and not isinstance(e, OperationalError) for e in failed.values()
    )
    if refused and not done:
        raise first
    raise ShardError({shard: str(error) for shard, error in failed.items()}, done) from first


def succeeded(outcomes: Mapping[int, Any]) -> dict[int, Any]:
    return {shard: own for shard, own in outcomes.items() if not isinstance(own, Exception)}


class Caller:
    """One connection's way to its shards. Arguments are given by shard."""

    def __init__(self, transport: Transport, options: Options) -> None:
        self.transport, self.options, self.closed = transport, options, False
        self.shards = range(transport.shards)
        settings = options.collection, options.readonly, options.maintenance, options.timeout
        self._client = Client(secrets.token_hex(8), *settings)

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the connection is closed")

    def check_writable(self) -> None:
        self.check_open()
        if self.options.readonly:
            raise OperationalError("cannot write: the connection is read-only")

    def to_all(self, *arguments: Any) -> dict[int, tuple[Any, ...]]:
        return dict.fromkeys(self.shards, arguments)

    def route(self, items: Iterable[Item], id_of: Callable[[Item], Id]) -> dict[int, list[Item]]:
        routed: dict[int, list[Item]] = {}
        for item in items:
            routed.setdefault(shard_of(id_of(item), len(self.shards)), []).append(item)
        return routed

    def to_owners(self, ids: Iterable[Id] | None, *more: Any) -> dict[int, tuple[Any, ...]]:
        """Arguments that start with each shard's own ids. With None, all shards get None."""
        if ids is None:
            return self.to_all(None, *more)
        return {shard: (own, *more) for shard, own in self.route(ids, lambda id: id).items()}

    def attempt(
        self,
        method: str,
        arguments: Mapping[int, tuple[Any, ...]],
        progress: Progress | None = None,
        *,
        timeout: float | None = None,
        skips_absent: bool = False,
    ) -> dict[int, Any]:
        """Each shard's result or exception. The last three arguments are those of `Patience`."""
        self.check_open()
        calls = {shard: Call(self._client, method, own) for shard, own in arguments.items()}
        patience = Patience(timeout or self.options.timeout, progress, skips_absent)
        return self.transport.run(calls, patience)

    def read(
        self,
        method: str,
        arguments: Mapping[int, tuple[Any, ...]],
        progress: Progress | None = None,
    ) -> dict[int, Any]:
        raise_failures(outcomes := self.attempt(method, arguments, progress))
        return dict(sorted(outcomes.items()))

    def read_some(
        self,
        method: str,
        arguments: Mapping[int, tuple[Any, ...]],
        progress: Progress | None = None,
        starting: bool = False,
    ) -> dict[int, Any]:
        """If the user allows it, without the shards that cannot answer, unless none can."""
        timeout = max(self.options.timeout, STARTING) if starting else self.options.timeout
        partial = self.options.allow_partial
        outcomes = self.attempt(method, arguments, progress, timeout=timeout, skips_absent=partial)
        if partial and succeeded(outcomes):
            outcomes = {s: o for s, o in outcomes.items() if not isinstance(o, OperationalError)}
        raise_failures(outcomes)
        return outcomes

    def write(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        self.check_writable()
        outcomes = self.attempt(method, arguments, silent)
        raise_failures(outcomes, committed=succeeded(outcomes))
        return outcomes
