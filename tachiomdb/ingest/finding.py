"""Choosing the files that one call of `add` covers."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tachiomdb.errors import DataError
from tachiomdb.ingest import patterns, skipping
from tachiomdb.ingest.patterns import Rule, verdict
from tachiomdb.ingest.skipping import Skip
from tachiomdb.validation.scalars import check_path


def source_path(name: str) -> Path:
    """The absolute path under which passages are recorded, the same however it was typed."""
    path = Path(name)
    # A link to a file keeps its own name. On Windows, resolving also settles a name's case.
    if os.path.islink(path) and not os.path.isdir(path):
        return Path(os.path.realpath(path.parent), path.name)
    return Path(os.path.realpath(path))


def _root(given: Any) -> Path:
    if not os.path.exists(name := check_path(given)):
        raise DataError(f"{name!r} does not exist")
    return source_path(name)


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    status = entry.stat(follow_symlinks=False) if os.name == "nt" else None
    flags = getattr(status, "st_file_attributes", 0)
    return entry.name.startswith(".") or bool(flags & stat.FILE_ATTRIBUTE_HIDDEN)


def _why_skipped(
    entry: os.DirEntry[str], is_folder: bool, exclude: list[Rule], ignores: list[Rule]
) -> Skip | None:
    if is_excluded := verdict(exclude, entry.path, is_folder):
        return Skip.EXCLUDED
    if is_folder and os.path.realpath(entry.path) != entry.path:  # also a junction on Windows
        return Skip.LINK
    if not is_folder and not entry.is_symlink() and not entry.is_file():
        return Skip.SPECIAL
    if not is_folder and skipping.is_database_file(entry.path):
        return Skip.DATABASE
    if is_excluded is False:  # a pattern that starts with ! takes it back from the rules below
        return None
    if _is_hidden(entry):
        return Skip.HIDDEN
    if verdict(ignores, entry.path, is_folder):
        return Skip.IGNORED
    if is_folder:
        return skipping.by_folder_name(entry.path)
    return Skip.LINK if entry.is_symlink() else skipping.by_file_name(entry.name)


class Selection:
    """The named files, and those in the named folders that no rule leaves out by their path."""

    def __init__(self, paths: Any, include: Any, exclude: Any) -> None:
        is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        self.roots = list(dict.fromkeys(map(_root, paths if is_many else [paths])))
        self._include = patterns.check_patterns("include", include)
        self._exclude = patterns.check_patterns("exclude", exclude)
        self.files: dict[Path, Path] = {}  # for each file, the nearest root that led to it
        self.taken_back: set[Path] = set()  # those that an `exclude` with ! spares every rule
        self.skipped: dict[str, Skip] = {}  # a folder's path ends in a separator
        self.failures: dict[str, str] = {}

    def find(self) -> None:
        for root in sorted(self.roots, key=lambda root: len(root.parts)):
            if root.is_dir():
                self._walk(root)
            else:
                self._choose(root, root)

    def _choose(self, path: Path, root: Path) -> None:
        self.files[path] = root
        self.skipped.pop(str(path), None)  # by the rules of a folder that is named too

    def _walk(self, root: Path) -> None:
        include = patterns.rules_in(root, self._include)
        exclude = patterns.rules_in(root, self._exclude)
        waiting: list[tuple[Path, list[Rule], bool]] = [(root, [], not include)]
        while waiting:
            folder, ignores, is_included = waiting.pop()
            self.skipped.pop(os.path.join(folder, ""), None)
            try:
                above = patterns.ignores_above(root) if folder == root else ignores
                ignores = above + patterns.ignores_in(folder)
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                self.failures[str(error.filename)] = error.strerror or str(error)
                continue
            below = []
            for entry in entries:
                is_folder = os.path.isdir(entry.path)
                own = verdict(include, entry.path, is_folder)
                is_wanted = is_included if own is None else own
                if reason := _why_skipped(entry, is_folder, exclude, ignores):
                    self.skipped[entry.path + os.sep * is_folder] = reason
                elif is_folder:
                    below.append((Path(entry.path), ignores, is_wanted))
                elif not is_wanted:
                    self.skipped[entry.path] = Skip.NOT_INCLUDED
                else:
                    self._choose(path := Path(entry.path), root)
                    if verdict(exclude, entry.path, is_folder=False) is False:
                        self.taken_back.add(path)
            waiting += reversed(below)
