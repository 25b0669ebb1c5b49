"""A file knows its model by what it outputs, and refuses any other."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracle import WordEncoder

import tachiomdb
from tachiomdb import DataError, ModelInfo, OperationalError, ProgrammingError
from tachiomdb.encoders import pretrained, sketches
from tachiomdb.engine.transactions import Transactions
from tachiomdb.storage import keys
from tachiomdb.storage.packing import pack


class Letters:
    """A vector for each byte, from a table that the seed decides."""

    def __init__(self, seed=0, name=None, noise=0.0, knows=None):
        self.name, self.noise, self.knows, self.calls = name, noise, knows, 0
        self.documents = np.random.default_rng(seed).standard_normal((256, 64))
        self.queries = self.documents.copy()

    def _encode(self, table, texts):
        self.calls += 1
        if self.knows is not None and not set(texts) <= set(self.knows):
            raise KeyError(texts)
        noise = np.random.default_rng(self.calls).standard_normal(table.shape)
        return [(table + self.noise * noise)[list(text.encode())] for text in texts]

    def encode_documents(self, texts):
        return self._encode(self.documents, texts)

    def encode_queries(self, texts):
        return self._encode(self.queries, texts)


def changed(side, letter):
    model = Letters()
    getattr(model, side)[ord(letter)] += 0.25
    return model


def make(path, model):
    with tachiomdb.connect(path, model=model) as con:
        con.insert("a", text="tea")
        return con.model_info()


def finds(path, model, **options):
    with tachiomdb.connect(path, model=model, **options) as con:
        return [hit.id for hit in con.search("tea")] == ["a"]


def make_old(path, *fields):
    """A file whose record has only the six fields of format 1's first release, or none."""
    with tachiomdb.connect(path) as con:
        con.insert("a", Letters().encode_documents(["tea"])[0], text="tea")
    if fields:
        with tachiomdb.connect(path) as con:
            con._transactions.write(lambda writer: writer.txn.put(keys.MODEL, pack(fields)))


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("name", [None, "letters"])
@pytest.mark.parametrize(
    ("other", "side"),
    [
        (Letters(1), "documents"),
        (changed("documents", "z"), "documents"),
        (changed("queries", "q"), "queries"),
    ],
)
def test_another_model_is_refused_and_changes_nothing(path, other, side, name, readonly):
    make(path, Letters(name=name))
    before, other.name = path.read_bytes(), name
    with pytest.raises(ProgrammingError, match=f"encodes {side} differently"):
        tachiomdb.connect(path, model=other, readonly=readonly)
    assert path.read_bytes() == before


def test_rounding_is_not_another_model(path):
    recorded = make(path, Letters(noise=0.02))
    assert finds(path, Letters(noise=0.03))
    with tachiomdb.connect(path) as con:
        assert con.model_info() == recorded and recorded.dimension == 64


def test_a_stored_sketch_keeps_its_meaning():
    rows = sketches.read_sketch(sketches.make_sketch(np.eye(2, dtype=np.float32)))
    assert (128 * rows[:, :2]).tolist() == [[103.5, -30.5], [-42.5, -27.5]]


def test_a_model_recorded_after_connecting_is_noticed(path):
    tachiomdb.connect(path).close()
    with tachiomdb.connect(path, readonly=True, model=Letters(1)) as reader:
        assert reader.search("tea").fetchall() == []
        make(path, Letters())
        with pytest.raises(ProgrammingError, match="another model"):
            reader.search("tea")


def test_of_two_models_that_connect_at_once_one_is_refused(path, monkeypatch):
    write = Transactions.write

    def after_a_rival(transactions, work):
        monkeypatch.undo()
        make(path, Letters())
        return write(transactions, work)

    monkeypatch.setattr(Transactions, "write", after_a_rival)
    with pytest.raises(ProgrammingError, match="another model"):
        tachiomdb.connect(path, model=Letters(1))
    assert finds(path, Letters())


