"""Records, from a table's rows or from JSON: which field is the id, and which the text."""

import re
from collections.abc import Iterator
from typing import Any

from tachiomdb.errors import DataError
from tachiomdb.ingest.rows import Row
from tachiomdb.ingest.tables import Table

_IDS = ("_id", "id", "doc_id", "docid")
_TEXTS = ("text", "content", "contents", "body", "passage", "abstract")
_TITLE = "title"


def _strings(value: Any) -> Iterator[str]:
    """Those within a value that are not blank, in order."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and value.strip():
            yield value.strip()


def interpret(fields: dict[str, Any]) -> tuple[Any, str, dict[str, Any]]:
    """A record's id, its text, and its other fields. With no text field, every string is text."""
    names = {name.strip().lower(): name for name in fields}
    id_name = next((names[name] for name in _IDS if name in names), None)
    text_names = [names[name] for name in _TEXTS if name in names]
    text_name = next((name for name in text_names if any(_strings(fields[name]))), None)
    rest = {name: value for name, value in fields.items() if name not in (id_name, text_name)}
    title = fields[names[_TITLE]] if _TITLE in names else None
    parts = [title, text_name and fields[text_name]] if text_names else rest
    record_id = None if id_name is None or fields[id_name] == "" else fields[id_name]
    return record_id, " ".join(_strings(parts)), rest


def known(cells: list[str]) -> int:
    """How many of an id, a text and a title the cells name. "Title" alone may well be a title."""
    names = set(map(str.lower, cells))
    count = sum(not names.isdisjoint(kind) for kind in (_IDS, _TEXTS))
    return count + (count > 0 and _TITLE in names)


def _fields(row: Row, names: list[str], columns: str) -> dict[str, str]:
    if any(row.cells[len(names) :]):
        raise DataError(f"line {row.line} has more cells than {columns}: quote the text")
    pairs = enumerate(zip(names, row.cells + [""] * len(names), strict=False), 1)
    fields = {name or f"column {number}": cell for number, (name, cell) in pairs if name or cell}
    # A record without text is skipped, so words that never reached its text column would be lost.
    is_cut_short = len(row.cells) < len(names) and not interpret(fields)[1]
    if is_cut_short and not all(re.fullmatch(r"[\w.-]*", cell) for cell in row.cells):
        raise DataError(
            f"line {row.line} has fewer cells than {columns}, and no text: "
            "remove it, or quote the text that it continues"
        )
    return fields


def table_records(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    """Each record's line, and its cells by column."""
    if table.header:
        names, columns = table.header.cells, f"the header on line {table.header.line}"
    elif table.is_id_and_text or not table.rows:
        names, columns = ["id", "text"], "an id and a text"
    else:
        raise DataError(
            "it has no header row that names its columns, such as id and text: "
            f"line {table.rows[0].line} looks like data"
        )
    named = [name.lower() for name in names if name]
    if len(set(named)) < len(named):
        raise DataError(f"{columns} names a column twice")
    for row in table.rows:
        if not table.header or row.cells != names:  # joined files repeat their header
            yield row.line, _fields(row, names, columns)
