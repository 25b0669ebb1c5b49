import dataclasses
import re
import shutil
from pathlib import Path

import pytest

import tachiomdb
from tachiomdb.cli import verbs

ROOT = Path(__file__).parents[1]
PAGES = [Path("README.md"), *sorted(p.relative_to(ROOT) for p in ROOT.glob("docs/*.md"))]


def run_blocks(page, only=lambda block: True):
    """A page's Python blocks in order, in the current folder."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    names = {"tachiomdb": tachiomdb}
    for block in filter(only, blocks):
        exec(block, names)
    return len(list(filter(only, blocks)))


@pytest.fixture
def beside_the_manual(tmp_path, monkeypatch, words):
    shutil.copytree(ROOT / "docs", tmp_path / "docs", copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in ("integrations.md", "shards.md")], ids=str
)
def test_the_python_blocks_run(beside_the_manual, page):
    if "con.add(" in (ROOT / page).read_text("utf-8"):
        pytest.importorskip("semantic_text_splitter")
    assert run_blocks(page) == (ROOT / page).read_text("utf-8").count("```python")


@pytest.mark.parametrize("package", ["langchain_core", "llama_index", "pylate"])
def test_the_python_blocks_of_the_adapters_run(beside_the_manual, package):
    pytest.importorskip(package)
    adapter = f"integrations.{package.removesuffix('_core')}"
    blocks = 2 if package == "llama_index" else 1  # its store, and its retriever
    assert run_blocks("docs/integrations.md", lambda block: adapter in block) == blocks


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\(([\w./-]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")):
        target = ROOT / page.parent / name if name else ROOT / page
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]
        assert target.exists()


def test_every_public_name_is_documented():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    names = [*set(tachiomdb.__all__) - {"Connection", "Cursor"}, *verbs.commands]
    names += [name for kind in (tachiomdb.Connection, tachiomdb.Cursor) for name in vars(kind)]
    for kind in (tachiomdb.Stats, tachiomdb.SearchSettings):
        names += [field.name for field in dataclasses.fields(kind)]
    public = (name for name in names if not name.startswith("_"))
    assert [name for name in public if not re.search(rf"[`.]{name}\b", manual)] == []
