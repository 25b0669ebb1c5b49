"""`with` blocks that are cleaned up however they are left.

Python can deliver Ctrl-C just as `__exit__` starts, before its first line. No `try` can catch that,
and a notebook then keeps the block alive in its traceback, so no finaliser runs either. But the
`with` statement looks `__exit__` up before it enters, and drops what it got as soon as the block is
left. So each lookup gives a new object, and we clean up when that one is dropped.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tachiomdb.guards import always

Cleanups = list[Callable[[], object]]


def _clean_up(cleanups: Cleanups) -> None:
    for cleanup in cleanups:
        cleanup()


def _exit(block: "Block", *exception: Any) -> None:
    leave = partial(block.manager.__exit__, *exception)
    always(leave, partial(_clean_up, block.cleanups), block.watch.detach)


class _WatchedExit:
    def __get__(self, block: "Block | None", owner: type) -> Callable[..., None]:
        if block is None:  # as `ExitStack` looks it up
            return _exit
        block.last_exit = weakref.ref(method := partial(_exit, block))
        return method


class Block:
    """Like `contextmanager`, but the generator lists its cleanups, as for `always`."""

    def __init__(self, steps: Callable[[Cleanups], Iterator[None]]) -> None:
        self.cleanups: Cleanups = []
        self.manager = contextmanager(steps)(self.cleanups)
        self.last_exit: Callable[[], object] = lambda: None

    def __enter__(self) -> None:
        # Without a `with` statement, the block counts as left once it is dropped itself.
        self.watch = weakref.finalize(self.last_exit() or self, _clean_up, self.cleanups)
        try:
            self.manager.__enter__()
        except BaseException:
            self.watch()
            raise

    __exit__: Any = _WatchedExit()
