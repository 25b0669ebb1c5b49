"""The verbs that pick documents: `get` and `delete`."""

from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb import DataError
from tachiomdb.cli import common, tagged
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.types import Id

_ids = click.argument("ids", nargs=-1)
_id_type = click.option(
    "--id-type", type=click.Choice(["str", "int"]), help="If FILE has both 1 and '1'."
)


def _stored_id(con: tachiomdb.Connection, name: str, id_type: str | None) -> Id | None:
    stored = [found for found in stored_ids(con, name) if id_type in (None, type(found).__name__)]
    if len(stored) > 1:
        raise DataError(f"there are documents with ids {name} and {name!r}: pass --id-type")
    return next(iter(stored), None)


@click.command()
@common.file_argument
@common.collection_option
@_ids
@common.where_option
@_id_type
def get(
    file: Path, collection: str | None, ids: tuple[str, ...], where: Any, id_type: str | None
) -> None:
    """Print the id, text and metadata of documents as JSON Lines: IDS, or all that match."""
    with common.reading(file, collection) as con, con.snapshot():
        named = [_stored_id(con, name, id_type) for name in ids]
        if None in named:
            raise DataError(f"there is no document with id {ids[named.index(None)]!r}")
        for document in con.scan(where, ids=[n for n in named if n is not None] or None):
            click.echo(tagged.record_line(document))


@click.command()
@common.file_argument
@common.collection_option
@_ids
@common.where_option
@_id_type
def delete(
    file: Path, collection: str | None, ids: tuple[str, ...], where: Any, id_type: str | None
) -> None:
    """Delete the documents with IDS, or those that match --where; with both, those that do both."""
    with common.existing(file, collection) as con, con.transaction():
        named = (_stored_id(con, name, id_type) for name in ids)
        count = con.delete([n for n in named if n is not None] if ids else None, where=where)
    click.echo(f"deleted {count} documents")
