"""The verb `search`."""

import sys
from pathlib import Path
from typing import Any

import click

from tachiomdb import Connection, Hit, tagged
from tachiomdb.cli import common
from tachiomdb.cli.display import Span, show_hit, strong_spans
from tachiomdb.errors import NoTextError
from tachiomdb.types import MODES, Mode


def _marked_hits(
    con: Connection, text: str, mode: Mode | None, marks: bool, options: dict[str, Any]
) -> list[tuple[Hit, list[Span]]]:
    """Each hit and, with `marks`, the spans of its text that match."""
    if mode == "semantic":
        query = con.encode_query(text)
        with con.snapshot():
            hits = con.search(query, **options).fetchall()
            return [
                (hit, strong_spans(con.explain(query, hit.id)) if marks else []) for hit in hits
            ]
    try:
        hits = con.search(text, mode=mode or "hybrid", **options).fetchall()
    except NoTextError:
        if mode:
            raise
        return _marked_hits(con, text, "semantic", marks, options)
    return [(hit, con.highlight(text, hit.text) if marks and hit.text else []) for hit in hits]


@click.command()
@common.file_argument
@common.collection_option
@click.argument("words", nargs=-1)
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Hits to show.")
@click.option("--offset", type=click.IntRange(0), default=0, help="Hits to skip, for a later page.")
@click.option("--mode", type=click.Choice(MODES), help="[default: hybrid]")
@common.keyword_weight_option
@common.where_option
@click.option("--group-by", metavar="FIELD", help="One hit for each value, as of source.")
@common.effort_option
@click.option("--model", help="For a FILE that records none by name.")
@common.json_option
def search(
    file: Path,
    collection: str | None,
    words: tuple[str, ...],
    mode: Mode | None,
    model: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Print the passages of FILE that best match WORDS, or each line of standard input.

    Words in double quotes are a phrase. Keyword mode loads no model.
    """
    queries = [" ".join(words)] if words else filter(None, map(str.strip, sys.stdin))
    with common.reading(file, collection, model) as con:
        if not model and mode != "keyword":
            common.check_loadable(file, con.model_info())
        con.count(options["where"])  # a faulty filter is refused before the model loads
        for text in queries:
            found = _marked_hits(con, text, mode, not as_json, options)
            asked = {} if words else {"query": text}
            if asked and not as_json:
                click.secho(f"> {common.printable(text)}", bold=True)
            for hit, spans in found:
                if as_json:
                    common.print_json(tagged.record(hit, score=hit.score, **asked))
                else:
                    show_hit(hit, spans)
