"""Several collections in one file."""

import gc

import numpy as np
import pytest
from oracle import Language, WordEncoder, as_truth, assert_exact, eventually, recall

import tachiomdb
from tachiomdb import DataError, Document, OperationalError, ProgrammingError, SearchSettings
from tachiomdb.encoders import pretrained

EYE = np.eye(4)


def test_each_has_its_own_ids_dimension_type_and_index(con, path, small_limits):
    languages = {None: Language(32), "wide": Language(48, seed=1), "é/ x": Language(16, seed=2)}
    kinds, truths = {None: "compact", "wide": "int8", "é/ x": "float16"}, {}
    for name, language in languages.items():
        documents = [d._replace(metadata={"of": str(name)}) for d in language.documents(600)]
        con.collection(name, vectors=kinds[name]).load(documents)
        truths[name] = as_truth(documents)
    assert con.collections() == ["wide", "é/ x"]
    con.backup(backup := path.with_name("backup.tdb"))
    output = path.with_name("out.tdb")
    assert tachiomdb.compact(path, output=output).documents == 1800
    for file in (path, backup, output):
        for name, language in languages.items():
            with tachiomdb.connect(file, collection=name, readonly=True) as own:
                assert (own.stats().vectors, own.stats().trainings) == (kinds[name], 1)
                assert own.count({"of": str(name)}) == len(own) == 600
                by_index = {"rare": True, "settings": SearchSettings(k_docs_to_score=150)}
                assert recall(own, language, truths[name], queries=20, **by_index) >= 0.98


def test_one_commit_and_one_snapshot_cover_all(con, path):
    other = con.collection("other")
    with pytest.raises(KeyError), con.transaction():
        con.insert("a", EYE)
        other.insert("a", EYE)
        assert other.in_transaction and "a" in other
        raise KeyError
    assert len(con) == len(other) == 0
    with tachiomdb.connect(path) as writer, con.snapshot():
        with writer.transaction():
            writer.insert("a", EYE)
            writer.collection("other").insert("b", EYE)
        assert len(con) == len(other) == 0
    assert "a" in con and "b" in other and "a" not in other


def test_closing(path):
    child = tachiomdb.connect(path).collection("kept")
    gc.collect()
    with child.collection("brief") as brief:
        cursor, grandchild = brief.cursor(), brief.collection(None)
    for call in (brief.begin, brief.maintain, brief.check, grandchild.stats, cursor.scan):
        with pytest.raises(ProgrammingError, match="closed"):
            call()
    child.insert("a", EYE)
    with tachiomdb.connect(path) as con:
        child = con.collection("kept")
    with pytest.raises(ProgrammingError, match="closed"):
        len(child)


def test_a_dropped_collection_is_not_the_one_made_in_its_name(con, path, small_limits):
    for seed in range(3):
        language = Language(seed=seed)
        new, documents, query = con.collection("x"), language.documents(80), language.query()
        assert len(new) == 0
        new.load(documents)
        assert_exact(new.search(query, exact=True).fetchall(), query, as_truth(documents), 10)
        with tachiomdb.connect(path, collection="x") as reader, reader.snapshot():
            con.drop_collection("x")
            assert reader.search(query).fetchall()
        with pytest.raises(ProgrammingError, match="dropped"):
            new.insert("late", query)
    assert con.collections() == []
    assert con._transactions.read(lambda snapshot: snapshot.txn.size())[0] == 3


def test_creating_and_dropping_roll_back(con, language, small_limits):
    kept, query = con.collection("kept"), language.query()
    kept.load(language.documents(80))
    before = kept.search(query).fetchall()
    with con.transaction(), pytest.raises(KeyError), con.transaction():
        con.drop_collection("kept")
        (made := con.collection("made")).insert("a", EYE)
        assert con.collections() == ["made"]
        raise KeyError
    assert con.collections() == ["kept"] and kept.search(query).fetchall() == before
    with pytest.raises(ProgrammingError, match="rolled back"):
        len(made)


def test_the_background_maintains_each_collection_that_is_written(path, language, small_limits):
    with tachiomdb.connect(path) as con:
        collections = [con, con.collection("a"), con.collection("b")]
        with con.transaction():
            for collection in [*collections, con.collection("dropped")]:
                collection.insert_many(language.documents(60))
        con.drop_collection("dropped")
        eventually(lambda: all(c.stats().segments for c in collections))
        assert con.stats().maintenance_error is None


