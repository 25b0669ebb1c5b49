"""Reading files of records: JSON Lines, Parquet, tables and spreadsheets."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from tachiomdb.errors import DataError
from tachiomdb.ingest import records
from tachiomdb.ingest.converting import convert
from tachiomdb.ingest.decoding import repaired, text_lines
from tachiomdb.ingest.json_lines import read_objects
from tachiomdb.ingest.rows import Row
from tachiomdb.ingest.sections import Section
from tachiomdb.ingest.tables import read_table, table_of_rows


def _sections(numbered: Iterable[tuple[int, dict[str, Any]]]) -> list[Section]:
    sections = []
    for line, fields in numbered:
        record_id, text, metadata = records.interpret(fields)
        sections.append(Section(text, {"line": line}, metadata, record_id))
    if sections and not any(section.text for section in sections):
        raise DataError("none of its records has any text")
    return sections


def _parse(line: str) -> Any:
    """JSON can escape half of a surrogate pair, which could not be stored."""
    parsed = json.loads(line)
    may_be_broken = "\\ud" in line or "\\uD" in line
    return json.loads(repaired(json.dumps(parsed, ensure_ascii=False))) if may_be_broken else parsed


def json_lines(data: bytes) -> list[Section]:
    return _sections(read_objects(io.BytesIO(data), _parse))


def parquet(data: bytes) -> list[Section]:
    return _sections(enumerate(convert("parquet", "Parquet file", data), 1))


def table(data: bytes) -> list[Section]:
    return _sections(records.table_records(read_table(text_lines(data), records.known)))


def _sheet(rows: list[Row]) -> list[Section]:
    """Its records or, if it is no table but a form or a list of notes, its text."""
    try:
        if sections := _sections(records.table_records(table_of_rows(rows, records.known))):
            return sections
    except DataError:
        pass
    lines, above = [], rows[0].line
    for row in rows:
        lines += ["\n" * (row.line - above), " ".join(row.source.split())]
        above = row.line
    return [Section("".join(lines), {"line": rows[0].line}, {}, has_lines=True)]


def workbook(data: bytes) -> Iterator[Section]:
    taken: set[Any] = set()
    for name, numbered in convert("workbook", "spreadsheet", data):
        rows = [Row(line, cells, "\t".join(cells).replace("\n", " ")) for line, cells in numbered]
        for section in _sheet(rows) if rows else ():
            if section.id in taken:  # each sheet may count from 1, and one may repeat an id
                section = section._replace(id=f"{name}!{section.place['line']}")
            elif section.id is not None:
                taken.add(section.id)
            own = {"record_sheet" if k == "sheet" else k: v for k, v in section.metadata.items()}
            yield section._replace(metadata={**own, "sheet": name})
