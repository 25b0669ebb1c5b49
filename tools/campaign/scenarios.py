"""Small jobs for the crash campaign, and what must hold of the file however they end."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import tachiomdb
from tachiomdb import Connection, Document
from tachiomdb.engine import limits
from tachiomdb.engine.maintenance.runner import first_leftover

NAME, BACKUP, TWINS = "trial.tdb", "backup.tdb", "twins"
_PER_COMMIT, _WIDTH, _TOKENS = 3, 64, 36
_WORDS = np.random.default_rng(0).standard_normal((300, _WIDTH), np.float32)
_SIZES = {
    "TRAIN_TOKENS": 1000,
    "SEAL_TOKENS": 200,
    "SEAL_CHARACTERS": 1000,
    "EXACT_TOKENS": 0,
    "SCAN_VALUES": 0,
    "CANDIDATE_SHARE": 1000,
    "STAGE_BYTES": 20_000,
}


@contextmanager
def small_sizes() -> Iterator[None]:
    """A few dozen documents then train, seal, merge and stage over several commits."""
    with mock.patch.dict(vars(limits), _SIZES):
        yield


@cache
def document(number: int) -> Document:
    rng = np.random.default_rng(number)
    words = rng.integers(0, len(_WORDS), _TOKENS // (1 + number % 2))
    vectors = _WORDS[words] + 0.3 * rng.standard_normal((len(words), _WIDTH), np.float32)
    return Document(
        number, vectors, words, f"text {number} " * 20, {"n": number, "odd": number % 2}
    )


def commit(con: Connection, number: int) -> None:
    """Commit `number` adds a few documents, deletes one of the commit before, and adds a twin.

    Twins are in a second collection, which the first commit creates.
    """
    with con.transaction():
        con.collection(TWINS, vectors="int8").insert_many([document(number)])
        con.insert_many(document(number * _PER_COMMIT + i) for i in range(_PER_COMMIT))
        con.delete((number - 1) * _PER_COMMIT)


def ids_after(commits: int) -> list[int]:
    return [
        n
        for n in range(commits * _PER_COMMIT)
        if n % _PER_COMMIT or n // _PER_COMMIT == commits - 1
    ]


class Job:
    """Runs in a child process. It counts the commits that have returned, in shared memory."""

    def __init__(self, folder: Path, commits: int) -> None:
        self.path, self.backup = folder / NAME, folder / BACKUP
        self.acknowledged = multiprocessing.RawValue("i", commits)
        self.backed_up = multiprocessing.RawValue("i", -1)  # the commits in the backup, if any

    def acknowledge(self, commits: int, backed_up: int) -> None:
        self.acknowledged.value, self.backed_up.value = commits, backed_up

    def connect(self) -> Connection:
        return tachiomdb.connect(self.path, maintenance="manual", timeout=5)

    def write(self, commits: int = 1, then: Callable[[Connection], None] | None = None) -> None:
        with self.connect() as con:
            for _ in range(commits):
                commit(con, self.acknowledged.value)
                self.acknowledge(self.acknowledged.value + 1, self.backed_up.value)
            if then:
                then(con)

    def back_up(self, con: Connection) -> None:
        con.backup(self.backup, overwrite=True)
        self.acknowledge(self.acknowledged.value, backed_up=self.acknowledged.value)

    def compact(self) -> None:
        tachiomdb.compact(self.path)
        self.write()


def _recluster_both(con: Connection) -> None:
    con.recluster()
    con.collection(TWINS).recluster()


class Scenario(NamedTuple):
    before_training: int  # commits
    after_training: int
    run: Callable[[Job], None]

    @property
    def commits(self) -> int:
        """Those in the file when the run begins."""
        return self.before_training + self.after_training


SCENARIOS = {
    "creating": Scenario(0, 0, Job.write),
    "inserting": Scenario(2, 0, lambda job: job.write(4)),
    "sealing": Scenario(20, 2, lambda job: job.write(4)),
    "merging": Scenario(20, 15, lambda job: job.write(1, Connection.maintain)),
    "re-clustering": Scenario(20, 4, lambda job: job.write(1, _recluster_both)),
    "backup": Scenario(20, 4, lambda job: job.write(1, job.back_up)),
    "compaction": Scenario(20, 4, Job.compact),
}


class Stage:
    """A scenario's starting state, laid out afresh in `folder` for each trial."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self.scenario, self.folder, self.contents = scenario, folder, b""
        job = self.reset()
        job.acknowledged.value = 0
        if scenario.before_training:
            job.write(scenario.before_training, Connection.maintain)
            job.write(scenario.after_training)
            self.contents = job.path.read_bytes()

    def reset(self) -> Job:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        if self.contents:
            (self.folder / NAME).write_bytes(self.contents)
        return Job(self.folder, self.scenario.commits)


def start(work: Callable[..., object], *args: Any) -> BaseProcess:
    child = multiprocessing.get_context("fork").Process(target=work, args=args)
    child.start()
    return child


def _commits_in(con: Connection, possible: set[int]) -> int:
    con.check()
    found = con.scan().fetchall()
    commits = [count for count in possible if [d.id for d in found] == ids_after(count)]
    assert commits, f"not the state after {possible} commits: {[d.id for d in found]}"
    for stored in found:
        original = document(stored.id)
        assert stored[3:] == original[3:]
        assert con.search(original.vectors, 1).fetchone().id == stored.id
    assert con.count({"odd": 1}) == sum(d.id % 2 for d in found)
    twins = [d.id for d in con.collection(TWINS).scan()] if con.collections() else []
    assert twins == list(range(commits[0])), f"{len(twins)} twins after {commits[0]} commits"
    return commits[0]


def verify(job: Job) -> None:
    """Every acknowledged commit is there, the next one whole or absent, and work goes on."""
    acknowledged = job.acknowledged.value
    assert job.backed_up.value < 0 or job.backup.exists()
    if job.backup.exists():
        with tachiomdb.connect(job.backup, readonly=True) as backup:
            _commits_in(backup, {acknowledged})
    had_backup_draft = any(BACKUP in name for name in os.listdir(job.path.parent))
    with job.connect() as con:
        commits = _commits_in(con, {acknowledged, acknowledged + 1})
        commit(con, commits)
        con.maintain()
        con.collection(TWINS).maintain()
        _commits_in(con, {commits + 1})
        for name in (None, TWINS):
            assert con.collection(name)._collection.read(first_leftover) is None
        if had_backup_draft:
            job.back_up(con)
    strays = [name for name in os.listdir(job.path.parent) if not name.startswith((NAME, BACKUP))]
    assert not strays, strays
