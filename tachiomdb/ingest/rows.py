"""Splitting a table's lines into rows of cells, without letting a stray quote swallow rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

NO_SEPARATOR = "\x1f"  # for a table of one column: a character that text does not contain
_LONGEST_CELL = 1 << 28
_NUMBERED_ID = re.compile(r"\S*\d\S*")
_THOUSANDS = re.compile(r"(?<=[ $€£])\d{1,3}(,\d{3})+\b")


class Row(NamedTuple):
    line: int  # the first of its lines, counted from 1
    cells: list[str]
    source: str  # as the file has it
    fault: str | None = None  # what is wrong with its quotes, which its cells then keep


def literal_cells(line: str, separator: str) -> list[str]:
    """The cells of a line in which quotes are ordinary characters."""
    return [cell.strip() for cell in line.split(None if separator == " " else separator)]


def is_prose(line: str, separator: str) -> bool:
    """Whether each separator in a line could be punctuation, as in "Yes, about 1,000"."""
    before_a_cell = rf'{separator}(?!["”] )\S'  # not as in: "Yes," she said
    return separator in ",;" and not re.search(before_a_cell, _THOUSANDS.sub("", line))


def escapes_quotes(text: str, separator: str) -> bool:
    """Whether the text has a quote written twice, as programs that quote their cells write it."""
    inside = f"[^{separator}\n ]"
    return '""' in text and re.search(f'{inside}""|""{inside}', text) is not None


def _joins_rows(lines: Sequence[str], cells: list[str], separator: str) -> bool:
    """Whether the lines that a pair of quotes joined look like rows of their own.

    The lines of a real multi-line cell seldom have all of the table's separators.
    """
    outside_quotes = re.sub(r'"[^"]*"', "", "".join(lines))
    is_spaced = f"{separator} " in outside_quotes
    is_numbered = separator != "\t" and _NUMBERED_ID.fullmatch(cells[0])

    def is_row(line: str) -> bool:
        own = literal_cells(line := line.replace('"', ""), separator)
        if len(own) < len(cells) or (cells[0] and not own[0]):
            return False
        if is_numbered and not _NUMBERED_ID.fullmatch(own[0]):
            return False
        return is_spaced or not is_prose(line, separator)

    first, *later = [is_row(line) for line in lines if line.strip()]
    return len(cells) > 1 and 2 * sum(later) > len(later) and first + sum(later) > 1


def split_rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank. A line whose quotes are faulty is a row by itself."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    # A program that escapes quotes leaves no stray one, so its multi-line cells are real.
    # Text pasted between tabs is no proof of that: it may have had doubled quotes already.
    is_escaped = separator != "\t" and any(escapes_quotes(line, separator) for line in lines)
    start = 0
    while start < len(lines):
        rest = (lines[number] for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, fault = [cell.strip() for cell in next(reader)], None
        except csv.Error as error:
            cells, fault = [], f"the row on line {start + 1} is not valid CSV: {error}"
        own = lines[start : start + reader.line_num]
        if not fault and len(own) > 1 and _joins_rows(own, cells, separator):
            ends_in_inches = re.search(r'\d"(?!")', own[-1])
            if ends_in_inches or not is_escaped:
                fault = (
                    f"the quote that opens on line {start + 1} closes on line {start + len(own)}, "
                    "and so joins lines that look like rows"
                )
        if fault:
            own, cells = own[:1], literal_cells(own[0], separator)
        if any(cells):
            yield Row(start + 1, cells, "".join(own).rstrip("\n"), fault)
        start += len(own)
