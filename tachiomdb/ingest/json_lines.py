"""Reading JSON Lines."""

import json
from collections.abc import Callable, Iterator
from typing import IO, Any

from tachiomdb.errors import DataError
from tachiomdb.ingest.decoding import text_lines

_ONE_A_LINE = "JSON Lines has one whole object on each line"


def read_objects(
    file: IO[bytes], parse: Callable[[str], Any] = json.loads
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the number of its line. Blank lines are skipped."""
    for number, line in enumerate(text_lines(file.read()), 1):
        if not line.strip():
            continue
        try:
            fields = parse(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"line {number} is not JSON: {cause}; {_ONE_A_LINE}") from error
        if not isinstance(fields, dict):
            raise DataError(f"line {number} is not a JSON object; {_ONE_A_LINE}")
        yield number, fields
