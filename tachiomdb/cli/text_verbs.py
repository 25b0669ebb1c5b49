"""The verbs for text: `add` and `search`."""

import sys
from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb import DataError, ModelInfo
from tachiomdb.cli import common, tagged
from tachiomdb.cli.display import show_hit
from tachiomdb.cli.progress import progress_bar


def _check_loadable(file: Path, model: ModelInfo | None) -> None:
    if model is None:
        raise DataError(f"{file} does not record which model made its vectors: pass --model")
    if not model.loadable:
        raise DataError(
            f"{file} was made with a program's own encoder: use it from that program, "
            "or pass --model if the same model has a name or folder"
        )


def _model_for(file: Path, collection: str | None) -> str | None:
    """The default model for a collection that is new or empty, and otherwise None for its own."""
    with common.if_present(file, collection) as con:
        if con is None or ((model := con.model_info()) is None and not len(con)):
            return tachiomdb.DEFAULT_MODEL
    _check_loadable(file, model)
    return None


@click.command()
@common.file_argument
@common.collection_option
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, readable=False))
@click.option("--model", help=f"A name or folder.  [default: FILE's, or {tachiomdb.DEFAULT_MODEL}]")
@click.option("--prune", is_flag=True, help="Remove the files that have vanished from PATHS.")
def add(
    file: Path, collection: str | None, paths: tuple[str, ...], model: str | None, prune: bool
) -> int:
    """Add text, Markdown, PDF, JSON Lines and CSV files to FILE, or bring them up to date.

    PATHS are files or folders. Unchanged files are skipped, so run it again whenever you like.
    """
    with progress_bar() as progress:
        progress("opening", 0, None)
        model = model or _model_for(file, collection)
        with tachiomdb.connect(file, collection=collection, model=model) as con:
            added = con.add(paths, prune=prune, progress=progress)
            progress("indexing", 0, None)
    for path, cause in added.failures.items():
        common.complain(f"cannot add {path}: {cause}")
    click.echo(
        f"files: {added.updated} updated, {added.unchanged} unchanged, {added.removed} removed; "
        f"passages encoded: {added.passages}"
    )
    return 1 if added.failures else 0


@click.command()
@common.file_argument
@common.collection_option
@click.argument("words", nargs=-1)
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Hits to show.")
@common.where_option
@click.option("--group-by", metavar="FIELD", help="One hit for each value, as of source.")
@common.effort_option
@click.option("--model", help="For a FILE that records none by name.")
@common.json_option
def search(
    file: Path,
    collection: str | None,
    words: tuple[str, ...],
    model: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print the passages of FILE that best match WORDS, or each line of standard input."""
    queries = [" ".join(words)] if words else filter(None, map(str.strip, sys.stdin))
    with common.reading(file, collection, model) as con:
        if not model:
            _check_loadable(file, con.model_info())
        con.count(options["where"])  # a faulty filter is refused before the model loads
        for text in queries:
            query, asked = con.encode_query(text), {} if words else {"query": text}
            with con.snapshot():
                hits = con.search(query, **options).fetchall()
                explained = [] if as_json else [con.explain(query, hit.id) for hit in hits]
            if as_json:
                for hit in hits:
                    click.echo(tagged.record_line(hit, score=hit.score, **asked))
                continue
            if asked:
                click.secho(f"> {common.printable(text)}", bold=True)
            for hit, matches in zip(hits, explained, strict=True):
                show_hit(hit, matches)
