"""Stored files of each format open, whole. They must never be made again by a later release."""

import itertools
import lzma
import os
import signal
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_exact
from platforms import needs_fork
from scenarios import start

import tachiomdb
from tachiomdb import Document
from tachiomdb.storage import migrations
from tachiomdb.storage.transaction import Transaction


class Encoder:
    name = "format-test"

    def encode_documents(self, texts):
        return [np.ones((1, 14)) for _ in texts]

    encode_queries = encode_documents


def document(number):
    """By formula, since NumPy's random streams may change. From 100 on, the words are new."""
    words = (number + np.arange(5) ** 2) % 23 + 50 * (number >= 100)
    angles = np.arange(1, 15) ** 1.5
    vectors = np.sin(np.outer(words + 1, angles)) + 0.3 * np.cos(number * angles)
    metadata = {
        "n": number,
        "big": 2**70 + number,
        "when": [date(2024, 1, 1 + number % 28), datetime(2020, 1, 1, tzinfo=UTC)],
        "nested": {"pair": (None, b"\0"), "long": "x" * 300 * (number % 10 == 1)},
    }
    name = [number, f"é{number}", "long" * 60 + str(number)][number % 3]
    return Document(name, vectors, words if number % 11 else None, f"text {number}", metadata)


LIVING = [document(number) for number in range(120) if number % 7]
# The best three for document 1, as the release that wrote each file scored them.
SCORES = {
    "int8": [38.5063, 35.9221, 35.294],
    "float16": [38.4782, 35.9152, 35.295],
    "none": [38.3531, 35.9536, 35.1289],
}


@pytest.fixture(params=SCORES)
def kind(request, path):
    """Puts that type's file at `path`."""
    sample = Path(__file__).with_name(f"format-1-{request.param}.tdb.xz")
    path.write_bytes(lzma.decompress(sample.read_bytes()))
    return request.param


def signature(con):
    return con._transactions.read(lambda snapshot: migrations.stored_signature(snapshot.txn))


def assert_whole(con, kind):
    con.check()
    stats = con.stats()
    assert (stats.model, stats.vectors, con.collections()) == ("format-test", kind, [])
    assert con.scan().fetchall() == [d._replace(vectors=None, token_ids=None) for d in LIVING]
    stored = {d.id: con.get(d.id).vectors for d in LIVING}
    for d in LIVING[::5]:
        assert_exact(con.search(d.vectors, 3, effort=4).fetchall(), d.vectors, stored, 3)
    for d in LIVING:
        assert np.abs(stored[d.id] - d.vectors).max() < (0.5 if kind == "none" else 0.01)
        assert kind == "none" or np.array_equal(con.get(d.id).token_ids, d.token_ids)
    scores = [hit.score for hit in con.search(document(1).vectors, 3, exact=True)]
    assert scores == pytest.approx(SCORES[kind], abs=1e-4)
    assert con.count({"big": {"$lt": 2**70 + 8}, "when": {"$gt": date(2024, 1, 3)}}) == 4
    assert con.count({"nested.long": "x" * 300}) == 10
    return stored


def test_a_reader_opens_format_1_whole_and_writes_nothing(path, kind, small_limits):
    before = path.read_bytes()
    with tachiomdb.connect(path, readonly=True) as con:
        assert_whole(con, kind)
        assert (con.stats().segments, con.stats().tail_documents) == (2, 1)
        con.backup(backup := path.with_name("backup.tdb"))
    assert path.read_bytes() == before
    with tachiomdb.connect(backup, readonly=True) as con:
        assert_whole(con, kind)
        assert signature(con) == b"tachiomdb 1"


@pytest.mark.parametrize("rewrite", ["maintenance", "compaction"])
def test_a_writer_upgrades_format_1_and_its_vectors_stay(path, kind, small_limits, rewrite):
    with tachiomdb.connect(path, maintenance="manual") as con:
        stored = assert_whole(con, kind)
        with con.transaction():
            with pytest.raises(tachiomdb.IntegrityError):
                con.insert_many([document(1)])
            con.insert_many(map(document, range(120, 400)))
        assert signature(con) == b"tachiomdb 2"
        if rewrite == "maintenance":
            con.maintain()
    if rewrite == "compaction":
        assert tachiomdb.compact(path).documents == len(LIVING) + 280
    with tachiomdb.connect(path) as con:
        for d in LIVING[:-1] if kind == "none" else LIVING:  # without copies, the tail gets coded
            np.testing.assert_allclose(con.get(d.id).vectors, stored[d.id], rtol=0, atol=1e-6)


