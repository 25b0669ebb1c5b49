"""Keeps closing and forking away from the calls that other threads are in.

Every use of a file's map is a `call` on that file, and any number may run at once. Work that needs
the file to itself shuts its gate: new calls wait there, and the work starts once the running ones
have returned. A fork shuts the gate of `EVERYTHING`.

All state is in dictionaries, whose single operations neither a thread nor an interrupt can split.
"""

import threading
from collections.abc import Callable
from functools import partial

from tachiomdb.guards import Result, always, wait_until

EVERYTHING = object()

_calls: dict[object, tuple[int, object]] = {}  # each running call's thread, and what it is on
_shut_by: dict[object, int] = {}  # the thread that has shut each gate
_postponed: dict[int, list[Callable[[], None]]] = {}  # by thread
_helper = threading.local()


def _me() -> int:
    return vars(_helper).get("of") or threading.get_ident()


def helping() -> Callable[[], None]:
    """What a pool's thread runs first, to count as this one: a finaliser may run on either."""
    return partial(setattr, _helper, "of", _me())


def _calls_on(subject: object) -> dict[object, int]:
    running = _calls.copy().items()
    return {ticket: thread for ticket, (thread, on) in running if subject in (on, EVERYTHING)}


def in_call(subject: object) -> bool:
    """Whether this thread is in a call, as it is when a signal handler or finaliser cuts in."""
    return bool(_calls) and _me() in _calls_on(subject).values()


def _try_to_enter(ticket: object, subject: object) -> bool:
    me = _me()
    _calls[ticket] = me, subject  # first, so that whoever shuts a gate after this sees the call
    for gate in (subject, EVERYTHING) if _shut_by else ():
        # A call inside another must pass: the gate's owner is waiting for the outer one.
        if _shut_by.get(gate, me) != me and list(_calls_on(gate).values()).count(me) == 1:
            del _calls[ticket]
            return False
    return True


def _leave(ticket: object) -> None:
    _calls.pop(ticket, None)
    if _postponed and not in_call(EVERYTHING):
        always(lambda: None, *_postponed.pop(_me(), ()))


def call(subject: object, work: Callable[[], Result]) -> Result:
    def enter_and_work() -> Result:
        if not _try_to_enter(ticket, subject):
            wait_until(partial(_try_to_enter, ticket, subject))
        return work()

    ticket = object()
    return always(enter_and_work, partial(_leave, ticket))


def outside_calls(subject: object, cleanup: Callable[[], None]) -> None:
    """Clean up now or, if that would pull memory from under this thread's call, after it."""
    if in_call(subject):
        _postponed.setdefault(_me(), []).append(cleanup)
    else:
        cleanup()


def wait_for_calls(subject: object, of_thread: int | None = None) -> None:
    """Wait for the calls that other threads, or that one, are in now."""
    running, me = _calls_on(subject).items(), _me()
    awaited = [ticket for ticket, thread in running if thread != me and of_thread in (None, thread)]
    wait_until(lambda: _calls.keys().isdisjoint(awaited))


def shut(subject: object) -> None:
    """`reopen` must follow, even if this is interrupted."""
    wait_until(lambda: _shut_by.setdefault(subject, _me()) == _me())
    wait_for_calls(subject)


def has_shut(subject: object) -> bool:
    return bool(_shut_by) and _shut_by.get(subject) == _me()


def reopen(subject: object) -> None:
    if has_shut(subject):
        del _shut_by[subject]


def alone(subject: object, work: Callable[[], Result]) -> Result:
    """Run `work` while no other thread is in a call on `subject`, or alone with it."""

    def shut_and_work() -> Result:
        shut(subject)
        return work()

    if has_shut(subject):
        return work()
    # It counts as a call on nothing in particular, so that a fork waits for it.
    return call(None, partial(always, shut_and_work, partial(reopen, subject)))


def forget_other_threads() -> None:
    """In a forked child, which has only the thread that forked."""
    for ticket, (thread, _) in _calls.copy().items():
        if thread != _me():
            del _calls[ticket]
    _shut_by.clear()
    _postponed.clear()
