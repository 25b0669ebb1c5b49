"""The light encoder against sentence-transformers: agreement, the speed of `add`, a cold search.

    python tools/bench/encoding.py corpus.jsonl [--documents 45] [--threads 1]

The corpus is in BEIR's form, with queries.jsonl beside it, and may be compressed as .xz. It needs
the torch extra. The default size takes about two minutes.
"""

import argparse
import json
import lzma
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import tachiomdb

LIGHT, PEER = "light", "torch float32"
ROUNDS, COLD_RUNS, QUERIES = 3, 9, 40


def read_lines(path: Path, count: int) -> list[str]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        return list(islice(lines, count))


def connect_each(folder: Path, stack: ExitStack) -> dict[str, tachiomdb.Connection]:
    """A new database for each way to run the default model."""
    from sentence_transformers import MultiVectorEncoder

    ways: dict[str, tuple[str, Any]] = {
        LIGHT: ("onnx", tachiomdb.DEFAULT_MODEL),
        "light float32": ("onnx-float32", tachiomdb.DEFAULT_MODEL),
        "torch by name": ("torch", tachiomdb.DEFAULT_MODEL),  # bfloat16, if the processor has it
        PEER: ("auto", MultiVectorEncoder(tachiomdb.DEFAULT_MODEL, device="cpu")),
    }
    connections = {}
    for name, (runtime, model) in ways.items():
        os.environ["TACHIOMDB_RUNTIME"] = runtime
        connection = tachiomdb.connect(folder / f"{name}.tdb", model=model, maintenance="manual")
        connections[name] = stack.enter_context(connection)
    return connections


def report_add(
    connections: dict[str, tachiomdb.Connection], folder: Path, lines: list[str]
) -> None:
    """They take turns on parts of the corpus, so that a change in load falls on all alike."""
    seconds = dict.fromkeys(connections, 0.0)
    for part in range(ROUNDS):
        (file := folder / f"part{part}.jsonl").write_text("".join(lines[part::ROUNDS]), "utf-8")
        for name, con in connections.items():
            start = time.perf_counter()
            con.add(file)
            seconds[name] += time.perf_counter() - start
    print(f"\nadd, {len(lines)} documents")
    for name, taken in seconds.items():
        ratio = taken / seconds[LIGHT]
        print(f"  {name:14} {len(lines) / taken:6.2f} documents/s, {ratio:.2f} times light's time")


def describe_cosines(own: list[np.ndarray], exact: list[np.ndarray]) -> str:
    """Of two lists of unit vectors float32 [tokens, dim]."""
    cosines = (np.concatenate(own) * np.concatenate(exact)).sum(axis=1)
    return (
        f"mean {cosines.mean():.5f}, least {cosines.min():.5f}, "
        f"{(cosines < 0.995).sum()} of {len(cosines)} under 0.995"
    )


def report_documents(connections: dict[str, tachiomdb.Connection], lines: list[str]) -> None:
    documents = [tachiomdb.Document(n, text=json.loads(t)["text"]) for n, t in enumerate(lines)]
    made = {name: con.encode(documents) for name, con in connections.items()}
    exact = made.pop(PEER)
    print(f"\ncosine to {PEER}, {len(documents)} documents")
    for name, own in made.items():
        pairs = zip(own, exact, strict=True)
        if not all(np.array_equal(one.token_ids, other.token_ids) for one, other in pairs):
            sys.exit(f"{name} gives other token ids")
        cosines = describe_cosines([d.vectors for d in own], [d.vectors for d in exact])
        print(f"  {name:14} {cosines}; the same token ids")


def report_queries(connections: dict[str, tachiomdb.Connection], queries: list[str]) -> None:
    exact = [connections[PEER].encode_query(query) for query in queries]
    print(f"\ntime and cosine to {PEER}, {len(queries)} queries")
    for name, con in connections.items():
        start = time.perf_counter()
        own = [con.encode_query(query) for query in queries]
        each = 1000 * (time.perf_counter() - start) / len(queries)
        print(f"  {name:14} {each:5.1f} ms; {describe_cosines(own, exact)}")


def report_cold(path: Path, query: str) -> None:
    """Each run is a new process, with its files in the page cache."""
    verbs = {"info": ["info", str(path)], "search": ["search", str(path), query]}
    seconds: dict[str, list[float]] = {verb: [] for verb in verbs}
    for _ in range(COLD_RUNS):
        for verb, arguments in verbs.items():
            start = time.perf_counter()
            subprocess.check_output([sys.executable, "-m", "tachiomdb", *arguments])
            seconds[verb].append(time.perf_counter() - start)
    info, search = (statistics.median(seconds[verb]) for verb in verbs)
    print(f"\ncold, median: info {info:.3f} s, search {search:.3f} s, {search / info:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--documents", type=int, default=45, help="a third are also compared")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # before torch is imported
    lines = read_lines(options.corpus, options.documents)
    asked = read_lines(options.corpus.with_name("queries.jsonl"), QUERIES)
    queries = [json.loads(line)["text"] for line in asked]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with ExitStack() as stack:
            connections = connect_each(folder, stack)
            report_add(connections, folder, lines)
            report_documents(connections, lines[::3])
            report_queries(connections, queries)
        report_cold(folder / f"{LIGHT}.tdb", queries[0])


if __name__ == "__main__":
    main()
