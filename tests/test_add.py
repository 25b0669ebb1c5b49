"""Keeping a database in step with a folder of files."""

import io
import json
import os
import sys

import pytest
from samples import pdf
from xxhash import xxh3_128_hexdigest

import tachiomdb
from tachiomdb import DataError
from tachiomdb.cli import main

pytest.importorskip("semantic_text_splitter")

PARAGRAPHS = [
    f"Paragraph {number} has its own word w{number}, and some more." for number in range(30)
]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "long.md").write_text("# Title\n\n" + "\n\n".join(PARAGRAPHS))
    (folder / "short.TXT").write_text("Green tea.")
    return folder


@pytest.fixture
def con(path, words):
    with tachiomdb.connect(path, model="words") as connection:
        words.encoded.clear()
        yield connection


def texts(con):
    return sorted(document.text for document in con.scan())


def test_passages_know_their_source_and_line_or_page(con, folder):
    pdf("The first page", "A walrus").write(folder / "book.pdf")
    for hidden in (".secret.txt", ".git/config.txt"):
        (folder / hidden).parent.mkdir(exist_ok=True)
        (folder / hidden).write_text("hidden")
    assert con.add(folder)[:3] == (3, 0, 0) and "hidden" not in texts(con)
    found = con.search("w29").fetchone()
    assert found.metadata["source"] == str(folder / "long.md") and PARAGRAPHS[29] in found.text
    lines = (folder / "long.md").read_text().split("\n")
    for passage in con.scan({"source": str(folder / "long.md")}):
        below = "\n".join(lines[passage.metadata["line"] - 1 :])
        assert f"Title\n\n{below}".startswith(passage.text)
    assert con.search("walrus").fetchone().metadata["page"] == 2


def test_an_unchanged_folder_neither_loads_the_model_nor_writes(
    run, path, folder, words, monkeypatch
):
    (folder / "empty.txt").touch()
    assert "2 updated" in run("add", path, folder)
    before, words.loads = path.read_bytes(), 0
    monkeypatch.chdir(folder)
    assert "0 updated, 2 unchanged" in run("add", path, ".", "../notes/long.md", "--prune")
    assert words.loads == 0 and path.read_bytes() == before


def test_edits_leave_no_stale_passage_and_encode_only_what_changed(con, folder, words):
    con.add(folder)
    con.insert("mine", text="My own.", metadata={"source": str(folder / "short.TXT")})
    words.encoded.clear()
    (folder / "long.md").write_text("\n\n# Title\n\n" + "\n\n".join(PARAGRAPHS[:9]) + " Edited.")
    (folder / "short.TXT").write_text("")
    assert con.add(folder).passages == len(words.encoded) == 1
    assert not any("w9" in text or "tea" in text for text in texts(con))
    assert min(d.metadata["line"] for d in con.scan({"line": {"$exists": True}})) == 5
    (folder / "long.md").unlink()
    assert con.add(folder).removed == 0 and len(con) > 1
    assert con.add(folder, prune=True).removed == 1 and texts(con) == ["My own."]


def test_pruning_spares_other_folders_and_refuses_a_missing_one(con, run, path, folder):
    (sibling := folder.with_name("notes2")).mkdir()
    (sibling / "a.txt").write_text("Sibling.")
    con.add([folder, sibling])
    before = texts(con)
    (sibling / "a.txt").unlink()
    con.add(folder, prune=True)
    folder.rename(folder.with_name("moved"))
    with pytest.raises(DataError, match="does not exist"):
        con.add([sibling, folder], prune=True)
    assert "does not exist" in run("add", path, folder, "--prune")
    assert texts(con) == before


def test_an_unreadable_file_is_named_and_the_rest_go_on(con, run, path, folder):
    con.add(folder)
    (folder / "short.TXT").write_bytes(bytes(100))
    (folder / "z.txt").write_text("Last.")
    assert "short.TXT: it is not text" in run("add", path, folder)
    assert {"Green tea.", "Last."} <= set(texts(con))


def write_records(path, count, changed=""):
    records = ({"_id": f"d{n}", "title": f"T{n}", "text": f"w{n}{changed}"} for n in range(count))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_an_interrupted_file_resumes_and_a_changed_one_is_replaced_whole(con, tmp_path, words):
    def interrupt(stage, done, total):
        if done > 200:
            raise KeyboardInterrupt

    write_records(corpus := tmp_path / "corpus.jsonl", 300)
    with pytest.raises(KeyboardInterrupt):
        con.add(corpus, progress=interrupt)
    assert 0 < len(con) < 300
    con.add(corpus)
    assert len(words.encoded) == len(con) == 300 and con.get("d7").text == "T7 w7"
    before = texts(con)
    write_records(corpus, 290, " changed")
    with pytest.raises(KeyboardInterrupt):
        con.add(corpus, progress=interrupt)
    assert texts(con) == before
    con.add(corpus)
    assert len(con) == 290 and all(text.endswith("changed") for text in texts(con))


