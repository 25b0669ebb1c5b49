"""Compare a database that grew and churned with a fresh `load`, all with default settings."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
from measuring import Workload, compile_kernels, folder_argument, one_core, searcher

import tachiomdb

PER_COMMIT = 25


def add_in_commits(con: tachiomdb.Connection, documents: list[tachiomdb.Document]) -> None:
    for first in range(0, len(documents), PER_COMMIT):
        con.upsert_many(documents[first : first + PER_COMMIT])


def grow(path: Path, documents: list[tachiomdb.Document], pause: bool) -> None:
    """Insert in file order, then delete a tenth and insert it again one by one."""
    tenth = np.random.default_rng(0).permutation(len(documents))[: len(documents) // 10].tolist()
    with tachiomdb.connect(path) as con:
        for first in range(0, len(documents), PER_COMMIT):
            con.insert_many(documents[first : first + PER_COMMIT])
            while pause and con.stats().due:
                time.sleep(0.01)
        for position in tenth:
            con.delete(position)
        for position in tenth:
            con.insert_many([documents[position]])


def drift(path: Path, documents: list[tachiomdb.Document]) -> None:
    """The worst moment: trained on just over half, so that re-clustering is not quite due."""
    ends = np.cumsum([len(document.vectors) for document in documents])
    trained = int(np.searchsorted(ends, 0.51 * ends[-1]))
    with tachiomdb.connect(path) as con:
        con.load(documents[:trained])
        add_in_commits(con, documents[trained:])


def compare_search(workload: Workload, paths: dict[str, Path]) -> None:
    connections = {name: tachiomdb.connect(path, readonly=True) for name, path in paths.items()}
    with one_core():
        results = workload.measure({n: searcher(con) for n, con in connections.items()}, rounds=9)
    for name, con in connections.items():
        stats, (milliseconds, recall) = con.stats(), results[name]
        click.echo(
            f"{name:<8}recall@10 {recall:.4f}, {milliseconds:.3f} ms "
            f"({milliseconds / results['fresh'].milliseconds:.2f} times fresh); "
            f"trainings {stats.trainings}, drift {stats.drift:.2f}, segments {stats.segments}, "
            f"side centroids {stats.side_centroids}, due {list(stats.due)}"
        )
        con.close()


def replace_all(path: Path, documents: list[tachiomdb.Document], times: int) -> None:
    fresh, rng = path.stat().st_size, np.random.default_rng(0)
    for done in range(1, times + 1):
        with tachiomdb.connect(path) as con:
            add_in_commits(con, [documents[i] for i in rng.permutation(len(documents))])
        click.echo(f"replaced {done} times: {path.stat().st_size / fresh:.3f} times a fresh file")


@click.command(help=__doc__)
@folder_argument
@click.option("--replacements", default=8, help="How often to replace every document.")
def main(folder: Path, replacements: int) -> None:
    workload = Workload(folder)
    with tempfile.TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch), workload.documents)
        paths = {
            name: Path(scratch) / f"{name}.tdb" for name in ("fresh", "burst", "paced", "drifted")
        }
        with tachiomdb.connect(paths["fresh"]) as con:
            con.load(workload.documents)
        # A burst outruns maintenance; a paced writer, like one that encodes text, never does.
        for name in ("burst", "paced"):
            began = time.perf_counter()
            grow(paths[name], workload.documents, pause=name == "paced")
            click.echo(f"{name}: written and closed in {time.perf_counter() - began:.1f} s")
        drift(paths["drifted"], workload.documents)
        compare_search(workload, paths)
        replace_all(paths["fresh"], workload.documents, replacements)


if __name__ == "__main__":
    main()
