"""What the database knows of a file. There is no table of files: its passages' metadata has it."""

import os
import stat
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple, Self

from tachiomdb.ingest.finding import source_path
from tachiomdb.ingest.store import Store
from tachiomdb.types import Document, Where


class Fingerprint(NamedTuple):
    """Stored as its fields with colons between them."""

    digest: str  # of the file's bytes
    passages: int = 0  # how many the file makes, which shows whether a run was interrupted
    reader: str = ""
    below_root: int = 1 << 16  # how many parts of its path are below the one that the user named
    disk_depth: int = 1  # how many parts of its path are its disk's mount point

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def parse(cls, stored: str) -> Self:
        """One in an older form has no reader, so its file is read again."""
        digest, *rest = stored.split(":")
        try:
            passages, reader, below_root, disk_depth = rest
            return cls(digest, int(passages), reader, int(below_root), int(disk_depth))
        except ValueError:
            return cls(digest)

    @classmethod
    def of(cls, document: Document) -> Self:
        return cls.parse(str((document.metadata or {})["fingerprint"]))


def from_source(source: Any) -> dict[str, Any]:
    """The filter for passages that `add` made. A user's own documents have no fingerprint."""
    return {"source": source, "fingerprint": {"$exists": True}}


def under(folder: Path) -> dict[str, Any]:
    return from_source({"$prefix": os.path.join(folder, "")})


def source_of(document: Document) -> Path | None:
    """The file that `add` made a document from, if it did."""
    metadata = document.metadata or {}
    is_synced = "fingerprint" in metadata and isinstance(metadata.get("source"), str)
    return Path(metadata["source"]) if is_synced else None


def disk_depth(folder: Path) -> int:
    return next((len(up.parts) for up in (folder, *folder.parents) if os.path.ismount(up)), 1)


def _is_unmounted(disk: Path) -> bool:
    return not os.path.exists(disk) or not (os.path.ismount(disk) or os.listdir(disk))


def has_vanished(path: Path, fingerprint: Fingerprint) -> bool:
    """Whether a file is gone, has become a folder, or is now reached only through a link.

    A file on a disk that is not mounted has not, nor has one that we may not look at.
    """
    try:
        if _is_unmounted(Path(*path.parts[: fingerprint.disk_depth])):
            return False
        return str(source_path(str(path))) != str(path) or stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def stored_files(con: Store, where: Where) -> dict[Path, Fingerprint]:
    """The files that the matching passages are from. One that lacks some passages has no reader."""
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for document in con.scan(where):
        if isinstance(source := (metadata := document.metadata or {}).get("source"), str):
            tallies[source][str(metadata["fingerprint"])] += 1
    found = {}
    for source, tally in tallies.items():
        fingerprint = Fingerprint.parse(next(iter(tally)))
        is_whole = list(tally.values()) == [fingerprint.passages]
        found[Path(source)] = fingerprint if is_whole else fingerprint._replace(reader="")
    return found
