"""The verbs that look after a file as a whole."""

import dataclasses
from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb.cli import common
from tachiomdb.cli.progress import progress_bar


@click.command()
@common.file_argument
@common.collection_option
@common.json_option
def info(file: Path, collection: str | None, as_json: bool) -> None:
    """Show the size of FILE, its drift since training, and what maintenance is due."""
    with tachiomdb.connect(file, collection=collection, readonly=True) as con:
        fields = dataclasses.asdict(con.stats()) | {"collections": tuple(con.collections())}
    del fields["maintenance_error"]  # only the process that ran the maintenance has one
    common.print_fields(fields, as_json)


@click.command()
@common.file_argument
@common.collection_option
@click.option("--centroids", type=int, help="About how many.  [default: by the size of FILE]")
def recluster(file: Path, collection: str | None, centroids: int | None) -> None:
    """Train new centroids for FILE now. Other processes may go on reading and writing it."""
    with common.existing(file, collection) as con, progress_bar() as progress:
        con.recluster(centroids, progress=progress)
        stats = con.stats()
    click.echo(f"{stats.centroids} centroids for {stats.tokens} tokens")


def _confirm_dropping(file: Path, collection: str | None) -> None:
    # If it would fail, do not ask.
    tachiomdb.compact(file, vectors="none", collection=collection, dry_run=True)
    with tachiomdb.connect(file, readonly=True) as con:
        names = ", ".join(con.collections())
    question = "Scores will be estimates and the index can never be retrained. Drop the vectors"
    if collection:
        question += f" of {collection}"
    elif names:
        question += f" of the default collection and {names}"
    try:
        agreed = click.confirm(common.printable(f"{question}?"), err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise click.ClickException("nothing was changed; --yes or --output skips the question")


@click.command()
@common.file_argument
@common.collection_option
@click.option("--output", type=common.PATH, help="Write this new file, and leave FILE as it is.")
@click.option("--recluster", is_flag=True, help="Retrain even if that is not due.")
@click.option(
    "--vectors",
    type=click.Choice(["compact", "none"]),
    help="Convert the stored copy, or drop it, for good.",
)
@click.option("--language", help="Stem keywords in this language from now on.")
@click.option("--dry-run", is_flag=True, help="Only estimate the size.")
@click.option("--yes", is_flag=True, help="Do not ask before dropping the stored copy.")
def compact(file: Path, yes: bool, **options: Any) -> None:
    """Rewrite FILE without its dead rows and free pages. Nothing else may have it open.

    Every collection is rewritten. --collection limits --recluster, --vectors and --language to one.
    """
    if options["vectors"] == "none" and not (yes or options["output"] or options["dry_run"]):
        _confirm_dropping(file, options["collection"])
    with progress_bar() as progress:
        done = tachiomdb.compact(file, progress=progress, **options)
    after = "would be about" if options["dry_run"] else "after"
    click.echo(
        f"{done.documents} documents: before {done.bytes_before / 1e6:,.1f} MB, "
        f"{after} {done.bytes_after / 1e6:,.1f} MB{', retrained' * done.retrained}"
    )


@click.command()
@common.file_argument
@common.collection_option
def check(file: Path, collection: str | None) -> None:
    """Verify every checksum in all of FILE's collections, and that their parts agree."""
    with (
        tachiomdb.connect(file, collection=collection, readonly=True) as con,
        progress_bar() as progress,
    ):
        con.check(progress=progress)
    click.echo("ok")


@click.command()
@common.file_argument
@common.collection_option
@click.argument("target", type=common.PATH)
@click.option("--overwrite", is_flag=True, help="Replace TARGET if it is a database.")
def backup(file: Path, collection: str | None, target: Path, overwrite: bool) -> None:
    """Write a checked copy of FILE, with all its collections, to TARGET. Others may write on."""
    with (
        tachiomdb.connect(file, collection=collection, readonly=True) as con,
        progress_bar() as progress,
    ):
        con.backup(target, overwrite=overwrite, progress=progress)
        whole = ", with every collection" * bool(con.collections())
    click.echo(f"wrote {target.stat().st_size / 1e6:,.1f} MB{whole}")
