"""Running batches of kernel work on several cores, and reporting how far it is."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from tachiomdb.guards import Result, wait_until
from tachiomdb.types import Progress, silent

Item = TypeVar("Item")

BATCH_VALUES = 1 << 21  # floats in a batch: large enough to hide Python, small enough for a cache


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    """`report` runs on the calling thread between batches, and stops the work by raising."""

    threads: int = 1
    report: Progress = silent
    on_start: Callable[[], None] | None = None  # run by each thread of a pool

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """Results in order. Items are drawn only as needed, so memory stays bounded."""
        if self.threads == 1:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(self.threads, "tachiomdb", self.on_start)
        running: deque[Future[Result]] = deque()
        try:
            for item in items:
                try:
                    running.append(pool.submit(work, item))
                except RuntimeError:  # pools take no work once the main thread has returned
                    running.append(Future())
                    running[-1].set_result(work(item))
                if len(running) > self.threads:
                    yield running[0].result()
                    running.popleft()
            while running:
                yield running[0].result()
                running.popleft()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            _outwait(running)


def _outwait(tasks: Iterable[Future[Result]]) -> None:
    """Even through interrupts: the tasks read memory that the caller is about to give up."""
    interrupt = None
    while True:
        try:
            wait_until(lambda: all(task.done() for task in tasks))
            break
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt:
        raise interrupt
