"""Telling a table's title, header and data apart, from its first rows.

Rows above the header are dropped, so a row counts as a title only if it could not be a row of the
table. Where two readings are possible, the one that drops nothing wins.
"""

import re
from collections.abc import Callable, Sequence

from tachiomdb.errors import DataError
from tachiomdb.ingest.rows import Row, is_prose

# How many of the columns that the caller is looking for a row's cells name.
Known = Callable[[list[str]], int]

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*")
_PREAMBLE = re.compile(r"# |sep=.$")  # a comment, or the line that tells Excel the separator
_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_SENTENCE = re.compile(r".{200,}|(\S+\s+){2,}\S+[.!]|.+。", re.DOTALL)


def _extent(row: Row) -> int:
    """Its width without the empty cells at its end, with which spreadsheets pad a title."""
    return max(column for column, cell in enumerate(row.cells, 1) if cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def _is_set_apart(rows: Sequence[Row], index: int) -> bool:
    """Whether a blank line is above this row, in a table that is not double-spaced."""

    def gap_above(at: int) -> bool:
        above = rows[at - 1]
        return rows[at].line > above.line + above.source.count("\n") + 1

    below = [gap_above(at) for at in range(index + 1, len(rows))]
    return 0 < index < len(rows) and gap_above(index) and not (below and all(below))


def _is_remark(row: Row, below: Sequence[Row], separator: str) -> bool:
    """Whether it is a comment, or a line such as "Sales, May 2024" whose comma is punctuation."""
    if row.source.startswith("# ") and row.cells[0] != "#" and len(row.cells[0].split()) > 2:
        return True
    is_alone = bool(below) and not is_prose(below[0].source, separator)
    return is_alone and is_prose(row.source, separator) and _has_digit(row.source)


def _named_header(rows: Sequence[Row], separator: str, known: Known) -> int | None:
    """The first row that names several known columns, if only a title can be above it."""
    index = next((at for at, row in enumerate(rows) if known(row.cells) > 1), None)
    if index is None:
        return None
    header, is_apart = rows[index], _is_set_apart(rows, index)

    def is_title(row: Row) -> bool:
        reads_as_text = is_prose(row.source, separator) and not is_prose(header.source, separator)
        return _extent(row) < _extent(header) or reads_as_text or row.source.startswith("# ")

    as_wide = [row for row in rows[:index] if not is_title(row)]
    if not as_wide:
        return index
    is_dated_or_apart = is_apart or _has_digit(as_wide[0].source)  # as "Report,2024" is
    if (
        len(as_wide) == 1
        and is_dated_or_apart
        and not is_data([*as_wide, *rows[index + 1 :]], known)
    ):
        return index
    if is_apart:
        raise DataError(
            f"line {as_wide[0].line} and line {header.line} could each be the header: "
            f"remove the lines above line {header.line}, or only the blank one"
        )
    return None


def table_start(rows: Sequence[Row], separator: str, known: Known) -> int:
    """The index of the first row that is not a title, in a table of several columns."""
    if (named := _named_header(rows, separator, known)) is not None:
        return named
    width = max(map(_extent, rows))
    after_gap = next((at for at in range(len(rows)) if _is_set_apart(rows, at)), 0)
    above, under = rows[:after_gap], rows[after_gap : after_gap + 2]
    is_block = len(under) > 1 and max(map(_extent, above), default=width) < min(map(_extent, under))

    def is_title(at: int) -> bool:
        row = rows[at]
        if known(row.cells):
            return False
        is_lone = _filled(row) == 1 and _extent(row) < width
        return is_lone or _is_remark(row, rows[at + 1 :], separator)

    # A narrow row of several cells may be the header of rows that have too many. It is a title
    # only with a blank line below it, and a row that is no data below that.
    first = after_gap if is_block and not is_data(rows[after_gap:], known) else 0
    start = next((at for at in range(first, len(rows)) if not is_title(at)), 0)
    top, *below = rows[start:]
    if 2 * sum(len(row.cells) > 1 for row in below) <= len(below):
        return 0
    if is_prose(top.source, separator):
        # These may be sentences with commas, in one column.
        is_even = all(len(row.cells) == len(top.cells) for row in below)
        is_wide = start == 1 and len(top.cells) > 2
        is_plain = known(top.cells) or _is_set_apart(rows, start) or is_wide
        return start if is_even and is_plain and not is_data(rows[start:], known) else 0
    return start


def column_start(rows: Sequence[Row], known: Known) -> int:
    """The index of the first row that is not a title, in a table of one column."""
    first = next((at for at, row in enumerate(rows) if not _PREAMBLE.match(row.source)), 0)
    for at, row in enumerate(rows):
        if known(row.cells) and (at <= first + 1 or _is_set_apart(rows, at)):
            return at
    if _is_set_apart(rows, first + 1):
        title, name = rows[first].cells[0], rows[first + 1].cells[0]
        return first + (" " in title and " " not in name)
    return first


def _numbers_are_names(numbers: dict[int, str], below: Sequence[Row]) -> bool:
    """Whether a first row's numbers, by column, are years or a count, as columns are named."""
    if not all(cell.isdecimal() and len(cell) <= 4 for cell in numbers.values()):
        return False
    values = list(map(int, numbers.values()))
    under = [row.cells[at] for row in below for at in numbers if at < len(row.cells)]
    if all(map(_YEAR.fullmatch, numbers.values())):
        if len(values) == 1:
            return not any(len(cell) == 4 and cell.isdecimal() for cell in under)
        is_ordered = sorted(set(values)) in (values, values[::-1])
        return is_ordered and not all(map(_YEAR.fullmatch, under))
    from_zero = len(values) > 1 and values == list(range(len(values)))
    return from_zero or (len(values) > 2 and values == list(range(1, len(values) + 1)))


def is_data(rows: Sequence[Row], known: Known) -> bool:
    """Whether the first of a table's rows holds values, so that the table has no header."""
    top, *below = rows
    if known(top.cells) > 1:
        return False
    # With one known name, only an id in the first column can show that the name is a value.
    cells = top.cells[:1] if known(top.cells) else top.cells
    numbers = {at: cell for at, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}
    if numbers and not _numbers_are_names(numbers, below):
        return True

    def pattern(cell: str) -> str:
        return re.sub(r"\d+", "0", cell)

    for cell, under in zip(cells, below[0].cells if below else (), strict=False):
        if _has_digit(cell) and cell not in numbers.values() and pattern(cell) == pattern(under):
            return True  # such as d1 above d2, or two dates
    if len(top.cells) == 1 and len(cells[0].split()) > 3 and not cells[0].endswith(("?", ":")):
        return True
    return any(map(_SENTENCE.fullmatch, cells))


def is_id_and_text(rows: Sequence[Row], known: Known) -> bool:
    """Whether the rows have an id and a text each and no header, as ColBERT's collection.tsv."""
    ids = [row.cells[0] for row in rows]
    if _extent(rows[0]) > 2 or len(rows[0].cells) < 2 or len(set(ids)) < len(ids):
        return False
    if not ids[0] or sum(" " in name for name in ids) > len(ids) / 2:
        return False
    if ids[1:] and all(map(str.isdecimal, ids[1:])) and not _has_digit(ids[0]):
        return False  # a name above numbers
    if is_data(rows, known):
        return True
    return not known(rows[0].cells) and (_has_digit(ids[0]) or len(rows[0].cells[1].split()) > 2)
