"""Two writer and two reader processes on one file, through re-clusterings, checking all they see.

Writer w's transaction n adds the pair "w/n/a" and "w/n/b", deletes pair n - window, and sets the
counter "w" to n. A snapshot must hold exactly the pairs that its counters imply.
"""

import multiprocessing
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from measuring import compile_kernels, folder_argument, milliseconds

import tachiomdb
from tachiomdb.cli.folder import Folder, read_queries

WRITERS = ("w0", "w1")
READERS = 2


class Violation(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    folder: Path
    path: Path
    window: int  # pairs that each writer keeps
    pause: float  # seconds between a writer's commits

    def acknowledged(self) -> np.ndarray:
        """Each writer's last returned commit int64 [writers], shared through a mapped file."""
        return np.memmap(self.path.with_suffix(".acks"), np.int64, "r+")

    def pair(
        self, documents: list[tachiomdb.Document], writer: str, n: int
    ) -> list[tachiomdb.Document]:
        first = 4 * n + 2 * WRITERS.index(writer)
        return [
            documents[(first + i) % len(documents)]._replace(id=f"{writer}/{n}/{half}")
            for i, half in enumerate("ab")
        ]

    def expected_ids(self, con: tachiomdb.Connection, at_least: list[int]) -> set[str]:
        ids = set(WRITERS)
        for writer, acknowledged in zip(WRITERS, at_least, strict=True):
            counter = con.get(writer)
            last = counter.metadata["n"] if counter and counter.metadata else -1
            if last < acknowledged:
                raise Violation(f"{writer} committed {acknowledged}, but the file has {last}")
            kept = range(last - self.window + 1, last + 1)
            ids |= {f"{writer}/{n}/{half}" for n in kept for half in "ab"}
        return ids

    def audit(self, con: tachiomdb.Connection, queries: list[np.ndarray]) -> None:
        acknowledged = self.acknowledged().tolist()
        with con.snapshot():
            expected = self.expected_ids(con, acknowledged)
            if wrong := expected ^ {document.id for document in con.scan()}:
                raise Violation(f"half a transaction is visible: {sorted(wrong)[:4]}")
            for hits in con.search_many(queries, threads=1):
                if len({hit.id for hit in hits} & expected) != 10:
                    raise Violation(f"a search returned {[hit.id for hit in hits]}")

    def write(self, writer: str, seconds: float) -> int:
        documents, acknowledged = list(Folder(self.folder)), self.acknowledged()
        n, end = self.window - 1, time.monotonic() + seconds
        with tachiomdb.connect(self.path) as con:
            while time.monotonic() < end:
                n += 1
                with con.transaction():
                    con.insert_many(self.pair(documents, writer, n))
                    if con.delete([f"{writer}/{n - self.window}/{half}" for half in "ab"]) != 2:
                        raise Violation(f"{writer} lost pair {n - self.window}")
                    con.update(writer, metadata={"n": n})
                acknowledged[WRITERS.index(writer)] = n
                time.sleep(self.pause)
            if error := con.stats().maintenance_error:
                raise Violation(error)
        return n - self.window + 1

    def read(self, seconds: float, state: str) -> dict[str, list[float]]:
        """Search times in seconds, under `state` or "re-clustering"."""
        queries, acknowledged = list(read_queries(self.folder).values()), self.acknowledged()
        times: dict[str, list[float]] = defaultdict(list)
        rng, end = np.random.default_rng(), time.monotonic() + seconds
        with tachiomdb.connect(self.path, readonly=True) as con:
            con.search_many(queries, threads=1)
            while time.monotonic() < end:
                self.audit(con, [queries[i] for i in rng.integers(len(queries), size=5)])
                busy = {"train", "index"} & set(con.stats().due)
                for i in rng.integers(len(queries), size=50):
                    gone = dict(zip(WRITERS, acknowledged - self.window, strict=True))
                    began = time.perf_counter()
                    hits = con.search(queries[i]).fetchall()
                    times["re-clustering" if busy else state].append(time.perf_counter() - began)
                    for name in (hit.id.split("/") for hit in hits):
                        if len(name) == 3 and int(name[1]) <= gone[name[0]]:
                            raise Violation(f"a search returned the deleted {name}")
                    time.sleep(0.002)
        return times


def set_up(trial: Trial) -> None:
    documents = list(Folder(trial.folder))
    compile_kernels(trial.path.parent, documents)
    np.full(len(WRITERS), trial.window - 1, np.int64).tofile(trial.path.with_suffix(".acks"))
    pairs = (trial.pair(documents, writer, n) for n in range(trial.window) for writer in WRITERS)
    with tachiomdb.connect(trial.path) as con:
        for writer in WRITERS:
            con.insert(writer, documents[0].vectors[:1], metadata={"n": trial.window - 1})
        con.load(document for pair in pairs for document in pair)


@click.command(help=__doc__)
@folder_argument
@click.option("--seconds", default=300.0, help="How long the writers run.")
@click.option("--pause", default=0.05, help="Seconds between one writer's commits.")
def main(folder: Path, seconds: float, pause: float) -> None:
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(len(WRITERS) + READERS, context)
    with tempfile.TemporaryDirectory() as scratch, pool:
        trial = Trial(folder, Path(scratch) / "stress.tdb", len(Folder(folder)) // 4, pause)
        set_up(trial)
        idle = list(pool.map(trial.read, [seconds / 15] * READERS, ["idle"] * READERS))
        writing = [pool.submit(trial.write, writer, seconds) for writer in WRITERS]
        busy = list(pool.map(trial.read, [seconds] * READERS, ["writing"] * READERS))
        commits = sum(writer.result() for writer in writing)
        with tachiomdb.connect(trial.path, readonly=True) as con:
            trial.audit(con, list(read_queries(folder).values()))
            click.echo(
                f"{commits} commits, {con.stats().trainings - 1} re-clusterings, no violation"
            )
    for state in ("idle", "writing", "re-clustering"):
        if times := [taken for reader in idle + busy for taken in reader[state]]:
            click.echo(f"{state:<14}{len(times):>8} searches, {milliseconds(times)}")


if __name__ == "__main__":
    main()
