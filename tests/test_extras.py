"""The core needs no extra, and a missing one is named with its install command."""

import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from oracle import WordEncoder

import tachiomdb
from tachiomdb import MissingExtraError

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))


def assert_needs(extra, package, call, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingExtraError) as raised:
        call()
    (line,) = str(raised.value).splitlines()
    assert line.endswith(f'pip install ".[{extra}]"') and isinstance(raised.value, ImportError)
    assert extra in PROJECT["project"]["optional-dependencies"]


def test_a_model_by_name(path, monkeypatch):
    def connect():
        tachiomdb.connect(path, model="some/model")

    for module in ("light", "forwards", "network"):
        monkeypatch.delitem(sys.modules, f"tachiomdb.encoders.{module}", raising=False)
    assert_needs("text", "onnxruntime", connect, monkeypatch)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("name", "package"), [("a.pdf", "pypdfium2"), ("a.txt", "semantic_text_splitter")]
)
def test_files_with_an_encoder_of_ones_own(path, tmp_path, monkeypatch, name, package):
    (tmp_path / name).write_text("Tea.")
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        assert_needs("files", package, lambda: con.add(tmp_path), monkeypatch)
        con.insert("short", text="Tea.")
        assert [hit.id for hit in con.search("tea")] == ["short"]


@pytest.mark.parametrize("package", ["langchain_core", "llama_index", "pylate"])
def test_an_adapter(monkeypatch, package):
    name = package.removesuffix("_core")
    module = f"tachiomdb.integrations.{name}"
    for loaded in [loaded for loaded in sys.modules if loaded.startswith(module)]:
        monkeypatch.delitem(sys.modules, loaded)
    extra = name.replace("_", "-")
    assert_needs(extra, package, lambda: importlib.import_module(module), monkeypatch)


def test_a_table(con, monkeypatch):
    for module in [name for name in sys.modules if name.startswith("tachiomdb.arrow")]:
        monkeypatch.delitem(sys.modules, module)
    assert_needs("arrow", "pyarrow", con.scan().to_arrow, monkeypatch)
    assert con.load([{"id": 1, "vectors": [[1.0]]}]) == 1


def test_importing_the_core_imports_no_extra():
    program = "import sys, tachiomdb.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    optional = {
        "ir_measures",
        "onnxruntime",
        "pypdfium2",
        "anydoc",
        "chardet",
        "pathspec",
        "pyarrow",
        "scipy",
        "semantic_text_splitter",
        "torch",
    }
    assert "tachiomdb.cli" in loaded and optional.isdisjoint(loaded)
