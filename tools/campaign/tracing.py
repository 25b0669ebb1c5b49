"""Running a program under strace, and reading from its system calls what it did to one folder."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disk import Change, Naming, Resize, Sync, Write

_STRACE = [
    "strace",
    "--follow-forks",
    "--successful-only",
    "--quiet=all",
    "--signal=none",
    "--decode-fds=path",
    "--strings-in-hex=all",  # so that no data can be taken for punctuation
    f"--string-limit={1 << 26}",
    "--trace=!read,pread64,futex",  # these are many, and change no file
]
_CALL = re.compile(r"\d+ +(\w+)\((.*)\) += (-?\w+)(?:<([\\x0-9a-f]*)>)?.*")
# Where another thread's call has split a line. With --successful-only the rest follows at once.
_INTERRUPTION = re.compile(r" <unfinished \.\.\.>\n(\d+ +<\.\.\. \w+ resumed>)?")
_STRING = re.compile(r'"([\\x0-9a-f]*)"')
_DESCRIPTOR = re.compile(r"\d<([\\x0-9a-f]*)>")
_WRITES = ("write", "writev", "pwrite64", "pwritev")
# These change no file's name, length or contents. Owners, permissions and times are not modelled.
_HARMLESS = re.compile(
    r"close|execve|flock|getdents64|fadvise64|readlink(at)?|f?access(at2?)?|utimensat"
    r"|(new)?[fl]?stat(at|fs|x)?|[fl]?ch(own|mod)(at)?|[fl]?(list|get|set)xattr"
)
# And these do not, unless their arguments say so.
_HARMLESS_IF = {
    "fcntl": re.compile(r"F_(GETFD|SETFD|GETFL|(OFD_)?[GS]ETLKW?)\b"),
    "ioctl": re.compile(r"FIOCLEX|TCGETS"),
    "mmap": re.compile(r" PROT_READ,|MAP_PRIVATE"),
}


class Printed(NamedTuple):
    """A write to standard output, by which the program marks how far it has come."""

    text: str


class LockFileOpened(NamedTuple):
    name: str


Event = Change | Sync | Printed | LockFileOpened


class NotUnderstood(Exception):
    """The program did something to the folder that the model cannot follow."""


class _Call(NamedTuple):
    name: str
    arguments: list[str]
    strings: list[bytes]
    paths: list[str]  # that it names, or that its descriptors lead to
    result: int

    @property
    def descriptor(self) -> int:
        return int(self.arguments[0].partition("<")[0])


@dataclass
class _OpenFile:
    file: int
    synchronous: bool
    offset: int = 0


def _unescape(text: str) -> bytes:
    return bytes.fromhex(text.replace("\\x", ""))


def _parse(line: str) -> _Call:
    if not (match := _CALL.fullmatch(line)):
        raise NotUnderstood(f"cannot read this line of the trace: {line[:200]}")
    name, arguments, result, opened = match.groups()
    strings = [_unescape(text) for text in _STRING.findall(arguments)]
    paths = [_unescape(text) for text in _DESCRIPTOR.findall(arguments)]
    if opened:
        paths = [_unescape(opened)]
    elif name not in _WRITES:
        paths += strings
    number = int(result, 16) if result.startswith("0x") else int(result)
    return _Call(name, arguments.split(", "), strings, list(map(os.fsdecode, paths)), number)


class _Reader:
    """Follows names and descriptors, to tell which file each call means."""

    def __init__(self, folder: Path, names: list[str], is_lock_file: Callable[[str], bool]) -> None:
        self._folder, self._is_lock_file = str(folder), is_lock_file
        self._files = {name: number for number, name in enumerate(names)}
        self._unused_numbers = itertools.count(len(names))
        self._open: dict[int, _OpenFile] = {}
        self._nameless: set[str] = set()  # scratch files, which no power failure leaves behind

    def events(self, call: _Call) -> Iterable[Event]:
        if call.name == "write" and call.descriptor == 1:
            return [Printed(call.strings[0].decode())]
        inside = [path for path in call.paths if f"{path}/".startswith(f"{self._folder}/")]
        names = [os.path.relpath(path, self._folder) for path in inside]
        if self._nameless.issuperset(names) or _is_harmless(call):
            return []
        if all(map(self._is_lock_file, names)):
            return [LockFileOpened(names[0])] if call.name in ("open", "openat") else []
        match call.name, names:
            case (("open" | "openat"), [name]):
                return self._opened(call, name)
            case (("fsync" | "fdatasync"), ["."]):
                return [Sync("folder")]
            case (("fsync" | "fdatasync"), _):
                return [Sync("file", self._open[call.descriptor].file)]
            case "lseek", _:
                self._open[call.descriptor].offset = call.result
                return []
            case name, _ if name in _WRITES:
                return self._written(call, self._open[call.descriptor])
            case "ftruncate", _:
                return [Resize(self._open[call.descriptor].file, int(call.arguments[1]))]
            case "truncate", [name]:
                return [Resize(self._files[name], int(call.arguments[1]))]
            case (("rename" | "renameat"), [old, new]):
                self._files[new] = self._files.pop(old)
                return [Naming({old: None, new: self._files[new]})]
            case (("unlink" | "unlinkat"), [name]):
                del self._files[name]
                return [Naming({name: None})]
        raise NotUnderstood(f"{call.name} on {names}")

    def _opened(self, call: _Call, name: str) -> Iterator[Event]:
        flags = next(text for text in call.arguments if text.startswith("O_")).split("|")
        if "O_APPEND" in flags or "/" in name:
            raise NotUnderstood(f"{call.name} on {name!r} with {flags}")
        if "O_TMPFILE" in flags:
            self._nameless.add(name)
        if name == "." or name in self._nameless:
            return
        if name not in self._files:
            self._files[name] = next(self._unused_numbers)
            yield Naming({name: self._files[name]})
        elif "O_TRUNC" in flags:
            yield Resize(self._files[name], 0)
        self._open[call.result] = _OpenFile(
            self._files[name], synchronous="O_DSYNC" in flags or "O_SYNC" in flags
        )

    def _written(self, call: _Call, target: _OpenFile) -> Iterator[Event]:
        data = b"".join(call.strings)[: call.result]
        if len(data) < call.result:
            raise NotUnderstood(f"the trace holds only part of a write of {call.result} bytes")
        if call.name.startswith("pwrite"):
            yield Write(target.file, int(call.arguments[-1]), data)
        else:
            yield Write(target.file, target.offset, data)
            target.offset += len(data)
        if target.synchronous:
            yield Sync("write", target.file)


def _is_harmless(call: _Call) -> bool:
    if condition := _HARMLESS_IF.get(call.name):
        return bool(condition.search(", ".join(call.arguments)))
    return bool(_HARMLESS.fullmatch(call.name))


@cache
def can_trace() -> bool:
    """False without a recent strace, and where the system forbids tracing."""
    if sys.platform != "linux" or not shutil.which("strace"):
        return False
    return subprocess.run([*_STRACE, "true"], capture_output=True).returncode == 0


def trace(
    arguments: list[str], folder: Path, names: list[str], is_lock_file: Callable[[str], bool]
) -> list[Event]:
    """Run Python with these arguments. The files in `names` are numbered from 0, as by `Disk`."""
    reader = _Reader(folder.resolve(), names, is_lock_file)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*_STRACE, f"--output={log.name}", sys.executable, *arguments]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        lines = _INTERRUPTION.sub("", log.read()).splitlines()
    return [event for line in lines for event in reader.events(_parse(line))]
