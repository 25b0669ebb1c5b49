"""Cleaning up and waiting, in ways that an interrupt cannot leave half done."""

import time
from collections.abc import Callable
from typing import TypeVar

from tachiomdb.errors import BusyError

Result = TypeVar("Result")

# Called between two attempts to get something. It gives up by raising.
Waiting = Callable[[], None]

_FIRST_PAUSE, _LONGEST_PAUSE = 50e-6, 2e-3


def always(work: Callable[[], Result], *cleanups: Callable[[], object]) -> Result:
    """Run `work`, then the cleanups, which must be safe to run at any point and more than once.

    Ctrl-C can land inside a `finally` block and skip the rest of it. So whenever an exception is
    on its way out, the cleanups run a second time.
    """
    try:
        try:
            return work()
        finally:
            for cleanup in cleanups:
                cleanup()
    except BaseException:
        for cleanup in cleanups:
            cleanup()
        raise


def wait_until(ready: Callable[[], object], waiting: Waiting = lambda: None) -> None:
    """Poll, since the system's own waits for a lock have no timeout."""
    pause = _FIRST_PAUSE
    while not ready():
        waiting()
        time.sleep(pause)
        pause = min(pause * 1.25, _LONGEST_PAUSE)


def waiting_up_to(timeout: float, what: str) -> Waiting:
    deadline = time.monotonic() + timeout

    def waiting() -> None:
        if time.monotonic() >= deadline:
            raise BusyError(f"the database is busy: waited {timeout:g} s for {what}")

    return waiting
