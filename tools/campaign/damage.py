"""Damaging copies of a database, and using each one in a child process."""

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

_COMMITS = 100
_OUTCOMES = {0: "right answers", 10: "DatabaseError", 11: "wrong answer", 1: "other exception"}
_HANG_SECONDS = 20
_TREE_PAGE_FLAGS = (1, 2, 8)  # branch, leaf and meta


def _questions(con: Connection) -> Iterator[Callable[[], Any]]:
    def stored(number: int) -> Any:
        found = con.get(number)
        return found and (found.vectors.tobytes(), found.token_ids.tobytes(), *found[3:])

    def hits(number: int, **options: Any) -> Any:
        return con.search(document(number).vectors, **options).fetchall()

    yield con.__len__
    yield lambda: con.scan().fetchall()
    yield partial(con.count, {"n": {"$gte": 40}})
    for number in range(1, 3 * _COMMITS, 30):
        yield partial(hits, number)
        yield partial(hits, number, where={"odd": 1})
    yield partial(hits, 1, exact=True)
    yield from (partial(stored, number) for number in range(3 * _COMMITS))


def _use(path: Path, expected: list[Any]) -> None:
    refused = False
    try:
        with tachiomdb.connect(path, maintenance="manual", timeout=1) as con:
            for question, answer in zip(_questions(con), expected, strict=True):
                try:
                    if question() != answer:
                        sys.exit(11)
                except DatabaseError:
                    refused = True
            con.check()
            if refused:
                sys.exit(11)  # check has passed a file that cannot be read
            commit(con, _COMMITS)
    except DatabaseError:
        sys.exit(10)


def _tree_pages(data: bytes) -> list[int]:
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
    at = rng.choice(_tree_pages(bytes(data))) * mmap.PAGESIZE + rng.integers(48)
    data[at] ^= 1 << rng.integers(8)


HARMS = {"truncated": _truncate, "flipped bit": _flip_a_bit, "zeroed page": _zero_a_page}
AIMED = {"aimed at page headers": _flip_in_a_page_header}


class Victim:
    """A database with an index of several segments, a tail, metadata and free pages."""

    def __init__(self, folder: Path) -> None:
        self._stage = Stage(Scenario(_COMMITS - 10, 10, lambda job: None), folder)
        with self._stage.reset().connect() as con:
            self._answers = [question() for question in _questions(con)]
            con.check()

    def suffer(
        self, harm: Callable[..., None], count: int, rng: np.random.Generator
    ) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for _ in range(count):
            path, data = self._stage.reset().path, bytearray(self._stage.contents)
            harm(data, rng)
            path.write_bytes(data)
            child = start(_use, path, self._answers)
            child.join(_HANG_SECONDS)
            outcomes[
                "hang" if child.exitcode is None else _OUTCOMES.get(child.exitcode, "signal")
            ] += 1
            child.kill()
            child.join()
        return outcomes
