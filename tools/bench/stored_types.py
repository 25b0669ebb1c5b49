"""The stored types side by side, on one core: size, load, recall, search, and re-clustering."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np
from measuring import Workload, compile_kernels, cost_of, folder_argument, one_core, searcher

import tachiomdb
from tachiomdb import Connection, Document
from tachiomdb.types import StoredAs

_TYPES: tuple[StoredAs, ...] = ("compact", "int8")


@click.group(help=__doc__)
def main() -> None:
    pass


def _exact_seconds(con: Connection, queries: list[np.ndarray]) -> float:
    def timed(query: np.ndarray) -> float:
        began = time.perf_counter()
        con.search(query, exact=True)
        return time.perf_counter() - began

    return float(np.median(list(map(timed, queries))))


@main.command()
@folder_argument
def compare(folder: Path) -> None:
    """Load FOLDER as each type, and search them in turns."""
    workload = Workload(folder)
    with tempfile.TemporaryDirectory() as scratch, one_core(), ExitStack() as stack:
        compile_kernels(Path(scratch), workload.documents)
        opened, seconds = dict[str, Connection](), dict[str, float]()
        for kind in _TYPES:
            con = stack.enter_context(tachiomdb.connect(Path(scratch, kind), vectors=kind))
            opened[kind], began = con, time.perf_counter()
            con.load(workload.documents)
            seconds[kind] = time.perf_counter() - began
        source, output = Path(scratch, "compact"), Path(scratch, "none")
        seconds["none"], _ = cost_of(
            lambda: tachiomdb.compact(source, output=output, vectors="none")
        )
        opened["none"] = stack.enter_context(tachiomdb.connect(output))
        results = workload.measure({kind: searcher(con) for kind, con in opened.items()}, rounds=7)
        for name, con in opened.items():
            exact = _exact_seconds(con, workload.queries[:3]) / workload.tokens * 1e9
            click.echo(
                f"{name:<8}{Path(scratch, name).stat().st_size / workload.tokens:6.1f} B a token, "
                f"made in {seconds[name]:.1f} s, {results[name].milliseconds:.3f} ms at "
                f"{results[name].recall:.4f}, exact {exact:.0f} ns a token"
            )


@main.command()
@folder_argument
def reclustering(folder: Path) -> None:
    """Ten times, replace a tenth of FOLDER's documents and re-cluster."""
    workload = Workload(folder)
    documents = workload.documents
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "churned.tdb")
        with tachiomdb.connect(path, maintenance="manual") as con:
            con.load(documents)
            kept = [con.get(document.id) for document in documents[1::2]]
            for number in range(11):
                size = path.stat().st_size / workload.tokens
                recall = workload.measure({"": searcher(con)}, rounds=1)[""].recall
                used = con._collection.read(lambda s: s.txn.size())[1] / workload.tokens
                click.echo(f"after {number}: {size:.1f} B a token, {used:.1f} in use, {recall:.4f}")
                if number < 10:
                    con.load(documents[number % 5 * 2 :: 10])
                    con.recluster()
            for before in filter(None, kept):
                after = con.get(before.id)
                assert after and np.array_equal(after.vectors, before.vectors)


@main.command()
def short() -> None:
    """Exact search over 100,000 and a million documents of one to four tokens."""
    rng = np.random.default_rng(0)
    words = rng.standard_normal((5000, 128), np.float32)

    def document(number: int) -> Document:
        ids = rng.integers(0, len(words), 1 + number % 4)
        noise = rng.standard_normal((len(ids), 128), np.float32)
        return Document(number, words[ids] + 0.4 * noise, ids)

    for count in (100_000, 1_000_000):
        with tachiomdb.connect(":memory:") as con, one_core():
            con.load(map(document, range(count)))
            seconds = _exact_seconds(con, list(words[:72].reshape(9, 8, 128)))
        click.echo(f"{count} documents: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
