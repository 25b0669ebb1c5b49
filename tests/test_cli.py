import json
import re
import subprocess
import sys

import numpy as np
import pytest
from oracle import Language

import tachiomdb
from tachiomdb.cli.qrels import read_qrels

QRELS = "query-id\tcorpus-id\tscore\nq0\td0\t1\nq1\td1\t1\n"


@pytest.fixture
def folder(tmp_path):
    """Query q0 finds d0 first, and q1 finds d1 second."""
    folder, eye = tmp_path / "collection", np.eye(4, dtype=np.float16)
    folder.mkdir()
    arrays = {
        "documents": eye[[0, 3, 1, 1]] * np.float16([[1], [1], [1], [2]]),
        "doclens": [2, 1, 1],
        "token_ids": [5, 6, 7, 7],
        "doc_ids": ["d0", "d1", "d2"],
        "queries": eye[:2, None],
        "queries_ids": ["q0", "q1"],
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "qrels.tsv").write_text(QRELS)
    return folder


def test_import_info_recluster_and_eval(run, path, folder, tmp_path):
    pytest.importorskip("ir_measures")
    assert run("import", path, folder) == "imported 3 documents, 4 tokens\n"
    assert "drift" in run("info", path) and "nDCG@10" in run("eval", path, folder)
    assert run("recluster", path) == "3 centroids for 4 tokens\n"
    info = json.loads(run("info", path, "--json"))
    assert (info["documents"], info["segments"], info["due"]) == (3, 1, [])
    for _ in range(2):
        figures = json.loads(run("eval", path, folder, "--json", "--run", tmp_path / "run"))
    assert figures["nDCG@10"] == pytest.approx((1 + 1 / np.log2(3)) / 2)
    assert (figures["MRR@10"], figures["Success@5"], figures["recall@10"]) == (0.75, 1, 1)
    assert figures["latency_p99_ms"] > 0
    *start, score, name = (tmp_path / "run").read_text().splitlines()[3].split(" ")
    assert [*start, name] == ["q1", "Q0", "d2", "1", "tachiomdb"]
    assert float(score) == pytest.approx(2, rel=1e-4)


def test_eval_can_leave_out_a_querys_own_id(run, path, folder, tmp_path):
    (folder / "qrels.tsv").unlink()
    np.save(folder / "queries_ids.npy", ["d0", "q1"])
    run("import", path, folder)
    for flags, first in [((), "d0"), (("--ignore-identical-ids",), "d1")]:
        figures = json.loads(run("eval", path, folder, "--json", "--run", tmp_path / "run", *flags))
        lines = (tmp_path / "run").read_text().splitlines()
        assert lines[0].split()[2] == first and len(lines) == 6 - len(flags)
        assert figures["recall@10"] == 1


def test_eval_takes_the_papers_knobs_and_exact(run, path, tmp_path):
    language = Language()
    with tachiomdb.connect(path) as con:
        con.load(language.documents(1300))
    np.save(tmp_path / "queries.npy", [language.query() for _ in range(10)])

    def recall(*flags):
        return json.loads(run("eval", path, tmp_path, "--json", *flags))["recall@10"]

    narrow = "--k-centroids", 1, "--ef-search", 1, "--k-docs-to-score", 10
    assert recall(*narrow) < 0.9 < recall() and recall("--alpha", 0) < 0.95
    assert recall(*narrow, "--exact") == 1
    assert "k_centroids must be" in run("eval", path, tmp_path, "--k-centroids", 0)


def test_a_folder_without_ids_can_be_imported_again_once_it_is_sealed(run, path, tmp_path):
    np.save(tmp_path / "documents.npy", Language().query(600))
    np.save(tmp_path / "doclens.npy", [20] * 30)
    first = run("import", path, tmp_path)
    run("recluster", path)
    assert run("import", path, tmp_path) == first


def test_only_vectors_and_lengths_are_needed(run, path, folder):
    for name in ("token_ids.npy", "doc_ids.npy", "queries_ids.npy", "qrels.tsv"):
        (folder / name).unlink()
    assert run("import", path, folder) == run("import", path, folder)
    assert "recall@10" in run("eval", path, folder)
    np.save(folder / "documents.npy", np.ones((4, 4)))
    assert "another document with id 0" in run("import", path, folder)
    with tachiomdb.connect(path) as con:
        assert [hit.id for hit in con.search(np.eye(4)[1:2])] == [2, 1, 0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("doclens", [2, 1, 2], "adds up to 5 tokens"),
        ("doclens", [4, 0, 0], "document 1 no rows"),
        ("doclens", [2.0, 1.0, 1.0], "list of integers"),
        ("doclens", [], "no documents"),
        ("doclens", None, "is missing"),
        ("token_ids", [1, 2], "has 2 ids"),
        ("doc_ids", ["a", "b"], "has 2 ids"),
        ("doc_ids", ["\x1b[2J\n", "b", "\x1b[2J\n"], r"'\x1b[2J\n' more than once"),
        ("doc_ids", np.array(["a", "b", None], object), "not a .npy array"),
        ("documents", np.ones(4), "not [tokens, dim]"),
        ("documents", np.diag([1, 1, 1, np.nan]), "'d2' has NaN"),
        ("documents", np.eye(4, dtype=np.uint16), "float16 bits"),
        ("documents", b"text", "not a .npy array"),
    ],
)
def test_a_bad_collection_creates_nothing(run, path, folder, name, content, cause):
    file = folder / f"{name}.npy"
    file.unlink()
    if content is not None:
        file.write_bytes(content) if isinstance(content, bytes) else np.save(file, content)
    assert cause in run("import", path, folder)
    assert list(path.parent.iterdir()) == [folder]


