"""The life of an index: training, sealing, merging and re-clustering."""

import itertools
import shutil
import threading
import time

import numpy as np
import pytest
from oracle import Language, as_truth, assert_stored, eventually, recall

import tachiomdb
from tachiomdb import BusyError, SearchSettings
from tachiomdb.engine import limits
from tachiomdb.engine.maintenance import background, runner, sample
from tachiomdb.engine.maintenance.runner import Maintenance
from tachiomdb.storage.transaction import Transaction


def one_by_one(con, documents):
    for document in documents:
        con.upsert_many([document])


def leftover(con):
    return con._transactions.read(runner.first_leftover)


def test_manual_mode_waits_for_maintain(con, language, small_limits):
    one_by_one(con, language.documents(100))
    assert (con.stats().centroids, con.stats().due) == (0, ("train",))
    con.maintain()
    assert (con.stats().segments, con.stats().tail_documents, con.stats().due) == (1, 0, ())

    one_by_one(con, language.documents(50, first=100))
    stats = con.stats()
    assert stats.segments > 10 and stats.tail_documents < 7 and stats.due == ("merge",)
    assert stats.drift == pytest.approx(0.5, abs=0.1)
    con.maintain()
    assert con.stats().segments <= 2 and con.stats().trainings == 1

    con.delete(range(60))
    assert con.stats().due[0] == "train"
    con.maintain()
    stats = con.stats()
    assert (stats.trainings, stats.generations, stats.drift, stats.due) == (2, 1, 0, ())
    assert leftover(con) is None

    con.delete(range(150))
    con.maintain()
    assert (con.stats().centroids, con.stats().segments, con.stats().due) == (0, 0, ())


def test_merging_changes_no_hit(con, language, small_limits):
    con.load(language.documents(200))
    one_by_one(con, language.documents(60, first=200))
    con.delete(range(0, 260, 3))
    queries = [language.query() for _ in range(20)]
    before, segments = con.search_many(queries), con.stats().segments
    con.maintain()
    assert con.stats().segments < segments and con.stats().trainings == 1
    assert con.search_many(queries) == before


def test_the_database_trains_and_retrains_itself(path, language):
    documents = language.documents(4000)
    with tachiomdb.connect(path) as con:
        for first in range(0, 4000, 25):
            con.insert_many(documents[first : first + 25])
            eventually(lambda: not con.stats().due)
        stats = con.stats()
        assert stats.trainings == 2 and stats.segments < 10 and stats.maintenance_error is None
        assert recall(con, language, as_truth(documents)) >= 0.98


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize("with_ids", [True, False])
def test_a_new_word_is_found_first_at_every_stage(con, monkeypatch, walk, with_ids):
    monkeypatch.setattr(limits, "SCAN_VALUES", 0 if walk else 1 << 40)
    language = Language(128, words=3000)
    con.load(language.documents(1500))
    words = language.rng.standard_normal((20, 1, 128)) / np.sqrt(128)
    for number, word in enumerate(words):
        _, vectors, ids, *_ = language.document(0)
        ids = np.append(ids, 10_000 + number) if with_ids else None
        con.insert(f"new {number}", np.concatenate([vectors, word]), token_ids=ids)

    def check():
        found = [hits[0].id for hits in con.search_many(words)]
        assert found == [f"new {number}" for number in range(20)]

    assert con.stats().tail_documents == 20
    check()
    con.insert_many(language.documents(100, first=1500))
    assert con.stats().tail_documents == 0 and con.stats().side_centroids >= 20
    check()
    con.recluster()
    assert not with_ids or con.stats().side_centroids == 0
    check()


@pytest.mark.parametrize("change", ["longer vectors", "no token ids", "another language"])
def test_documents_unlike_the_training_data_are_found(con, language, change):
    documents = language.documents(1500)
    con.load(documents)
    if change == "longer vectors":
        language.scale *= 30
    if change == "another language":
        language = Language(seed=1)
    new = language.documents(300, first=1500)
    new = [d._replace(token_ids=None) for d in new] if change == "no token ids" else new
    con.insert_many(new)
    assert con.stats().drift < 0.3 and "train" in con.stats().due
    served_by = "exact" if change == "longer vectors" else "index"  # they are too long for it
    assert recall(con, language, as_truth(documents + new), served_by=served_by) >= 0.98


