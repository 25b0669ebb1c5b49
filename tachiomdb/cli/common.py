"""What the verbs share: arguments, opening a file, and printing safely."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import tachiomdb
from tachiomdb import tagged
from tachiomdb.ingest.finding import source_path

_JOINERS = "\u200c\u200d"  # invisible, but needed to spell Persian, Indic scripts and emoji
_NEGATIONS = ("$ne", "$nin")
_ON_PATHS = ("$eq", "$in", *_NEGATIONS)

PATH = click.Path(path_type=Path, readable=False)
file_argument = click.argument("file", type=PATH)
folder_argument = click.argument("folder", type=PATH)
collection_option = click.option(
    "--collection", metavar="NAME", help="One of FILE's named collections, not the default one."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
effort_option = click.option(
    "--effort", default=1.0, show_default=True, help="Speed for recall, 0.1 to 10."
)
keyword_weight_option = click.option(
    "--keyword-weight", type=float, help="BM25's share of a hybrid score.  [default: by the query]"
)


def _with_absolute_paths(condition: Any) -> Any:
    """A condition on `source`, with its paths as `add` records them."""
    if isinstance(condition, str) and condition and "\0" not in condition:
        return str(source_path(condition))
    if isinstance(condition, list):
        return list(map(_with_absolute_paths, condition))
    if not isinstance(condition, dict):
        return condition
    absolute = {
        operator: _with_absolute_paths(value) if operator in _ON_PATHS else value
        for operator, value in condition.items()
    }
    if isinstance(prefix := condition.get("$prefix"), str) and prefix:
        # Only its folder is resolved: the rest may be half of a name.
        folder, rest = (prefix, "") if prefix in (".", "..") else os.path.split(prefix)
        absolute["$prefix"] = os.path.join(_with_absolute_paths(folder or "."), rest)
    return absolute


def _either_spelling(where: Any) -> Any:
    """A filter in which a `source` matches as it is written, or as the path that it names."""
    if not isinstance(where, dict):
        return list(map(_either_spelling, where)) if isinstance(where, list) else where
    rest = {k: _either_spelling(v) if k.startswith("$") else v for k, v in where.items()}
    if _with_absolute_paths(where.get("source")) == where.get("source"):
        return rest
    written = rest.pop("source")
    # What is wanted may match in either spelling. What is ruled out must match in neither.
    conditions = {"$or": written}
    if isinstance(written, dict):
        conditions = {
            "$or": {k: v for k, v in written.items() if k not in _NEGATIONS},
            "$and": {k: v for k, v in written.items() if k in _NEGATIONS},
        }
    parts = [
        {join: [{"source": condition}, {"source": _with_absolute_paths(condition)}]}
        for join, condition in conditions.items()
        if condition
    ]
    return {"$and": [rest, *parts] if rest else parts}


def _read_filter(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    try:
        filters = [tagged.loads(text) for text in given]
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from error
    if not all(isinstance(where, dict) for where in filters):
        raise click.BadParameter("""it must be a JSON object, such as '{"year": 2024}'""")
    return _either_spelling({"$and": filters} if filters[1:] else next(iter(filters), None))


where_option = click.option(
    "--where",
    metavar="JSON",
    multiple=True,  # a repeated option would otherwise drop the first filter
    callback=_read_filter,
    help="""A filter on metadata, such as '{"year": {"$gte": 2020}}'.""",
)


@contextmanager
def reading(
    file: Path, collection: str | None, model: str | None = None
) -> Iterator[tachiomdb.Connection]:
    """A read-only connection. It asks for --collection if only named ones can have been meant."""
    with tachiomdb.connect(file, collection=collection, readonly=True, model=model) as con:
        if collection is None and not len(con) and (names := con.collections()):
            listed = ", ".join(names[:10]) + (", …" if names[10:] else "")
            raise tachiomdb.DataError(f"pass --collection, since {file} has these: {listed}")
        yield con


@contextmanager
def existing(file: Path, collection: str | None) -> Iterator[tachiomdb.Connection]:
    """A connection that writes, but fails rather than create a file or a collection."""
    with reading(file, collection), tachiomdb.connect(file, collection=collection) as con:
        yield con


@contextmanager
def if_present(file: Path, collection: str | None) -> Iterator[tachiomdb.Connection | None]:
    """A read-only connection, for a verb that will otherwise create the collection."""
    if not file.is_file() or not file.stat().st_size:
        yield None
        return
    with tachiomdb.connect(file, readonly=True) as con:
        yield con.collection(collection) if collection in (None, *con.collections()) else None


def check_loadable(file: Path, model: tachiomdb.ModelInfo | None) -> None:
    if model is None:
        raise tachiomdb.DataError(
            f"{file} does not record which model made its vectors: pass --model"
        )
    if not model.loadable:
        raise tachiomdb.DataError(
            f"{file} was made with a program's own encoder: use it from that program, "
            "or pass --model if the same model has a name or folder"
        )


def printable(text: str) -> str:
    """With control characters spelled out, so that a terminal does not obey them."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text
    )


def complain(message: str) -> None:
    click.echo(f"tachiomdb: {printable(message)}", err=True)


def print_json(value: Any) -> None:
    """With text as it is written, but control characters escaped, as a terminal would obey them."""
    line = json.dumps(value, ensure_ascii=False)
    if not line.isprintable():
        line = "".join(c if c.isprintable() else json.dumps(c).strip('"') for c in line)
    click.echo(line)


def print_fields(fields: dict[str, object], as_json: bool) -> None:
    if as_json:
        print_json(fields)
        return
    for name, value in fields.items():
        if isinstance(value, tuple):
            value = ", ".join(value) or "nothing"
        shown = f"{value:.4f}" if isinstance(value, float) else "none" if value is None else value
        click.echo(f"{name:<19}{printable(str(shown))}")
