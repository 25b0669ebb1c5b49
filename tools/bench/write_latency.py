"""Time single durable inserts and deletes beside bare LMDB commits of the same bytes.

It runs on a database of a tenth of the collection, and on one ten times that size.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path

import click
import lmdb
import numpy as np
from measuring import compile_kernels, folder_argument, milliseconds

import tachiomdb
from tachiomdb.cli.folder import Folder


def stored_bytes(document: tachiomdb.Document) -> bytes:
    """As many bytes as the tail's copy has: 16-bit values, a scale and an id for each token."""
    return bytes(2 * document.vectors.size + 6 * len(document.vectors))


def five_fields(number: int) -> dict[str, object]:
    mixed = number * 2654435761 % (1 << 32)
    day = date.fromordinal(730_000 + mixed % 9000)
    return {
        "n": number,
        "tenant": f"t{mixed % 100}",
        "price": mixed / 7,
        "day": day,
        "ok": mixed % 2 > 0,
    }


def bare_commit(env: lmdb.Environment, document: tachiomdb.Document, value: bytes | None) -> None:
    with env.begin(write=True) as txn:
        key = str(document.id).encode()
        txn.delete(key) if value is None else txn.put(key, value)


def measure(folder: Path, held: list[tachiomdb.Document], new: list[tachiomdb.Document]) -> None:
    times: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, work: Callable[[], object]) -> None:
        began = time.perf_counter()
        work()
        times[name].append(time.perf_counter() - began)

    bare = lmdb.open(str(folder / f"{len(held)}.lmdb"), map_size=1 << 38)
    con, tagged = (tachiomdb.connect(folder / f"{len(held)}{name}.tdb") for name in ("", "-fields"))
    with con, tagged, bare:
        con.load(held)
        tagged.load(document._replace(metadata=five_fields(n)) for n, document in enumerate(held))
        with bare.begin(write=True) as txn:
            for document in held:
                txn.put(str(document.id).encode(), stored_bytes(document))
        for number, document in enumerate(new, len(held)):
            with_fields = document._replace(metadata=five_fields(number))
            timed("insert", partial(con.insert_many, [document]))
            timed("five fields", partial(tagged.insert_many, [with_fields]))
            timed("bare put", partial(bare_commit, bare, document, stored_bytes(document)))
        for position in np.random.default_rng(0).permutation(len(held))[: len(new)]:
            timed("delete", partial(con.delete, held[position].id))
            timed("bare delete", partial(bare_commit, bare, held[position], None))
    click.echo(f"{len(held)} documents, {len(new)} writes of each kind")
    for name, taken in times.items():
        click.echo(f"  {name:<12}{milliseconds(taken)}")


@click.command(help=__doc__)
@folder_argument
@click.option("--writes", default=300, help="How many inserts, and how many deletes.")
def main(folder: Path, writes: int) -> None:
    documents = list(Folder(folder))
    held, new = documents[:-writes], documents[-writes:]
    with tempfile.TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch), documents)
        measure(Path(scratch), held[: len(held) // 10], new)
        measure(Path(scratch), held, new)


if __name__ == "__main__":
    main()
