"""Relevance labels, as BEIR, TREC or a spreadsheet saves them."""

import re
from contextlib import suppress
from pathlib import Path

from tachiomdb import DataError
from tachiomdb.ingest.decoding import text_lines
from tachiomdb.ingest.rows import Row
from tachiomdb.ingest.tables import read_table

Qrels = dict[str, dict[str, int]]  # query id to document id to grade

MAX_GRADE = 1000  # the evaluator's memory grows with the largest grade
_HEADINGS = (
    ("(q|query|topic).?(id|no)", "query|topic"),
    ("(corpus|doc|document|passage|p|d).?(id|no)", "doc|document|passage"),
    ("score|rel|relevance|grade|label",),
)
_UNNAMED_COLUMNS = {3: [0, 1, 2], 4: [0, 2, 3]}  # BEIR's, and TREC's
_TREC_FIELD = re.compile(r"\S+", re.ASCII)  # other kinds of space may be part of an id
_TREC_ITERATION = re.compile(r"Q?\d+(\.\d+)?")


def _named_columns(row: list[str]) -> list[int] | None:
    """Where a header puts the query, the document and the grade; None if it is no header."""
    found = [
        [i for name in names for i, cell in enumerate(row) if re.fullmatch(name, cell, re.I)]
        for names in _HEADINGS
    ]
    return [places[0] for places in found] if all(found) else None


def _label(row: list[str], columns: list[int] | None) -> tuple[str, str, int] | None:
    if columns and len(row) > max(columns):
        query, document, grade = (row[column] for column in columns)
        with suppress(ValueError):
            number = float(re.sub(r",0\d?$", "", grade))
            if query and document and number.is_integer() and abs(number) <= MAX_GRADE:
                return query, document, int(number)
    return None


def find_qrels(folder: Path) -> Path | None:
    found = sorted(folder.glob("qrels.tsv")) or sorted(folder.glob("qrels*.tsv"))
    found = found or sorted(folder.glob("qrels/test.tsv"))
    if len(found) > 1:
        raise DataError(f"{folder} has {found[0].name} and {found[1].name}: choose with --qrels")
    return found[0] if found else None


def _trec_rows(lines: list[str]) -> list[Row] | None:
    """The rows of a file in TREC's format: four fields between white space, and no quoting."""
    rows = []
    for number, line in enumerate(lines, 1):
        between_tabs = [cell.strip(" \n") for cell in line.split("\t")]
        fields = _TREC_FIELD.findall(line)
        if len(fields) > 4 and len(between_tabs) == 4:  # an id with a space, in a file of tabs
            fields = between_tabs
        if fields:
            rows.append(Row(number, fields, line.rstrip("\n")))
    first = next((row for row in rows if not _is_comment(row, _UNNAMED_COLUMNS[4])), None)
    if first is None or len(first.cells) != 4 or not _label(first.cells, _UNNAMED_COLUMNS[4]):
        return None
    has_three_columns = (
        first.source.count("\t") == 2 and first.source.split("\t")[0] == first.cells[0]
    )
    return rows if _TREC_ITERATION.fullmatch(first.cells[1]) and not has_three_columns else None


def _table_rows(lines: list[str]) -> list[Row]:
    """The rows of a table, from its header on if it has one."""

    def known(cells: list[str]) -> int:
        return len(_named_columns(cells) or ())

    table = read_table(lines, known)
    if 2 * sum(len(row.cells) >= 3 for row in table.rows) <= len(table.rows):
        spaced = read_table(lines, known, separators=" ")
        table = table if table.header and known(table.header.cells) else spaced
    if table.header and known(table.header.cells):
        return [table.header, *table.rows]
    return [*table.title, *filter(None, [table.header]), *table.rows]


def _is_comment(row: Row, columns: list[int]) -> bool:
    return row.source.startswith("#") and not _label(row.cells, columns)


def _unnamed_columns(rows: list[Row]) -> list[int]:
    """Where the query, the document and the grade are, passing over empty columns."""
    rows = [row for row in rows if not row.source.startswith("#")] or rows
    filled = sorted({at for row in rows for at, cell in enumerate(row.cells) if cell})
    return [filled[at] for at in _UNNAMED_COLUMNS.get(len(filled), [])]


def _read_labels(lines: list[str]) -> Qrels:
    trec_rows = _trec_rows(lines)
    rows = trec_rows or _table_rows(lines)
    columns = _UNNAMED_COLUMNS[4] if trec_rows else _unnamed_columns(rows)
    qrels: Qrels = {}
    for row in rows:
        label = None if trec_rows and len(row.cells) != 4 else _label(row.cells, columns)
        if label:
            query, document, grade = label
            if qrels.setdefault(query, {}).setdefault(document, grade) != grade:
                raise DataError(f"line {row.line} has a second grade for {query!r}, {document!r}")
        elif named := _named_columns(row.cells):
            columns = named
        elif not _is_comment(row, columns):
            raise DataError(
                f"line {row.line} must have a query id, a document id and a whole grade up to "
                f"{MAX_GRADE}, in the same columns as every other, not {row.source[:80]!r}"
            )
    if not qrels:
        raise DataError("it holds no labels")
    return qrels


def read_qrels(path: Path) -> Qrels:
    """TREC's labels, or a table of query, document and grade under an optional header."""
    try:
        return _read_labels(text_lines(path.read_bytes()))
    except DataError as error:
        raise DataError(f"cannot read {path}: {error}") from error
