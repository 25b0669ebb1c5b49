"""Which of a folder's files `add` takes, and what it says of the others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tachiomdb
from tachiomdb import DataError

pytest.importorskip("pathspec")
pytest.importorskip("semantic_text_splitter")


@pytest.fixture
def con(path, words):
    with tachiomdb.connect(path, model="words") as connection:
        yield connection


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "root").mkdir()
    return root


def make(root, *names, content=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes((content or f"About {name}").encode())


def indexed(con, root):
    return {Path(d.metadata["source"]).relative_to(root).as_posix() for d in con.scan()}


def skipped(added, root):
    return {Path(path).relative_to(root).as_posix(): why for path, why in added.skipped.items()}


@pytest.mark.skipif(not shutil.which("git"), reason="Git is the oracle")
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.txt\n!b.txt\n", ""),
        ("/a.txt\r\nout/\r\n", "/b.txt"),
        ("*.txt\n", "!a.txt\n"),
        ("*.txt\n", "!out/\n"),
        ("out\n", "!out\n"),
        ("out/\n!out/a.txt\n", ""),
        ("out/*\n!out/a.txt\n", ""),
        ("out/**\n!out/a.txt\n", ""),
        ("*\n!*/\n!*.md\n", ""),
        ("/*\n!/src\n", "out/*.md"),
        ("**/out/a.txt\nsrc/*.md\n", ""),
        ("\ufeffa.txt\n# b.txt\n!\n[z-a]\nend\\\n", "c.md  \n"),
    ],
)
def test_it_ignores_what_git_does(con, root, outer, inner):
    folders, names = ("", "out/", "src/", "src/out/"), ("a.txt", "b.txt", "c.md")
    make(root, *(folder + name for folder in folders for name in names))
    make(root, ".gitignore", content=outer)
    make(root, "src/.gitignore", content=inner or "\n")
    subprocess.run(["git", "init", "-q", root], check=True)
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    listed = subprocess.check_output(listing, cwd=root, text=True).split()
    for folder in (root, root / "src"):
        expected = {root / name for name in listed if not name.endswith(".gitignore")}
        found = set(map(Path, con.add(folder, dry_run=True).changes))
        assert found == {path for path in expected if path.is_relative_to(folder)}


def test_rules_above_a_folder_count_only_within_a_repository(con, root):
    make(root, "docs/a.txt", "docs/b.txt", "out/a.txt")
    make(root, ".gitignore", content="a.txt\nout\n")
    assert con.add(root / "docs", dry_run=True).updated == 2
    make(root, ".git/info/exclude", content="b.txt")
    assert con.add(root / "docs", dry_run=True).updated == 0
    assert con.add(root / "out", dry_run=True).updated == 1  # ignored, but named


def test_what_nobody_wants_searched_is_skipped_with_its_reason(con, run, path, root):
    files = {".env": "hidden", "tls.KEY": "secret", "app.min.js": "generated"}
    make(root, "a.txt", "node_modules/x/a.txt", "env/pyvenv.cfg", "env/a.txt", *files)
    folders = {"node_modules": "dependencies", "env": "dependencies"}
    assert skipped(con.add(root), root) == files | folders and indexed(con, root) == {"a.txt"}
    assert "skipped: 2 folders (dependencies), 1 file (hidden), " in run("add", path, root)


def test_include_and_exclude(con, root):
    make(root, "a.md", "b.txt", "docs/c.txt", "docs/old/d.md", ".notes/e.md")
    added = con.add(root, include=["*.md", "./docs"], exclude="old/")
    assert indexed(con, root) == {"a.md", "docs/c.txt"}
    reasons = {"b.txt": "not included", "docs/old": "excluded", ".notes": "hidden"}
    assert skipped(added, root) == reasons
    assert not con.add([root, root / "b.txt"], exclude=["b.*", "!.notes/"]).skipped
    assert indexed(con, root) > {"b.txt", ".notes/e.md"}


@pytest.mark.parametrize("pattern", ["", "#a", "../a", 3, [None], b"*.md"])
def test_what_is_no_pattern_is_refused(con, root, pattern):
    make(root, "a.txt")
    with pytest.raises(DataError, match="exclude takes patterns"):
        con.add(root, exclude=pattern)
    assert len(con) == 0


def test_a_file_that_is_now_left_out_stays_until_it_is_pruned(con, root):
    make(root, "a.txt", "b.txt", "out/c.txt", "d.md", ".e.txt")
    con.add([root, root / ".e.txt"])
    make(root, ".gitignore", content="out")
    assert con.add(root, exclude="b.txt").removed == 0
    assert con.add(root, include="*.txt", exclude="b.txt", prune=True).removed == 2
    assert indexed(con, root) == {"a.txt", "d.md", ".e.txt"}


@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_a_link_is_followed_only_if_it_is_named(con, root, tmp_path):
    make(tmp_path, "private/a.txt")
    (root / "a.txt").symlink_to(tmp_path / "private" / "a.txt")
    (root / "b").symlink_to(tmp_path / "private")
    assert skipped(con.add(root), root) == {"a.txt": "link", "b": "link"}
    assert con.add(root / "a.txt").updated == 1


def test_a_dry_run_loads_creates_and_changes_nothing(run, path, root, words, monkeypatch):
    make(root, "a.txt", "b.txt", "c.txt", ".d.txt")
    monkeypatch.chdir(root)
    listed = run("add", path, ".", "--dry-run", "--exclude", "c*").splitlines()
    assert listed[:3] == ["skipped (hidden): .d.txt", "new: a.txt", "new: b.txt"]
    assert words.loads == 0 and list(path.parent.iterdir()) == [root]
    run("add", path, ".")
    make(root, "a.txt", content="Edited")
    (root / "b.txt").unlink()
    before, words.loads = path.read_bytes(), 0
    listed = run("add", path, ".", "--dry-run", "--prune").splitlines()
    assert listed[1:3] == ["changed: a.txt", "removed: b.txt"]
    assert "2 updated" in run("add", path, ".", "--dry-run", "--collection", "other")
    assert words.loads == 0 and path.read_bytes() == before


def test_code_is_added_unless_its_content_rules_it_out(con, root):
    make(root, "main.c", "Makefile")
    contents = {
        "binary": "\0\1\2\3" * 9,
        "generated": "var a=f(b,c,d);" * 999,
        "no text": "\n",
        "secret": '{"key": "-----BEGIN PRIVATE KEY-----\\n' + "Ab0/" * 16,
        "too large": "A line of a log\n" * 70000,
    }
    for reason, content in contents.items():
        make(root, reason, content=content)
    assert skipped(con.add(root), root) == {reason: reason for reason in contents}
    assert indexed(con, root) == {"main.c", "Makefile"}
    assert con.add(root / "secret").updated == con.add(root, exclude="!generated").updated == 1


def test_the_database_itself_is_never_opened(con, path):
    assert set(con.add(path.parent).skipped.values()) == {"database"}
    assert "it is a database" in con.add(f"{path}-lock").failures[f"{path}-lock"]


def test_what_was_named_is_pruned_only_by_exclude(con, root):
    make(root, "a.log", "out/b.txt")
    make(root, ".gitignore", content="out\n*.log")
    con.add([root / "a.log", root / "out"])
    assert con.add(root, prune=True).removed == 0
    assert con.add(root, exclude=["out", "a.log"], prune=True).removed == 2


def test_a_faulty_pattern_creates_no_database(run, path, root, words):
    assert "--include takes patterns" in run("add", path, root, "--include", "")
    assert not path.exists()


@pytest.mark.parametrize(("name", "encoding"), [("key.txt", "utf-16"), ("notes.md", "utf-8")])
def test_a_private_key_in_prose_is_a_secret(con, root, name, encoding):
    start = "-----BEGIN OPENSSH PRIVATE KEY-----\n"
    (root / name).write_text(start + "Ab0/" * 16, encoding)
    make(root, "manual.md", content=f"A key starts with {start}and goes on.")
    assert skipped(con.add(root), root) == {name: "secret"} and indexed(con, root) == {"manual.md"}
    assert con.add(root / name).updated == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_named_path_that_is_not_utf_8_costs_only_itself(con, root):
    make(root, "a.txt", odd := os.fsdecode(b"caf\xe9.txt"), content="Text")
    added = con.add([root / odd, root / "a.txt"])
    assert added.updated == 1 and "rename it" in added.failures[str(root / odd)]
