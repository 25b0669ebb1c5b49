"""Kernels run from cached machine code, without numba."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tachiomdb.kernels.compiled import add_by_label

ADD = """
import contextlib, sys, numpy as np
from tachiomdb.index.byte_vectors import sum_by_label
print(sum_by_label(np.ones((3, 1), np.float32), np.array([1, 1, 0]), 2).ravel().tolist())
from tachiomdb.kernels.compiled import add_by_label
with contextlib.suppress(TypeError):
    add_by_label(np.ones(3), np.ones(3), np.ones(3))
print("numba" in sys.modules)
"""


def compiles(cache, before=""):
    environment = os.environ | {"TACHIOMDB_CACHE": str(cache)}
    command = [sys.executable, "-c", before + ADD]
    output = subprocess.check_output(command, env=environment, text=True)
    sums, imported_numba = output.splitlines()
    assert sums == "[1.0, 2.0]"
    return imported_numba == "True"


def test_only_a_missing_or_damaged_kernel_is_compiled(tmp_path):
    assert compiles(tmp_path) and not compiles(tmp_path)
    (cached,) = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert compiles(tmp_path) and not compiles(tmp_path)


def test_kernels_run_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "cache")


def test_arguments_of_another_kind_raise():
    vectors, labels, sums = np.ones((2, 4), np.float32), np.zeros(2, np.int64), np.zeros((1, 4))
    add_by_label(vectors, labels, sums)
    for wrong in (*map(vectors.astype, ["f8", "i4", ">f4"]), vectors[0], vectors[:, ::2], None, 1):
        with pytest.raises(TypeError, match="a kernel expected"):
            add_by_label(wrong, labels, sums)
    assert sums.tolist() == [[2, 2, 2, 2]]


def test_kernels_compile_though_numba_is_switched_off(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert compiles(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows always has one")
def test_kernels_run_without_a_home_folder(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert compiles("", before="import pwd; pwd.getpwuid = {}.__getitem__")


def test_a_programs_own_settings_leave_the_same_code(tmp_path):
    assert compiles(tmp_path / "plain")
    settings = "import numba; numba.config.BOUNDSCHECK = 1; numba.config.LOOP_VECTORIZE = 0"
    assert compiles(tmp_path / "set", before=settings)
    (plain,), (under_settings,) = (tmp_path / "plain").iterdir(), (tmp_path / "set").iterdir()
    assert plain.name == under_settings.name
    assert abs(plain.stat().st_size - under_settings.stat().st_size) < 64  # names are numbered


def test_code_for_a_processor_that_numba_is_held_to_is_filed_apart(tmp_path):
    held = "import numba; numba.config.CPU_NAME, numba.config.CPU_FEATURES = 'generic', ''"
    assert compiles(tmp_path, before=held) and compiles(tmp_path) and not compiles(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
