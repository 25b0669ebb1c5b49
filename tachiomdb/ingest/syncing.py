"""Keeping a database's passages in step with files."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from tachiomdb.encoders.encoder import Encoder
from tachiomdb.errors import DataError
from tachiomdb.ingest import files, fingerprints, skipping
from tachiomdb.ingest.batching import Batch
from tachiomdb.ingest.decoding import decode, repaired
from tachiomdb.ingest.editing import Change, Editor, check_sections
from tachiomdb.ingest.finding import Selection
from tachiomdb.ingest.fingerprints import Fingerprint, from_source, under
from tachiomdb.ingest.moving import Move, apply_move, find_moves
from tachiomdb.ingest.skipping import Skip
from tachiomdb.ingest.store import Store
from tachiomdb.types import Added, Progress

_FILES_AT_ONCE = 256  # in one filter, or moved or removed in one commit


class Sync:
    """One call of `add`: compare, follow moves, update what differs, and prune."""

    def __init__(
        self,
        con: Store,
        encoder: Callable[[], Encoder],
        report: Progress,
        selection: Selection,
        prune: bool,
        dry_run: bool,
    ) -> None:
        self._con, self._encoder, self._report = con, encoder, report
        self._selection, self._may_prune, self._dry_run = selection, prune, dry_run
        self._skipped, self._failures = selection.skipped, selection.failures
        self._changes: dict[str, str] = {}
        self._stored: dict[Path, Fingerprint] = {}
        self._unchanged = 0
        self._disk_depth = cache(fingerprints.disk_depth)

    @contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self._failures[str(path)] = str(error)

    def _take_stock(self) -> None:
        """One scan serves many files, as each filter costs time for the whole collection."""
        # A path that is not UTF-8 cannot be in a filter. It fails by itself when it is read.
        roots = [root for root in self._selection.roots if repaired(str(root)) == str(root)]
        for first in range(0, len(roots), _FILES_AT_ONCE):
            paths = [str(root) for root in roots[first : first + _FILES_AT_ONCE]]
            named = [
                from_source({"$in": paths}),
                *map(under, filter(Path.is_dir, map(Path, paths))),
            ]
            self._stored |= fingerprints.stored_files(self._con, {"$or": named})

    def _is_stored(self, path: Path, digest: str) -> bool:
        stored = self._stored.get(path, Fingerprint(""))
        return (stored.digest, stored.reader) == (digest, files.reader_of(path).name)

    def _differing(self) -> dict[Path, str]:
        """The digests of the files that are neither up to date nor skipped for their content."""
        digests, chosen = {}, self._selection.files
        for done, (path, root) in enumerate(chosen.items()):
            self._report("comparing files", done, len(chosen))
            # A file that the user has asked for is never skipped for its content.
            is_judged = path != root and path not in self._selection.taken_back
            is_unknown = is_judged and path.suffix.lower() not in files.READERS
            is_prose = is_judged and path.suffix.lower() in files.PROSE_SUFFIXES
            with self._noting_failure(path):
                data = files.read_bytes(path, skipping.MAX_CODE_BYTES + 1 if is_unknown else -1)
                digest = xxh3_128_hexdigest(data)
                if self._is_stored(path, digest):
                    self._unchanged += 1
                elif is_unknown and (reason := skipping.by_content(data)):
                    self._skipped[str(path)] = reason
                elif is_prose and skipping.has_private_key(decode(data)):
                    self._skipped[str(path)] = Skip.SECRET
                else:
                    digests[path] = digest
        return digests

    def _is_left_out(self, path: Path, fingerprint: Fingerprint) -> bool:
        """Whether a rule now skips a stored file. If it was named, only `exclude` can."""
        names = [str(path), *(os.path.join(folder, "") for folder in path.parents)]
        for height, reason in enumerate(map(self._skipped.get, names)):
            if reason:
                # Named, if the rule hits the path that the user gave, or a folder above it.
                # Older fingerprints do not say, but a hidden file got in only by being named.
                is_named = height >= fingerprint.below_root or reason is Skip.HIDDEN
                return reason is Skip.EXCLUDED or not (is_named or reason is Skip.NOT_INCLUDED)
        return False

    def _doomed(self) -> set[Path]:
        """The files in the named folders that are to be pruned."""
        roots = set(self._selection.roots)
        return {
            path
            for path, fingerprint in (self._stored.items() if self._may_prune else ())
            if (path not in self._selection.files or str(path) in self._skipped)
            and not roots.isdisjoint(path.parents)
            and (
                fingerprints.has_vanished(path, fingerprint) or self._is_left_out(path, fingerprint)
            )
        }

    def _follow(self, moves: dict[Path, Move]) -> None:
        for new, move in moves.items():
            self._stored.pop(move.old, None)
            self._stored[new] = move.fingerprint._replace(disk_depth=self._disk_depth(new.parent))

        def write(new: Path) -> None:
            apply_move(self._con, moves[new].old, new, self._stored[new].disk_depth)

        self._in_commits(list(moves), "moving", write)

    def _in_commits(self, paths: list[Path], stage: str, write: Callable[[Path], object]) -> None:
        if self._dry_run:
            return
        for first in range(0, len(paths), _FILES_AT_ONCE):
            self._report(stage, first, len(paths))
            with self._con.transaction():
                for path in paths[first : first + _FILES_AT_ONCE]:
                    write(path)

    def _read(self, path: Path) -> Change:
        data, root = files.read_bytes(path), self._selection.files[path]
        sections = files.read_sections(path, data)
        check_sections(sections)
        fingerprint = Fingerprint(
            digest=xxh3_128_hexdigest(data),
            reader=files.reader_of(path).name,
            below_root=len(path.parts) - len(root.parts),
            disk_depth=self._disk_depth(path.parent),
        )
        stored = self._con.scan(from_source(str(path))) if path in self._stored else ()
        return Change(path, fingerprint, sections, {document.id: document for document in stored})

    def _update(self, paths: list[Path], editor: Editor) -> int:
        """Bring files up to date, and return how many passages that took encoding."""
        batch, waiting = Batch(self._con, self._report), []

        def update(path: Path, may_wait: bool) -> None:
            change = self._read(path)
            if not change.sections and not change.stored:
                self._skipped[str(path)] = Skip.NO_TEXT
                return
            if not self._dry_run:
                batch.settle(section.id for section in change.sections)
                if may_wait and editor.wants_another_files_id(change):
                    waiting.append(path)
                    return
                batch.add(editor.edit(change), change.stored)
            self._changes[str(path)] = "changed" if path in self._stored else "new"

        # A record may have moved here from another of the files. So a file that wants another
        # file's id waits for the second pass, by when that file has given the id up if it will.
        for turn in (paths, waiting):
            for done, path in enumerate(turn):
                self._report("adding files", done, len(turn))
                with self._noting_failure(path):
                    update(path, may_wait=turn is paths)
            batch.flush()
        for path, cause in batch.failures.items():
            self._failures[str(path)] = cause
            self._changes.pop(str(path), None)
        return batch.encoded

    def run(self) -> Added:
        con = self._con
        self._selection.find()
        self._take_stock()
        digests = self._differing()
        moves = find_moves(con, digests, self._selection.files)
        self._follow(moves)
        self._changes |= {str(new): "moved" for new in moves if new in digests}
        outdated = [path for path, digest in digests.items() if not self._is_stored(path, digest)]
        doomed = self._doomed()
        encoded = self._update(outdated, Editor(con, self._encoder, doomed))
        self._in_commits(sorted(doomed), "pruning", lambda p: con.delete(where=from_source(str(p))))
        self._changes |= dict.fromkeys(map(str, sorted(doomed)), "removed")
        counts = Counter(self._changes.values())
        return Added(
            updated=counts["new"] + counts["changed"],
            unchanged=self._unchanged,
            removed=counts["removed"],
            passages=encoded,
            failures=self._failures,
            skipped={path: str(reason) for path, reason in self._skipped.items()},
            changes=self._changes,
        )
