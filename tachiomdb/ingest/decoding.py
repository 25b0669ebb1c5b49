"""Turning a file's bytes into text."""

import io
from collections.abc import Iterator
from typing import IO

from tachiomdb.errors import DataError


def text_lines(file: IO[bytes]) -> Iterator[str]:
    """The lines of a UTF-8 file, each ending in "\\n" whichever system saved it."""
    try:
        with io.TextIOWrapper(file, "utf-8-sig") as lines:
            for line in lines:
                if "\0" in line:
                    raise DataError("it has NUL bytes, so it is not UTF-8 text: save it as UTF-8")
                yield line
    except UnicodeDecodeError as error:
        raise DataError(f"it is not UTF-8 text ({error.reason}): save it as UTF-8") from error