def test_records_with_one_id_in_two_files_are_both_kept(con, tmp_path):
    for name in "ab":
        write_records(tmp_path / f"{name}.jsonl", 1, f" {name}")
    con.add(tmp_path)
    assert [d.id for d in con.scan()] == ["d0", f"{tmp_path / 'b.jsonl'}#d0"]
    (tmp_path / "a.jsonl").rename(tmp_path / "c.jsonl")
    con.add(tmp_path)
    assert len(con) == 2 and con.get("d0").metadata["source"] == str(tmp_path / "c.jsonl")


@pytest.mark.parametrize(
    "content",
    [
        'id,text,year\n1,"One, two",2020\n2,Three,2021\n',
        "\ufeffid;text;year\r\n1;One, two;2020\r\n\r\n;;\r\n2;Three;2021",
        "My export, 2024\n\n ID \tText\tyear\n1\tOne, two\t2020\n2\tThree\t2021\n",
        'sep=,\n,year,text,id,\r,2020, "One, two",1,\r,2021,Three,2,\r',
    ],
)
def test_csv_as_people_save_it(con, tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content.encode())
    assert con.add(tmp_path).failures == {}
    found = [(d.id, d.text, d.metadata["year"]) for d in con.scan()]
    assert found == [("1", "One, two", "2020"), ("2", "Three", "2021")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "1,One two three.\n2,Four.\n", "no header row"),
        ("a.csv", "id,text\n1,One, two\n", "line 2 has more cells"),
        ("a.csv", 'id,text\n1,"One\n2,Two\n', "line 2 is not valid CSV"),
        ("a.csv", "id,text\n1,One\n1,Two\n", "id '1' more than once"),
        ("a.jsonl", '{"text": "a"}\n{"text":\n', "line 2 is not JSON"),
        ("a.jsonl", '{"id": [1], "text": "a"}', "line 1: an id must be"),
        ("a.jsonl", '{"id": 1, "text": null}', "none of its records"),
        ("a.jsonl", '[{"text": "a"}]', "one whole object on each line"),
        ("a.pdf", "%PDF-1.4 and no more", "not a readable PDF"),
        ("a.ipynb", '{"cells": [{}]}', "not a readable notebook"),
        ("a.txt", "a\0b\0", "it is not text"),
        ("a.docx", "PK", "cut short or damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(con, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    assert cause in con.add(tmp_path / name).failures[str(tmp_path / name)] and len(con) == 0


def test_the_search_verb(run, path, folder, words, monkeypatch):
    # Windows allows no escape character in a name.
    evil, spelled = ("\u202e", "\\u202e") if os.name == "nt" else ("\x1b[31m", "\\x1b[31m")
    (folder / f"evil{evil}.txt").write_text("walrus \x1b]0;title\x07 [bold]tusk\u202e", "utf-8")
    monkeypatch.chdir(folder)
    run("add", path, folder)
    for options, score in (((), "1.00"), (("--mode", "semantic"), "3.00")):
        shown = run("search", path, "green", "tea", "-k", 1, *options)
        assert shown == f"short.TXT:1  {score}\n    Green tea.\n\n"
    shown = run("search", path, "walrus", "-k", 1)
    assert f"evil{spelled}.txt:1" in shown and "\\x1b]0;title\\x07 [bold]tusk\\u202e" in shown
    words.loads = 0
    lines = run("search", path, "--json", "--group-by", "source", stdin="tea\n\nw3\n").splitlines()
    hits = list(map(json.loads, lines))
    assert [hit["query"] for hit in hits] == ["tea"] * 3 + ["w3"] * 3 and words.loads == 1
    assert hits[0]["text"] == "Green tea." and hits[0].keys() > {"id", "score", "text", "metadata"}
    assert run("search", path, "tea", "--where", '{"line": 0}') == ""


def test_pipes_carry_utf_8_whatever_the_code_page(con, path, monkeypatch):
    con.insert("a", text="чай")
    stdin, stdout = (
        io.TextIOWrapper(io.BytesIO(b), "cp1252") for b in ("чай".encode("utf-8-sig"), b"")
    )
    for name, value in {
        "stdin": stdin,
        "stdout": stdout,
        "argv": ["", "search", str(path)],
    }.items():
        monkeypatch.setattr(sys, name, value)
    monkeypatch.setattr("logging.disable", lambda: None)
    with pytest.raises(SystemExit):
        main()
    assert stdout.buffer.getvalue().decode().split() == [">", "чай", "a", "1.00", "чай"]


def test_matched_words_are_highlighted(con, capsys, monkeypatch):
    from tachiomdb.cli.display import show_hit, strong_spans

    con.insert("a", text="Green tea, please.")
    monkeypatch.setattr("click.utils.should_strip_ansi", lambda *args: False)
    show_hit(con.search("tea").fetchone(), strong_spans(con.explain("tea", "a")))
    assert "Green \x1b[31m\x1b[1mtea\x1b[0m, please." in capsys.readouterr().out


def test_eval_takes_beirs_queries_as_text(run, path, tmp_path, words):
    pytest.importorskip("ir_measures")
    write_records(tmp_path / "corpus.jsonl", 20)
    (tmp_path / "queries.jsonl").write_text('{"_id": "q", "text": "w3"}\n{"_id": "r", "text": "x"}')
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\nq\td3\t1\n")
    run("add", path, tmp_path / "corpus.jsonl")
    measured = json.loads(run("eval", path, tmp_path, "--json"))
    assert (measured["queries"], measured["nDCG@10"]) == (1, 1)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", ",name,kind\n0,Ann,cat\n1,Bo,text\n", ["0 Ann cat", "1 Bo text"]),
        ("a.csv", "No.,What did you think?\n1,Good\n2,Title\n", ["1 Good", "2 Title"]),
        ("a.csv", "Survey,,\nwho,said,when\nAnn,Yes,\nBo,No,\n", ["Ann Yes", "Bo No"]),
        ("a.csv", "```csv\nwho,said\nAnn,Yes\n```\n", ["Ann Yes"]),
        ("a.csv", "text\nOne\nTwo\n", ["One", "Two"]),
        ("a.tsv", 'id\ttext\n1\t"Hi" she said\n', ['"Hi" she said']),
        ("a.jsonl", '{"text": null, "body": "B"}\n{"content": [{"text": "C"}]}', ["B", "C"]),
        ("a.jsonl", '{"turns": [{"say": "Hi"}, {"say": "Bye"}], "n": 2}', ["Hi Bye"]),
    ],
)
def test_no_record_loses_its_text(con, tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert con.add(tmp_path).failures == {} and texts(con) == expected


def test_a_table_that_an_older_reader_added_is_read_again(con, tmp_path):
    (table := tmp_path / "a.csv").write_bytes(data := b"id,text\n1,One\n2,Two\n")
    mark = {"source": str(table), "line": 3, "fingerprint": f"{xxh3_128_hexdigest(data)}:1"}
    con.insert("2", text="Two", metadata=mark)
    assert con.add(table).passages == 1 and texts(con) == ["One", "Two"]
    assert con.add(table).unchanged == 1


def test_a_vanished_files_record_stays_until_it_is_pruned(con, tmp_path):
    write_records(tmp_path / "a.jsonl", 1, " a")
    con.add(tmp_path)
    (tmp_path / "a.jsonl").unlink()
    write_records(tmp_path / "b.jsonl", 1, " b")
    con.add(tmp_path)
    assert texts(con) == ["T0 w0 a", "T0 w0 b"]


def test_a_record_that_moves_to_another_file_keeps_its_id(con, tmp_path):
    write_records(tmp_path / "b.jsonl", 1)
    con.add(tmp_path)
    write_records(tmp_path / "a.jsonl", 1)
    write_records(tmp_path / "b.jsonl", 0)
    assert con.add(tmp_path).updated == 2
    assert [(d.id, d.metadata["source"]) for d in con.scan()] == [("d0", str(tmp_path / "a.jsonl"))]


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_a_folder_replaced_by_a_link_has_moved(con, folder, tmp_path):
    con.add(tmp_path)
    count = len(con)
    folder.symlink_to(folder.rename(tmp_path / "moved"))
    assert list(con.add(tmp_path, prune=True).changes.values()) == ["moved", "moved"]
    assert len(con) == con.count({"source": {"$prefix": str(tmp_path / "moved")}}) == count


def test_a_locked_pdf_is_named(con, tmp_path):
    (book := pdf("Secret")).encrypt("password", algorithm="RC4-128")
    book.write(tmp_path / "book.pdf")
    assert list(con.add(tmp_path).failures.values()) == ["it is protected by a password"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_an_undecodable_name_is_named(con, tmp_path):
    (tmp_path / "caf\udce9.txt").write_text("Coffee.")
    assert list(con.add(tmp_path).failures.values()) == ["its path is not UTF-8: rename it"]


def test_small_files_are_encoded_together_and_one_bad_record_costs_one(
    con, tmp_path, words, monkeypatch
):
    sizes, encode = [], words.encode_documents
    monkeypatch.setattr(words, "encode_documents", lambda t: sizes.append(len(t)) or encode(t))
    for number in range(200):
        (tmp_path / f"{number}.txt").write_text(f"w{number}")
    assert con.add(tmp_path).updated == 200 and sizes == [128, 72]
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": 1, "text": "x" * (1 << 21)}))
    (tmp_path / "b.txt").write_text("Last.")
    added = con.add(tmp_path)
    assert list(added.failures) == [str(tmp_path / "a.jsonl")] and added.updated == 1
