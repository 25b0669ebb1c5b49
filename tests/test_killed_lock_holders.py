"""A killed writer never blocks the next. With LMDB built as on macOS, this tests our recovery."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

from tachiomdb.storage.locks import lmdb_lock_path
from tachiomdb.storage.semaphores import Semaphores

KILLS = int(os.environ.get("TACHIOMDB_TEST_KILLS", "6"))
WRITER = """
import sys, tachiomdb
con = tachiomdb.connect(sys.argv[1], maintenance="manual")
while True:
    with con.transaction():
        number = con.get("n").metadata["n"] + 1
        con.update("n", metadata={"n": number})
    print(number, flush=True)
"""
HOLD_READERS = """
import os, sys
from tachiomdb.storage.semaphores import Semaphores, _libc
os._exit(_libc().sem_trywait(Semaphores(sys.argv[1])._open(0)))
"""


def test_every_write_after_a_killed_writer_goes_through(con, path):
    con.insert("n", [[1.0]], metadata={"n": 0})
    for pause in np.random.default_rng(0).uniform(0, 0.02, KILLS):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, path], stdout=subprocess.PIPE
        ) as writer:
            printed = writer.stdout.readline()
            time.sleep(pause)
            writer.kill()
            acknowledged = int((printed + writer.stdout.read()).split()[-1])
        with con.transaction():
            number = con.get("n").metadata["n"]
            con.update("n", metadata={"n": number + 1})
        assert number in (acknowledged, acknowledged + 1)
        assert con.get("n").metadata["n"] == number + 1
        con.check()


def test_an_opener_frees_the_semaphore_of_a_killed_reader(con, path):
    if not Semaphores.in_use:
        pytest.skip("this build of LMDB frees its locks by itself")
    subprocess.run([sys.executable, "-c", HOLD_READERS, lmdb_lock_path(str(path))], check=True)
    subprocess.run([sys.executable, "-m", "tachiomdb", "info", path], check=True, timeout=60)
    assert len(con) == 0
