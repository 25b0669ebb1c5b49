"""The verb `add`."""

import glob
import os
from collections import Counter
from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb.cli import common
from tachiomdb.cli.progress import progress_bar
from tachiomdb.ingest.patterns import check_patterns


def _model_for(file: Path, collection: str | None) -> str | None:
    """The default model for a collection that is new or empty, and otherwise None for its own."""
    with common.if_present(file, collection) as con:
        if con is None or ((model := con.model_info()) is None and not len(con)):
            return tachiomdb.DEFAULT_MODEL
    common.check_loadable(file, model)
    return None


def _existing(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """The paths, with the wildcards expanded that Windows leaves to the program."""
    paths = []
    for name in given:
        is_pattern = os.name == "nt" and not os.path.exists(name)
        paths += (is_pattern and glob.glob(os.path.expanduser(name), recursive=True)) or [name]
    exists = click.Path(exists=True, readable=False)
    return [str(exists.convert(path, option, context)) for path in paths]


def _skipped_by_reason(skipped: dict[str, str]) -> str:
    counts = Counter((why, path.endswith(os.sep)) for path, why in skipped.items())
    return ", ".join(
        f"{count} {'folder' if is_folder else 'file'}{'s' * (count > 1)} ({why})"
        for (why, is_folder), count in counts.most_common()
    )


def _show(added: tachiomdb.Added, dry_run: bool) -> None:
    if dry_run:
        skipped = {path: f"skipped ({why})" for path, why in added.skipped.items()}
        for path, fate in sorted((skipped | added.changes).items()):
            click.echo(f"{fate}: {common.printable(path.removeprefix(os.getcwd() + os.sep))}")
    for path, cause in added.failures.items():
        common.complain(f"cannot add {path}: {cause}")
    moved = sum(change == "moved" for change in added.changes.values())
    counts = f"{added.updated} updated, {added.unchanged} unchanged, {added.removed} removed"
    if moved:
        counts += f", {moved} moved"
    if added.failures:
        counts += f", {len(added.failures)} failed"
    work = "a dry run, so nothing was changed" if dry_run else f"passages encoded: {added.passages}"
    click.echo(f"files: {counts}; {work}")
    if added.skipped:
        click.echo(f"skipped: {_skipped_by_reason(added.skipped)}")


@click.command()
@common.file_argument
@common.collection_option
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(readable=False), callback=_existing
)
@click.option("--model", help=f"A name or folder.  [default: FILE's, or {tachiomdb.DEFAULT_MODEL}]")
@click.option("--include", metavar="PATTERN", multiple=True, help="Only such files, as '*.md'.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="No such files, as 'drafts/'.")
@click.option("--prune", is_flag=True, help="Remove files that have vanished or are now left out.")
@click.option("--dry-run", is_flag=True, help="List what would happen, and change nothing.")
def add(
    file: Path, collection: str | None, paths: list[str], model: str | None, **options: Any
) -> int:
    """Add documents, tables and source code to FILE, or bring them up to date.

    PATHS are files or folders. In a folder, what Git ignores is skipped, as are hidden files,
    secrets, dependencies and binaries. Unchanged files cost little, so run it whenever you like.
    """
    for name in ("include", "exclude"):  # before FILE is created
        check_patterns(f"--{name}", options[name])
    with progress_bar() as progress:
        progress("opening", 0, None)
        if options["dry_run"]:
            with (
                common.if_present(file, collection) as present,
                present or tachiomdb.connect(":memory:") as con,
            ):
                added = con.add(paths, progress=progress, **options)
        else:
            model = model or _model_for(file, collection)
            with tachiomdb.connect(file, collection=collection, model=model) as con:
                added = con.add(paths, progress=progress, **options)
                progress("indexing", 0, None)
    _show(added, options["dry_run"])
    return 1 if added.failures else 0
