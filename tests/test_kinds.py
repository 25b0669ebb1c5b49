"""Each kind of file gives its text, or a message that names the cause."""

import io
import json
import os
import sys
import venv
from pathlib import Path

import pytest
import samples

from tachiomdb import DataError
from tachiomdb.cli.qrels import read_qrels
from tachiomdb.ingest import converter, converting
from tachiomdb.ingest.files import read_sections

office_oxide = pytest.importorskip("office_oxide")

GUIDE = [(("Otters",), "They swim."), (("Otters", "Food"), "Trout & eels.")]
GUIDE_MARKDOWN = "# Otters\n\nThey swim.\n\n## Food\n\nTrout & eels.\n"
GUIDE_HTML = "<h1>Otters</h1><p>They <b>sw</b>im.</p><h2>Food</h2><p>Trout &amp; eels.</p>"


def read(name, content):
    return read_sections(Path(name), content.encode() if isinstance(content, str) else content)


def outline(name, content):
    return [(section.headings, section.text.strip()) for section in read(name, content)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    def saved(text):
        return text.replace("\n", "\r\n").encode(encoding)

    words = "The café in Zürich sells “green” tea for £5"
    assert outline("a.txt", saved(f"{words}\nand more")) == [((), f"{words}\nand more")]
    assert outline("a.csv", saved(f"id,text\n1,{words}\n")) == [((), words)]
    assert outline("a.jsonl", saved(f'{{"text": "{words}"}}\n')) == [((), words)]
    (tmp_path / "qrels").write_bytes(saved(f"query-id\tcorpus-id\tscore\nq\t{words}\t1\n"))
    assert read_qrels(tmp_path / "qrels") == {"q": {words: 1}}


def test_odd_glyphs_cost_no_file_and_hide_no_word():
    assert outline("a.txt", "The \ufb02ight of\ufb01ce re\xadopens") == [
        ((), "The flight office reopens")
    ]
    (record,) = read("a.jsonl", json.dumps({"text": "Hi \ud83d \U0001f600", "by": ["\udc00"]}))
    assert (record.text, record.metadata) == ("Hi \ufffd \U0001f600", {"by": ["\ufffd"]})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", GUIDE_MARKDOWN),
        (
            "a.md",
            "[Otters](#o)\n===\nThey swim.\n<script>\n# x\n</script>\n## Food ##\nTrout & eels.",
        ),
        ("a.rst", "======\nOtters\n======\n\nThey swim.\n\nFood\n====\nTrout & eels.\n"),
        ("a.html", GUIDE_HTML),
        (
            "a.htm",
            "<title>Otters - Zoo</title><style>p {}</style><nav><nav>Home</nav>Up</nav><![x]>"
            "<h1>Otters<a>¶</a></h1>They\n  swim.<script>go('<p>')</script><!-- draft -->"
            "<h2>Food</h2><img src='data:image/png;base64,AAAA'>Trout <i>&amp;</i> eels.",
        ),
        ("a.epub", samples.epub(GUIDE_HTML)),
        (
            "a.ipynb",
            json.dumps(
                {
                    "cells": [
                        {"cell_type": "markdown", "source": ["# Otters\n", "They swim.\n## Food"]},
                        {"cell_type": "code", "source": "Trout & eels.", "outputs": ["AAAA"]},
                    ]
                }
            ),
        ),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_text_and_headings(name, content):
    assert outline(name, content) == GUIDE


@pytest.mark.parametrize(
    "page",
    [
        "<nav>{}",
        "<div><nav>{}</div><nav><h2>Links</h2><div>Home</div></nav>",
        "<div role=navigation><div></div>{}",
        "<nav><select><option>Home</nav>{}</select>",
        "<div role=navigation><div>Home</div><pre>Up</div>{}<script>go()",
    ],
)
def test_an_element_that_is_left_open_hides_no_text(page):
    assert outline("a.html", page.format(GUIDE_HTML)) == GUIDE


def test_word(tmp_path):
    office_oxide.create_from_markdown(GUIDE_MARKDOWN, "docx", tmp_path / "a.docx")
    assert outline("misnamed.doc", (tmp_path / "a.docx").read_bytes()) == GUIDE


def test_a_pdfs_bookmarks_are_its_headings():
    book, file = samples.pdf("They swim.", "Trout & eels."), io.BytesIO()
    parent = book.add_outline_item(title="Otters", page_number=0)
    book.add_outline_item(title="Food", page_number=1, parent=parent)
    book.write(file)
    assert outline("a.pdf", file.getvalue()) == GUIDE


def test_a_slide_has_its_number_and_only_its_own_title():
    found = read("a.pptx", samples.deck(("Otters", "Swim"), ("", "Dive"), ("The end", "")))
    expected = [(1, ("Otters",), "Swim"), (2, (), "Dive"), (3, (), "The end")]
    assert [(s.place["page"], s.headings, s.text) for s in found] == expected


@pytest.mark.parametrize(
    "text",
    [
        "```sh\n# a comment\n```",
        "<script> is a tag\n\nthat is never closed here",
        "~~~~\n~~~\n# a comment\n~~~~",
        "---\n# a comment\ntitle: Otters\n---\nText",
        "#hashtag\n\n    # indented\n\n---\n\nTwo\nlines\n---",
    ],
)
def test_what_only_looks_like_a_heading_is_text(text):
    assert outline("a.md", text) == [((), text)]


def test_an_inline_image_is_no_text():
    content = f"Up.\n![a](data:image/png;base64,{'Ab+/' * 9999}==)\nDown."
    assert outline("a.md", content) == [((), "Up.\n![a]()\nDown.")]


def test_a_spreadsheets_tables_are_records_and_its_other_sheets_text():
    book = samples.workbook(
        Birds=[
            [],
            [None, "Birds of May"],
            [],
            [None, "id", "text"],
            [None, 1, "Tern"],
            [],
            [None, 2, "Gull"],
        ],
        Fish=[["id", "text", "kg"], [1, "Trout", 0.1 + 0.2]],
        Empty=[],
        Form=[["Total", 12], [], ["Paid", 7]],
    )
    assert [(s.id, s.text, s.place["line"], s.metadata) for s in read("a.xlsx", book)] == [
        ("1", "Tern", 5, {"sheet": "Birds"}),
        ("2", "Gull", 7, {"sheet": "Birds"}),
        ("Fish!2", "Trout", 2, {"kg": "0.3", "sheet": "Fish"}),
        (None, "Total 12\n\nPaid 7", 1, {"sheet": "Form"}),
    ]


def test_parquet():
    found = read("a.parquet", samples.parquet([7, 8], ["Tern", "Gull"]))
    assert [(s.id, s.text) for s in found] == [(7, "Tern"), (8, "Gull")]


@pytest.mark.parametrize("name", ["a.epub", "a.pptx", "a.xlsx", "a.parquet"])
def test_a_damaged_file_says_so(name):
    for content in (samples.epub("<p>Text</p>")[:-30], b"PAR1 and then nothing of use PAR1"):
        with pytest.raises(DataError, match="not a readable"):
            read(name, content)


def test_what_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(converting, "MAX_UNPACKED", 1 << 20)
    with pytest.raises(DataError, match="unpacks to over 1 MiB"):
        read("a.docx", samples.archive({"word/document.xml": " " * (2 << 20)}))
    with pytest.raises(DataError, match="unpacks to over 1 MiB"):
        read("a.parquet", samples.parquet([1] * 2000, ["word " * 200] * 2000))


@pytest.mark.parametrize(
    ("program", "cause"),
    [("import os; os._exit(134)", "it is damaged"), ("while True: pass", "took over")],
)
def test_a_library_that_dies_or_loops_costs_only_its_file(tmp_path, monkeypatch, program, cause):
    (tmp_path / "faulty.py").write_text(program)
    monkeypatch.setattr(converter, "__file__", str(tmp_path / "faulty.py"))
    monkeypatch.setattr(converting, "SECONDS", 0.2 if cause == "took over" else 60)
    with pytest.raises(DataError, match=cause):
        read("a.pdf", "%PDF-1.4")


@pytest.mark.parametrize("module", ["sitecustomize", "json", "pypdfium2"])
def test_the_converter_runs_no_code_from_the_current_folder(tmp_path, monkeypatch, module):
    samples.pdf("Otters").write(file := io.BytesIO())
    (tmp_path / f"{module}.py").write_text("import os; os._exit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.syspath_prepend(tmp_path)  # as `python -m` does
    assert outline("a.pdf", file.getvalue()) == [((), "Otters")]


def test_the_converter_finds_libraries_that_the_program_put_on_its_path(tmp_path, monkeypatch):
    samples.pdf("Otters").write(file := io.BytesIO())
    venv.create(tmp_path, symlinks=os.name != "nt")
    bare = tmp_path / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    monkeypatch.setattr(sys, "executable", str(bare))
    assert outline("a.pdf", file.getvalue()) == [((), "Otters")]


def test_a_character_reference_of_any_length_is_one_broken_character():
    assert outline("a.html", f"<p>One &#{'9' * 5000}; two") == [((), "One \ufffd two")]
