"""Cases that could be far slower than their usual kind, each beside that kind, on one core."""

import secrets
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path
from timeit import timeit
from typing import Any

import click
import numpy as np
from measuring import one_core

import tachiomdb
from tachiomdb import Connection, Document
from tachiomdb.types import StoredAs

_DOCUMENTS, _ROUNDS = 50_000, 200
_rng = np.random.default_rng(0)
_words = _rng.standard_normal((5000, 128), np.float32) / 11
_ids = count()


def _document(tokens: int, **fields: Any) -> Document:
    token_ids = _rng.integers(len(_words), size=tokens)
    vectors = _words[token_ids] + _rng.standard_normal((tokens, 128), np.float32) / 30
    return Document(next(_ids), vectors, token_ids)._replace(**fields)


def _mean_ms(work: Callable[[], object], between: Callable[[], object] = lambda: None) -> float:
    work()
    return 1e3 * np.mean([(between(), timeit(work, number=1))[1] for _ in range(_ROUNDS)])


def _show(name: str, usual: float, odd: float) -> None:
    click.echo(f"{name:<52}{odd:8.2f} ms against {usual:6.2f}: {odd / usual:.2f} times")


def _outsized(con: Connection) -> None:
    con.load(_document(40) for _ in range(_DOCUMENTS))

    def search() -> None:
        con.search(_document(16).vectors).fetchall()

    usual, huge = _mean_ms(search), _document(40)
    con.insert_many([huge._replace(vectors=1000 * huge.vectors), _document(3000)])
    _show("search, with a document scaled by 1,000", usual, _mean_ms(search))
    con.delete(huge.id)
    _show("  after it is deleted", usual, _mean_ms(search))


def _filtered(con: Connection, where: dict) -> Callable[[], object]:
    query = _document(16).vectors
    return lambda: con.search(query, where=where).fetchall()


def _lists(con: Connection) -> None:
    def tagged() -> Document:
        return _document(4, metadata={"tags": _rng.integers(500, size=50).tolist()})

    con.load(documents := [tagged() for _ in range(_DOCUMENTS)])

    def upsert() -> None:
        con.upsert_many([tagged()._replace(id=documents[_rng.integers(_DOCUMENTS)].id)])

    search = _filtered(con, {"tags": 7})
    _show("a filter on lists, after each upsert", _mean_ms(search), _mean_ms(search, upsert))


def _long_values(con: Connection) -> None:
    start = "/a/long/shared/path" * 15
    fields = ({"short": f"/{n % 999}", "long": f"{start}/{n % 999}"} for n in range(_DOCUMENTS))
    con.load(_document(4, metadata=metadata) for metadata in fields)
    short, long = _filtered(con, {"short": "/7"}), _filtered(con, {"long": f"{start}/7"})
    _show("a filter on long values with one start", _mean_ms(short), _mean_ms(long))


def _long_in(con: Connection) -> None:
    con.load(_document(1, metadata={"n": n}) for n in range(_DOCUMENTS))

    def per_thousand(values: Iterable[int]) -> float:
        where = {"n": {"$in": (values := list(values))}}
        con.count(where)
        return 1e6 * timeit(lambda: con.scan(where).fetchall(), number=1) / len(values)

    few, many = per_thousand(range(_DOCUMENTS // 10)), per_thousand(range(_DOCUMENTS))
    _show("scan with ten times the $in, per thousand values", few, many)


def _mass_delete(con: Connection) -> None:
    con.load(
        _document(20, text=secrets.token_hex(2500), metadata={"x": n % 2})
        for n in range(_DOCUMENTS)
    )

    def insert() -> None:
        con.insert_many([_document(100)])

    usual = _mean_ms(insert)
    con.delete(where={"x": 0})
    _show("insert, after every second document is deleted", usual, _mean_ms(insert))
    con.maintain()
    _show("  and after maintenance", usual, _mean_ms(insert))


def _single_vectors(con: Connection, clusters: int) -> None:
    centres = _rng.standard_normal((clusters, 384), np.float32)
    vectors = centres[_rng.integers(clusters, size=150_000 + _ROUNDS)]
    vectors += 0.7 * _rng.standard_normal(vectors.shape, np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries, vectors = vectors[:_ROUNDS], vectors[_ROUNDS:]
    con.load(Document(number, vector[None]) for number, vector in enumerate(vectors))

    def timed(search: Callable[[np.ndarray], Any]) -> tuple[float, list[Any]]:
        found = list(map(search, queries))
        return 1e3 * timeit(lambda: list(map(search, queries)), number=1) / _ROUNDS, found

    numpy, true = timed(lambda query: np.argpartition(vectors @ query, -10)[-10:])
    ours, found = timed(lambda query: [hit.id for hit in con.search(query[None])])
    recall = np.mean([np.isin(*pair) for pair in zip(true, found, strict=True)])
    _show(f"single vectors in {clusters} clusters, recall {recall:.3f}", numpy, ours)


@click.command(help=__doc__)
@click.option("--vectors", default="compact", show_default=True)
@click.option("--single", is_flag=True, help="Instead, 150,000 single vectors against NumPy.")
def main(vectors: StoredAs, single: bool) -> None:
    cases: list[Callable[[Connection], None]] = [
        _outsized,
        _lists,
        _long_values,
        _long_in,
        _mass_delete,
    ]
    if single:
        cases = [partial(_single_vectors, clusters=n) for n in (20, 100, 1000, 5000)]
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch, one_core():
            path = Path(scratch, "cliffs.tdb")
            with tachiomdb.connect(path, vectors=vectors, maintenance="manual") as con:
                case(con)


if __name__ == "__main__":
    main()
