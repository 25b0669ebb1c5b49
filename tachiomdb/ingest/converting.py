"""Running the converter on a file, within limits on its size and time."""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from typing import Any

from tachiomdb.errors import DataError, needs_extra
from tachiomdb.ingest import converter

# A file may unpack to this many bytes, and to `_GROWTH` times its own size more.
MAX_UNPACKED = 256 << 20
_GROWTH = 10
SECONDS = 60  # for a file, and half as many again for each MiB of it
_LIBRARIES = {
    "pdf": "pypdfium2",
    "document": "anydoc",
    "slides": "office_oxide",
    "workbook": "python_calamine",
    "parquet": "arro3",
}
_ENCRYPTED_OFFICE_FILE = "EncryptedPackage".encode("utf-16-le")


def _check_archive(data: bytes, most_bytes: int, what: str) -> None:
    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise DataError(f"it is not a readable {what}: it is cut short or damaged") from error
    if sum(member.file_size for member in members) > most_bytes:
        raise DataError(f"it unpacks to over {most_bytes >> 20} MiB")


def _environment() -> dict[str, str]:
    """The converter looks for libraries where this process does, but only as a last resort.

    Under `python -m`, `sys.path` has the current folder, which may be the one that is being added.
    In PYTHONPATH, its modules would replace Python's own, and its `sitecustomize.py` would run.
    """
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, inherited)),
        converter.MORE_PATHS: json.dumps(list(map(str, filter(os.path.isabs, sys.path)))),
    }


def convert(name: str, what: str, data: bytes, *arguments: str) -> list[Any]:
    """What the converter's function of that name yields. `what` names the kind for the user."""
    with needs_extra("files", f"reading a {what}"):
        if find_spec(_LIBRARIES[name]) is None:
            raise ModuleNotFoundError(name=_LIBRARIES[name])
    most_bytes = MAX_UNPACKED + _GROWTH * len(data)
    seconds = SECONDS * (1 + len(data) / (2 << 20))
    if data.startswith(b"PK"):
        _check_archive(data, most_bytes, what)
    command = [sys.executable, "-P", converter.__file__, name, str(most_bytes), *arguments]
    try:
        done = subprocess.run(
            command,
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=seconds,
            env=_environment(),
        )
    except subprocess.TimeoutExpired:
        raise DataError(f"reading it took over {seconds:.0f} seconds") from None
    if done.returncode == 0:
        return list(map(json.loads, io.BytesIO(done.stdout)))
    cause = "it is damaged, or needs too much memory"
    if done.returncode == converter.REFUSED:
        cause = json.loads(done.stdout.rstrip().rpartition(b"\n")[2])
    if re.search("password|encrypted", cause, re.IGNORECASE) or _ENCRYPTED_OFFICE_FILE in data:
        raise DataError("it is protected by a password")
    raise DataError(f"it is not a readable {what}: {cause[:200]}")
