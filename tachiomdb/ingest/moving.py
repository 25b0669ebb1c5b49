"""Recognising files that were renamed or moved, and taking their passages along."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tachiomdb.ingest.fingerprints import (
    Fingerprint,
    from_source,
    has_vanished,
    stored_files,
    under,
)
from tachiomdb.ingest.store import Store


class Move(NamedTuple):
    old: Path
    fingerprint: Fingerprint  # as it is stored


def _vanished(con: Store, where: dict[str, Any]) -> list[Move]:
    return [Move(*file) for file in stored_files(con, where).items() if has_vanished(*file)]


def _paired(paths: list[Path], gone: list[Move]) -> Iterator[tuple[Path, Move]]:
    """Pair files that have one content, first those whose paths end most alike."""
    waiting, free = dict.fromkeys(paths), set(gone)
    for length in range(max(len(path.parts) for path in paths), -1, -1):
        by_ending = defaultdict(list)
        for move in sorted(free, reverse=True):
            by_ending[move.old.parts[::-1][:length]].append(move)
        for path in list(waiting):
            if alike := by_ending[path.parts[::-1][:length]]:
                yield path, (move := alike.pop())
                free.remove(move)
                del waiting[path]


def _moved_folder(old: Path, new: Path, root: Path) -> tuple[Path, Path] | None:
    """The outermost folder, up to the root, that can have gone where one of its files went."""
    found = None
    while old.name == new.name and new != root and not os.path.lexists(old.parent):
        old, new = old.parent, new.parent
        found = old, new
    return found


def find_moves(con: Store, digests: dict[Path, str], roots: dict[Path, Path]) -> dict[Path, Move]:
    """By new path, the vanished files whose content is among `digests`.

    If at least half of a folder has moved, its other files go along.
    """
    by_digest = defaultdict(list)
    for path, digest in digests.items():
        by_digest[digest].append(path)
    moves: dict[Path, Move] = {}
    for digest, paths in by_digest.items():
        if gone := _vanished(con, {"fingerprint": {"$prefix": f"{digest}:"}}):
            moves.update(_paired(paths, gone))
    taken = {move.old for move in moves.values()}
    arrivals = {move.old: path for path, move in moves.items()}
    folders = {_moved_folder(move.old, new, roots[new]) for new, move in moves.items()}
    for old, new in sorted(filter(None, folders)):
        inside = {new / move.old.relative_to(old): move for move in _vanished(con, under(old))}
        # Only content counts: unrelated projects share a licence, and names such as README.md.
        found = (arrivals[move.old] for move in inside.values() if move.old in arrivals)
        if 2 * sum(path.is_relative_to(new) for path in found) < len(inside):
            continue
        # Files that were edited or deleted meanwhile go along, to be updated or pruned there.
        for path, move in inside.items():
            if (
                move.old not in taken
                and path not in moves
                and not con.count(from_source(str(path)))
            ):
                moves[path] = move
                taken.add(move.old)
    return moves


def apply_move(con: Store, old: Path, new: Path, disk_depth: int) -> None:
    """Within a transaction, give a file's passages another path, in place of any that it has."""
    documents = list(con.scan(from_source(str(old))))
    if documents:  # another process may have been first
        con.delete(where=from_source(str(new)))
    for document in documents:
        fingerprint = Fingerprint.of(document)._replace(disk_depth=disk_depth)
        fields = {"source": str(new), "fingerprint": str(fingerprint)}
        con.update(document.id, metadata={**(document.metadata or {}), **fields})
        if isinstance(document.id, str) and document.id.startswith(f"{old}#"):
            con.rename(document.id, str(new) + document.id.removeprefix(str(old)))
