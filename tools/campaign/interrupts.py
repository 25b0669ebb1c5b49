"""Interrupt a call at each of its lines and function entries in turn. A violation raises."""

import itertools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import click
from scenarios import SCENARIOS, Stage, document, small_sizes

import tachiomdb
from tachiomdb import Connection

Call = Callable[[Connection, list[int]], None]  # notes the ids whose writes have returned
Place = tuple[str, int, str]

_FIRST, _SECOND, _UNDONE, _NEXT, _OTHERS = range(1000, 1005)
# Other libraries are left out. Python's locks, for one, rely on a `with` block never being
# interrupted as it ends, which only a tracer can do.
_TRACED = ("tachiomdb", __name__, "contextlib", "weakref")


def _insert(con: Connection, returned: list[int]) -> None:
    con.insert_many([document(_FIRST), document(_SECOND)])
    returned += [_FIRST, _SECOND]


def _transaction(con: Connection, returned: list[int]) -> None:
    with con.transaction():
        con.insert_many([document(_FIRST)])
        with con.transaction():
            con.insert_many([document(_SECOND)])
        with suppress(KeyError), con.transaction():
            con.insert_many([document(_UNDONE)])
            raise KeyError
    returned += [_FIRST, _SECOND]


def _refused_insert(con: Connection, returned: list[int]) -> None:
    with suppress(tachiomdb.IntegrityError):
        con.insert_many([document(_UNDONE), document(1)])


def _snapshot(con: Connection, returned: list[int]) -> None:
    with con.snapshot():
        con.search(document(1).vectors)


CALLS: dict[str, Call] = {
    "insert": _insert,
    "refused insert": _refused_insert,
    "transaction": _transaction,
    "snapshot": _snapshot,
    "maintain": lambda con, returned: con.maintain(),
    "close": lambda con, returned: con.close(),
}


def _trace(call: Callable[[], None], visit: Callable[[Place], None]) -> BaseException | None:
    """Run `call`, with a visit before each step. Returns the interrupt, with its traceback."""

    def tracer(frame: FrameType, event: str, argument: Any) -> Any:
        module, caller = frame.f_globals.get("__name__", ""), frame.f_back
        ours = module.startswith(("tachiomdb", __name__))
        if not module.startswith(_TRACED) or not (ours or (caller and caller.f_trace)):
            return None
        if event in ("call", "line"):
            visit((frame.f_code.co_filename, frame.f_lineno, event))
        return tracer

    previous = sys.gettrace()
    with mock.patch.object(sys, "unraisablehook", lambda swallowed_by_a_finaliser: None):
        try:
            sys.settrace(tracer)
            call()
        except KeyboardInterrupt as interrupt:
            return interrupt
        finally:
            sys.settrace(previous)
    return None


def _use_elsewhere(path: Path) -> set[int]:
    """In another process, which needs both the write lock and the maintenance lock."""
    with tachiomdb.connect(path, maintenance="manual", timeout=5) as con:
        con.delete(_OTHERS)
        con.maintain()
        return {found.id for found in con.scan()}


@contextmanager
def other_process() -> Iterator[Executor]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def _trial(stage: Stage, name: str, other: Executor, visit: Callable[[Place], None]) -> None:
    path, returned = stage.reset().path, list[int]()
    # Only where no background thread can take the work that the call is to do.
    con = tachiomdb.connect(path, maintenance="manual" if name == "maintain" else "background")
    if name == "close":
        _insert(con, returned)
    before = {found.id for found in con.scan()} - set(returned)
    kept_as_in_a_notebook = _trace(lambda: CALLS[name](con, returned), visit)

    # First, since a later call in this process might tidy up.
    added = other.submit(_use_elsewhere, path).result() ^ before
    assert added in (set(returned), {_FIRST, _SECOND}), f"{added} after {returned} returned"
    with suppress(tachiomdb.ClosedError) if name == "close" else nullcontext():
        con.insert_many([document(_NEXT)])
        with tachiomdb.connect(path, readonly=True) as reader:
            assert _NEXT in reader, "the next write returned, and was not committed"
    con.close(wait=False)
    tachiomdb.compact(path, dry_run=True)  # which raises if anything still has the file open
    del kept_as_in_a_notebook


def sweep(folder: Path, name: str, other: Executor, every: int = 1) -> int:
    """Interrupt the call at each step, or at every so many distinct ones. Returns how often."""
    stage = Stage(SCENARIOS["merging" if name == "maintain" else "sealing"], folder)
    for _ in range(2):  # the first run loads kernels and fills caches
        steps: list[Place] = []
        _trial(stage, name, other, steps.append)
    distinct = sorted({place: number for number, place in enumerate(steps)}.values())
    targets = range(len(steps)) if every == 1 else distinct[::every]
    for target in targets:
        numbers = itertools.count()

        def interrupt(place: Place, target: int = target, numbers: Any = numbers) -> None:
            if next(numbers) == target:
                raise KeyboardInterrupt(place)

        try:
            _trial(stage, name, other, interrupt)
        except Exception as error:
            error.add_note(f"after an interrupt at {steps[target]}")
            raise
    return len(targets)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CALLS)))
def main(names: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch, small_sizes(), other_process() as other:
        for name in names or CALLS:
            click.echo(f"{name:<16}{sweep(Path(scratch, 'trial'), name, other)} interrupts")


if __name__ == "__main__":
    main()
