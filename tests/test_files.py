"""Paths that are not databases, and databases that are damaged."""

import mmap
import os

import lmdb
import numpy as np
import pytest
from platforms import assert_mode

import tachiomdb
from tachiomdb import DatabaseError, OperationalError, ProgrammingError
from tachiomdb.storage import migrations

pytestmark = pytest.mark.damages

EYE = np.eye(4, dtype=np.float32)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def foreign_lmdb(path, items):
    with lmdb.open(str(path), subdir=False, lock=False) as env, env.begin(write=True) as txn:
        txn.cursor().putmulti(items)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("notes"),
        lambda path: path.write_bytes(os.urandom(100_000)),
        lambda path: path.write_bytes(bytes(100_000)),
        lambda path: foreign_lmdb(path, [(b"F", b"theirs")]),
        lambda path: foreign_lmdb(path, []),
    ],
)
def test_a_foreign_file_is_left_alone(path, make):
    make(path)
    before = contents(path.parent)
    with pytest.raises(DatabaseError, match="not a tachiomdb database"):
        tachiomdb.connect(path)
    assert contents(path.parent) == before


def test_a_foreign_file_under_the_lock_files_name_is_left_alone(path):
    path.with_name("test.tdb-lock").write_text("notes")
    with pytest.raises(OperationalError, match="in the way"):
        tachiomdb.connect(path)
    assert contents(path.parent) == {"test.tdb-lock": b"notes"}


def test_missing_things_are_named_and_not_created(tmp_path, path):
    with pytest.raises(OperationalError, match=r"folder .*absent.* does not exist"):
        tachiomdb.connect(tmp_path / "absent" / "test.tdb")
    with pytest.raises(OperationalError, match=r"No such file|not found|cannot find"):
        tachiomdb.connect(path, readonly=True)
    with pytest.raises(OperationalError, match="is a folder"):
        tachiomdb.connect(tmp_path)
    assert not contents(tmp_path)


def test_an_empty_file_becomes_a_database_and_stays_private(path):
    path.touch(0o600)
    with tachiomdb.connect(path) as con:
        con.insert("a", EYE)
    assert_mode(path, 0o600)


def test_a_readonly_connection_does_not_write(con, path):
    with tachiomdb.connect(path, readonly=True) as reader:
        for write in (reader.begin, reader.recluster, lambda: reader.insert("a", EYE)):
            with pytest.raises(OperationalError, match="read-only"):
                write()
        con.insert("a", EYE)
        assert "a" in reader


def test_the_stored_type_is_fixed_at_creation(path):
    tachiomdb.connect(path, vectors="float16").close()
    with pytest.raises(ProgrammingError, match="float16, not int8"):
        tachiomdb.connect(path, vectors="int8")
    with tachiomdb.connect(path) as con:
        assert con.stats().vectors == "float16"


def test_a_later_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", 99)
        tachiomdb.connect(path).close()
    with pytest.raises(DatabaseError, match="format '99'"):
        tachiomdb.connect(path)


def test_a_file_whose_last_pages_were_never_written_opens(path):
    for number in range(8):
        with tachiomdb.connect(path) as con, con.transaction():
            con.insert(number, EYE)
            con.insert("brief", np.ones((50_000 * (number + 1), 4)))
            con.delete("brief")
    with tachiomdb.connect(path) as con:
        assert len(con) == 8


@pytest.fixture
def healthy(path, language, small_limits):
    query = language.query()
    with tachiomdb.connect(path) as con:
        con.load(language.documents(60, tokens=80))
        hits = con.search(query).fetchall()
    return path.read_bytes(), query, hits


@pytest.mark.parametrize("share", [0.0001, 0.01, 0.3, 0.8])
def test_a_truncated_file_is_refused(path, healthy, share):
    path.write_bytes(healthy[0][: int(len(healthy[0]) * share)])
    with pytest.raises(DatabaseError):
        tachiomdb.connect(path)


@pytest.mark.parametrize("offset", [41, 44, 92])
@pytest.mark.parametrize("page", [0, 1])
def test_a_damaged_header_is_refused(path, healthy, page, offset):
    flipped = bytearray(healthy[0])
    flipped[page * mmap.PAGESIZE + offset] ^= 4
    path.write_bytes(flipped)
    with pytest.raises(DatabaseError, match="header is damaged"):
        tachiomdb.connect(path)


def test_a_flipped_bit_in_a_value_is_an_error_or_harmless(path, healthy):
    data, query, expected = healthy
    rng, errors = np.random.default_rng(0), 0
    for page in range(2, len(data) // 4096):
        flipped = bytearray(data)
        flipped[page * 4096 + rng.integers(16, 4096)] ^= 1
        if (
            data[page * 4096 : page * 4096 + 8] == page.to_bytes(8, "little")
            and data[page * 4096 + 10] != 4
        ):
            continue  # a page of LMDB's own tree
        path.write_bytes(flipped)
        try:
            with tachiomdb.connect(path, readonly=True) as con:
                assert con.search(query).fetchall() == expected
        except DatabaseError as error:
            assert "damaged" in str(error)
            errors += 1
    assert errors > 10
