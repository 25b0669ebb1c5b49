"""Compaction after deleting half, against a fresh load."""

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


def exact_hits(path: Path, workload: Workload) -> list[list[tachiomdb.Hit]]:
    with tachiomdb.connect(path, readonly=True) as con:
        return con.search_many(workload.queries[:30], exact=True)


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
    answers = exact_hits(halved, workload)
    click.echo(f"compact: {cost_of(lambda: tachiomdb.compact(halved))}")
    assert exact_hits(halved, workload) == answers
    click.echo(f"fresh load: {load_into(fresh, kept)}")
    tachiomdb.compact(fresh)
    show("compacted", halved, workload)
    show("fresh, compacted", fresh, workload)
    assert b"ERASED" not in halved.read_bytes()


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    workload = Workload(folder)
    with tempfile.TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch), workload.documents)
        delete_half(workload, Path(scratch))


if __name__ == "__main__":
    main()
