"""Renamed files and moved folders keep their vectors."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_128_hexdigest

import tachiomdb

pytest.importorskip("semantic_text_splitter")

LONG = "\n\n".join(
    f"Paragraph {n} is about the word w{n}, and little else at all." for n in range(9)
)
FILES = {
    "long.txt": LONG,
    "a/same.txt": "One text twice.",
    "b/same.txt": "One text twice.",
    "records.jsonl": '{"id": 1, "text": "Tern"}\n{"text": "Gull"}',
}


@pytest.fixture
def old(tmp_path):
    for name, content in FILES.items():
        (file := tmp_path / "disk" / "old" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    return tmp_path / "disk" / "old"


@pytest.fixture
def con(path, words, old):
    with tachiomdb.connect(path, model="words") as connection:
        connection.add(old)
        words.encoded.clear()
        yield connection


def state(con):
    return sorted((str(d.id), d.text, d.metadata["source"], d.metadata["line"]) for d in con.scan())


def as_if_new(folder):
    with tachiomdb.connect(":memory:", model="words") as fresh:
        fresh.add(folder)
        return state(fresh)


def test_a_moved_folder_keeps_its_vectors_and_loads_no_model(con, run, path, old, words, tmp_path):
    con.update(1, metadata={**con.get(1).metadata, "mine": True})
    before, words.loads = [con.get(d.id).vectors for d in con.scan()], 0
    new = old.rename(tmp_path / "new")
    assert "4 moved; a dry run" in run("add", path, new, "--dry-run")
    assert "0 updated, 0 unchanged, 0 removed, 4 moved" in run("add", path, new)
    assert words.loads == 0 and con.get(1).metadata["mine"] and con.add(new).unchanged == 4
    for document, vectors in zip(con.scan(), before, strict=True):
        np.testing.assert_array_equal(con.get(document.id).vectors, vectors)
    assert state(con) == as_if_new(new)


@pytest.mark.parametrize("prune_at_once", [True, False])
def test_files_edited_or_deleted_in_a_moved_folder(con, old, tmp_path, prune_at_once):
    new = old.rename(tmp_path / "new")
    (new / "long.txt").write_text(LONG.replace("w8", "edited"))
    shutil.rmtree(new / "b")
    planned = con.add(new, prune=prune_at_once, dry_run=True)
    added = con.add(new, prune=prune_at_once)
    assert added.passages == 1 and added.changes == planned.changes
    assert added.removed + con.add(new, prune=True).removed == 1
    assert state(con) == as_if_new(new)


@pytest.mark.parametrize("name", ["renamed.txt", "renamed.md", "a/same.txt"])
def test_a_renamed_file(con, old, name):
    (old / "long.txt").replace(old / name)
    assert con.add(old).passages == 0 and state(con) == as_if_new(old)


def test_pruning_hands_the_vectors_of_a_renamed_and_edited_file_on(con, old):
    for name in ("long.txt", "records.jsonl"):
        (old / f"new-{name}").write_text(FILES[name].replace("w8", "edited").replace("Gull", "Auk"))
        (old / name).unlink()
    assert con.add(old, prune=True).passages == 2 and state(con) == as_if_new(old)


def test_a_copy_takes_nothing_from_its_original(con, old, tmp_path):
    before = state(con)
    con.add(shutil.copytree(old, tmp_path / "copy", copy_function=shutil.copy), prune=True)
    assert len(con) == 2 * len(before) and set(state(con)) > set(before)


def test_one_file_in_common_does_not_prune_another_folder(con, old, tmp_path):
    (other := tmp_path / "other").mkdir()
    shutil.copy(old / "long.txt", other)
    shutil.rmtree(old)
    before = len(con)
    assert con.add(other, prune=True).removed == 0 and len(con) == before


@pytest.mark.parametrize("leaves_a_folder", [True, False])
def test_files_on_an_unmounted_disk_stay(path, words, old, tmp_path, monkeypatch, leaves_a_folder):
    with tachiomdb.connect(path, model="words") as con:
        with monkeypatch.context() as mounted:
            mounted.setattr(os.path, "ismount", lambda folder: Path(folder) == old.parent)
            con.add(old)
        before = state(con)
        old.parent.rename(tmp_path / "backup")
        if leaves_a_folder:
            old.parent.mkdir()
        assert con.add(tmp_path, prune=True).removed == 0 and set(state(con)) > set(before)


def test_a_file_with_a_fingerprint_of_two_fields_is_followed_and_updated(con, tmp_path):
    (file := tmp_path / "new.md").write_bytes(data := b"# Title\n\nText.")
    source = str(tmp_path / "gone.md")
    mark = {"source": source, "line": 1, "fingerprint": f"{xxh3_128_hexdigest(data)}:1"}
    con.insert(f"{source}#0-1", text=data.decode(), metadata=mark)
    assert con.add(file).changes == {str(file): "changed"} and not con.count({"source": source})
    assert [d.text for d in con.scan({"source": str(file)})] == ["Title\n\nText."]


def test_the_verbs_take_relative_paths(con, run, path, old, monkeypatch):
    def texts(*arguments):
        return [json.loads(line)["text"] for line in run("get", path, *arguments).splitlines()]

    def where(condition):
        return texts("--where", json.dumps({"source": condition}))

    con.insert("mine", text="Mine", metadata={"source": "wiki"})
    monkeypatch.chdir(old / "a")
    assert texts("../records.jsonl") == where("../records.jsonl") == ["Tern", "Gull"]
    assert texts(".", "same.txt") == where({"$prefix": "./"}) == ["One text twice."]
    assert where({"$prefix": "../rec"}) == ["Tern", "Gull"] and where("wiki") == ["Mine"]
    assert len(where({"$nin": ["same.txt", "wiki"]})) == len(con) - 2
    others = ["../long.txt", "same.txt", "../b/same.txt"]
    assert where({"$prefix": "../", "$nin": others}) == ["Tern", "Gull"]
    assert run("delete", path, "", "sam") == "deleted 0 documents\n"
    shutil.rmtree(old / "b")
    assert run("delete", path, "../b", "same.txt") == "deleted 2 documents\n"


@pytest.mark.parametrize("prune", [False, True])
def test_a_folder_with_the_same_names_is_not_the_same_folder(con, old, tmp_path, prune):
    other = shutil.copytree(old, tmp_path / "other")
    shutil.rmtree(old)
    for name in ("a/same.txt", "b/same.txt"):
        (other / name).write_text("Another project.")
    (other / "records.jsonl").unlink()
    assert con.add(other, prune=prune).removed == 0
    left = {d.text for d in con.scan({"source": {"$prefix": str(old)}})}
    assert left == {"One text twice.", "Tern", "Gull"}
