"""How numba compiles loops, and which instructions the target offers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.config import _OptLevel
from numba.core.registry import cpu_target

from tachiomdb.kernels.jit.target import requested

Function = TypeVar("Function", bound=Callable[..., Any])

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))

BOUNDS_CHECKED = requested().bounds_checked

# Kernels allocate nothing, so they need no reference counting (_nrt) and no numba at run time.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "nnan"},
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
}


# A program may have set these for its own use of numba, in a variable, a file or its code.
_FIXED_SETTINGS = {
    "BOUNDSCHECK": int(BOUNDS_CHECKED),
    "DEBUG_JIT": 0,
    "DEBUGINFO_DEFAULT": 0,
    "DISABLE_JIT": 0,
    "EXTEND_VARIABLE_LIFETIMES": 0,
    "LOOP_VECTORIZE": 1,
    "OPT": _OptLevel(3),
    "SLP_VECTORIZE": 0,
}

# numba settles on a processor once, for the whole process, so that one we cannot choose.
_, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
TARGET = requested()._replace(processor=_PROCESSOR, features=_FEATURES)
FEATURES = frozenset(name[1:] for name in _FEATURES.split(",") if name.startswith("+"))


@contextmanager
def compiling() -> Iterator[None]:
    """With our settings, during which no other thread compiles with numba."""
    with global_compiler_lock:
        theirs = {name: getattr(numba.config, name) for name in _FIXED_SETTINGS}
        try:
            vars(numba.config).update(_FIXED_SETTINGS)
            yield
        finally:
            vars(numba.config).update(theirs)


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
