"""Several processes: at once, killed, and forked."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import Language, eventually
from platforms import needs_fork

import tachiomdb
from tachiomdb import BusyError, ProgrammingError

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SPAWN = multiprocessing.get_context("spawn")
EYE = np.eye(4, dtype=np.float32)


def start(work, *args, method="fork"):
    process = multiprocessing.get_context(method).Process(target=work, args=args, daemon=True)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(120)
        assert process.exitcode == 0


def create(path, number, barrier):
    barrier.wait()
    with tachiomdb.connect(path) as con:
        con.insert(number, EYE)


def test_several_processes_create_one_file_at_once(path):
    barrier = SPAWN.Barrier(6)
    finish(*[start(create, path, number, barrier, method="spawn") for number in range(6)])
    with tachiomdb.connect(path) as con:
        assert len(con) == 6


def count(path, barrier):
    with tachiomdb.connect(path) as con:
        barrier.wait()
        for _ in range(100):
            with con.transaction():
                con.update("n", metadata={"n": con.get("n").metadata["n"] + 1})


def test_no_update_is_lost_between_processes(con, path):
    con.insert("n", EYE, metadata={"n": 0})
    barrier = SPAWN.Barrier(3)
    finish(*[start(count, path, barrier, method="spawn") for _ in range(3)])
    assert con.get("n").metadata == {"n": 300}


def hold(path, holding):
    con = tachiomdb.connect(path)
    con.begin()
    con.insert("uncommitted", EYE)
    holding.set()
    time.sleep(60)


def test_a_killed_writer_frees_its_lock_and_leaves_nothing(path):
    holding = SPAWN.Event()
    with tachiomdb.connect(path, timeout=0.05) as con:
        writer = start(hold, path, holding, method="spawn")
        holding.wait()
        with pytest.raises(BusyError):
            con.insert("a", EYE)
        writer.kill()
        writer.join()
        con.insert("a", EYE)
        assert len(con) == 1


@needs_fork
def test_a_child_works_while_the_parent_writes_searches_and_maintains(path, language, small_limits):
    documents, query, forked = language.documents(5000), language.query(), []

    def child(number):
        assert con.search(query).rowcount == 10
        con.insert_many([Language(seed=1).document(f"child {number}")])
        con.close(wait=False)

    def write():
        for document in documents[60:]:
            con.insert_many([document])
            con.search(query)
            if len(forked) == 15:
                return

    with tachiomdb.connect(path) as con, ThreadPoolExecutor(1) as pool:
        con.load(documents[:60])
        writing = pool.submit(write)
        for number in range(15):
            forked.append(start(child, number))
            time.sleep(0.03)
        finish(*forked)
        writing.result()
        assert all(f"child {number}" in con for number in range(15))
        assert con.stats().maintenance_error is None


@needs_fork
def test_a_child_leaves_the_parents_snapshot_alone(con, language):
    def child():
        with pytest.raises(ProgrammingError, match="snapshot has ended"):
            con.search(query)
        with tachiomdb.connect(con._transactions.database.environment.path) as own:
            for _ in range(5):
                own.upsert_many(language.documents(50, tokens=100))

    con.insert_many(language.documents(50, tokens=100))
    query = language.query()
    with con.snapshot():
        expected = con.search(query).fetchall()
        finish(start(child))
        assert con.search(query).fetchall() == expected


FORK_IN_TRANSACTION = """
import os, sys, threading, tachiomdb
con = tachiomdb.connect(sys.argv[1])

def fork():
    if os.fork() == 0:
        for call in (lambda: len(con), con.begin, lambda: tachiomdb.connect(sys.argv[1])):
            try:
                call()
            except tachiomdb.ProgrammingError as error:
                print(error, flush=True)
        con.close()
        sys.exit() if sys.argv[2] == "same" else os._exit(0)
    assert os.wait()[1] == 0

con.begin()
con.insert("a", [[1.0]])
if sys.argv[2] == "same":
    fork()
