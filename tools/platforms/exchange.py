"""Run by `across.py` on each system: make a file, or search the others' and compare the hits."""

import json
from pathlib import Path

import click
import numpy as np

import tachiomdb


def _answers(path: Path, queries: np.ndarray) -> list[list[tuple[int, float]]]:
    with tachiomdb.connect(path, readonly=True) as con:
        con.check()
        cursors = [con.search(query) for query in queries]
        assert all("refine" in [stage.name for stage in cursor.stages] for cursor in cursors)
        return [[hit[:2] for hit in cursor] for cursor in cursors]


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=Path)
@click.argument("system")
def make(folder: Path, system: str) -> None:
    given, path = np.load(folder / "input.npz"), folder / f"{system}.tdb"
    documents = list(map(tachiomdb.Document, range(10**6), given["vectors"], given["token_ids"]))
    with tachiomdb.connect(path) as con:
        con.load(documents[:-20])
        con.insert_many(documents[-20:])
        con.delete(range(0, 100, 3))
    path.with_suffix(".json").write_text(json.dumps(_answers(path, given["queries"])))
    click.echo(f"made on {system}: {path.stat().st_size:,} bytes")


@main.command()
@click.argument("folder", type=Path)
@click.argument("system")
def search(folder: Path, system: str) -> None:
    for path in sorted(folder.glob("*.tdb")):
        expected = np.array(json.loads(path.with_suffix(".json").read_text()))
        found = np.array(_answers(path, np.load(folder / "input.npz")["queries"]))
        np.testing.assert_array_equal(found[..., 0], expected[..., 0])
        np.testing.assert_allclose(found[..., 1], expected[..., 1], rtol=1e-5)
        click.echo(f"searched on {system}: the same hits in the file from {path.stem}")


if __name__ == "__main__":
    main()