def test_only_labels_need_the_eval_extra(run, path, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ir_measures", None)
    run("import", path, folder)
    assert 'pip install ".[eval]"' in run("eval", path, folder, "--run", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    (folder / "qrels.tsv").unlink()
    assert json.loads(run("eval", path, folder, "--json"))["recall@10"] == 1


def test_labels_under_another_name(run, path, folder):
    pytest.importorskip("ir_measures")
    run("import", path, folder)
    (folder / "qrels.tsv").rename(folder / "qrels.dev.tsv")
    assert json.loads(run("eval", path, folder, "--json"))["judged_queries"] == 2
    (folder / "qrels.test.tsv").write_text("q1 d1 1")
    assert "choose with --qrels" in run("eval", path, folder)
    figures = json.loads(run("eval", path, folder, "--json", "--qrels", folder / "qrels.test.tsv"))
    assert (figures["queries"], figures["judged_queries"], figures["MRR@10"]) == (2, 1, 0.5)


def test_bad_paths_and_options(run, path, folder, tmp_path):
    for verb in (["info", path], ["recluster", path], ["eval", path, folder]):
        assert re.search("No such file|not found|cannot find", run(*verb))
    assert not path.exists()
    assert "does not exist" in run("import", tmp_path / "absent" / "a.tdb", folder)
    assert "not a tachiomdb database" in run("import", folder / "qrels.tsv", folder)
    assert "No such command" in run("frobnicate")
    run("import", path, folder)
    for taken in (path, folder / "qrels.tsv"):
        assert "is not a run" in run("eval", path, folder, "--run", taken)
    assert (folder / "qrels.tsv").read_text() == QRELS
    (folder / "qrels.tsv").unlink()
    assert "effort must be" in run("eval", path, folder, "--effort", "0")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("x\td0\t1", "no query id"),
        ("q0\tx\t1", "no document id"),
        ("q0\td0\tyes", "line 1"),
        ("q0\td0\t999999999", "line 1"),
        ("q0\t0\td0\t1\nq1\t0\t5\t", "line 2"),
        ("q0 d0 1\nq0 d0 0", "second grade"),
    ],
)
def test_labels_that_fit_nothing_are_refused(run, path, folder, labels, cause):
    run("import", path, folder)
    (folder / "qrels.tsv").write_text(labels)
    assert cause in run("eval", path, folder)


@pytest.mark.parametrize(
    "text",
    [
        QRELS,
        "\ufeff" + QRELS.replace("\n", "\r\n"),
        "Labels, 2024\n\n" + QRELS.replace("\t", ";").replace("query-id", "QUERY-ID") + ";;\n",
        'score,doc_id,query_id\n1.0,"d0","q0"\n\n1, d1, q1',
        "q0\td0\t1\nquery-id\tcorpus-id\tscore\nq1\td1\t1E+00",
        ",query,query_id,doc_id,score,note\n0,why,q0,d0,1,odd\n1,how,q1,d1,1,\n",
        ";q0;;d0;1,0\n;q1;;d1;1\n",
        "q0 0 d0 1\nq1  0  d1  1\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "qrels.tsv").write_bytes(text.encode())
    assert read_qrels(tmp_path / "qrels.tsv") == {"q0": {"d0": 1}, "q1": {"d1": 1}}


def test_the_module_runs_as_a_command(path):
    with tachiomdb.connect(path) as con:
        con.insert_many(Language().documents(2))
    command = [sys.executable, "-m", "tachiomdb", "info", path, "--json"]
    assert json.loads(subprocess.check_output(command))["documents"] == 2


def test_eval_takes_keywords_from_the_texts_of_the_queries(run, path, folder):
    pytest.importorskip("ir_measures")
    texts = [{"id": f"d{n}", "text": text} for n, text in enumerate(["ox", "elk", "yak"])]
    (folder / "documents.jsonl").write_text("\n".join(map(json.dumps, texts)))
    run("import", path, folder)
    assert "queries.jsonl" in run("eval", path, folder, "--mode", "hybrid")
    (folder / "queries.jsonl").write_text('{"_id": "q0", "text": "gnu"}\n')
    assert "no query 'q1'" in run("eval", path, folder, "--mode", "keyword")
    with (folder / "queries.jsonl").open("a") as file:
        file.write('{"_id": "q1", "text": "elk"}')
    for mode, weight, mean_rank in (
        ("keyword", None, 0.5),
        ("hybrid", 0.9, 1),
        ("hybrid", 0, 0.75),
    ):
        options = ["--mode", mode, *([] if weight is None else ["--keyword-weight", weight])]
        figures = json.loads(run("eval", path, folder, "--json", *options))
        assert (figures["MRR@10"], figures["recall@10"]) == (mean_rank, 1)
