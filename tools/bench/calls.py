"""Time every public call and verb on a made-up collection, and on one ten times as large."""

import itertools
import subprocess
import sys
import tempfile
import time
import tracemalloc
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from measuring import Cost, compile_kernels, cost_of

import tachiomdb
from tachiomdb import Connection, Document, Encoded
from tachiomdb.types import Documents

_TOKENS, _WIDTH, _REPEATS = 50, 96, 21
_WORDS = np.random.default_rng(0).standard_normal((8000, _WIDTH), np.float32)
_CONTEXTS = 0.5 * np.random.default_rng(1).standard_normal((1009, _WIDTH), np.float32)

Calls = Iterator[tuple[str, Callable[[], object]]]


class Hashing:
    """An encoder that takes almost no time. A word's vector depends on the word before it."""

    def encode_documents(self, texts: Sequence[str]) -> Iterator[Encoded]:
        for text in texts:
            ids = np.array([zlib.crc32(word.encode()) for word in text.split()]) % len(_WORDS)
            yield Encoded((_WORDS[ids] + _CONTEXTS[np.roll(ids, 1) % len(_CONTEXTS)]) / 11, ids)

    def encode_queries(self, texts: Sequence[str]) -> list[np.ndarray]:
        return [encoded.vectors for encoded in self.encode_documents(texts)]


def text_of(number: int) -> str:
    return " ".join(
        f"w{n}" for n in (20_000 ** np.random.default_rng(number).random(_TOKENS)).astype(int)
    )


