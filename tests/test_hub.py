"""Models by name, from a hub that the tests run on this machine."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny_models as tiny

import tachiomdb
from tachiomdb import DataError

OLD, NEW = "a" * 40, "b" * 40
# In a process of its own, since the hub's library reads its settings as it is imported.
PROGRAM = """
import json, sys, tachiomdb
from pathlib import Path
from tachiomdb.encoders import converted

converted.cache_folder = lambda: Path("converted")
try:
    with tachiomdb.connect(sys.argv[1], model=sys.argv[2] or None) as con:
        con.encode_query("tea")
        said = [con.model_info().name, con.model_info().revision]
except tachiomdb.Error as error:
    said = f"{type(error).__name__}: {error}"
print(json.dumps([said, "torch" in sys.modules]))
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        revision, _, name = self.path.removeprefix("/some/model/resolve/").partition("/")
        commit = self.server.branches.get(revision, revision)
        is_known = commit in self.server.commits
        is_found = is_known and (file := self.server.commits[commit] / name).is_file()
        self.content = file.read_bytes() if is_found else b""
        self.send_response(200 if is_found else 404)
        if is_found or (is_known and not self.server.is_mirror):
            self.send_header("X-Repo-Commit", commit)
        if not is_found and not self.server.is_mirror:
            self.send_header("X-Error-Code", "EntryNotFound" if is_known else "RevisionNotFound")
        self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
        self.send_header("Content-Length", str(len(self.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    is_mirror = False  # which does not say why a file is not found

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.requests, self.branches = folder, [], {"main": OLD, "v1": OLD}
        self.commits = {OLD: tiny.stanford(folder / "old")}
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def connect(self, file, model=""):
        """The name and revision that the file then records, or the error."""
        self.requests.clear()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_HOME": str(self.folder / "home"),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        command = [sys.executable, "-c", PROGRAM, file, model]
        output = subprocess.check_output(command, cwd=self.folder, env=environment, timeout=50)
        said, used_torch = json.loads(output)
        assert not used_torch
        return said


@pytest.fixture
def hub(tmp_path):
    server = Hub(tmp_path)
    yield server
    server.stop()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_the_hub_is_asked_only_for_what_the_cache_lacks(hub, tmp_path, is_mirror):
    hub.is_mirror = is_mirror
    assert hub.connect("a.tdb", "some/model") == ["some/model", OLD] and hub.requests
    for file, model in (("a.tdb", ""), ("b.tdb", "some/model")):
        assert hub.connect(file, model) == ["some/model", OLD] and not hub.requests

    (settings,) = tmp_path.glob("home/**/artifact.metadata")
    settings.unlink()
    assert hub.connect("a.tdb") == ["some/model", OLD] and settings.exists()

    hub.stop()
    settings.unlink()
    said = hub.connect("a.tdb")
    assert "cannot be reached" in said and said.endswith("it has no artifact.metadata")
    said = hub.connect("c.tdb", "other/model")
    assert said.startswith("OperationalError") and said.endswith("not in the cache")
    assert not (tmp_path / "c.tdb").exists()


def test_a_revision_is_pinned_by_the_caller_and_by_the_file(hub, tmp_path):
    hub.commits[NEW] = tiny.stanford(tmp_path / "new", doc_maxlen=30)
    hub.branches["main"] = NEW
    assert hub.connect("a.tdb", "some/model@v1") == ["some/model", OLD]
    shutil.rmtree(tmp_path / "home")
    assert hub.connect("a.tdb", "some/model") == ["some/model", OLD]
    assert "has changed since" in hub.connect("a.tdb", f"some/model@{NEW}")
    assert "no revision 'v2'" in hub.connect("b.tdb", "some/model@v2")


def test_a_published_onnx_file_is_fetched_with_its_weights(hub, tmp_path):
    import onnx

    (folder := tmp_path / "new").mkdir()
    hub.commits[OLD] = tiny.export(tiny.pylate(folder, "electra"), "onnx/model.onnx", True, "out")
    file = folder / "onnx" / "model.onnx"
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="model.onnx_data")
    assert hub.connect("a.tdb", "some/model") == ["some/model", OLD]
    assert not any(path.endswith(f"{OLD}/model.safetensors") for path in hub.requests)


@pytest.mark.parametrize(
    ("model", "message"), [("some/model@", "revision"), ("@v1", "name"), (".@v1", "is a folder")]
)
def test_a_faulty_pin_is_refused(path, model, message):
    with pytest.raises(DataError, match=message):
        tachiomdb.connect(path, model=model)
