"""Every row of a table becomes a record, is the header or a title, or causes a message."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tachiomdb import DataError
from tachiomdb.cli.qrels import read_qrels
from tachiomdb.ingest.files import read_sections


def records(content):
    return [(s.id, s.text) for s in read_sections(Path("table.csv"), content.encode())]


def texts(content):
    return [text for _, text in records(content)]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("names", [["title", "text"], ["id", "body"], ["notes", "text"]])
def test_a_row_that_reads_like_a_header_is_a_record(separator, place, names):
    rows = [["size", "number"], ["colour", "word"]]
    rows.insert(place, names)
    content = "\n".join(separator.join(row) for row in [["field", "kind"], *rows])
    found = read_sections(Path("table.csv"), content.encode())
    assert [s.metadata for s in found] == [{"field": a, "kind": b} for a, b in rows]


@pytest.mark.parametrize(
    "title",
    [
        "Birds\n",
        "Birds,\n,\n",
        "Birds, May 2024\n",
        "Birds, May 2024\n\n",
        "Birds of the coast\nCounted in spring\nDraft\n\n",
        '"Birds" of the coast\n',
        "# counted on the coast, in spring\n",
        "sep=,\n",
    ],
)
@pytest.mark.parametrize("header", ["id,text", "ring,bird"])
def test_a_title_changes_nothing(title, header):
    table = f"{header}\n1,Tern\n2,Gull\n"
    assert records(title + table) == records(table) and len(records(table)) == 2


def test_notes_of_several_cells_above_a_wider_table_are_a_title():
    assert texts("By,Ann\nOn,Monday\n\nring,bird,age\n1,Tern,old\n") == ["1 Tern old"]
    assert texts("By,Ann\nOn,Monday\nid,text,age\n1,Tern,old\n") == ["Tern"]


@pytest.mark.parametrize(
    "cells",
    [
        ["Warm", "Too thin", "Soft; a bit short", "Fine"],
        ["Warm, soft", "Thin, short"],
        ["Warm, soft", "Fine", "Thin | short", "About 1,000 stitches"],
        ['It says "warm," and is', "Thin, short"],
        ["Warm", "Soft", "text", "Fine"],
        ["Warm", "soft, content", "Fine"],
        ['"Warm" it says', 'It is 12"'],
    ],
)
@pytest.mark.parametrize(
    "top",
    [
        "opinion",
        "text",
        "Any remarks?",
        "Our scarves\n\nopinion",
        "# From: a shop\nopinion",
        "sep=;\nopinion",
    ],
)
def test_one_column(top, cells):
    assert texts("\n".join([top, *cells])) == [cell for cell in cells if cell != top]


@pytest.mark.parametrize(
    "ids", [["0", "1", "2"], ["q1", "q2", "q10"], ["7#0", "ab-9", "x"], ["tern", "gull", "auk"]]
)
@pytest.mark.parametrize(
    "cells",
    [
        ["Terns dive for fish.", "Gulls, too, eat fish.", "Auks swim."],
        ["where do terns nest", "text", "a, b, c"],
        ["why, and when, do terns dive?", "how, and where, do gulls nest?", "who, or what, is it?"],
        ['"Terns dive for fish', "Gulls do not", 'Auks reach 17"'],
        ['"Terns dive for fish"', '"No" said the gull', '"'],
        ['"Terns dive for fish"', "Gulls do not", "Auks swim"],
        ["燕鸥潜水捕鱼。", "海鸥不会", "海雀游泳"],
    ],
)
def test_ids_and_texts_between_tabs_need_no_header(ids, cells):
    rows = list(zip(ids, cells, strict=True))
    assert records("".join(f"{name}\t{text}\n" for name, text in rows)) == rows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1\tterns\n2\tgulls\n", ["terns", "gulls"]),
        ("2019\tterns\n2020\tgulls\n", ["terns", "gulls"]),
        ("q1\tterns\n", ["terns"]),
        ('1\t"A ""tern"""\n2\t"Two\nlines"\n', ['A "tern"', "Two\nlines"]),
        ('"1"\t"terns"\n"2"\t"gulls"\n', ["terns", "gulls"]),
        ("qid\tquery\n1\tterns\n", ["1 terns"]),
        ("No.\tWhat did you see?\n1\tterns\n", ["1 terns"]),
        ("land,2021,2022\nPeru,1.5,2.5\n", ["Peru 1.5 2.5"]),
        ("land\t2022\t2021\nPeru\t1500\t2500\n", ["Peru 1500 2500"]),
        ("land;2021\nPeru;1,5\nChad;2,5\n", ["Peru 1,5", "Chad 2,5"]),
        ("pupil,1,2,3\nAnn,a,b,a\n", ["Ann a b a"]),
        ("0,1\ntern,dives\n", ["tern dives"]),
        (",opinion\n0,Warm\n1,Thin\n", ["0 Warm", "1 Thin"]),
        ("opinion,\nWarm,\nThin,\n", ["Warm", "Thin"]),
        ("| id | text |\n|---|---|\n| 1 | Tern |\n", ["Tern"]),
        ('id\ttext\na\t"Tall bird\nb\tGull\nc\tAuk of 17"\n', ['"Tall bird', "Gull", 'Auk of 17"']),
        ("id,text\n1\n2,Gull\nid,text\n3,Auk\n", ["Gull", "Auk"]),
        ("id,text\n", []),
        ("\n,,\n", []),
    ],
)
def test_headers_and_data_are_told_apart(content, expected):
    assert texts(content) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('id,text\na,"Tall\nb,Gull\nc,Auk of 17"\nd,Tern\n', "opens on line 2 closes on line 4"),
        ('id;text;n\n1;"Tall;3\n2;Gull";4\n', "opens on line 2 closes on line 3"),
        ('id, text\n1, "Tall\n\n2, Auk of 17"\n', "opens on line 2 closes on line 4"),
        ('text,n\n"Tall,1\nGull,2\nAuk of 17",3\n', "opens on line 2"),
        ('id,text\n0,"A ""tern"""\n1,"Tall\n2,Auk of 17"\n', "opens on line 3"),
        ("id,text\n1,A tern\nthat dives\n", "line 3 has fewer cells"),
        ("1\tA tern\n2 A gull\n3\tAn auk\n", "line 2 has fewer cells"),
        ("who,saw\nAnn,terns,gulls\nBo,auks,gulls\n", "line 2 has more cells"),
        ("Alien,1979\nHeat,1995\n", "line 1 looks like data"),
        ("1,Tern\nid,text\n2,Gull\n", "line 1 looks like data"),
        ("d1,terns\nd2,gulls\n", "line 1 looks like data"),
        ("1\tgood\n0\tbad\n1\tfine\n", "line 1 looks like data"),
        ("The scarf is very warm\nIt is thin\n", "line 1 looks like data"),
        ("field,kind\nsize,number\n\ntitle,text\nage,number\n", "line 1 and line 4 could each"),
    ],
)
def test_an_ambiguous_table_names_the_line(content, cause):
    with pytest.raises(DataError, match=cause):
        records(content)


