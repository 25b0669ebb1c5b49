"""The verb `search`."""

import sys
from pathlib import Path
from typing import Any

import click

from tachiomdb.cli import common, tagged
from tachiomdb.cli.display import show_hit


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
            common.check_loadable(file, con.model_info())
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
