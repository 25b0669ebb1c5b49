"""The verbs that pick documents: `get` and `delete`."""

from itertools import chain
from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb import DataError, tagged
from tachiomdb.cli import common
from tachiomdb.ingest.finding import source_path
from tachiomdb.ingest.fingerprints import from_source, under
from tachiomdb.ingest.ids import stored_ids
from tachiomdb.types import Id

_ids = click.argument("ids", nargs=-1)
_id_type = click.option(
    "--id-type", type=click.Choice(["str", "int"]), help="If FILE has both 1 and '1'."
)


def _named(con: tachiomdb.Connection, name: str, id_type: str | None) -> list[Id]:
    """The document with that id or, if there is none, the passages of that file or folder."""
    stored = [found for found in stored_ids(con, name) if id_type in (None, type(found).__name__)]
    if len(stored) > 1:
        raise DataError(f"there are documents with ids {name} and {name!r}: pass --id-type")
    if stored or id_type or not name or "\0" in name:  # an empty name would be the current folder
        return stored
    path = source_path(name)
    of_path = {"$or": [from_source(str(path)), under(path)]}
    return stored_ids(con, str(path)) or [document.id for document in con.scan(of_path)]


@click.command()
@common.file_argument
@common.collection_option
@_ids
@common.where_option
@_id_type
def get(
    file: Path, collection: str | None, ids: tuple[str, ...], where: Any, id_type: str | None
) -> None:
    """Print the id, text and metadata of documents as JSON Lines: IDS, or all that match.

    The path of a file or folder that was added stands for its passages.
    """
    with common.reading(file, collection) as con, con.snapshot():
        named = [_named(con, name, id_type) for name in ids]
        if [] in named:
            raise DataError(f"there is no document with the id or path {ids[named.index([])]!r}")
        for document in con.scan(where, ids=list(dict.fromkeys(chain(*named))) or None):
            common.print_json(tagged.record(document))


@click.command()
@common.file_argument
@common.collection_option
@_ids
@common.where_option
@_id_type
def delete(
    file: Path, collection: str | None, ids: tuple[str, ...], where: Any, id_type: str | None
) -> None:
    """Delete the documents with IDS, or those that match --where; with both, those that do both.

    The path of a file or folder that was added stands for its passages.
    """
    with common.existing(file, collection) as con, con.transaction():
        named = {found for name in ids for found in _named(con, name, id_type)}
        count = con.delete(named if ids else None, where=where)
    click.echo(f"deleted {count} documents")