LINES = ["Dear Ann,", "thanks, and bye", "", "about 1,000 terns", 'a "tern"', "\tindented", "```"]


@given(
    cells=st.lists(st.lists(st.sampled_from(LINES), max_size=4), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    names=st.permutations(["id", "text", "note"]),
    width=st.sampled_from([2, 3]),
    ids=st.sampled_from(["1234", "abcd"]),
)
def test_what_a_csv_writer_quotes_is_read_back(cells, separator, quoting, names, width, ids):
    expected = [
        (name, "\n".join(["Hi", *own]).strip()) for name, own in zip(ids, cells, strict=False)
    ]
    names, file = [name for name in names if width == 3 or name != "note"], io.StringIO()
    writer = csv.DictWriter(file, names, "x", "ignore", delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows({"id": name, "text": text} for name, text in expected)
    assert records(file.getvalue()) == expected


@pytest.mark.parametrize(
    "name",
    ["Lima,_Peru", '"Ace"_Lee', '"open', "a;b|c", "#1", "no\u00a0break", "a\u2028b", "score"],
)
@pytest.mark.parametrize(
    "line", ["{0} 0 {0} {1}\n", "{0}\tQ0\t{0}\t{1}\n", "{0}  4.5 {0}\t{1}\r\n"]
)
def test_trec_labels_have_any_characters_in_their_ids(tmp_path, name, line):
    content = "# judged twice\n" + line.format(name, 2) + line.format('z"', -1)
    (tmp_path / "qrels").write_bytes(content.encode())
    assert read_qrels(tmp_path / "qrels") == {name: {name: 2}, 'z"': {'z"': -1}}


@pytest.mark.parametrize(
    "content",
    [
        "q\t12 Angry Men\t1\nr\t7 Up\t0\n",
        "r\t7 Up\t0\nq\t12 Angry Men\t1\n",
        "q\t0\t12 Angry Men\t1\nr\t0\t7 Up\t0\n",
        'q "12 Angry Men" 1\nr "7 Up" 0\n',
        'Films, 2024\nqid docid rel\nq "12 Angry Men" 1\nr "7 Up" 0\n',
        '# films\nq,"12 Angry Men",1\nr, 7 Up, 0\n',
    ],
)
def test_labels_in_a_table_may_have_spaces_in_their_ids(tmp_path, content):
    (tmp_path / "qrels").write_bytes(content.encode())
    assert read_qrels(tmp_path / "qrels") == {"q": {"12 Angry Men": 1}, "r": {"7 Up": 0}}


@pytest.mark.parametrize("line", ["q 0 e", "q 0 e 1 1", "q 0 e high"])
def test_a_faulty_trec_label_is_named(tmp_path, line):
    (tmp_path / "qrels").write_text(f"q 0 d 1\n{line}\n")
    with pytest.raises(DataError, match="line 2 must have"):
        read_qrels(tmp_path / "qrels")
