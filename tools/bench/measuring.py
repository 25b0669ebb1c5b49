"""What the benchmarks share: the true answers, one core, and timing that takes turns."""

import copy
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import click
import numpy as np
import psutil

import tachiomdb
from tachiomdb.cli.folder import Folder, read_queries

K = 10
Name = TypeVar("Name")
Value = TypeVar("Value")


class Searcher(NamedTuple):
    search: Callable[[np.ndarray], Any]  # what is timed
    positions: Callable[[Any], list[int]]  # its result as positions in the collection


class Result(NamedTuple):
    milliseconds: float
    recall: float


def exact_scores(
    documents: Sequence[tachiomdb.Document], queries: Sequence[np.ndarray]
) -> np.ndarray:
    """MaxSim float32 [queries, documents] by NumPy, for queries of one length."""
    columns = np.concatenate(queries).T
    best = ((document.vectors.astype(np.float32) @ columns).max(0) for document in documents)
    return np.array([tokens.reshape(len(queries), -1).sum(1) for tokens in best]).T


class Workload:
    """A collection whose ids are positions, its queries, and exact MaxSim's ranking."""

    def __init__(self, folder: Path) -> None:
        self.collection = Folder(folder)
        self.documents = [d._replace(id=position) for position, d in enumerate(self.collection)]
        self.tokens = len(self.collection.vectors)
        self.queries = [query.astype(np.float32) for query in read_queries(folder).values()]
        if (known := folder / "exact_top100.npz").exists():
            self.truth = np.load(known)["rows"]
        else:
            self.truth = np.argsort(-exact_scores(self.documents, self.queries), kind="stable")

    def half(self, first: int) -> Self:
        """With every second query, from `first` on."""
        half = copy.copy(self)
        half.queries, half.truth = self.queries[first::2], self.truth[first::2]
        return half

    def measure(
        self, searchers: Mapping[Name, Searcher], rounds: int, k: int = K
    ) -> dict[Name, Result]:
        """The median of each one's mean time. They take turns, so that noise hits them alike."""
        times: dict[Name, list[float]] = {name: [] for name in searchers}
        recalls = {}
        for _ in range(rounds):
            for name, (search, positions) in searchers.items():
                began = time.perf_counter()
                found = [search(query) for query in self.queries]
                times[name].append((time.perf_counter() - began) / len(found) * 1e3)
                pairs = zip(self.truth, found, strict=True)
                recalls[name] = np.mean([np.isin(true[:k], positions(top)) for true, top in pairs])
        return {name: Result(float(np.median(times[name])), float(recalls[name])) for name in times}


def searcher(con: tachiomdb.Connection, effort: float = 1.0, k: int = K) -> Searcher:
    return Searcher(
        lambda query: con.search(query, k, effort=effort).fetchall(),
        lambda hits: [hit.id for hit in hits],
    )


@contextmanager
def one_core() -> Iterator[None]:
    """Pin this thread, and the threads that it starts."""
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity([max(cores)])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


def compile_kernels(scratch: Path, documents: Sequence[tachiomdb.Document]) -> None:
    """Compile or load every kernel, which happens once per installation and is not timed."""
    with tachiomdb.connect(scratch / "warm-up.tdb") as con:
        con.load(documents[:1000])
        con.search(documents[0].vectors)


def milliseconds(times: Sequence[float]) -> str:
    median, p99 = 1e3 * np.quantile(times, [0.5, 0.99])
    return f"median {median:.3f} ms, p99 {p99:.3f} ms"


def anonymous_megabytes(process: psutil.Process) -> float:
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of anonymous memory

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.megabytes:.0f} MB"


def cost_of(work: Callable[[], object], pid: int | None = None) -> Cost:
    """Of this process or another, whose memory is sampled every few milliseconds."""
    process, done = psutil.Process(pid), threading.Event()
    samples = [anonymous_megabytes(process)]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.005):
                samples.append(anonymous_megabytes(process))

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    return Cost(seconds, max(samples))


def in_new_process(function: Callable[..., Value], *args: Any) -> Value:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def load_into(path: Path, documents: Iterable[tachiomdb.Document]) -> Cost:
    with tachiomdb.connect(path) as con:
        return cost_of(lambda: con.load(documents))


folder_argument = click.argument("folder", type=click.Path(exists=True, path_type=Path))
