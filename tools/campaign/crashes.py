"""Ending a scenario badly: by a kill, by a failed write, or on a full disk."""

import errno
import itertools
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import lmdb
import numpy as np
from scenarios import Job, Stage, start, verify

import tachiomdb
from tachiomdb.storage.transaction import Transaction

_REFUSED = 3  # a child's exit status after a clear error


def kill(stage: Stage, count: int, rng: np.random.Generator) -> int:
    """Kill the scenario `count` times, at random moments. A run that ends first does not count."""
    stage.scenario.run(stage.reset())  # so that no child loads kernels
    job, began = stage.reset(), time.perf_counter()
    start(stage.scenario.run, job).join()
    seconds, killed = time.perf_counter() - began, 0
    while killed < count:
        job = stage.reset()
        child = start(stage.scenario.run, job)
        time.sleep(rng.uniform(0, seconds))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL), child.exitcode
        killed += child.exitcode != 0
        verify(job)
    return killed


@contextmanager
def _failing(at: int, lasting: bool) -> Iterator[list[int]]:
    """Write number `at` fails and, if `lasting`, all later ones. Yields those that did."""
    numbers, failed = itertools.count(), []

    def flaky(original: Callable[..., Any], error: Exception) -> Callable[..., Any]:
        def write(*args: Any, **options: Any) -> Any:
            if (number := next(numbers)) == at or (lasting and number > at):
                failed.append(number)
                raise error
            return original(*args, **options)

        return write

    with ExitStack() as patches:
        for owner, names, error in (
            (Transaction, ("put", "delete", "commit"), lmdb.Error("Input/output error")),
            (os, ("fsync", "replace"), OSError(errno.EIO, "Input/output error")),
        ):
            for name in names:
                patches.enter_context(
                    mock.patch.object(owner, name, flaky(getattr(owner, name), error))
                )
        yield failed


def fail_each_write(stage: Stage, lasting: bool, step: int = 1) -> int:
    """Fail every `step`th write in turn, until the scenario gets through. Returns how many."""
    for trial in itertools.count():
        job, raised = stage.reset(), False
        with _failing(trial * step, lasting) as failed:
            try:
                stage.scenario.run(job)
            except tachiomdb.OperationalError:
                raised = True
        assert raised == bool(failed), f"write {failed} failed unnoticed"
        verify(job)
        if not failed:
            break
    return trial


def _run_cramped(stage: Stage, job: Job, most_bytes: int | None) -> None:
    if most_bytes is not None:
        import resource  # which Windows lacks

        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        stage.scenario.run(job)
    except tachiomdb.OperationalError as error:
        assert most_bytes is not None or "full" in str(error), error
        sys.exit(_REFUSED)


def run_out_of_room(stage: Stage, step: int, fill_disk: bool) -> int:
    """Give the scenario `step` more bytes each time, until it fits. Returns how often it did not.

    With `fill_disk`, the stage's file system is filled up. Otherwise the size of files is limited.
    """
    ballast = stage.folder.with_name("ballast")
    for trial in itertools.count():
        job, room = stage.reset(), trial * step
        if fill_disk:
            ballast.write_bytes(bytes(max(shutil.disk_usage(stage.folder).free - room, 0)))
        child = start(_run_cramped, stage, job, None if fill_disk else room)
        child.join()
        ballast.unlink(missing_ok=True)
        assert child.exitcode in (0, _REFUSED), f"exit {child.exitcode} with {room} bytes free"
        verify(job)
        if child.exitcode == 0:
            break
    return trial