def test_a_refused_connection_leaves_format_1_as_it_was(path, kind):
    before = path.read_bytes()
    with pytest.raises(tachiomdb.ProgrammingError, match="stores vectors as"):
        tachiomdb.connect(path, vectors="compact")
    tachiomdb.compact(path, dry_run=True)  # which raises if anything still has the file open
    assert path.read_bytes() == before


def upgrade_until_killed(path, fatal_write):
    writes = itertools.count()

    def deadly(original):
        def write(*args):
            original(*args)
            if next(writes) == fatal_write:
                os.kill(os.getpid(), signal.SIGKILL)

        return write

    Transaction._store, Transaction.commit = deadly(Transaction._store), deadly(Transaction.commit)
    with tachiomdb.connect(path, maintenance="manual") as con:
        con.update(LIVING[0].id, metadata=LIVING[0].metadata)


@needs_fork
def test_a_kill_at_any_write_of_the_upgrade_loses_nothing(path, kind):
    original, found = path.read_bytes(), []
    for fatal_write in itertools.count():
        path.write_bytes(original)
        child = start(upgrade_until_killed, path, fatal_write)
        child.join()
        for readonly in (True, False):
            with tachiomdb.connect(path, readonly=readonly) as con:
                assert_whole(con, kind)
                found += [signature(con)] * readonly
        if child.exitcode == 0:
            break
    assert set(found[:-2]) == {b"tachiomdb 1"} and set(found[-2:]) == {b"tachiomdb 2"}


def document_of_format_2(number):
    """Every second one is long enough for the compact type's usual grid, and has a decimal."""
    short = document(number)
    if not number % 2:
        return short
    return short._replace(
        vectors=np.concatenate([scale * short.vectors for scale in (1, 0.9, 0.8, 0.7)]),
        token_ids=None if short.token_ids is None else np.tile(short.token_ids, 4),
        metadata=short.metadata | {"price": Decimal(number) / 4},
    )


@pytest.mark.parametrize(
    "name, error, scores",
    [
        (None, 0.012, [38.4793, 35.9166, 35.3042]),
        ("int8", 0.006, [38.5063, 35.9221, 35.294]),
        ("float16", 0.001, [38.4789, 35.9145, 35.2949]),
        ("none", 0.21, [38.3824, 35.9821, 35.2285]),
    ],
)
def test_format_2_opens_whole_and_takes_writes(path, small_limits, name, error, scores):
    path.write_bytes(lzma.decompress(Path(__file__).with_name("format-2.tdb.xz").read_bytes()))
    living = [document_of_format_2(number) for number in range(121) if number % 7]
    with tachiomdb.connect(path, collection=name, model=Encoder(), maintenance="manual") as con:
        con.check()
        stats = con.stats()
        assert con.collections() == ["float16", "int8", "none"]
        assert (stats.vectors, stats.segments, stats.tail_documents) == (name or "compact", 2, 1)
        assert stats.language == ("german" if name == "int8" else "english")
        for found, given in zip(con.scan(vectors=True), living, strict=True):
            assert (found.id, found.text, found.metadata) == (given.id, given.text, given.metadata)
            assert np.abs(found.vectors - given.vectors).max() < error
            assert name == "none" or np.array_equal(found.token_ids, given.token_ids)
        hits = con.search(document(1).vectors, 3, effort=4)
        assert [hit.score for hit in hits] == pytest.approx(scores, abs=1e-3)
        best = con.search("text 13", mode="keyword").fetchone()
        assert (best.id, best.score) == ("é13", pytest.approx(4.2437, abs=1e-4))
        assert con.count({"price": {"$lt": 2}}) == 3
        assert con.load(map(document_of_format_2, range(121, 400))) == 279
