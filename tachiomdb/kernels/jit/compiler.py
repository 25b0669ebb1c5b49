"""How numba compiles loops, and which instructions the target offers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

Function = TypeVar("Function", bound=Callable[..., Any])

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))

BOUNDS_CHECKED = bool(numba.config.BOUNDSCHECK)

# Kernels allocate nothing, so they need no reference counting (_nrt) and no numba at run time.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "nnan"},
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
}


def _target_features() -> frozenset[str]:
    listed = numba.config.CPU_FEATURES
    features = get_host_cpu_features() if listed is None else listed
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


FEATURES = _target_features()


@contextmanager
def compiling() -> Iterator[None]:
    """Even under NUMBA_DISABLE_JIT, which is set for other code: kernels cannot be interpreted."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


@compiling()
def loop(function: Function) -> Function:
    """Compile a function for other loops to call. Python calls those listed in `compiled.py`."""
    return numba.njit(**_OPTIONS)(function)


@compiling()
def inline(function: Function) -> Function:
    """Compile a few lines into each caller, so that lanes stay in registers."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)
