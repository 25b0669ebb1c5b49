"""The cache on disk of models that were converted to ONNX."""

import os
import shutil
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import platformdirs
from xxhash import xxh3_64_hexdigest, xxh3_128

_CHECKSUM = "checksum"
_CONVERTING_CODE = ("bert.py", "forwards.py", "weights.py")


def cache_folder() -> Path:
    cache = os.environ.get("TACHIOMDB_CACHE") or platformdirs.user_cache_dir("tachiomdb")
    return Path(cache, "models")


def _checksum(folder: Path) -> bytes:
    digest: Any = xxh3_128()
    for path in sorted(folder.glob("*.*")):
        with path.open("rb") as file:
            file_digest(file, lambda: digest)
    return digest.digest()


def _is_sound(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    return False


def _version(sources: Iterable[Path]) -> str:
    """It changes with the model's files, and with the code that converts them."""
    statuses = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, sources)]
    code = [Path(__file__).with_name(name).read_bytes() for name in _CONVERTING_CODE]
    return xxh3_64_hexdigest(repr(statuses).encode() + b"".join(code))


def _publish(folder: Path, write: Callable[[Path], None]) -> None:
    """Other processes see the whole folder or none. Of two that make it at once, the first wins."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="draft-", dir=folder.parent) as parent:
        (draft := Path(parent, "model")).mkdir()
        write(draft)
        (draft / _CHECKSUM).write_bytes(_checksum(draft))
        if not _is_sound(folder):
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # and not a forked child, whose parent still needs the folder
        shutil.rmtree(folder, ignore_errors=True)


class Conversion:
    """The `folder` that `write` fills from the sources, which lasts at least as long as this.

    The cache keeps one version for each key. Without a cache, the folder is a temporary one.
    """

    def __init__(self, key: str, sources: Iterable[Path], write: Callable[[Path], None]) -> None:
        stem, version = xxh3_64_hexdigest(ascii(key).encode()), _version(sources)
        try:
            self.folder = cache_folder() / f"{stem}-{version}"
            if not _is_sound(self.folder):
                _publish(self.folder, write)
                for outdated in set(self.folder.parent.glob(f"{stem}-*")) - {self.folder}:
                    shutil.rmtree(outdated, ignore_errors=True)
        except (OSError, RuntimeError):  # no room, no permission, or no home folder
            self.folder = Path(mkdtemp(prefix="tachiomdb-"))
            weakref.finalize(self, _remove, self.folder, os.getpid())
            write(self.folder)
