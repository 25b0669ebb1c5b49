"""What the benchmarks share: the true answers, one core, and timing that takes turns."""

import copy
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any, NamedTuple, Self, TypeVar

import click
import numpy as np
import psutil

import tachiomdb
from tachiomdb.cli.folder import Folder, read_queries

K = 10
_QUICK_BUILD = {"pq_sample_size": 65536, "ef_construction": 200}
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

    def times(self, searcher: Searcher) -> list[float]:
        """Each query's seconds, in one pass."""
        return [timeit(partial(searcher.search, query), number=1) for query in self.queries]


def searcher(con: tachiomdb.Connection, effort: float = 1.0, k: int = K) -> Searcher:
    return Searcher(
        lambda query: con.search(query, k, effort=effort).fetchall(),
        lambda hits: [hit.id for hit in hits],
    )


def build_reference(documents: Sequence[tachiomdb.Document], quick: bool) -> Any:
    """An index of the paper's code, which needs token ids and 128 dimensions."""
    import tachiom

    if documents[0].token_ids is None:
        raise click.ClickException("the reference needs token_ids.npy")
    lengths = np.array([len(document.vectors) for document in documents], np.int32)
    vectors = np.empty((lengths.sum(), 128), np.float16)
    token_ids = np.empty(lengths.sum(), np.uint32)
    for document, end, length in zip(documents, lengths.cumsum(), lengths, strict=True):
        vectors[end - length : end], token_ids[end - length : end] = document[1:3]
    options = _QUICK_BUILD if quick else {}
    return tachiom.Tachiom.build_from_arrays(vectors.view(np.uint16), token_ids, lengths, **options)


def reference_searcher(index: Any, probes: int = 0, scored: int = 0) -> Searcher:
    """With so many probes and candidates, or with its defaults."""
    settings = {"k_centroids": probes, "k_docs_to_score": scored, "ef_search": probes * 3 // 2}
    search = partial(index.search, k=K, **(settings if probes else {}))
    return Searcher(search, lambda found: found[1].tolist())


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
