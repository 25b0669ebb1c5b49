"""Record each scenario's writes and syncs, and verify what a power failure could leave of them.

It needs Linux and strace. A violation raises.
"""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import tracing
import workload
from disk import FATES, Disk, Files, Sync, SyncKind
from scenarios import BACKUP, NAME, Stage, small_sizes, start, verify
from tracing import LockFileOpened, NotUnderstood, Printed
from workload import WORKLOADS

_HANG_SECONDS = 120
_ATTEMPTS_PER_IMAGE = 100  # to find one that differs from all before it


class Violation(AssertionError):
    """An image lost a commit, failed `check` or refused further work."""


class Image(NamedTuple):
    """The folder after a power failure, and what had been promised by then."""

    cut: int  # the events that came before the failure
    fate: str
    files: Files
    lock_files: Files
    commits: int
    backed_up: int


def _is_lock_file(name: str) -> bool:
    return name.startswith((f"{NAME}-", f"{BACKUP}-"))


def _read_folder(folder: Path, lock_files: bool) -> Files:
    paths = (path for path in folder.iterdir() if _is_lock_file(path.name) == lock_files)
    return {path.name: path.read_bytes() for path in sorted(paths)}


class Recording:
    """One real run of a workload."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._stage = name, Stage(WORKLOADS[name], folder.resolve())
        verify(self._stage.reset())  # so that no child loads kernels
        folder = self._stage.reset().path.parent
        self._before = _read_folder(folder, lock_files=False)
        arguments = [workload.__file__, name, str(folder)]
        self._events = tracing.trace(arguments, folder, list(self._before), _is_lock_file)
        self._stale_lock_files = _read_folder(folder, lock_files=True)
        if self._disk(len(self._events)).cached() != _read_folder(folder, lock_files=False):
            raise NotUnderstood(f"replaying the trace of {name} does not give the real files")
        # Just before a sync the most is at risk: whatever a failure could have left since the
        # previous sync, it can also leave then.
        syncs = [at for at, event in enumerate(self._events) if isinstance(event, Sync)]
        self.cuts = [*syncs, len(self._events)]

    def _disk(self, cut: int, ignored: frozenset[SyncKind] = frozenset()) -> Disk:
        disk = Disk(self._before, ignored)
        for event in self._events[:cut]:
            if not isinstance(event, Printed | LockFileOpened):
                disk.apply(event)
        return disk

    def _acknowledged(self, cut: int) -> tuple[int, int]:
        marks = [event.text for event in self._events[:cut] if isinstance(event, Printed)]
        commits, backed_up = marks[-1].split() if marks else (self._stage.scenario.commits, -1)
        return int(commits), int(backed_up)

    def _lock_files(self, cut: int, rng: np.random.Generator) -> Files:
        """Nothing syncs them, so each is missing, empty, zeroed or out of date."""
        found = {}
        for name in sorted({e.name for e in self._events[:cut] if isinstance(e, LockFileOpened)}):
            stale = self._stale_lock_files.get(name, b"")
            if (contents := (None, b"", bytes(len(stale)), stale)[rng.integers(4)]) is not None:
                found[name] = contents
        return found

    def images(
        self, rng: np.random.Generator, ignored: frozenset[SyncKind] = frozenset()
    ) -> Iterator[Image]:
        """Different images, going round the cuts, until no new one turns up."""
        seen: set[int] = set()
        attempts = 0
        for cut in itertools.cycle(rng.permutation(self.cuts).tolist()):
            fate, promised = str(rng.choice(list(FATES))), self._acknowledged(cut)
            files = self._disk(cut, ignored).after_power_loss(fate, rng)
            if (key := hash((frozenset(files.items()), promised))) not in seen:
                seen.add(key)
                attempts = 0
                yield Image(cut, fate, files, self._lock_files(cut, rng), *promised)
            elif (attempts := attempts + 1) > _ATTEMPTS_PER_IMAGE:
                return

    def verify(self, image: Image) -> None:
        """In a child process, since a bad image may crash it."""
        job = self._stage.reset()
        job.path.unlink(missing_ok=True)
        for name, contents in (image.files | image.lock_files).items():
            job.path.with_name(name).write_bytes(contents)
        job.acknowledge(image.commits, image.backed_up)
        child = start(verify, job)
        child.join(_HANG_SECONDS)
        child.kill()
        child.join()
        if child.exitcode != 0:
            raise Violation(
                f"{self._name}: exit {child.exitcode} on an image with unsynced changes "
                f"{image.fate}, after {image.cut} of {len(self._events)} events"
            )


def lose_power(recording: Recording, count: int, rng: np.random.Generator) -> Counter[str]:
    """Verify that many images. Returns how many there were of each fate."""
    fates: Counter[str] = Counter()
    for image in itertools.islice(recording.images(rng), count):
        recording.verify(image)
        fates[image.fate] += 1
    return fates


def run(folder: Path, images: int, rng: np.random.Generator) -> None:
    if not tracing.can_trace():
        raise click.ClickException("simulating power loss needs strace, and permission to trace")
    left = images
    for done, name in enumerate(WORKLOADS):
        recording = Recording(name, folder)
        fates = lose_power(recording, -(-left // (len(WORKLOADS) - done)), rng)
        left -= fates.total()
        counts = ", ".join(f"{fates[fate]} {fate}" for fate in FATES)
        click.echo(f"{name:<17}power lost at {len(recording.cuts)} moments: {counts}")
    click.echo(f"{images - left} different images verified")


@click.command(help=__doc__)
@click.option("--images", default=500, show_default=True, type=click.IntRange(min=1))
@click.option("--seed", default=0, show_default=True)
def main(images: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, small_sizes():
        run(Path(scratch, "trial"), images, np.random.default_rng(seed))


if __name__ == "__main__":
    main()
