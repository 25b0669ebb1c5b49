"""The verbs for folders of embeddings: `import`, `export` and `eval`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import tachiomdb
from tachiomdb import DataError, SearchSettings
from tachiomdb.cli import common, evaluation
from tachiomdb.cli.export import write_folder
from tachiomdb.cli.folder import Folder, read_queries, read_text_queries
from tachiomdb.cli.model_file import model_to_record
from tachiomdb.cli.progress import progress_bar
from tachiomdb.cli.qrels import find_qrels, read_qrels
from tachiomdb.types import MODES, Mode, StoredAs

_ROUNDING = 0.05  # of a vector's length: more than any stored copy is off by


def _is_same(stored: np.ndarray, given: np.ndarray) -> bool:
    """Whether two arrays [tokens, dim] differ only by rounding and by the padding of `given`."""
    given = given[given.any(axis=1)].astype(np.float32)
    if stored.shape != given.shape:
        return False
    return bool(np.linalg.norm(stored - given) <= np.linalg.norm(given) * _ROUNDING)


def _refuse_to_replace(con: tachiomdb.Connection, source: Folder) -> None:
    """Without a file of ids every folder counts from 0, so a second would overwrite the first."""
    for document in source if len(con) else ():
        stored = con.get(document.id)
        if stored is not None and not _is_same(stored.vectors, document.vectors):
            raise DataError(
                f"the database has another document with id {document.id}: "
                "add a doc_ids.npy to the folder, or import into a new file"
            )


@click.command("import")
@common.file_argument
@common.collection_option
@common.folder_argument
@click.option(
    "--vectors",
    type=click.Choice(["compact", "int8", "float16"]),
    help="How a new collection stores vectors.  [default: compact]",
)
@click.option("--model", help="Record the text encoder that made the vectors.  [default: FOLDER's]")
def import_(
    file: Path, collection: str | None, folder: Path, vectors: StoredAs | None, model: str | None
) -> None:
    """Load the embeddings in FOLDER into FILE, creating it if need be.

    FOLDER holds documents.npy [tokens, dim] and doclens.npy [documents], and may hold
    token_ids.npy [tokens], doc_ids.npy [documents], documents.jsonl and model.json. A document
    whose id exists is replaced.
    """
    source = Folder(folder)
    with progress_bar() as progress:
        for done, document in enumerate(source, 1):  # first, so that bad input changes nothing
            tachiomdb.validate(document)
            progress("checking", done, len(source))
        recorded = model_to_record(folder, source.vectors.shape[1], model)
        if not source.has_ids:
            with common.if_present(file, collection) as present:
                if present is not None:
                    _refuse_to_replace(present, source)
        with tachiomdb.connect(file, collection=collection, vectors=vectors, model=recorded) as con:
            count = con.load(source, progress=progress)
    click.echo(f"imported {count} documents, {len(source.vectors)} tokens")


@click.command()
@common.file_argument
@common.collection_option
@common.folder_argument
def export(file: Path, collection: str | None, folder: Path) -> None:
    """Write the documents of FILE to a new FOLDER, which `import` reads back."""
    with common.reading(file, collection) as con, progress_bar() as progress:
        count = write_folder(con, folder, progress)
    click.echo(f"exported {count} documents")


@click.command("eval")
@common.file_argument
@common.collection_option
@common.folder_argument
@click.option("--qrels", type=common.PATH, help="The labels.  [default: FOLDER/qrels*.tsv]")
@click.option("--run", "run_path", type=common.PATH, help="Write the hits here as a TREC run.")
@click.option("-k", type=click.IntRange(10), default=10, show_default=True, help="Hits per query.")
@click.option("--mode", type=click.Choice(MODES), default="semantic", show_default=True)
@common.keyword_weight_option
@common.effort_option
@click.option("--exact", is_flag=True, help="Score every document, without the index.")
@click.option("--k-centroids", type=int, help="Centroids probed per query token.")
@click.option("--ef-search", type=int, help="Width of the graph walk per query token.")
@click.option("--k-docs-to-score", type=int, help="Refine this many candidates.")
@click.option("--alpha", type=float, help="Drop candidates this share below the k-th.")
@click.option(
    "--ignore-identical-ids", is_flag=True, help="A query's own id is no hit, as in BEIR."
)
@common.json_option
def eval_(
    file: Path,
    collection: str | None,
    folder: Path,
    qrels: Path | None,
    run_path: Path | None,
    k: int,
    mode: Mode,
    keyword_weight: float | None,
    effort: float,
    exact: bool,
    ignore_identical_ids: bool,
    as_json: bool,
    **knobs: Any,
) -> None:
    """Measure quality, recall against exact search, and latency on the queries in FOLDER.

    FOLDER holds queries.npy [queries, tokens, dim] and maybe queries_ids.npy [queries] or, for a
    FILE with a model, BEIR's queries.jsonl. Keywords are always read from that. Without labels,
    only recall and latency are shown.
    """
    as_text = (folder / "queries.jsonl").exists() and not (folder / "queries.npy").exists()
    texts = read_text_queries(folder) if as_text or mode != "semantic" else {}
    queries = texts if as_text else read_queries(folder)
    qrels = qrels or find_qrels(folder)
    ranking = {"mode": mode, "keyword_weight": keyword_weight}
    method = {"effort": effort, "exact": exact, "settings": SearchSettings(**knobs)}
    searching = evaluation.Searching(k, ranking, method, ignore_identical_ids)
    if run_path:
        evaluation.check_run_path(run_path)
    with common.reading(file, collection) as con, con.snapshot(), progress_bar() as progress:
        if not len(con):
            raise DataError(f"{file} holds no documents")
        labels = evaluation.labels_for(con, queries, read_qrels(qrels)) if qrels else None
        if labels:
            evaluation.evaluator()  # if it is missing, say so before the long part
        if as_text:  # BEIR's file has the queries of every split
            queries = {name: texts[name] for name in texts if not labels or str(name) in labels}
        queries = evaluation.questions(con, queries, texts, mode)
        run, times = evaluation.timed_run(con, queries, searching, progress)
        if exact:
            best = list(run.values())
        else:
            best = evaluation.exact_hits(con, queries, searching, progress)
    if run_path:
        evaluation.write_run(run_path, run)
    fields: dict[str, object] = {
        "queries": len(queries),
        **({"judged_queries": len(labels), **evaluation.quality(run, labels)} if labels else {}),
        "recall@10": evaluation.recall(run, best),
        "latency_mean_ms": float(times.mean()),
        "latency_p50_ms": float(np.median(times)),
        "latency_p99_ms": float(np.quantile(times, 0.99)),
    }
    common.print_fields(fields, as_json)