def test_reclustering_resumes_after_an_interrupt_at_any_commit(
    path, tmp_path, language, small_limits, monkeypatch
):
    monkeypatch.setattr(limits, "SEGMENT_DOCUMENTS", 40)
    monkeypatch.setattr(limits, "STAGE_BYTES", 20_000)
    documents, write, generations_seen = language.documents(110), Maintenance.write, set()
    with tachiomdb.connect(path) as con:
        con.load(documents[:100])

    for allowed in itertools.count():
        commits = iter(range(allowed))

        def limited(self, work, commits=commits):
            if next(commits, None) is None:
                raise KeyboardInterrupt
            return write(self, work)

        copy = shutil.copy(path, tmp_path / f"{allowed}.tdb")
        with tachiomdb.connect(copy, maintenance="manual") as con, monkeypatch.context() as patch:
            patch.setattr(Maintenance, "write", limited)
            try:
                con.recluster()
                break
            except KeyboardInterrupt:
                pass
        with tachiomdb.connect(copy, maintenance="manual") as con:
            con.insert_many(documents[100:])
            trainings = con.stats().trainings
            generations_seen.add(con.stats().generations)
            # Segments this small would be scored exactly, unless the candidates are fixed.
            fixed = SearchSettings(k_docs_to_score=40)
            assert recall(con, language, as_truth(documents), queries=3, settings=fixed) >= 0.9
            con.maintain()
            stats = con.stats()
            assert (stats.generations, stats.trainings, stats.due) == (1, trainings, ())
            assert leftover(con) is None
    assert generations_seen == {1, 2}


def test_writes_go_on_during_a_reclustering(con, path, language, small_limits):
    truth, numbers = as_truth(language.documents(200)), itertools.count(200)
    con.load(tachiomdb.Document(*item) for item in truth.items())

    def meddle(stage, done, total):
        document, oldest = language.document(next(numbers)), next(iter(truth))
        con.insert_many([document])
        con.delete(oldest)
        truth[document.id] = document.vectors
        del truth[oldest]
        with tachiomdb.connect(path, timeout=0) as other, pytest.raises(BusyError):
            other.maintain()

    con.recluster(progress=meddle)
    assert con.stats().generations == 1 and len(con) == 200
    assert recall(con, language, truth, settings=SearchSettings(k_docs_to_score=80)) >= 0.97


def test_a_background_failure_is_shown_and_retried(
    path, language, small_limits, monkeypatch, caplog
):
    monkeypatch.setattr(background, "_RETRY", 0.01)
    with tachiomdb.connect(path) as con:
        with monkeypatch.context() as patch:
            patch.setattr(sample, "train", lambda *args: 1 / 0)
            con.insert_many(language.documents(100))
            eventually(lambda: con.stats().maintenance_error)
            assert "ZeroDivisionError" in con.stats().maintenance_error
        eventually(lambda: con.stats().segments and not con.stats().maintenance_error)
    assert "will be retried" in caplog.text


def test_only_a_writer_maintains_and_closing_waits_for_it(con, path, language, small_limits):
    con.insert_many(language.documents(100))
    with tachiomdb.connect(path) as reader:
        reader.search(language.query())
    assert con.stats().due == ("train",)
    with tachiomdb.connect(path) as writer:
        writer.delete(0)
    assert con.stats().due == ()


def test_closing_does_one_step_even_without_a_timeout(con, path, language, small_limits):
    with tachiomdb.connect(path, timeout=0) as writer:
        writer.insert_many(language.documents(100))
    assert con.stats().trainings == 1


def test_a_writer_without_a_timeout_outwaits_its_own_maintenance(path, language, small_limits):
    with tachiomdb.connect(path, timeout=0) as con:
        documents = map(language.document, itertools.count())
        while con.stats().trainings < 3:
            con.insert_many([next(documents)])
        assert con.stats().maintenance_error is None


