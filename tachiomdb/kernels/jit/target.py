"""What kernels are compiled for, worked out without importing numba."""

import os
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__


class Target(NamedTuple):
    processor: str
    features: str  # as LLVM lists them
    has_sdot: bool  # LLVM does not find this Arm instruction on every system
    bounds_checked: bool


def _host_features() -> str:
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        return llvm.get_host_cpu_features().flatten()
    return ""


@cache
def requested() -> Target:
    """This processor, unless numba's own variables name another."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name == "generic":
        features = ""
    return Target(
        name or llvm.get_host_cpu_name(),
        _host_features() if features is None else features,
        __cpu_features__.get("ASIMDDP", False) if features is None else "+dotprod" in features,
        os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0",
    )
