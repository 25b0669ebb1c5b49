import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_the_service_keeps_tenants_apart_while_it_ingests(path, words, monkeypatch):
    testclient = pytest.importorskip("fastapi.testclient")
    monkeypatch.setenv("SERVICE_DATABASE", str(path))
    with testclient.TestClient(example("service")["app"]) as client:

        def put_and_find(number):
            tenant = f"t{number % 2}"
            client.put(f"/{tenant}/notes/{number}", json={"text": f"tea w{number}"})
            return [int(hit["name"]) for hit in client.get(f"/{tenant}/search?q=w{number}").json()]

        with ThreadPoolExecutor(4) as pool:
            for number, names in enumerate(pool.map(put_and_find, range(20))):
                assert names[0] == number and {name % 2 for name in names} == {number % 2}
        assert [client.delete(f"/{tenant}/notes/0").json() for tenant in ("t1", "t0")] == [0, 1]
        assert client.get("/t0/search?q=").status_code == 422


def test_pages(path, capsys):
    example("pages")["main"](str(path))
    printed = capsys.readouterr().out
    assert printed.startswith("report 4, page 2: 20.0") and "[(3, 4), (3, 5)," in printed


def test_beir(path, tmp_path, words, capsys):
    pytest.importorskip("ir_measures")
    (tmp_path / "corpus.jsonl").write_text('{"_id": "a", "text": "tea"}\n{"_id": "b", "text": "x"}')
    (tmp_path / "queries.jsonl").write_text('{"_id": "q", "text": "tea"}')
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\nq\tb\t1\n")
    example("beir")["main"](str(path), tmp_path)
    assert capsys.readouterr().out == "nDCG@10 0.6309\nR@100 1.0000\n"
