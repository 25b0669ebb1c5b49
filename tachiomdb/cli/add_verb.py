"""The verb `add`."""

from pathlib import Path

import click

import tachiomdb
from tachiomdb.cli import common
from tachiomdb.cli.progress import progress_bar


def _model_for(file: Path, collection: str | None) -> str | None:
    """The default model for a collection that is new or empty, and otherwise None for its own."""
    with common.if_present(file, collection) as con:
        if con is None or ((model := con.model_info()) is None and not len(con)):
            return tachiomdb.DEFAULT_MODEL
    common.check_loadable(file, model)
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
