"""The verbs for documents and for whole files."""

import json
import math
import re
from datetime import UTC, date, datetime

import numpy as np
import pytest

import tachiomdb
from tachiomdb import Document

EYE = np.eye(5, dtype=np.float32)
METADATA = {
    "when": [date(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2)],
    "odd": (b"\0\xff", math.inf, 2**70, None, 1.0, {"$date": "no"}, {"$mapping": {"$float": 1}}),
}
DOCUMENTS = [
    Document(1, EYE * 1e9, range(5), "one\u2028line\n", METADATA),
    Document("1", EYE[:2], None, "", {"year": 2020}),
    Document("b\0", EYE[2:] / 3, [7, 8, 2**40], None, {"year": 2024}),
    Document(2, EYE),
]


@pytest.fixture
def file(path):
    with tachiomdb.connect(path) as con:
        con.insert_many(DOCUMENTS)
    return path


def everything(path):
    with tachiomdb.connect(path) as con:
        return [tuple(con.get(document.id)) for document in con.scan()]


def test_json_shows_any_script_but_escapes_what_a_terminal_would_obey(run, path):
    text = "café 東京 😀 \x1b\x7f\x9b\u202e\u2066\u2028\U000e0001"
    with tachiomdb.connect(path) as con:
        con.insert("é", EYE, text=text)
    for verb in (("get", path), ("search", path, "café", "--mode", "keyword", "--json")):
        line = run(*verb).removesuffix("\n")
        assert "café 東京 😀" in line and line.isprintable() and json.loads(line)["text"] == text


def test_import_reads_an_export_back(run, file, tmp_path):
    (tmp_path / "out").mkdir()
    assert run("export", file, tmp_path / "out") == "exported 4 documents\n"
    run("import", tmp_path / "again.tdb", tmp_path / "out")
    for again, stored in zip(everything(tmp_path / "again.tdb"), everything(file), strict=True):
        np.testing.assert_allclose(again[1], stored[1], rtol=1e-6)
        np.testing.assert_array_equal(again[2], stored[2])
        assert repr((again[0], *again[3:])) == repr((stored[0], *stored[3:]))
    assert "exists already" in run("export", file, tmp_path / "out")
    lines = tmp_path / "out" / "documents.jsonl"
    lines.write_text(lines.read_text().split("\n", 1)[1])
    assert "does not list the documents" in run("import", tmp_path / "bad.tdb", tmp_path / "out")


def test_get(run, file):
    def ids(*arguments):
        return [json.loads(line)["id"] for line in run("get", file, *arguments).splitlines()]

    assert json.loads(run("get", file, 2)) == {"id": 2, "text": None, "metadata": None}
    assert ids("--where", '{"when": {"$lt": {"$date": "2025-01-01"}}}') == [1]
    assert ids("--where", '{"year": {"$lt": 2024}}', "--where", '{"year": {"$gt": 0}}') == ["1"]
    assert ids(1, "--id-type", "str") == ["1"] and len(ids()) == 4
    assert "--id-type" in run("get", file, 1) and "no document" in run("get", file, "c")
    for name in ("02", "+2", " 2", "9" * 2000, "9" * 5000):
        assert "no document" in run("get", file, name)


@pytest.mark.parametrize(
    "where", ["", "null", "{}", "[]", "{year: 1}", '{"a": 1, "a": {"$ne": 1}}']
)
def test_delete_refuses_what_is_no_filter(run, file, where):
    assert run("delete", file, "--where", where).startswith("tachiomdb: ")
    assert len(everything(file)) == 4


def test_delete(run, file, tmp_path):
    assert "needs the ids" in run("delete", file)
    assert run("delete", file, "absent", "--where", '{"year": 2020}') == "deleted 0 documents\n"
    assert run("delete", file, 2, "absent") == "deleted 1 documents\n"
    assert run("delete", file, "--where", '{"year": {"$gte": 2020}}') == "deleted 2 documents\n"
    assert re.search("No such file|not found|cannot find", run("delete", tmp_path / "typo.tdb", 1))


