"""The map fits the file, and grows under whatever is going on."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from oracle import as_truth, assert_exact, recall

import tachiomdb
from tachiomdb import Document
from tachiomdb.storage import journal, platform
from tachiomdb.storage.mapping import Mapping

SEARCHER = """
import sys, threading, numpy as np, tachiomdb
from tachiomdb.storage import platform
platform.spare_map_bytes = lambda needed: max(needed // 4, 1 << 16)
con, stop = tachiomdb.connect(sys.argv[1], readonly=True), threading.Thread(target=sys.stdin.read)
query, sizes = con.get(0).vectors, set()
stop.start()
print(flush=True)
while stop.is_alive():
    assert con.search(query, 1).fetchone().id == 0
    with con.snapshot():
        sizes.add(size := len(con))
        assert con.search(query, 1).fetchone().id == 0 and con.count({}) == size
print(len(sizes), len(con))
"""

LITTLE_ADDRESS_SPACE = """
import resource, sys, numpy as np, tachiomdb
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
held = [tachiomdb.connect(f"{sys.argv[1]}/{n}.db") for n in range(20)]
for con in held:
    with con.snapshot():
        assert len(con) == 0
assert np.empty(4 << 30, np.uint8).size
"""


@pytest.fixture(autouse=True)
def growths(monkeypatch):
    """The map has little room, so it grows often. Lists the sizes that it takes."""
    sizes, resize = [], Mapping.resize
    monkeypatch.setattr(platform, "spare_map_bytes", lambda needed: max(needed // 4, 1 << 16))
    monkeypatch.setattr(Mapping, "resize", lambda it, size: (sizes.append(size), resize(it, size)))
    return sizes


@pytest.mark.parametrize("journal_in_memory", [0, 1 << 30])
def test_a_transaction_and_its_savepoints_survive_growth(
    con, language, small_limits, growths, monkeypatch, journal_in_memory
):
    monkeypatch.setattr(journal, "_IN_MEMORY_BYTES", journal_in_memory)
    con.load(kept := language.documents(60))
    growths.clear()
    with con.transaction():
        for first in range(60, 1260, 60):
            with suppress(KeyError), con.transaction():
                con.insert_many(more := language.documents(60, first))
                con.delete(kept[0].id)
                assert con.search(more[0].vectors, 1).fetchone().id == first
                if first % 120:
                    raise KeyError
                kept = kept[1:] + more
    assert len(growths) >= 4 and [d.id for d in con.scan()] == [d.id for d in kept]
    assert recall(con, language, as_truth(kept)) >= 0.98


def test_snapshots_keep_their_states_while_the_map_moves(
    con, path, language, small_limits, growths
):
    query, states = language.query(), []
    with ExitStack() as stack:
        for first in range(0, 1500, 500):
            con.load(language.documents(500, first))
            reader = stack.enter_context(tachiomdb.connect(path, readonly=True))
            stack.enter_context(reader.snapshot())
            states.append((reader, first + 500, reader.search(query).fetchall()))
        growths.clear()
        con.load(language.documents(3000))
        for reader, count, hits in states:
            assert len(reader) == count and reader.search(query).fetchall() == hits
    assert growths and len(os.listdir(path.parent)) == 3


def test_a_backup_goes_on_while_the_map_moves(con, path, language, growths):
    con.insert_many(documents := language.documents(50))
    more = (language.documents(300, first) for first in range(50, 10_000, 300))
    growths.clear()
    con.backup(path.with_name("backup.tdb"), progress=lambda *_: con.insert_many(next(more)))
    with tachiomdb.connect(path.with_name("backup.tdb")) as backup:
        query = language.query()
        assert_exact(backup.search(query).fetchall(), query, as_truth(documents), 10)
    assert len(growths) > 2


def test_a_file_grows_a_hundredfold_under_threads_and_processes(
    path, language, small_limits, growths
):
    def search():
        while not done.is_set():
            assert con.search(first.vectors, 1).fetchone().id == 0

    first, done = Document(0, 3 * language.query(30)), threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tachiomdb.connect(path) as con, ThreadPoolExecutor(1) as pool:
        con.insert_many([first])
        start, searching = con.stats().file_bytes, pool.submit(search)
        others = [subprocess.Popen([sys.executable, "-c", SEARCHER, path], **pipes) for _ in "ab"]
        try:
            assert all(other.stdout.readline() for other in others)
            while con.stats().file_bytes < 100 * start:
                con.insert_many(language.documents(40, len(con)))
        finally:
            done.set()
            reports = [other.communicate(b"")[0].split() for other in others]
        searching.result()
        assert all(int(sizes) > 3 and int(last) == len(con) for sizes, last in reports)
        assert len(growths) >= 10 and con.stats().maintenance_error is None


def test_a_closed_file_is_no_longer_than_its_contents(path, language):
    for first in range(0, 300, 100):
        with tachiomdb.connect(path) as con:
            con.insert_many(language.documents(100, first))
            used = con.stats().file_bytes
        assert path.stat().st_size == used


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_open_files_leave_the_address_space_to_the_program(tmp_path):
    subprocess.run([sys.executable, "-c", LITTLE_ADDRESS_SPACE, tmp_path], check=True)


def test_a_write_that_cannot_be_mapped_is_refused_and_changes_nothing(con, monkeypatch):
    con.insert("small", np.ones((1, 64)))
    with monkeypatch.context() as patch, pytest.raises(tachiomdb.OperationalError, match="address"):
        patch.setattr(platform, "can_reserve", lambda size: False)
        con.insert("large", np.ones((50_000, 64)))
    assert len(con) == 1
    con.insert("large", np.ones((50_000, 64)))


def test_a_signal_handler_cannot_read_while_the_map_moves(con, path, language, monkeypatch):
    def move_after_handler(mapping, txn):
        with pytest.raises(tachiomdb.ProgrammingError, match="map grows"):
            reader.search(query)
        moved.append(move(mapping, txn))

    con.insert_many(language.documents(5, tokens=200))
    query, move, moved = language.query(), Mapping.move_aside, []
    monkeypatch.setattr(Mapping, "move_aside", move_after_handler)
    with tachiomdb.connect(path, readonly=True) as reader, reader.snapshot():
        expected = reader.search(query).fetchall()
        con.insert_many(language.documents(200, first=5, tokens=200))
        assert moved and reader.search(query).fetchall() == expected