else:
    thread = threading.Thread(target=fork)
    thread.start()
    thread.join()
con.insert("b", [[1.0]])
con.commit()
"""


@needs_fork
@pytest.mark.parametrize("thread", ["same", "other"])
def test_a_child_forked_in_a_transaction_raises_and_the_parent_goes_on(con, path, thread):
    command = [sys.executable, "-c", FORK_IN_TRANSACTION, path, thread]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.count("forked during a transaction") == 3
    assert len(con) == 2


MAIN_RETURNS = """
import sys, threading, tachiomdb
def work():
    threading.main_thread().join()
    with tachiomdb.connect(sys.argv[1]) as con:
        con.insert("a", [[1.0]])
        print(len(con.search_many([[[1.0]]] * 9, threads=3)))
threading.Thread(target=work).start()
"""


def test_threads_work_on_after_the_main_thread_returns(path):
    assert subprocess.check_output([sys.executable, "-c", MAIN_RETURNS, path]).split() == [b"9"]


EXIT_WHILE_TRAINING = """
import sys, time, numpy, tachiomdb
con = tachiomdb.connect(sys.argv[1])
con.insert_many(tachiomdb.Document(n, numpy.random.rand(100, 64)) for n in range(2000))
time.sleep(0.3)
"""


def test_exiting_without_closing_is_quiet_and_the_next_writer_finishes(path):
    command = [sys.executable, "-c", EXIT_WHILE_TRAINING, path]
    assert subprocess.run(command, capture_output=True, timeout=120, check=True).stderr == b""
    with tachiomdb.connect(path) as con:
        con.delete(0)
        eventually(lambda: not con.stats().due)
        assert len(con) == 1999 and con.stats().tail_documents == 0


def assert_runs_quietly(program, path):
    command = [sys.executable, "-W", "ignore", "-c", program, path]
    assert subprocess.run(command, capture_output=True, timeout=120, check=True).stderr == b""


FORK_WHILE_CONNECTING = """
import os, sys, threading, tachiomdb
def connect_for_ever():
    while True:
        with tachiomdb.connect(sys.argv[1]) as con:
            con.delete("nothing")
for _ in range(2):
    threading.Thread(target=connect_for_ever, daemon=True).start()
for _ in range(100):
    if (child := os.fork()) == 0:
        os._exit(len(tachiomdb.connect(sys.argv[1])))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@needs_fork
def test_forking_while_other_threads_connect_and_close(path):
    assert_runs_quietly(FORK_WHILE_CONNECTING, path)


FORK_WHILE_WRITING = """
import itertools, os, sys, threading, tachiomdb
con = tachiomdb.connect(sys.argv[1])
con.insert(0, [[1.0]])
def refused():
    while True:
        try:
            con.insert(0, [[1.0]])
        except tachiomdb.IntegrityError:
            pass
threading.Thread(target=refused, daemon=True).start()
for _ in range(60):
    if (child := os.fork()) == 0:
        os._exit(len(con) - 1)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@needs_fork
def test_forking_while_another_threads_writes_are_refused(path):
    assert_runs_quietly(FORK_WHILE_WRITING, path)


NOTHING_IMPORTED_LATE = """
import sys, numpy as np, tachiomdb
before = set(sys.modules)
with tachiomdb.connect(sys.argv[1]) as con:
    con.load(tachiomdb.Document(n, np.eye(8) + n, text="ox", metadata={"n": n}) for n in range(9))
    con.upsert(9, [[1.0] * 8])
    con.search(np.eye(8), mode="hybrid", keywords="ox", where={"n": 1})
late = set(sys.modules) - before - set(sys.builtin_module_names)
assert not late or "numba" in late, late
"""


def test_no_call_imports_a_module_that_a_fork_could_leave_half_imported(path):
    for _ in range(2):  # the first may have to compile
        assert_runs_quietly(NOTHING_IMPORTED_LATE, path)
