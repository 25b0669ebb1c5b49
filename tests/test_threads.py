"""Threads, asyncio tasks, and several connections in one process."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import as_truth, eventually, recall
from platforms import needs_symlinks

import tachiomdb
from tachiomdb import BusyError, ClosedError, OperationalError, ProgrammingError
from tachiomdb.engine.search import pipeline

EYE = np.eye(4, dtype=np.float32)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(6) as executor:
        yield executor


def test_other_threads_see_committed_state_and_wait_to_write(con, pool):
    con.begin()
    con.insert("undone", EYE)
    assert pool.submit(len, con).result() == 0
    waiting = pool.submit(con.insert, "kept", EYE)
    with pytest.raises(TimeoutError):
        waiting.result(0.1)
    con.rollback()
    waiting.result()
    assert [document.id for document in con.scan()] == ["kept"]


def test_the_timeout_ends_a_wait(con, path, pool):
    with tachiomdb.connect(path, timeout=0.05) as impatient, con.transaction():
        for call in (impatient.begin, lambda: impatient.insert("a", EYE)):
            with pytest.raises(BusyError, match=r"waited 0\.05 s"):
                pool.submit(call).result()


def test_a_thread_that_ends_rolls_back(con):
    thread = threading.Thread(target=lambda: (con.begin(), con.insert("a", EYE)))
    thread.start()
    thread.join()
    con.insert("b", EYE)
    assert "a" not in con


def test_a_block_cannot_commit_on_another_thread(con, pool):
    block = con.transaction()
    block.__enter__()
    con.insert("a", EYE)
    with pytest.raises(ProgrammingError, match="thread that began it"):
        pool.submit(block.__exit__, None, None, None).result()
    con.insert("b", EYE)
    assert pool.submit(lambda: [document.id for document in con.scan()]).result() == ["b"]


def test_a_savepoint_ended_on_another_thread_fails_the_whole_transaction(con, pool):
    with pytest.raises(OperationalError, match="rolled back"), con.transaction():
        con.insert("first", EYE)
        block = con.transaction()
        block.__enter__()
        assert pool.submit(block.__exit__, None, None, None).exception()
        con.insert("second", EYE)
    assert len(con) == 0


def test_a_connection_collected_on_another_thread_frees_the_lock(con, path, pool):
    dropped = [tachiomdb.connect(path)]
    dropped[0].begin()
    pool.submit(dropped.clear).result()
    con.insert("a", EYE)
    assert len(con) == 1


def test_a_write_that_waits_through_a_close_does_not_commit(con, path, pool):
    with con.transaction():
        closing = tachiomdb.connect(path)
        waiting = pool.submit(closing.insert, "late", EYE)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        closing.close()
    assert isinstance(waiting.exception(), ClosedError) and len(con) == 0


def test_closing_under_another_threads_transaction_never_commits_it(con, path, pool):
    con.begin()
    con.insert("a", EYE)
    with pytest.raises(ProgrammingError, match="transaction open"):
        pool.submit(con.close).result()
    with pytest.raises(ClosedError):
        con.commit()
    with tachiomdb.connect(path, timeout=0) as reopened:
        assert reopened.delete("a") == 0


def test_a_transaction_belongs_to_its_task(con):
    async def intruder():
        assert "mine" not in con
        con.rollback()
        with pytest.raises(ProgrammingError, match="another asyncio task"):
            con.insert("theirs", EYE)
        with pytest.raises(ProgrammingError, match="another asyncio task"):
            con.commit()

    async def forgetful():
        con.begin()
        con.insert("forgotten", EYE)

    async def main():
        with con.transaction():
            con.insert("mine", EYE)
            await asyncio.create_task(intruder())
        await asyncio.create_task(forgetful())
        con.delete("nothing")
        with con.snapshot():
            await asyncio.to_thread(con.insert, "later", EYE)
            assert "later" not in con

    asyncio.run(main())
    assert [document.id for document in con.scan()] == ["mine", "later"]


@needs_symlinks
def test_connections_by_different_paths_share_the_file(con, path, tmp_path, monkeypatch):
    (tmp_path / "link.tdb").symlink_to(path)
    monkeypatch.chdir(tmp_path)
    for name in ("link.tdb", "test.tdb", path):
        with tachiomdb.connect(name) as other:
            other.insert(str(name), EYE)
    assert len(con) == 3 and not list(tmp_path.glob("link.tdb-*"))


def test_writers_readers_and_maintenance_share_a_connection(path, language, small_limits, pool):
    documents, query, done = language.documents(600), language.query(), threading.Event()
    with tachiomdb.connect(path) as con:

        def write(mine):
            for first, second in zip(mine[::2], mine[1::2], strict=True):
                with con.transaction():
                    con.insert_many([first])
                    con.insert_many([second])

        def read():
            while not done.is_set():
                with con.snapshot():
                    assert len(con) % 2 == 0
                    assert con.search(query).rowcount == min(10, len(con))

        readers = [pool.submit(read) for _ in range(2)]
        try:
            list(pool.map(write, [documents[start::3] for start in range(3)]))
        finally:
            done.set()
        for reader in readers:
            reader.result()
        eventually(lambda: not con.stats().due)
        assert con.stats().maintenance_error is None
        assert recall(con, language, as_truth(documents)) >= 0.97


@pytest.mark.parametrize("in_snapshot", [False, True])
def test_closing_while_others_search(path, language, pool, in_snapshot):
    with tachiomdb.connect(path) as con:
        con.load(language.documents(1300))
    query = language.query(100)

    def search(con, started):
        while True:
            con.search(query, exact=True)
            started.set()

    def run(con, started):
        with con.snapshot() if in_snapshot else threading.Lock():
            search(con, started)

    for _ in range(10):
        con, started = tachiomdb.connect(path), threading.Event()
        running = [pool.submit(run, con, started) for _ in range(3)]
        started.wait()
        con.close()
        assert all(isinstance(thread.exception(), ClosedError) for thread in running)


@pytest.mark.parametrize("call", ["commit", "rollback"])
@pytest.mark.parametrize("elsewhere", ["thread", "task"])
def test_ending_anothers_transaction_raises_and_leaves_it_open(con, call, elsewhere):
    async def in_task():
        getattr(con, call)()

    async def main():
        con.begin()
        con.insert("a", EYE)
        other = in_task() if elsewhere == "task" else asyncio.to_thread(getattr(con, call))
        with pytest.raises(ProgrammingError, match="another asyncio task or thread"):
            await asyncio.create_task(other)
        con.commit()

    asyncio.run(main())
    assert "a" in con


@pytest.mark.parametrize("elsewhere", ["thread", "task"])
def test_commit_raises_once_for_a_transaction_whose_caller_has_ended(con, elsewhere):
    async def forgetful():
        con.begin()
        con.insert("a", EYE)

    async def main():
        if elsewhere == "task":
            await asyncio.create_task(forgetful())
        else:
            thread = threading.Thread(target=lambda: (con.begin(), con.insert("a", EYE)))
            thread.start()
            thread.join()
        with pytest.raises(ProgrammingError, match="rolled back"):
            con.commit()
        await asyncio.sleep(0)
        con.commit()

    asyncio.run(main())
    assert len(con) == 0


def test_deeply_nested_tuples_fit_the_small_stack_of_a_thread_on_macos(con):
    nested = ()
    for _ in range(60):
        nested = (nested,)
    con.insert("a", EYE, metadata={"nested": nested})
    usual = threading.stack_size(512 << 10)
    with ThreadPoolExecutor(1) as small:
        assert small.submit(con.get, "a").result().metadata == {"nested": nested}
    threading.stack_size(usual)


def test_a_finaliser_on_a_search_thread_may_close_another_connection(con, path, monkeypatch):
    def search_and_finalise(*args):
        if threading.current_thread() is not threading.main_thread() and others:
            others.pop().close()
        return search(*args)

    con.insert("a", EYE)
    others, search = [tachiomdb.connect(path)], pipeline._search
    monkeypatch.setattr(pipeline, "_search", search_and_finalise)
    assert len(con.search_many([EYE] * 4, threads=2)) == 4 and not others
