"""A model of one folder on a disk: what a power failure may leave of the changes made to it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np

SECTOR = 512  # bytes that a disk writes whole or not at all

Item = TypeVar("Item")
Files = dict[str, bytes]
SyncKind = Literal["file", "folder", "write"]


class Write(NamedTuple):
    file: int  # files have numbers, since their names change
    offset: int
    data: bytes


class Resize(NamedTuple):
    file: int
    length: int


class Naming(NamedTuple):
    """A creation, rename or removal. It reaches the disk whole or not at all."""

    files: Mapping[str, int | None]  # what each name now leads to


class Sync(NamedTuple):
    """Makes durable a file's data and length, the folder's names, or just the last write."""

    kind: SyncKind
    file: int | None = None


Change = Write | Resize | Naming
Fate = Callable[[Sequence[Item], np.random.Generator], list[Item]]


def _keep_none(changes: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    return []


def _keep_the_first(changes: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    return list(changes[: int(rng.integers(len(changes) + 1))])


def _keep_any(changes: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    """A disk that writes in an order of its own may have got to any of them."""
    share = rng.choice([0.1, 0.5, 0.9])
    return [change for change in changes if rng.random() < share]


# What becomes of unsynced changes. "torn" decides on each sector of a write by itself.
FATES: dict[str, Fate] = {
    "dropped": _keep_none,
    "cut short": _keep_the_first,
    "reordered": _keep_any,
    "torn": _keep_any,
}


def _sectors(write: Write) -> Iterator[Write]:
    file, offset, data = write
    for start in range(-(offset % SECTOR), len(data), SECTOR):
        yield Write(file, offset + max(start, 0), data[max(start, 0) : start + SECTOR])


def _resize(contents: bytearray, length: int) -> None:
    contents[length:] = bytes(max(length - len(contents), 0))


def _apply(contents: bytearray, change: Write | Resize) -> None:
    if isinstance(change, Resize):
        _resize(contents, change.length)
    else:
        end = change.offset + len(change.data)
        _resize(contents, max(end, len(contents)))
        contents[change.offset : end] = change.data


class _File:
    def __init__(self, contents: bytes = b"") -> None:
        self.cached = bytearray(contents)  # as programs see it
        self.sync()

    def sync(self) -> None:
        self._synced = bytes(self.cached)
        self._changes: list[tuple[Write | Resize, bool]] = []  # since then, and if each is durable
        self._lengths = [len(self.cached)]  # that it has had since then
        self._least_length = 0

    def change(self, change: Write | Resize) -> None:
        _apply(self.cached, change)
        self._changes.append((change, False))
        self._lengths.append(len(self.cached))

    def sync_last_write(self) -> None:
        write, _ = self._changes.pop()
        assert isinstance(write, Write)
        self._changes.append((write, True))
        self._least_length = max(self._least_length, write.offset + len(write.data))

    def after_power_loss(self, fate: str, rng: np.random.Generator) -> bytes:
        pieces = [
            (piece, durable)
            for whole, durable in self._changes
            for piece in (
                _sectors(whole) if fate == "torn" and isinstance(whole, Write) else [whole]
            )
        ]
        at_risk = [at for at, (_, durable) in enumerate(pieces) if not durable]
        kept, contents = set(FATES[fate](at_risk, rng)), bytearray(self._synced)
        for at, (piece, durable) in enumerate(pieces):
            if durable or at in kept:
                _apply(contents, piece)
        # A file's length is stored apart from its data, so it may be ahead of them or behind.
        if FATES[fate] is _keep_any and rng.random() < 0.5:
            _resize(contents, max(int(rng.choice(self._lengths)), self._least_length))
        return bytes(contents)


class Disk:
    """The files that it starts with are durable, and numbered from 0 in their order."""

    def __init__(self, files: Files, ignored: frozenset[SyncKind] = frozenset()) -> None:
        """Syncs of the `ignored` kinds do nothing, as if the program had left them out."""
        self._files = dict(enumerate(map(_File, files.values())))
        self._synced_names = {name: number for number, name in enumerate(files)}
        self._namings: list[Naming] = []
        self._ignored = ignored

    def _file(self, number: int) -> _File:
        return self._files.setdefault(number, _File())

    def _names_after(self, namings: list[Naming]) -> dict[str, int]:
        names: dict[str, int | None] = dict(self._synced_names)
        for naming in namings:
            names.update(naming.files)
        return {name: number for name, number in names.items() if number is not None}

    def apply(self, step: Change | Sync) -> None:
        match step:
            case Write() | Resize():
                self._file(step.file).change(step)
            case Naming():
                self._namings.append(step)
            case Sync(kind) if kind in self._ignored:
                pass
            case Sync("folder"):
                self._synced_names, self._namings = self._names_after(self._namings), []
            case Sync("file", int(number)):
                self._file(number).sync()
            case Sync("write", int(number)):
                self._file(number).sync_last_write()
            case _:
                raise ValueError(f"{step} names no file")

    def cached(self) -> Files:
        """The folder as programs see it."""
        return {
            name: bytes(self._file(number).cached)
            for name, number in self._names_after(self._namings).items()
        }

    def after_power_loss(self, fate: str, rng: np.random.Generator) -> Files:
        """One state that the folder could be found in, if the power failed now."""
        names = self._names_after(FATES[fate](self._namings, rng))
        return {name: self._file(n).after_power_loss(fate, rng) for name, n in names.items()}
