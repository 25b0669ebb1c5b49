"""Running kernels from cached machine code. numba is imported only to compile a missing one.

Importing numba and loading its own cache, which is pickled, take most of a second per process.
"""

import ctypes
import os
import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs
from xxhash import xxh3_128, xxh3_128_digest

from tachiomdb.kernels.jit.target import Target, requested

COMPILER_LOCK = threading.RLock()

_ENTRY = "tachiomdb_entry"
_CHECKSUM_BYTES = 16
_EntryPoint = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


def _sources_digest() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxh3_128(b"".join(path.read_bytes() for path in paths)).hexdigest()


_SOURCES = _sources_digest()  # as imported: the package may be upgraded under a running process


@cache
def _versions() -> str:
    """Of all that makes the machine code, and whose structures it reads."""
    numba = find_spec("numba")
    assert numba is not None and numba.origin is not None
    numba_version = Path(numba.origin).with_name("_version.py").read_text("utf-8")
    python = sys.implementation.cache_tag, object.__basicsize__
    compiler = llvm.get_process_triple(), llvm.llvm_version_info, llvmlite.__version__
    return repr((_SOURCES, numba_version, np.__version__, python, compiler))


def _cache_path(name: str, target: Target) -> Path | None:
    with suppress(RuntimeError):  # there is no home folder: each process compiles for itself
        folder = os.environ.get("TACHIOMDB_CACHE") or platformdirs.user_cache_dir("tachiomdb")
        return Path(
            folder, f"{name}-{xxh3_128((_versions() + repr(target)).encode()).hexdigest()}.o"
        )
    return None


def _read_cached(path: Path | None) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes() if path else b""
        if stored[:_CHECKSUM_BYTES] == xxh3_128_digest(code := stored[_CHECKSUM_BYTES:]):
            return code
    return None


def _write_cached(path: Path, code: bytes) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):  # no writable cache: each process compiles for itself
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(xxh3_128_digest(code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class Kernel:
    """A loop of this package.

    It releases the GIL unless it is `brief`: taking it back from a busy thread would take longer.
    """

    def __init__(self, module: str, name: str, brief: bool = False) -> None:
        self._module, self._name, self._brief = module, name, brief
        self._entry: Callable[[tuple[Any, ...]], Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._entry or self._load())(arguments)

    def _machine_code(self) -> bytes:
        if code := _read_cached(_cache_path(self._name, requested())):
            return code
        from tachiomdb.kernels.jit import compiler, linker

        # If the program has held numba to another processor, the code is filed under that one.
        if not (code := _read_cached(path := _cache_path(self._name, compiler.TARGET))):
            module = f"tachiomdb.kernels.{self._module}"
            code = linker.machine_code(module, self._name, _ENTRY, self._brief)
            if path and _sources_digest() == _SOURCES:
                _write_cached(path, code)
        return code

    def _load(self) -> Callable[[tuple[Any, ...]], Any]:
        with COMPILER_LOCK:
            if self._entry is None:
                llvm.initialize_native_target()
                llvm.initialize_native_asmprinter()
                # Not the PyExc_ symbols, whose meaning numba changes once it is imported.
                for kind in (TypeError, IndexError, np.ndarray):
                    llvm.add_symbol(f"tachiomdb_{kind.__name__}", id(kind))
                code = llvm.ObjectFileRef.from_data(self._machine_code())
                machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
                engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
                engine.add_object_file(code)
                engine.finalize_object()
                self._entry = _EntryPoint(engine.get_function_address(_ENTRY))
                engine.detach()  # never freed: a thread may be in the code as Python exits
            return self._entry