def test_what_a_failed_load_stored_is_indexed(path, language, small_limits, monkeypatch):
    monkeypatch.setattr(limits, "LOAD_BYTES", 10_000)
    with tachiomdb.connect(path) as con:
        with pytest.raises(ZeroDivisionError):
            con.load(language.document(1000 // number) for number in range(100, -1, -1))
        eventually(lambda: con.stats().segments)


@pytest.mark.parametrize("how", ["close", "foreground"])
def test_background_work_gives_way(con, path, language, small_limits, monkeypatch, how):
    training = threading.Event()

    def endless(sample, workers, centroids):
        training.set()
        while True:
            workers.report("training", 0, 1)
            time.sleep(0.001)

    writer = tachiomdb.connect(path, timeout=0)
    with monkeypatch.context() as patch:
        patch.setattr(sample, "train", endless)
        writer.insert_many(language.documents(100))
        training.wait()
    if how == "foreground":
        writer.recluster()
    writer.close(wait=False)
    assert con.stats().due == (("train",) if how == "close" else ())


def test_a_write_costs_the_same_in_a_larger_database(tmp_path, language, monkeypatch):
    put, written = Transaction.put, []

    def counted(self, key, value):
        written[-1] += len(value)
        put(self, key, value)

    new = language.documents(120, first=10**6)
    for count in (1300, 13_000):
        with tachiomdb.connect(tmp_path / f"{count}.tdb", maintenance="manual") as con:
            con.load(language.documents(count))
            segments = con.stats().segments
            with monkeypatch.context() as patch:
                patch.setattr(Transaction, "put", counted)
                written.append(0)
                one_by_one(con, new)
                con.delete(5)
            assert con.stats().segments == segments + 1
    assert written[1] < 1.1 * written[0]


def test_replacing_everything_stops_growing_the_file(con, path):
    language, sizes = Language(128), []
    documents = language.documents(400, tokens=150)
    con.load(documents)
    fresh = path.stat().st_size
    for _ in range(6):
        for first in range(0, 400, 10):
            con.upsert_many(documents[first : first + 10])
            con.maintain()
        sizes.append(path.stat().st_size)
    assert sizes[-1] <= 2 * fresh and sizes[-1] <= 1.03 * sizes[-3]


def test_any_number_of_reclusterings_leave_the_vectors_and_the_size(con, path):
    language, sizes = Language(64), []
    documents = language.documents(1500)
    con.load(documents)
    stored = [con.get(d.id).vectors for d in documents[:1000]]
    for _ in range(10):
        con.upsert_many(language.documents(500, first=1000))
        con.recluster()
        sizes.append(con._transactions.read(lambda snapshot: snapshot.txn.size())[1])
    for document, vectors in zip(documents, stored, strict=False):
        assert_stored(vectors, document.vectors)
        np.testing.assert_array_equal(con.get(document.id).vectors, vectors)
    assert max(sizes) < 1.03 * min(sizes)


@pytest.mark.parametrize("has_ids", [True, False])
def test_recluster_takes_a_number_of_centroids(con, language, has_ids):
    documents = [d if has_ids else d._replace(token_ids=None) for d in language.documents(1300)]
    con.load(documents)
    for wanted in (1000, 2000):
        con.recluster(wanted)
        assert con.stats().centroids == wanted
    con.recluster(1)  # each token keeps its least share
    assert 20 < con.stats().centroids < 1000
    assert recall(con, language, as_truth(documents), served_by="either") >= 0.98
    for bad in (0, 1.5, "9", 1 << 30):
        with pytest.raises(tachiomdb.DataError, match="centroids must"):
            con.recluster(bad)


def test_several_loads_can_share_one_training(con, language, small_limits):
    documents = language.documents(300)
    for first in range(0, 300, 50):
        con.load(documents[first : first + 50], index=False)
    assert con.stats().trainings == 0 and con.search(documents[7].vectors).fetchone().id == 7
    con.maintain()
    assert (con.stats().trainings, con.stats().tail_documents) == (1, 0)
