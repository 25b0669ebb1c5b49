"""The exceptions, arranged as in PEP 249."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that tachiomdb raises."""


class InterfaceError(Error):
    """The base of errors in how the API is used, whatever the database holds."""


class DatabaseError(Error):
    """Raised as such when a file is damaged, or is not a tachiomdb database."""


class DataError(DatabaseError):
    """A document, query or argument is not valid."""


class NoTextError(DataError):
    """Keywords were asked of a collection of vectors alone. Callers see it as a `DataError`."""


class IntegrityError(DatabaseError):
    """`insert` met an id that exists, or `update` one that does not."""


class OperationalError(DatabaseError):
    """The system refused: a missing file, a full disk, no permission to write."""


class BusyError(OperationalError):
    """A lock was not free within the connection's timeout."""


class ShardError(OperationalError):
    """Some shards `failed`, each for its reason. A write has `committed` on some others."""

    def __init__(self, failed: Mapping[int, str], committed: Sequence[int] | None = None) -> None:
        super().__init__(dict(failed), committed)
        self.failed, self.committed = dict(failed), committed

    def __str__(self) -> str:
        causes = "; ".join(f"shard {shard}: {cause}" for shard, cause in self.failed.items())
        if self.committed is None:
            return causes
        shards = ", ".join(map(str, self.committed))
        done = f"committed on shards {shards}" if shards else "is not known to have committed"
        return f"{causes}. The write {done}, and is safe to repeat"


class ProgrammingError(DatabaseError):
    """A call was made where it is not allowed, such as `load` inside a transaction."""


class DroppedError(ProgrammingError):
    """A connection's collection is gone. Callers see it as the `ProgrammingError` that it is."""


class ClosedError(InterfaceError, ProgrammingError):
    """A connection or cursor was used after it was closed."""


class MissingExtraError(ProgrammingError, ModuleNotFoundError):
    """A call needs an optional package that is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Put around an optional import, so that its failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the extra tachiomdb[{extra}], as {error.name} is missing: "
            f'in a clone, pip install ".[{extra}]"'
        ) from error