def test_recognising_a_model_costs_two_calls_a_connection(path):
    for model in (Letters(), Letters()):
        with tachiomdb.connect(path, model=model) as con:
            for _ in range(3):
                con.upsert("a", text="tea")
                con.search("tea")
        assert model.calls == 2 + 6


def test_an_encoder_of_known_texts_is_checked_by_the_stored_documents(path):
    with (
        tachiomdb.connect(path, model=Letters(0, knows=["tea"])) as first,
        tachiomdb.connect(path, model=Letters(1, knows=["tea"])) as second,
    ):
        first.insert("a", text="tea")
        with pytest.raises(ProgrammingError, match="document 'a' its stored vectors"):
            second.insert("b", text="tea")
    with pytest.raises(ProgrammingError, match="document 'a' its stored vectors"):
        tachiomdb.connect(path, model=Letters(1))
    assert finds(path, Letters(knows=["tea"]))


def test_an_encoder_that_is_down_is_checked_once_it_is_back(path):
    make(path, Letters())
    same, other = Letters(0, knows=["tea"]), Letters(1, knows=["tea"])
    with tachiomdb.connect(path, model=same) as con, tachiomdb.connect(path, model=other) as wrong:
        with pytest.raises(OperationalError, match=r"cannot tell whether.*KeyError"):
            con.search("tea")
        same.knows = other.knows = None
        assert con.search("tea").rowcount == 1
        for _ in range(2):
            with pytest.raises(ProgrammingError, match="another model"):
                wrong.insert("b", text="tea")


def test_an_encoder_of_queries_alone_is_recorded(path):
    class Queries(Letters):
        def encode_documents(self, texts):
            raise NotImplementedError

    with tachiomdb.connect(path, model=Queries()) as con:
        con.insert("a", np.ones((5, 64)), text="a caption")
    with pytest.raises(ProgrammingError, match="encodes queries differently"):
        tachiomdb.connect(path, model=Queries(1))
    assert finds(path, Queries())


def test_one_model_by_name_and_as_an_object(path, tmp_path, words):
    words.name = None
    make(path, "named")
    assert finds(path, words)
    make(second := tmp_path / "second.tdb", words)
    with (
        tachiomdb.connect(second) as con,
        pytest.raises(ProgrammingError, match="pass the encoder"),
    ):
        con.add(tmp_path)
    assert finds(second, "named") and finds(second, None)
    make(third := tmp_path / "third.tdb", Letters())
    for readonly in (False, True):
        with pytest.raises(ProgrammingError, match="another model"):
            finds(third, "named", readonly=readonly)


SAMPLE = Letters().encode_documents([sketches.SAMPLE_PROBE])[0][-1].tolist()


@pytest.mark.parametrize(
    "fields", [(), ("letters", None, None, None, [], False), ("hub", "1", 180, 32, SAMPLE, True)]
)
def test_a_file_without_sketches_still_knows_its_model(path, fields):
    make_old(path, *fields)
    for readonly in (True, False):
        with pytest.raises(ProgrammingError, match="the database was made with"):
            tachiomdb.connect(path, model=Letters(1), readonly=readonly)
    assert finds(path, Letters(), readonly=True) and finds(path, Letters())
    with tachiomdb.connect(path) as con:
        assert con.stats().model == (fields[0] if fields else None)
        assert con.model_info().sample or con.model_info().query_sketch


def test_vectors_that_are_not_of_their_text_accept_a_model(con, path):
    con.insert("a", np.ones((30, 64)), text="a page")
    assert finds(path, Letters())