def test_the_default_collections_type_is_chosen_by_its_first_writer(path):
    tachiomdb.connect(path, collection="named", vectors="int8").close()
    tachiomdb.connect(path, readonly=True, vectors="float16").close()
    with tachiomdb.connect(path, vectors="float16") as con:
        assert con.stats().vectors == "float16"
        with pytest.raises(ProgrammingError, match="'named' stores vectors as int8"):
            con.collection("named", vectors="compact")
    with pytest.raises(ProgrammingError, match="stores vectors as float16"):
        tachiomdb.connect(path, vectors="int8")


def test_bad_names_change_nothing(con, path):
    con.collection("😀" * 120)
    for name in ("", 1, b"a", "a" * 121, "\ud800"):
        with pytest.raises(DataError, match="collection's name"):
            con.collection(name)
    with pytest.raises(OperationalError, match="no collection 'typo': the file has '😀"):
        tachiomdb.connect(path, collection="typo", readonly=True)
    for name, cause in (("typo", "no collection"), (None, "cannot be dropped")):
        with pytest.raises(ProgrammingError, match=cause):
            con.drop_collection(name)
    assert len(con.collections()) == 1


def test_a_model_that_does_not_load_leaves_no_collection(con, monkeypatch):
    def refuse(wanted):
        raise OperationalError("cannot load")

    monkeypatch.setattr(pretrained, "load", refuse)
    with pytest.raises(OperationalError, match="cannot load"):
        con.collection("texts", model="typo")
    assert con.collections() == []


def test_compaction_converts_all_collections_or_one(path, language, small_limits):
    def kinds():
        with tachiomdb.connect(path, readonly=True) as con:
            return [con.collection(name).stats().vectors for name in (None, "a", "b")]

    with tachiomdb.connect(path, vectors="int8") as con:
        for name in "ab":
            con.collection(name, vectors="int8").load(language.documents(60))
    tachiomdb.compact(path, vectors="compact", collection="a")
    assert kinds() == ["int8", "compact", "int8"]
    tachiomdb.compact(path, vectors="none", collection="a")
    tachiomdb.compact(path, vectors="compact", recluster=True)
    assert kinds() == ["compact", "none", "compact"]
    with pytest.raises(ProgrammingError, match="cannot re-cluster"):
        tachiomdb.compact(path, recluster=True, collection="a")
    with pytest.raises(ProgrammingError, match="no collection 'c'"):
        tachiomdb.compact(path, collection="c")


def test_a_rolled_back_choice_of_type_is_not_written_with(path):
    with tachiomdb.connect(path, collection="named") as con:
        con.begin()
        default = con.collection(None, vectors="int8")
        con.rollback()
        for _ in range(2):
            with pytest.raises(ProgrammingError, match="rolled back"):
                default.insert("a", EYE)
            con.collection(None, vectors="float16").upsert("a", EYE)


def test_a_model_whose_record_was_rolled_back_is_recorded_with_its_next_write(con):
    con.collection("texts")
    con.begin()
    texts = con.collection("texts", model=WordEncoder())
    con.rollback()
    texts.insert("a", text="tea")
    assert texts.model_info().name == "words"


@pytest.mark.parametrize("name", [None, "named"])
def test_a_cleared_collection_takes_another_dimension(path, small_limits, name):
    with tachiomdb.connect(path, collection=name, model=WordEncoder()) as con:
        con.load(Document(n, text=f"green tea number {n} " * 5) for n in range(200))
        con.insert("tail", text="black tea")
        assert con.stats().centroids
    with tachiomdb.connect(path, collection=name) as con:
        old = con.get(0).vectors
        assert con.search(old, keywords="tea", mode="hybrid").rowcount == 10
        with tachiomdb.connect(path, collection=name) as reader, reader.snapshot():
            assert len(reader) == 201
            con.clear()
            assert reader.search(old).rowcount == 10
        assert (len(con), con.stats().dimension, bool(con.model_info())) == (0, None, True)
        con.check()
        language = Language(dimension=old.shape[1] + 24)
        documents = [d._replace(text="coffee") for d in language.documents(200)]
        con.insert_many(documents)
        con.maintain()
        assert con.search(documents[7].vectors).fetchone().id == 7 and con.stats().centroids
        assert (con.count({"$text": "tea"}), con.count({"$text": "coffee"})) == (0, 200)
        with pytest.raises(tachiomdb.DataError, match="dimension"):
            con.search(old)
        con.clear()
    assert tachiomdb.compact(path).documents == 0


def test_clearing_brings_back_the_copies_for_every_connection(path, small_limits, language):
    with tachiomdb.connect(path) as con:
        con.load(language.documents(100))
    tachiomdb.compact(path, vectors="none")
    with tachiomdb.connect(path) as con, tachiomdb.connect(path) as other:
        con.clear()
        con.insert(1, np.eye(16))
        other.insert(2, np.eye(16))
        assert (len(con), con.stats().vectors) == (2, "compact")
