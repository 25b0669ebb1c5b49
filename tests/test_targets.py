"""The kernels, compiled for each kind of processor in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tachiomdb.kernels.jit.compiler import FEATURES, TARGET
from tachiomdb.kernels.jit.linker import machine_code

RUN = """
import sys, pytest
from tachiomdb.kernels.jit import compiler
from tachiomdb.kernels.simd import dot
assert (dot.TARGET, compiler.BOUNDS_CHECKED) == (sys.argv[1], sys.argv[2] == "1"), dot.TARGET
sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[3:]]))
"""


@pytest.mark.parametrize(
    ("target", "cpu", "features", "bounds_checked"),
    [
        ("avx2", "haswell", ["avx2", "fma"], True),
        ("avx-vnni", "haswell", ["avx2", "fma", "avxvnni"], False),
        ("generic", "generic", [], False),
    ],
)
def test_kernels_agree_with_numpy(target, cpu, features, bounds_checked):
    if not FEATURES.issuperset(features):
        pytest.skip(f"this processor cannot run {target} code")
    checked = str(int(bounds_checked))
    environment = os.environ | {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in features),
        "NUMBA_BOUNDSCHECK": checked,
    }
    names = [
        "test_kernels.py",
        "test_copy_kernels.py",
        *(["test_state_machine.py"] if bounds_checked else []),
    ]
    files = [str(Path(__file__).with_name(name)) for name in names]
    command = [sys.executable, "-c", RUN, target, checked, *files]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not TARGET.has_sdot, reason="needs an Arm processor with sdot")
def test_the_compiled_code_has_sdot():
    code = machine_code("tachiomdb.kernels.build.nearest", "assign", "entry", False)
    for start in range(4):  # an instruction is four bytes, of which these bits name it
        words = np.frombuffer(code, "<u4", (len(code) - start) // 4, start)
        if np.count_nonzero(words & 0xFFE0FC00 == 0x4E809400) >= 32:
            return
    pytest.fail("no sdot")
