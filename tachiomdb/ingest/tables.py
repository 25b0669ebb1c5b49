"""Records, from CSV as people save it or from JSON: which field is the id, and which the text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from tachiomdb.errors import DataError

_IDS = ("_id", "id", "doc_id", "docid")
_TEXTS = ("text", "content", "contents", "body", "passage", "abstract")
_TITLE = "title"
_HEADER_WITHIN = 30  # rows
_LONGEST_CELL = 1 << 28
_DATA = re.compile(r"[-+]?[\d.,]+|(\S+\s+){2,}\S+[.!]|.{200,}", re.DOTALL)  # a number, or prose

Row = tuple[int, list[str]]  # its first line, and its cells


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


def _rows(text: str, separator: str, quoted: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"the row on line {line} is not valid CSV: {error}") from error


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _known(cells: list[str]) -> int:
    """How many of an id, a title and a text the cells name."""
    names = set(map(str.lower, cells))
    return sum(not names.isdisjoint(kind) for kind in (_IDS, _TEXTS, [_TITLE]))


def _header_in(rows: list[Row]) -> Row | None:
    """The first row that is plainly one or, failing that, as wide as the table and not data."""
    if plain := next((row for row in rows if _known(row[1]) > 1), None):
        return plain
    width = sorted(len(cells) for _, cells in rows)[(len(rows) - 1) // 2]  # the median
    wide = (row for row in rows if len(row[1]) >= width and 2 * _filled(row[1]) >= width)
    for line, cells in wide:
        if _known(cells):
            return line, cells
        if _filled(cells) > 1:
            return None if any(map(_DATA.fullmatch, cells)) else (line, cells)
    return None


def _layout(text: str) -> tuple[str, Row]:
    """The separator, and the header, above which there may be a title."""
    found = []
    for separator in ",;\t|":
        rows: list[Row] = []
        with suppress(DataError):
            rows.extend(islice(_rows(text, separator), _HEADER_WITHIN))
        if rows and (header := _header_in(rows)):
            alike = sum(len(cells) == len(header[1]) > 1 for _, cells in rows)
            found.append(((_known(header[1]), alike, _filled(header[1])), separator, header))
    if not found:
        raise DataError("it has no header row that names its columns, such as id and text")
    return max(found, key=lambda layout: layout[0])[1:]


def _all_rows(text: str, separator: str) -> list[Row]:
    try:
        return list(_rows(text, separator))
    except DataError:
        if separator != "\t":
            raise
        return list(_rows(text, separator, quoted=False))  # as most programs write TSV


def read_csv(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each record's line, and its cells by column."""
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator, (header_line, header) = _layout(text)
    named = [name.lower() for name in header if name]
    if len(set(named)) < len(named):
        raise DataError(f"the header on line {header_line} names a column twice")
    for line, cells in _all_rows(text, separator):
        if line > header_line and cells not in (header, ["```"]):  # as pasted from a chat
            if any(cells[len(header) :]):
                raise DataError(f"line {line} has more cells than the header: quote the text")
            pairs = zip(header, cells + [""] * len(header), strict=False)
            numbered = enumerate(pairs, 1)
            yield (
                line,
                {name or f"column {n}": cell for n, (name, cell) in numbered if name or cell},
            )
