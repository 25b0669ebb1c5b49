"""`connect(":memory:")`."""

import os
import subprocess
import sys
import tempfile

import pytest
from oracle import as_truth, recall
from platforms import needs_fork

import tachiomdb


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """The working folder and the temporary one, both empty."""
    for name in ("work", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return lambda: os.listdir(tmp_path / "work") + os.listdir(tmp_path / "temp")


def test_it_is_a_whole_database_that_leaves_nothing(path, folders, language, small_limits):
    documents = language.documents(600)
    with tachiomdb.connect(":memory:") as con, tachiomdb.connect(":memory:") as other:
        con.load(documents[:300])
        with con.transaction():
            con.insert_many(documents[300:])
        con.recluster()
        assert recall(con, language, as_truth(documents)) >= 0.98 and len(other) == 0
        con.check()
        con.backup(path)
    assert folders() == []
    with tachiomdb.connect(path) as saved, tachiomdb.connect(":memory:") as fresh:
        assert (len(saved), len(fresh)) == (600, 0)


@pytest.mark.parametrize("end", ["pass", "os._exit(0)"][: 1 if sys.platform == "win32" else 2])
def test_a_process_that_never_closes_it_leaves_nothing(folders, end):
    script = f"import os, tachiomdb; c = tachiomdb.connect(':memory:'); c.insert(1, [[1.0]]); {end}"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert folders() == []


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_that_it_is_not_its_own():
    with tachiomdb.connect(":memory:") as con:
        if (child := os.fork()) == 0:
            try:
                len(con)
            finally:
                os._exit("private" not in str(sys.exception()))
        assert os.waitpid(child, 0)[1] == 0
        con.insert(1, [[1.0]])
