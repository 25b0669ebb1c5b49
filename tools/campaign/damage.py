"""Damaging copies of a database, and using each one in a child process."""

import faulthandler
import mmap
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scenarios import Scenario, Stage, commit, document, start

import tachiomdb
from tachiomdb import Connection, DatabaseError

_REFUSED, _WRONG = 10, 11  # a child's exit status
_OUTCOMES = {
    0: "right answers",
    _REFUSED: "DatabaseError",
    _WRONG: "wrong answer",
    1: "other exception",
}
_HANG_SECONDS = 20
_TREE_PAGE_FLAGS = (1, 2, 8)  # branch, leaf and meta


def _questions(con: Connection, commits: int) -> Iterator[Callable[[], Any]]:
    def stored(number: int) -> Any:
        found = con.get(number)
        return found and (found.vectors.tobytes(), found.token_ids.tobytes(), *found[3:])

    def hits(number: int, **options: Any) -> Any:
        return con.search(document(number).vectors, **options).fetchall()

    yield con.__len__
    yield lambda: con.scan().fetchall()
    yield partial(con.count, {"n": {"$gte": 40}})
    for number in range(1, 3 * commits, 30):
        yield partial(hits, number)
        yield partial(hits, number, where={"odd": 1})
    yield partial(hits, 1, exact=True)
    yield from (partial(stored, number) for number in range(3 * commits))


def _answer(con: Connection, commits: int, expected: list[Any]) -> bool:
    """Exits on a wrong answer. Returns whether every question got one."""
    answered = True
    for question, answer in zip(_questions(con, commits), expected, strict=True):
        try:
            if question() != answer:
                sys.exit(_WRONG)
        except DatabaseError:
            answered = False
    return answered


def _use(path: Path, commits: int, expected: list[Any], check_first: bool) -> None:
    faulthandler.disable()  # a crash is counted, and its dump would look like a failed test
    try:
        with tachiomdb.connect(path, maintenance="manual", timeout=1) as con:
            if check_first:
                con.check()
            answered = _answer(con, commits, expected)
            if not check_first:
                con.check()
            if not answered:
                sys.exit(_WRONG)  # check has passed a file that cannot be read
            commit(con, commits)
    except DatabaseError:
        sys.exit(_REFUSED)


def tree_pages(data: bytes) -> list[int]:
    """The numbers of LMDB's own pages, in use or freed. The others hold only large values."""
    pages = np.frombuffer(data, np.uint64).reshape(-1, mmap.PAGESIZE // 8)
    flags = pages[:, 1] >> np.uint64(16) & np.uint64(0xFFFF)
    numbered = pages[:, 0] == np.arange(len(pages), dtype=np.uint64)
    return np.flatnonzero(numbered & np.isin(flags, _TREE_PAGE_FLAGS)).tolist()


def _truncate(data: bytearray, rng: np.random.Generator) -> None:
    del data[rng.integers(1, len(data)) :]


def _flip_a_bit(data: bytearray, rng: np.random.Generator) -> None:
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)


def _zero_a_page(data: bytearray, rng: np.random.Generator) -> None:
    first = rng.integers(len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
    data[first : first + mmap.PAGESIZE] = bytes(mmap.PAGESIZE)


def _flip_in_a_page_header(data: bytearray, rng: np.random.Generator) -> None:
    """In the first bytes of a page of LMDB's own tree, which say where its values lie."""
    at = rng.choice(tree_pages(bytes(data))) * mmap.PAGESIZE + rng.integers(48)
    data[at] ^= 1 << rng.integers(8)


HARMS = {"truncated": _truncate, "flipped bit": _flip_a_bit, "zeroed page": _zero_a_page}
AIMED = {"aimed at page headers": _flip_in_a_page_header}


class Victim:
    """A database with an index of several segments, a tail, metadata and free pages."""

    def __init__(self, folder: Path, commits: int = 100) -> None:
        self._stage = Stage(Scenario(commits - 10, 10, lambda job: None), folder)
        self._commits, self.contents = commits, self._stage.contents
        with self._stage.reset().connect() as con:
            self._answers = [question() for question in _questions(con, commits)]
            con.check()

    def outcome(self, damaged: bytes | bytearray, check_first: bool = False) -> str:
        """What comes of reading, checking and writing a file with these contents."""
        path = self._stage.reset().path
        path.write_bytes(damaged)
        child = start(_use, path, self._commits, self._answers, check_first)
        child.join(_HANG_SECONDS)
        outcome = "hang" if child.exitcode is None else _OUTCOMES.get(child.exitcode, "signal")
        child.kill()
        child.join()
        return outcome

    def suffer(
        self, harm: Callable[..., None], count: int, rng: np.random.Generator
    ) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for _ in range(count):
            harm(data := bytearray(self.contents), rng)
            outcomes[self.outcome(data)] += 1
        return outcomes
