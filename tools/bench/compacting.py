"""Compaction after deleting half, against a fresh load; and a file without the stored copy."""

import tempfile
from pathlib import Path

import click
import numpy as np
from measuring import (
    Workload,
    compile_kernels,
    cost_of,
    exact_scores,
    folder_argument,
    load_into,
    searcher,
)

import tachiomdb


def show(name: str, path: Path, workload: Workload) -> None:
    with tachiomdb.connect(path) as con:
        milliseconds, recall = workload.measure({name: searcher(con)}, rounds=3)[name]
        size, tokens = path.stat().st_size, con.stats().tokens
    click.echo(
        f"{name}: {size} B, {size / tokens:.1f} a token, {milliseconds:.2f} ms at {recall:.4f}"
    )


def delete_half(workload: Workload, scratch: Path) -> None:
    named = [
        d._replace(text=f"{'kept' if d.id % 2 else 'ERASED'} {d.id}") for d in workload.documents
    ]
    halved, fresh, kept = scratch / "halved.tdb", scratch / "fresh.tdb", named[1::2]
    with tachiomdb.connect(halved, maintenance="manual") as con:
        con.load(named)
        con.delete(document.id for document in named[::2])
    workload.truth = 2 * np.argsort(-exact_scores(kept, workload.queries)) + 1
    show("before", halved, workload)
    click.echo(f"compact: {cost_of(lambda: tachiomdb.compact(halved))}")
    click.echo(f"fresh load: {load_into(fresh, kept)}")
    tachiomdb.compact(fresh)
    show("compacted", halved, workload)
    show("fresh, compacted", fresh, workload)
    assert b"ERASED" not in halved.read_bytes()
    with tachiomdb.connect(halved) as first, tachiomdb.connect(fresh) as second:
        answers = [con.search_many(workload.queries, exact=True) for con in (first, second)]
    assert answers[0] == answers[1]


@click.command(help=__doc__)
@folder_argument
@click.option("--none", "drop", is_flag=True, help="Drop the stored copy instead.")
def main(folder: Path, drop: bool) -> None:
    workload = Workload(folder)
    with tempfile.TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch), workload.documents)
        if drop:
            load_into(path := Path(scratch, "none.tdb"), workload.documents)
            click.echo(f"compact: {cost_of(lambda: tachiomdb.compact(path, vectors='none'))}")
            show("without the copy, odd queries", path, workload.half(1))
        else:
            delete_half(workload, Path(scratch))


if __name__ == "__main__":
    main()