def test_a_record_is_passed_on_without_the_model(path, tmp_path):
    recorded = make(path, Letters())
    with tachiomdb.connect(copy := tmp_path / "copy.tdb", model=recorded) as con:
        assert con.model_info() == recorded
    with pytest.raises(ProgrammingError, match="another model"):
        tachiomdb.connect(copy, model=Letters(1))
    with pytest.raises(ProgrammingError, match="another model"):
        tachiomdb.connect(copy, model=make(tmp_path / "other.tdb", Letters(1)))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", 1),
        ("name", None),
        ("revision", b"1"),
        ("query_length", 0),
        ("dimension", "64"),
        ("loadable", "yes"),
        ("sample", [np.nan]),
        ("sample", None),
        ("document_sketch", b"short"),
        ("query_sketch", b"\xff" * 128),
    ],
)
def test_a_faulty_record_creates_nothing(path, field, value):
    with pytest.raises(DataError, match=field):
        tachiomdb.connect(path, model=ModelInfo("a", loadable=True)._replace(**{field: value}))
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("named", [False, True])
def test_export_carries_the_model_and_import_does_not_load_it(run, path, tmp_path, words, named):
    recorded = make(path, "named" if named else Letters())
    words.loads, folder, again = 0, tmp_path / "out", tmp_path / "again.tdb"
    run("export", path, folder)
    for options in ([], ["--model", "named"] * named):
        assert run("import", again, folder, *options).startswith("imported 1 ")
    with tachiomdb.connect(again) as con:
        assert con.model_info() == recorded and words.loads == 0
    assert ("tea" if named else "own encoder") in run("search", again, "tea")

    make(other := tmp_path / "other.tdb", Letters(1))
    before = other.read_bytes()
    assert "another model" in run("import", other, folder) and other.read_bytes() == before
    assert "made with" in run("import", tmp_path / "new.tdb", folder, "--model", "other")
    assert not (tmp_path / "new.tdb").exists()


@pytest.mark.parametrize(
    "content",
    ["{", "[]", '{"name": 1}', '{"title": "a"}', json.dumps({"name": "a", "dimension": 3})],
)
def test_a_faulty_model_file_creates_nothing(run, path, tmp_path, content):
    make(path, Letters())
    run("export", path, tmp_path / "out")
    (tmp_path / "out" / "model.json").write_text(content)
    assert "model.json" in run("import", tmp_path / "new.tdb", tmp_path / "out")
    assert not (tmp_path / "new.tdb").exists()


def test_connections_to_one_model_share_a_copy_until_its_files_change(tmp_path, monkeypatch):
    loads, folder = [], tmp_path / "model"

    def load(name, revision):
        loads.append(name)
        encoder = WordEncoder()
        encoder.info = ModelInfo(name, sample=[1.0, 0.0], loadable=True)
        return encoder

    monkeypatch.setattr(pretrained, "_load", load)
    folder.mkdir()
    with tachiomdb.connect(tmp_path / "a.tdb", model=folder) as con:
        first = len(loads)
        con.collection("more", model=folder).insert("a", text="tea")
        tachiomdb.connect(tmp_path / "b.tdb", model=folder).close()
        with tachiomdb.connect(tmp_path / "b.tdb") as reopened:
            reopened.insert("a", text="tea")
        assert len(loads) == first
        (folder / "weights").write_text("new")
        tachiomdb.connect(tmp_path / "c.tdb", model=folder).close()
        assert len(loads) == 2 * first


def test_the_error_for_another_model_says_how_to_change_it(path):
    class Other:
        def encode_documents(self, texts):
            return [np.eye(7)[[len(text) % 7]] for text in texts]

        encode_queries = encode_documents

    with tachiomdb.connect(path, model=WordEncoder()) as con:
        con.insert("a", text="green tea", metadata={"n": 1})
    with pytest.raises(ProgrammingError, match=r"new\.load\(old\.scan\(\)\)"):
        tachiomdb.connect(path, model=Other())
    manual = (Path(__file__).parents[1] / "docs" / "models.md").read_text("utf-8")
    exec(manual.split("```python")[1].split("```")[0], recipe := {})
    recipe["encode_again"](path, new_path := path.with_name("new.tdb"), Other())
    with tachiomdb.connect(path) as old, tachiomdb.connect(new_path) as new:
        assert new.scan().fetchall() == old.scan().fetchall() and new.stats().dimension == 7
