"""Compaction, backup, and who may have a file open."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import as_truth, assert_exact, recall
from platforms import assert_mode, needs_fork, needs_symlinks, needs_to_move_open_files

import tachiomdb
from tachiomdb import BusyError, DatabaseError, DataError, OperationalError, ProgrammingError
from tachiomdb.storage.locks import side_files

EYE = np.eye(4, dtype=np.float32)
HOLD = "import sys, tachiomdb; con = tachiomdb.connect(sys.argv[1]); print(flush=True); input()"
CROWD = """
import sys, tachiomdb
print(flush=True), sys.stdin.read()
try:
    tachiomdb.connect(sys.argv[1])
except tachiomdb.OperationalError as error:
    print(error)
"""


@pytest.fixture
def held():
    """Opens a path in another process."""
    children = []

    def hold(path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen([sys.executable, "-c", HOLD, path], **pipes))
        assert children[-1].stdout.readline().isspace()

    yield hold
    for child in children:
        child.communicate(b"\n")


@pytest.fixture
def half(path, language, small_limits):
    """The odd documents, of a file from which the even ones are deleted."""
    documents = [
        d._replace(text=f"{'kept' if d.id % 2 else 'SECRET'} {d.id}")
        for d in language.documents(600)
    ]
    documents = [d._replace(metadata={"note": d.text}) for d in documents]
    with tachiomdb.connect(path, maintenance="manual") as con:
        con.load(documents)
        con.delete(range(0, 600, 2))
    return documents[1::2]


def answers(path, queries, **options):
    with tachiomdb.connect(path, readonly=True) as con:
        return con.scan().fetchall(), con.search_many(queries, exact=True, **options)


def test_compaction_keeps_the_living_and_nothing_of_the_dead(path, language, half):
    path.chmod(0o640)
    queries, size = [language.query() for _ in range(5)], path.stat().st_size
    before = answers(path, queries)
    assert b"SECRET" in path.read_bytes()
    estimate = tachiomdb.compact(path, dry_run=True)
    assert path.stat().st_size == size
    done = tachiomdb.compact(path)
    assert done == (300, size, path.stat().st_size, False) and done.bytes_after < 0.6 * size
    assert 0.9 * done.bytes_after < estimate.bytes_after < size
    assert b"SECRET" not in path.read_bytes()
    assert_mode(path, 0o640)
    assert answers(path, queries) == before
    with tachiomdb.connect(path) as con:
        assert (con.stats().segments, con.stats().due) == (1, ())
        assert recall(con, language, as_truth(half)) >= 0.98


@pytest.mark.parametrize(("left", "retrained"), [(100, True), (3, False), (0, False)])
def test_compaction_retrains_when_due(path, language, half, left, retrained):
    with tachiomdb.connect(path, maintenance="manual") as con:
        con.upsert_many(half)
        con.delete(d.id for d in half[left:])
    assert tachiomdb.compact(path).retrained == retrained
    with tachiomdb.connect(path) as con:
        assert (con.stats().centroids > 0, con.stats().due) == (retrained, ())
        assert recall(con, language, as_truth(half[:left]), served_by="either") >= 0.98
    assert tachiomdb.compact(path, recluster=True).retrained == (left > 0)


def test_an_output_leaves_the_source_and_other_files_alone(path, half, held):
    held(path)
    output, before = path.with_name("out.tdb"), path.read_bytes()
    tachiomdb.compact(path, output=output, recluster=True)
    assert path.read_bytes().rstrip(b"\0") == before.rstrip(b"\0")  # Windows adds room at the end
    assert answers(output, []) == answers(path, [])
    for taken in (output, path):
        with pytest.raises(OperationalError, match="exists already"):
            tachiomdb.compact(path, output=taken)


@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=needs_symlinks), os.link])
@pytest.mark.damages  # nothing else can open it while it is held through a link
def test_compaction_refuses_a_file_that_is_open_by_any_path(path, half, held, link):
    other, before = path.with_name("other") if link else path, path.read_bytes()
    if link:
        link(path, other)
    with tachiomdb.connect(other), pytest.raises(BusyError, match="open"):
        tachiomdb.compact(path)
    held(other)
    with pytest.raises(BusyError, match="open"):
        tachiomdb.compact(path)
    assert path.read_bytes() == before
    if link is os.link:
        with pytest.raises(OperationalError, match="hard link"):
            tachiomdb.connect(path)


@needs_to_move_open_files
def test_a_file_swapped_in_under_an_open_one_is_refused(path, half, held):
    shutil.copy(path, path.with_name("copy"))
    held(path)
    os.replace(path.with_name("copy"), path)
    with pytest.raises(OperationalError, match="has replaced a database that is still open"):
        tachiomdb.connect(path)
    path.unlink()


def test_a_writer_that_comes_during_compaction_waits_and_is_kept(path, language, half):
    def write():
        with tachiomdb.connect(path) as con:
            con.insert_many([language.document("late")])

    def progress(*report):
        if not writer.ident:
            writer.start()
            writer.join(0.2)
            assert writer.is_alive()

    writer = threading.Thread(target=write)
    tachiomdb.compact(path, progress=progress)
    writer.join()
    assert [d.id for d in answers(path, [])[0]] == [*(d.id for d in half), "late"]


@needs_fork
def test_a_forked_child_does_not_keep_the_file_open(path, half):
    wait, go = os.pipe()
    with tachiomdb.connect(path) as con:
        if (child := os.fork()) == 0:
            try:
                os.read(wait, 1)
                len(con)
            except OperationalError as error:
                os._exit(0 if "replaced" in str(error) and len(tachiomdb.connect(path)) else 1)
            finally:
                os._exit(1)
    tachiomdb.compact(path)
    os.write(go, b"x")
    assert os.waitpid(child, 0)[1] == 0


def test_compaction_refuses_a_disk_without_room(path, half, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2 << 20))
    with pytest.raises(OperationalError, match=r"too full.*needs about"):
        tachiomdb.compact(path)


def test_without_the_stored_copy_the_codes_stand_in(path, language, half):
    before = tachiomdb.compact(path).bytes_after
    saved = before - tachiomdb.compact(path, vectors="none").bytes_after
    assert saved > 0.4 * sum(document.vectors.size for document in half)
    with tachiomdb.connect(path, maintenance="manual") as con:
        added = [*language.documents(700, first=1000), *half[:5]]
        for first in range(0, len(added), 7):
            con.upsert_many(added[first : first + 7])
        con.insert_many([tail := language.document("tail")])
        con.maintain()
        stats = con.stats()
        assert (stats.vectors, stats.trainings, stats.due, stats.tail_documents) == (
            "none",
            1,
            (),
            1,
        )
        decoded = {d.id: con.get(d.id).vectors for d in [*half, *added, tail]}
        for document in [*half, *added]:
            error = np.linalg.norm(decoded[document.id] - document.vectors)
            assert error < 0.2 * np.linalg.norm(document.vectors)
        query = language.query()
        assert_exact(con.search(query, exact=True).fetchall(), query, decoded, 10)
        assert recall(con, language, decoded) >= 0.98
        hit = con.search(query).fetchone()
        assert sum(m.score for m in con.explain(query, hit.id)) == pytest.approx(
            hit.score, rel=1e-5
        )
        with pytest.raises(ProgrammingError, match="dropped"):
            con.recluster()
        con.check()
    with pytest.raises(ProgrammingError, match="dropped"):
        tachiomdb.compact(path, recluster=True)
    assert tachiomdb.compact(path).documents == len(decoded)


def test_an_empty_database_keeps_its_vectors(path):
    tachiomdb.connect(path).close()
    with pytest.raises(DataError, match="no documents"):
        tachiomdb.compact(path, vectors="none")


def test_a_backup_is_one_state_while_writers_go_on(con, path, language, half):
    path.chmod(0o600)
    target, expected = path.with_name("backup.tdb"), con.scan().fetchall()

    def write(*report):
        con.upsert_many(language.documents(40))
        con.recluster()

    con.backup(target, progress=write)
    assert answers(target, [])[0] == expected != con.scan().fetchall()
    assert_mode(target, 0o600)


def test_a_backup_replaces_only_a_closed_database_and_only_if_told(con, path):
    target, notes = path.with_name("backup.tdb"), path.with_name("notes")
    notes.write_text("mine")
    con.backup(target)
    con.insert("a", EYE)
    with pytest.raises(OperationalError, match="exists already"):
        con.backup(target)
    with pytest.raises(DatabaseError, match="not a tachiomdb"):
        con.backup(notes, overwrite=True)
    with pytest.raises(BusyError):
        con.backup(path, overwrite=True)
    with con.transaction(), pytest.raises(ProgrammingError):
        con.backup(target, overwrite=True)
    con.backup(target, overwrite=True)
    assert len(answers(target, [])[0]) == 1 and notes.read_text() == "mine"


def test_a_reader_that_may_not_write_locks_keeps_writers_out(
    path, language, half, monkeypatch, held
):
    write = [sys.executable, "-c", "import sys, tachiomdb; tachiomdb.connect(sys.argv[1])", path]
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with tachiomdb.connect(path) as con:
        assert recall(con, language, as_truth(half)) >= 0.98
        with pytest.raises(OperationalError, match="write-protected"):
            con.delete(1)
        assert b"under other lock files" in subprocess.run(write, capture_output=True).stderr
    held(path)
    with pytest.raises(OperationalError, match="may not write its lock files"):
        tachiomdb.connect(path)
    monkeypatch.undo()


def test_no_copy_replaces_a_file_that_appears_meanwhile(con, path):
    target = path.with_name("target")
    for copy in (
        lambda progress: con.backup(target, overwrite=True, progress=progress),
        lambda progress: tachiomdb.compact(path, output=target, progress=progress),
    ):
        with pytest.raises(OperationalError, match="exists already"):
            copy(lambda stage, *_: stage != "copying" and target.write_text("mine"))
        assert target.read_text() == "mine"
        target.unlink()
    with pytest.raises(OperationalError, match="lock file"):
        con.backup(f"{path}-turns")


@needs_to_move_open_files
def test_work_by_name_is_refused_on_a_moved_file(con, path):
    path.rename(moved := path.with_name("moved"))
    target = path.with_name("target")
    for call in (
        con.check,
        lambda: con.backup(target),
        lambda: tachiomdb.compact(moved, output=target),
    ):
        with pytest.raises(OperationalError, match="moved"):
            call()


def test_a_crowd_cannot_slip_in_through_a_hard_link(path, held):
    held(path)
    os.link(path, link := path.with_name("link"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    crowd = [subprocess.Popen([sys.executable, "-c", CROWD, link], **pipes) for _ in range(4)]
    for member in crowd:
        member.stdout.readline()
    for member in crowd:
        member.stdin.close()
    for member in crowd:
        assert b"hard link" in member.stdout.read() and member.wait() == 0


@needs_to_move_open_files
def test_a_deleted_lock_file_keeps_openers_out(path, held):
    held(path)
    for side in side_files(str(path))[::-1]:
        os.unlink(side)
        with pytest.raises(OperationalError, match="under other lock files"):
            tachiomdb.connect(path)
    path.unlink()


def test_two_files_lie_beside_a_database(con, path):
    con.insert("a", EYE)
    con.maintain()
    assert sorted(os.listdir(path.parent)) == ["test.tdb", "test.tdb-lock", "test.tdb-turns"]


@pytest.mark.parametrize("fate", ["deleted", "moved", "replaced", "folder made anew"])
@pytest.mark.parametrize("in_block", [False, True])
@needs_to_move_open_files
def test_no_write_to_a_file_that_is_gone_is_acknowledged(tmp_path, fate, in_block):
    (folder := tmp_path / "data").mkdir()
    with tachiomdb.connect(path := folder / "a.db") as con:
        con.backup(other := tmp_path / "other")
        block = con.transaction() if in_block else nullcontext()
        with pytest.raises(OperationalError, match="moved, replaced or deleted"), block:
            if fate == "folder made anew":
                shutil.rmtree(folder)
                folder.mkdir()
                tachiomdb.connect(path).close()
            else:
                {"deleted": path.unlink, "moved": partial(path.replace, other)}.get(
                    fate, partial(other.replace, path)
                )()
            con.insert("a", EYE)
        assert len(con) == 0


@needs_to_move_open_files
def test_a_file_made_in_place_of_one_that_this_process_has_open_is_refused(con, path):
    path.unlink()
    with pytest.raises(OperationalError, match="has replaced a database that is still open"):
        tachiomdb.connect(path)


@pytest.mark.skipif(not hasattr(os, "chown"), reason="needs owners and modes")
def test_lock_files_take_the_databases_owner_and_permissions(path):
    tachiomdb.connect(path).close()
    for side in side_files(str(path)):
        os.unlink(side)
    path.chmod(0o660)
    os.chown(path, os.geteuid() or 1234, -1)
    tachiomdb.connect(path, readonly=True).close()
    found = {(status.st_uid, status.st_mode) for status in map(os.stat, side_files(str(path)))}
    assert found == {(path.stat().st_uid, path.stat().st_mode)}


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no second kind of lock")
def test_a_reader_without_locks_is_refused_under_another_name_too(path, held, monkeypatch):
    held(path)
    os.link(path, link := path.with_name("link"))
    with monkeypatch.context() as patch, pytest.raises(OperationalError, match="may not write"):
        patch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        tachiomdb.connect(link)
