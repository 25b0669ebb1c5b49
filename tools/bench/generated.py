"""Collections of growing size, generated from the one in FOLDER: building and searching them.

Recall is against `exact=True` among the documents that are best without the noise.
"""

import os
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil
from measuring import (
    Cost,
    Workload,
    anonymous_megabytes,
    build_reference,
    compile_kernels,
    folder_argument,
    in_new_process,
    load_into,
    milliseconds,
    one_core,
    reference_searcher,
    searcher,
)
from splicing import Spliced

import tachiomdb

_QUERIES, _LIKELIEST = 160, 300
_EFFORTS = (0.15, 0.3, 0.5, 1)
_RIVAL_SETTINGS = ((10, 100), (20, 200), (20, 350), (20, 500), (40, 1000))  # probes, candidates
_MILLION = 1_000_000


def _load(folder: Path, tokens: int, path: Path) -> Cost:
    with one_core():
        return load_into(path, Spliced(folder, tokens))


def _read_from_cold(path: Path, queries: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Each query's megabytes read and milliseconds, float64 [queries, 2], and the memory held."""
    with tachiomdb.connect(path, readonly=True) as con:
        con.search(queries[0])  # so that only the database is cold, not the program
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    process = psutil.Process()

    def mark() -> tuple[float, float]:
        return process.io_counters().read_bytes / 1e6, 1e3 * time.perf_counter()

    marks = [mark()]
    with tachiomdb.connect(path, readonly=True) as con:
        for query in queries:
            con.search(query).fetchall()
            marks.append(mark())
        return np.diff(marks, axis=0), anonymous_megabytes(process)


def _show_cold(path: Path, queries: list[np.ndarray]) -> None:
    costs, memory = in_new_process(_read_from_cold, path, queries[:: len(queries) // 11][:11])
    (megabytes, took), later = costs[0], costs[1:]
    click.echo(f"  cold, opening and a first query: {megabytes:.0f} MB read, {took:.0f} ms")
    click.echo(
        f"  the next ten: {later[:, 0].mean():.1f} MB each and {later[:, 0].max():.1f} at most, "
        f"{later[:, 1].mean():.0f} ms; then {memory:.0f} MB of memory"
    )


def _rivals(documents: Spliced, path: Path) -> dict:
    import tachiom

    if not path.exists():
        build_reference(documents, quick=True).save(str(path))
    index = tachiom.Tachiom.load(str(path))
    return {"tachiom, default": reference_searcher(index)} | {
        f"tachiom, {probes} probes, {scored} scored": reference_searcher(index, probes, scored)
        for probes, scored in _RIVAL_SETTINGS
    }


def _show_searches(workload: Workload, documents: Spliced, path: Path, reference: bool) -> None:
    with tachiomdb.connect(path, readonly=True) as con, one_core():
        likeliest = zip(
            workload.queries,
            documents.likeliest(workload.queries, _LIKELIEST).tolist(),
            strict=True,
        )
        exact = (con.search(query, ids=ids, exact=True) for query, ids in likeliest)
        workload.truth = np.array([[hit.id for hit in hits] for hits in exact])
        searchers = {f"effort {effort}": searcher(con, effort) for effort in _EFFORTS}
        for name, (took, recall) in workload.measure({"first pass": searcher(con)}, 1).items():
            click.echo(f"  {name:<36}{took:8.2f} ms at {recall:.4f}")
        searchers |= _rivals(documents, path.with_suffix(".tachiom")) if reference else {}
        for name, (took, recall) in workload.measure(searchers, rounds=5).items():
            click.echo(f"  {name:<36}{took:8.2f} ms at {recall:.4f}")
        click.echo(f"  by default: {milliseconds(workload.times(searcher(con)))}")


@click.command(help=__doc__)
@folder_argument
@click.argument("millions", type=int, nargs=-1, required=True)
@click.option("--reference", is_flag=True, help="Search with the paper's code too.")
@click.option("--keep", type=Path, help="A folder for the indexes, which are used again.")
def main(folder: Path, millions: tuple[int, ...], reference: bool, keep: Path | None) -> None:
    workload = Workload(folder)
    workload.queries = workload.queries[:: max(1, len(workload.queries) // _QUERIES)]
    with tempfile.TemporaryDirectory() as scratch:
        (keep := keep or Path(scratch)).mkdir(exist_ok=True)
        compile_kernels(Path(scratch), workload.documents)
        for tokens in (size * _MILLION for size in millions):
            click.echo(f"{tokens:,} tokens")
            if not (path := keep / f"{tokens}.tdb").exists():
                click.echo(f"  load: {in_new_process(_load, folder, tokens, path)}")
            with tachiomdb.connect(path, readonly=True) as con:
                stats = con.stats()
            click.echo(
                f"  {stats.file_bytes / 1e9:.2f} GB, {stats.documents:,} documents, "
                f"{stats.centroids:,} centroids, {stats.segments} segments"
            )
            _show_searches(workload, Spliced(folder, tokens), path, reference)
            _show_cold(path, workload.queries)


if __name__ == "__main__":
    main()