def document(number: int) -> Document:
    (encoded,) = Hashing().encode_documents([text := text_of(number)])
    return Document(
        number, *encoded, text, {"n": number, "tenant": number % 10, "part": number // 5}
    )


def write_files(folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.md").write_text("\n\n".join(text_of(3 * number + i) for i in range(3)))
    return folder


def single_calls(con: Connection, path: Path, count: int) -> Calls:
    """Calls whose job is the same however large the database."""
    new = iter([document(count + number) for number in range(1500)])
    old, words = itertools.count(100), " ".join(text_of(3).split()[:8])
    queries = itertools.cycle([document(number).vectors[:20] for number in range(_REPEATS)])
    unrelated = itertools.cycle([document(10**9 + n).vectors[:20] for n in range(_REPEATS)])

    def search(asked: Iterator[np.ndarray] = queries, **options: Any) -> Callable[[], object]:
        return lambda: con.search(next(asked), **options).fetchall()

    def transaction() -> None:
        with con.transaction():
            con.insert_many([next(new)])
            con.delete(next(old))

    def collection() -> None:
        con.collection("brief")
        con.drop_collection("brief")

    def snapshot() -> None:
        with con.snapshot():
            con.get(3)

    yield "get", lambda: con.get(7)
    yield "in", lambda: 7 in con
    yield "len", lambda: len(con)
    yield "snapshot", snapshot
    yield "stats", con.stats
    yield "count, filtered", lambda: con.count({"n": {"$gte": count // 2}})
    yield "search", search()
    yield "search, unrelated words", search(unrelated)
    yield "search, k=100", search(k=100)
    yield "search, filtered", search(where={"tenant": 3})
    yield "search, 100 ids", search(ids=range(100))
    yield "search, grouped", search(group_by="part")
    yield "search, fifth page", search(offset=40)
    yield "search, keyword", search(mode="keyword", keywords=words)
    yield "search, phrase", search(mode="keyword", keywords='"w1 w2"')
    yield "search, hybrid", search(mode="hybrid", keywords=words)
    yield "count, $text", lambda: con.count({"$text": "w1 w20"})
    yield "highlight", lambda: con.highlight(words, words)
    yield "hits to_arrow", lambda: con.search(words, mode="keyword").to_arrow()
    yield "search_many of 16", lambda: con.search_many(itertools.islice(queries, 16))
    yield "explain", lambda: con.explain(next(queries), 7)
    yield (
        "encode, encode_query",
        lambda: (con.encode([Document(0, text="a b")]), con.encode_query("a")),
    )
    yield "insert", lambda: con.insert_many([next(new)])
    yield "upsert", lambda: con.upsert_many([next(new)._replace(id=5)])
    yield "insert_many of 25", lambda: con.insert_many(itertools.islice(new, 25))
    yield "update", lambda: con.update(7, metadata={"n": next(old)})
    yield "rename", lambda: con.rename(number := next(old), -number)
    yield "delete", lambda: con.delete(next(old))
    yield "delete, filtered", lambda: con.delete(where={"n": next(old)})
    yield "transaction", transaction
    yield "collection, drop_collection", collection
    yield "connect, close", lambda: tachiomdb.connect(path).close()


def whole_calls(con: Connection, path: Path, count: int) -> Calls:
    """Calls whose job grows with the database."""
    names, query = (path.with_name(f"copy-{n}") for n in itertools.count()), text_of(3)[:80]
    files = write_files(path.with_name("files"), count // 10)

    def add(target: Path) -> None:
        with tachiomdb.connect(target, model=Hashing()) as other:
            other.add(files, prune=True)

    def load(documents: Documents) -> None:
        with tachiomdb.connect(next(names)) as other:
            other.load(documents)

    def back_up() -> None:
        copies.append(next(names))
        con.backup(copies[-1])

    def clear() -> None:
        with tachiomdb.connect(copies.pop()) as other:
            other.clear()

    copies: list[Path] = []
    documents = [document(number) for number in range(count)]
    table = con.scan().to_arrow()
    add(synced := next(names))
    yield "load", lambda: load(documents)
    yield "load, from Arrow", lambda: load(table)
    yield "add", lambda: add(next(names))
    yield "add, unchanged", lambda: add(synced)
    yield "search, exact", lambda: con.search(query, exact=True).fetchall()
    yield "scan", lambda: sum(1 for _ in con.scan())
    yield "scan, with vectors", lambda: sum(1 for _ in con.scan(vectors=True))
    yield "to_arrow_reader", lambda: sum(map(len, con.scan().to_arrow_reader()))
    yield "recluster", con.recluster
    yield "maintain, nothing due", con.maintain
    yield "check", con.check
    yield "backup", back_up
    yield "clear", clear
    yield "compact", lambda: tachiomdb.compact(path, output=next(names))


def call_cost(call: Callable[[], object], repeats: int) -> Cost:
    """The mean time, and the peak of what Python and NumPy allocate in one more call."""
    times = []
    for _ in range(repeats if repeats > 1 else 0):  # to bring its pages in
        call()
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Cost(float(np.mean(times)), peak / 1e6)


def verb_cost(folder: Path, line: str) -> Cost:
    command = [sys.executable, "-m", "tachiomdb", *line.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as child:
        cost = cost_of(child.wait, child.pid)
    assert child.returncode == 0, line
    return cost


def verb_costs(folder: Path, count: int, model: str | None) -> Iterator[tuple[str, Cost]]:
    lines = ["--help", "info db", "get db 7", "delete db 7", "search db w1 --mode keyword"]
    lines += ["check db", "backup db backup"]
    lines += ["compact db", "recluster db", "export db out", "import new out", "eval db asked"]
    (folder / "asked").mkdir()
    np.save(folder / "asked" / "queries.npy", [document(n).vectors[:20] for n in range(20)])
    if model:
        write_files(folder / "notes", max(1, count // 1000))
        lines += [f"add text notes --model {model}", "search text w1"]
    return ((f"tachiomdb {line}", verb_cost(folder, line)) for line in lines)


def costs(count: int, model: str | None) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "db")
        compile_kernels(path.parent, [document(number) for number in range(1000)])
        with tachiomdb.connect(path, model=Hashing(), maintenance="manual") as con:
            con.load(map(document, range(count)))
            found = {
                name: call_cost(call, _REPEATS) for name, call in single_calls(con, path, count)
            }
            found |= {name: call_cost(call, 1) for name, call in whole_calls(con, path, count)}
        return found | dict(verb_costs(path.parent, count, model))


@click.command(help=__doc__)
@click.option("--documents", default=3000, show_default=True, help="In the smaller collection.")
@click.option("--model", help="Also time the verbs add and search, with this model.")
def main(documents: int, model: str | None) -> None:
    small, large = costs(documents, model), costs(10 * documents, model)
    for name, (seconds, megabytes) in small.items():
        times = (
            f"{1e3 * s:,.{3 if s < 1e-4 else 2 if s < 0.01 else 0}f}"
            for s in (seconds, large[name].seconds)
        )
        growth = large[name].seconds / seconds
        memory = f"{megabytes:.1f}, {large[name].megabytes:.1f}"
        click.echo(f"| {name} | {' | '.join(times)} | {growth:.1f} | {memory} |")


if __name__ == "__main__":
    main()
