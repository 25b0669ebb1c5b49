"""A writer that is killed again and again, while it commits and maintains."""

import itertools
import multiprocessing
import time
from contextlib import suppress

import numpy as np
from oracle import Language, as_truth, recall

import tachiomdb
from tachiomdb.engine import limits

PER_COMMIT = 3


def document(number):
    language = Language()
    language.rng = np.random.default_rng(number)
    return language.document(number)


def write_for_ever(path, sizes, pipe):
    """Sends the number of documents after each commit."""
    vars(limits).update(sizes)
    con = tachiomdb.connect(path)
    for first in itertools.count(len(con), PER_COMMIT):
        con.insert_many(map(document, range(first, first + PER_COMMIT)))
        pipe.send(first + PER_COMMIT)


def kill_a_writer(path, commits, pause):
    """Kill it a pause after that many commits. Returns the last number that it sent."""
    spawn = multiprocessing.get_context("spawn")
    sizes = {name: size for name, size in vars(limits).items() if name.isupper()}
    receiving, sending = spawn.Pipe(duplex=False)
    writer = spawn.Process(target=write_for_ever, args=(path, sizes, sending))
    writer.start()
    sending.close()
    try:
        for _ in range(commits):
            assert receiving.poll(120), "the writer does not commit"
            acknowledged = receiving.recv()
        time.sleep(pause)
        assert writer.is_alive()
    finally:
        writer.kill()
        writer.join()
    with receiving, suppress(EOFError):
        while True:
            acknowledged = receiving.recv()
    return acknowledged


def test_every_acknowledged_commit_survives_a_kill(path, language, small_limits):
    with tachiomdb.connect(path) as con:
        stored = con.load(map(document, range(60)))
    for commits in language.rng.integers(1, 20, 8):
        acknowledged = kill_a_writer(path, commits, pause=language.rng.uniform(0, 0.03))
        assert acknowledged >= stored + commits * PER_COMMIT
        with tachiomdb.connect(path, readonly=True) as con:
            con.check()
            stored = len(con)
            assert stored in (acknowledged, acknowledged + PER_COMMIT)
            assert [found.id for found in con.scan()] == list(range(stored))
            assert con.search(language.query()).rowcount == 10
    with tachiomdb.connect(path) as con:
        con.maintain()
        survivors = as_truth(map(document, range(stored)))
        assert recall(con, language, survivors, served_by="either") >= 0.97
        # The kills decide how many there are, and searches of so few may score them all.
        stored += con.load(map(document, range(stored, 1200)))
        assert recall(con, language, as_truth(map(document, range(stored)))) >= 0.97
