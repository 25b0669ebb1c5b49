"""Load one collection as `Document`s and as each kind of table, in turns and on one core."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click
import datasets
import numpy as np
import polars
from measuring import Workload, compile_kernels, folder_argument, one_core

import tachiomdb


@click.command(help=__doc__)
@folder_argument
@click.option("--rounds", default=3, show_default=True)
def main(folder: Path, rounds: int) -> None:
    given = [d._replace(metadata={"n": d.id, "tags": ["a"]}) for d in Workload(folder).documents]
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, one_core():
        compile_kernels(Path(scratch), given)
        with tachiomdb.connect(":memory:", vectors="float16") as con:
            con.load(given, index=False)
            documents, table = con.scan(vectors=True).fetchall(), con.scan().to_arrow()
        forms = {
            "Documents": documents,
            "Arrow": table,
            "pandas": table.to_pandas(),
            "Polars": polars.from_arrow(table),
            "Hugging Face": datasets.Dataset(table, fingerprint="unused"),
        }
        expected = None
        for name in list(forms) * rounds:
            with tachiomdb.connect(":memory:", maintenance="manual") as con:
                began = time.perf_counter()
                con.load(forms[name])
                times[name].append(time.perf_counter() - began)
                back = con.scan().to_arrow()
            expected = back if expected is None else expected
            assert back.equals(expected), name
    for name, seconds in times.items():
        ratio = np.median(seconds) / np.median(times["Documents"])
        click.echo(f"{name}: {np.median(seconds):.2f} s, {ratio:.2f} times that of Documents")


if __name__ == "__main__":
    main()
