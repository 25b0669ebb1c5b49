import io
import logging
import sys

import pytest
from oracle import Language, WordEncoder

import tachiomdb
from tachiomdb.cli import main
from tachiomdb.encoders import pretrained
from tachiomdb.engine import limits


@pytest.fixture(autouse=True)
def check_every_database(request, tmp_path):
    yield
    for made in () if "damages" in request.keywords else tmp_path.rglob("*.tdb"):
        with tachiomdb.connect(made, readonly=True) as con:
            con.check()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.tdb"


@pytest.fixture
def con(path):
    connection = tachiomdb.connect(path, maintenance="manual", timeout=5)
    yield connection
    connection.close()


@pytest.fixture
def language():
    return Language()


@pytest.fixture
def small_limits(monkeypatch):
    """A few dozen documents train, seal and merge, and every search walks the graph."""
    sizes = {
        "TRAIN_TOKENS": 1000,
        "SEAL_TOKENS": 100,
        "EXACT_TOKENS": 0,
        "SCAN_VALUES": 0,
        "CANDIDATE_SHARE": 1000,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(limits, name, size)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*args, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        monkeypatch.setattr(sys, "argv", ["tachiomdb", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        logging.disable(logging.NOTSET)
        out, err = capsys.readouterr()
        if exit.value.code:
            assert (
                (out == "" or args[0] == "add")
                and err.startswith("tachiomdb: ")
                and err.count("\n") == 1
            )
            return err
        assert err == ""
        return out

    return run


@pytest.fixture
def words(monkeypatch):
    """A `WordEncoder`, which every model name now loads. `loads` counts how often."""
    encoder = WordEncoder()
    encoder.loads = 0

    def load(wanted):
        encoder.loads += 1
        return encoder, wanted

    monkeypatch.setattr(pretrained, "load", load)
    return encoder
