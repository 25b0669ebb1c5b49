"""Reading a table as people save it: with any separator, a title, and perhaps no header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from tachiomdb.errors import DataError
from tachiomdb.ingest import headers
from tachiomdb.ingest.headers import Known
from tachiomdb.ingest.rows import (
    NO_SEPARATOR,
    Row,
    escapes_quotes,
    is_prose,
    literal_cells,
    split_rows,
)

_SAMPLE_ROWS = 50  # the layout is judged from this many
_MARKDOWN = re.compile(r"```\w*\s*|\|( *:?-+:? *\|)+\s*")  # a code fence, or a table's rule


class Table(NamedTuple):
    """Every row that is not blank is in one of the first three fields."""

    title: list[Row]
    header: Row | None
    rows: list[Row]
    is_id_and_text: bool = False  # without a header, but with the columns of a collection.tsv


def _sample(lines: Sequence[str], separator: str) -> list[Row]:
    return list(islice(split_rows(lines, separator), _SAMPLE_ROWS))


def _fit(rows: list[Row], separator: str, known: Known) -> tuple[int, int, bool, int]:
    """How well a separator explains the rows that it made. A greater result is better."""
    split = [row for row in rows if len(row.cells) > 1]
    if not split:
        return 0, 0, False, 0
    width, alike = Counter(len(row.cells) for row in split).most_common(1)[0]
    unlike_prose = sum(not is_prose(row.source, separator) and not row.fault for row in split)
    names = max(known(row.cells) for row in split) if 2 * len(split) >= len(rows) else 0
    is_named = any(known(row.cells) > 1 for row in split)
    return max(names, 2 * is_named), alike + unlike_prose, separator == "\t", width


def _layout(lines: Sequence[str], separators: str, known: Known) -> tuple[str, list[Row], int]:
    """The separator, the first rows, and how many of those are a title."""
    samples = {separator: _sample(lines, separator) for separator in separators}
    separator = max(samples, key=lambda mark: _fit(samples[mark], mark, known))
    rows = samples[separator]
    if not rows:
        return separator, rows, 0
    start = headers.table_start(rows, separator, known)
    top, *below = rows[start:]
    is_alone = 2 * sum(len(row.cells) > 1 for row in below) < len(below)
    is_text = is_prose(top.source, separator) or top.source.startswith("sep=")
    if len(top.cells) > 1 and not (is_alone and is_text and not known(top.cells)):
        return separator, rows, start
    rows = _sample(lines, NO_SEPARATOR)
    return NO_SEPARATOR, rows, headers.column_start(rows, known)


def _settle_quotes(rows: list[Row], separator: str, is_id_and_text: bool) -> list[Row]:
    """The rows, with their quotes as text if the file turns out not to use them for quoting.

    Text with commas must be quoted, so there a faulty quote is an error. Most programs that
    write tabs, or a single column, quote nothing.
    """
    fault = next((row.fault for row in rows if row.fault), None)
    if fault and separator not in ("\t", " ", NO_SEPARATOR):
        raise DataError(f'{fault}. Put a cell that has quotes in quotes, with each " in it as ""')

    def needs_quoting(row: Row) -> bool:
        return "\n" in row.source or escapes_quotes(row.source, separator)

    if not fault and not (is_id_and_text and not any(map(needs_quoting, rows))):
        return rows
    if separator != NO_SEPARATOR and all(row.source.startswith('"') for row in rows):
        return rows
    return [
        row if "\n" in row.source else row._replace(cells=literal_cells(row.source, separator))
        for row in rows
    ]


def read_table(lines: Sequence[str], known: Known, separators: str = ",;\t|") -> Table:
    """`known` counts the column names that the caller expects among a row's cells."""
    lines = list(lines)
    for at in (*range(min(len(lines), _SAMPLE_ROWS)), *range(len(lines))[-_SAMPLE_ROWS:]):
        is_unquoted = _MARKDOWN.fullmatch(lines[at]) and "".join(lines[:at]).count('"') % 2 == 0
        if is_unquoted:  # around a table that was pasted from a chat
            lines[at] = "\n"
    separator, sample, start = _layout(lines, separators, known)
    if not sample:
        return Table([], None, [])
    is_id_and_text = separator == "\t" and headers.is_id_and_text(sample[start:], known)
    rows = _settle_quotes(list(split_rows(lines, separator))[start:], separator, is_id_and_text)
    if is_id_and_text or headers.is_data(sample[start:], known):
        return Table(sample[:start], None, rows, is_id_and_text)
    return Table(sample[:start], rows[0], rows[1:])


def table_of_rows(rows: list[Row], known: Known) -> Table:
    """The table in a spreadsheet's rows, which need no splitting. There must be at least one."""
    sample = rows[:_SAMPLE_ROWS]
    if len(rows[0].cells) > 1:
        start = headers.table_start(sample, "\t", known)
    else:
        start = headers.column_start(sample, known)
    if headers.is_data(sample[start:], known):
        return Table(rows[:start], None, rows[start:])
    return Table(rows[:start], rows[start], rows[start + 1 :])