def test_compact_check_and_backup(run, file, tmp_path):
    assert "would be about" in run("compact", file, "--dry-run")
    assert "4 documents: before" in run("compact", file) and run("check", file) == "ok\n"
    run("backup", file, tmp_path / "copy.tdb")
    assert "exists already" in run("backup", file, tmp_path / "copy.tdb")
    run("compact", file, "--vectors", "none", "--output", tmp_path / "small.tdb")
    kinds = [
        json.loads(run("info", f, "--json"))["vectors"] for f in (file, tmp_path / "small.tdb")
    ]
    assert kinds == ["compact", "none"]


@pytest.mark.parametrize(("agreed", "kind"), [(False, "compact"), (True, "none")])
def test_dropping_the_vectors_asks_first(run, file, monkeypatch, agreed, kind):
    monkeypatch.setattr("click.confirm", lambda *args, **options: agreed)
    run("compact", file, "--vectors", "none")
    assert json.loads(run("info", file, "--json"))["vectors"] == kind


def test_every_verb_takes_a_collection(run, file, tmp_path):
    named = ("--collection", "copy")
    run("export", file, folder := tmp_path / "folder")
    assert "4 documents" in run("import", file, folder, *named, "--vectors", "float16")
    assert run("delete", file, 1, "--id-type", "str", *named) == "deleted 1 documents\n"
    assert [run("get", file, *which).count("\n") for which in (named, ())] == [3, 4]
    assert run("export", file, tmp_path / "again", *named) == "exported 3 documents\n"
    assert "for 13 tokens" in run("recluster", file, *named)
    np.save(folder / "queries.npy", EYE[None])
    assert json.loads(run("eval", file, folder, *named, "--json"))["recall@10"] == 1
    run("compact", file, "--vectors", "compact", *named)
    assert run("check", file, *named) == "ok\n"
    copy = tmp_path / "copy.tdb"
    assert "every collection" in run("backup", file, copy, *named)
    info = json.loads(run("info", copy, *named, "--json"))
    assert (info["documents"], info["vectors"]) == (3, "compact")
    assert info["collections"] == ["copy"]
    for verb in ("info", "delete", "recluster", "compact"):
        assert "no collection 'typo'" in run(verb, file, "--collection", "typo")


def test_text_goes_into_a_collection_beside_vectors(run, file, tmp_path, words):
    pytest.importorskip("semantic_text_splitter")
    (note := tmp_path / "note.txt").write_text("green tea")
    run("add", file, note, "--collection", "texts")
    assert "green tea" in run("search", file, "tea", "--collection", "texts")


def test_a_forgotten_collection_is_asked_for(run, path, tmp_path):
    with tachiomdb.connect(path, collection="named") as con:
        con.insert_many(DOCUMENTS)
    for verb in (("get",), ("export", tmp_path / "out"), ("delete", 2), ("search", "tea")):
        assert "has these: named" in run(verb[0], path, *verb[1:])


def test_the_question_names_every_collection_that_would_lose_its_vectors(run, file, monkeypatch):
    asked = []
    monkeypatch.setattr("click.confirm", lambda question, **options: asked.append(question))
    with tachiomdb.connect(file, collection="precious") as con:
        con.insert_many(DOCUMENTS)
    for which in ((), ("--collection", "precious")):
        assert "nothing was changed" in run("compact", file, "--vectors", "none", *which)
    assert asked[0].endswith("of the default collection and precious?")
    assert asked[1].endswith("vectors of precious?")


def test_search_marks_keywords_and_needs_no_model_for_them(run, path, words, monkeypatch):
    monkeypatch.setattr("click.style", lambda text, **style: f"<{text}>")
    with tachiomdb.connect(path, model="words") as con:
        con.insert_many([Document(1, text="Call util.parseArgs twice"), Document(2, text="tea")])
    words.loads = 0
    shown = run("search", path, "calling args", "--mode", "keyword")
    assert shown.split()[2:] == ["<Call>", "util.parse<Args>", "twice"] and words.loads == 0
    assert "<Call> util.parse<Args> twice" in run("search", path, "calling args", "-k", 1)
    assert run("search", path, "green tea", "--keyword-weight", 1).count("0.00") == 1
    assert run("get", path, "--where", '{"$text": "tea"}').count("\n") == 1


def test_search_is_semantic_by_default_where_there_is_no_text(run, path, words):
    with tachiomdb.connect(path, model="words") as con:
        con.insert(1, con.encode_query("tea"))
    assert run("search", path, "tea") == "1  2.00\n"
    assert "no document has a text" in run("search", path, "tea", "--mode", "hybrid")
