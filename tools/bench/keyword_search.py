"""Keyword and hybrid search: speed against bm25s and tantivy, quality, and what they cost."""

import json
import lzma
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import bm25s
import click
import numpy as np
import Stemmer
import tantivy
from measuring import K, compile_kernels, folder_argument, load_into, one_core

import tachiomdb
from tachiomdb.cli import evaluation
from tachiomdb.cli.folder import Folder, read_queries, read_text_queries
from tachiomdb.cli.qrels import read_qrels

Search = Callable[[int], Any]  # of a query's number
_INSERTS = 1000


def read_texts(beir: Path) -> dict[str, str]:
    path = next(beir.glob("corpus.jsonl*"))
    with (lzma.open if path.suffix == ".xz" else open)(path, "rb") as file:
        records = list(map(json.loads, file))
    return {own["_id"]: f"{own.get('title', '')} {own['text']}".strip() for own in records}


def bm25s_searches(texts: list[str], queries: Sequence[str], scratch: Path) -> dict[str, Search]:
    """At its fastest, with the texts in memory; and as saved, with them on disk like ours."""
    tokenizer = bm25s.tokenization.Tokenizer(stopwords="en", stemmer=Stemmer.Stemmer("english"))
    index, corpus = bm25s.BM25(k1=1.2, b=0.75, backend="numba"), np.array(texts, object)
    index.index(tokenizer.tokenize(texts, return_as="tuple", show_progress=False), False, False)
    index.save(scratch / "bm25s", texts, show_progress=False)
    on_disk = bm25s.BM25.load(scratch / "bm25s", load_corpus=True, mmap=True).corpus

    def search(batch: Sequence[str], source: Any) -> Any:
        tokens = tokenizer.tokenize(batch, update_vocab=False, show_progress=False)
        return index.retrieve(tokens, source, K, show_progress=False, n_threads=0)

    return {
        "bm25s, texts on disk": lambda number: search([queries[number]], on_disk),
        "bm25s, texts in memory": lambda number: search([queries[number]], corpus),
        "bm25s, that in one call": lambda number: number or search(queries, corpus),
    }


def tantivy_search(texts: Sequence[str], queries: Sequence[str]) -> Search:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("text", stored=True, tokenizer_name="en_stem")
    index = tantivy.Index(builder.build())
    writer = index.writer(1 << 30, 1)
    for text in texts:
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    searcher = index.searcher()
    plain = ["".join(c if c.isalnum() else " " for c in query.lower()) for query in queries]

    def search(number: int) -> Any:
        found = searcher.search(index.parse_query(plain[number], ["text"]), K, count=False)
        return [searcher.doc(address) for _, address in found.hits]

    return search


def milliseconds_each(
    searches: Mapping[str, Search], queries: int, rounds: int
) -> dict[str, float]:
    """The median of each one's mean time. They take turns, so that noise hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in searches}
    for _ in range(rounds + 1):
        for name, search in searches.items():
            began = time.perf_counter()
            for number in range(queries):
                search(number)
            times[name].append((time.perf_counter() - began) / queries * 1e3)
    return {name: float(np.median(own[1:])) for name, own in times.items()}


def compare_costs(scratch: Path, documents: Sequence[tachiomdb.Document], tokens: int) -> None:
    """Against no texts, and against the same texts as metadata of bytes, which have no words."""
    hidden = [d._replace(text=None, metadata={"text": str(d.text).encode()}) for d in documents]
    kinds = {"vectors": [d._replace(text=None) for d in documents], "stored": hidden}
    for name, given in (kinds | {"text": documents}).items():
        (path := scratch / f"{name}.tdb").unlink(missing_ok=True)
        cost = load_into(path, given[:-_INSERTS])
        loaded = tokens - sum(len(document.vectors) for document in given[-_INSERTS:])
        size = path.stat().st_size / loaded
        with tachiomdb.connect(path) as con:
            began = time.perf_counter()
            for document in given[-_INSERTS:]:
                con.insert_many([document])
        insert = (time.perf_counter() - began) / _INSERTS * 1e3
        click.echo(f"{name:8} load {cost}, {size:.2f} bytes a token, insert {insert:.3f} ms")


@click.command(help=__doc__)
@folder_argument
@click.argument("beir", type=click.Path(exists=True, path_type=Path))
@click.argument("scratch", type=click.Path(path_type=Path))
@click.option("--rounds", default=7)
@click.option("--reuse", is_flag=True, help="Search the file of an earlier run.")
def main(folder: Path, beir: Path, scratch: Path, rounds: int, reuse: bool) -> None:
    source, by_id, vectors = Folder(folder), read_texts(beir), read_queries(folder)
    documents = [document._replace(text=by_id[str(document.id)]) for document in source]
    typed, texts = read_text_queries(beir), [str(document.text) for document in documents]
    queries, encoded = [typed[name] for name in vectors], list(vectors.values())
    if not reuse:
        scratch.mkdir(parents=True, exist_ok=True)
        compile_kernels(scratch, documents)
        compare_costs(scratch, documents, len(source.vectors))
    with tachiomdb.connect(scratch / "text.tdb") as con:

        def hybrid(number: int, exact: bool = False) -> list[tachiomdb.Hit]:
            asked: dict[str, Any] = {"mode": "hybrid", "keywords": queries[number], "exact": exact}
            return con.search(encoded[number], **asked).fetchall()

        ours: dict[str, Search] = {
            "keyword": lambda number: con.search(queries[number], mode="keyword").fetchall(),
            "semantic": lambda number: con.search(encoded[number]).fetchall(),
            "hybrid": hybrid,
        }
        labels = read_qrels(beir / "qrels.tsv")
        for name, search in ours.items():
            run = {query: search(number) for number, query in enumerate(vectors)}
            click.echo(f"{name:8} nDCG@10 {evaluation.quality(run, labels)['nDCG@10']:.4f}")
        some = range(0, len(queries), max(1, len(source.vectors) // 1_000_000))
        shared = [{h.id for h in hybrid(n)} & {h.id for h in hybrid(n, exact=True)} for n in some]
        click.echo(f"hybrid recall@10 against exact {np.mean(list(map(len, shared))) / K:.3f}")
        many = partial(con.search_many, queries, mode="keyword", threads=1)
        ours["keyword, all queries in one call"] = lambda number: number or many()
        peers = bm25s_searches(texts, queries, scratch) | {
            "tantivy": tantivy_search(texts, queries)
        }
        with one_core():
            for name, taken in milliseconds_each(ours | peers, len(queries), rounds).items():
                click.echo(f"{name:34}{taken:.4f} ms")


if __name__ == "__main__":
    main()
