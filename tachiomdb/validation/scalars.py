"""Checking single values: numbers, strings, ids and paths."""

import math
import os
import reprlib
from typing import Any
from uuid import UUID

import numpy as np

from tachiomdb.errors import DataError
from tachiomdb.types import Id, Progress, silent

MAX_COLLECTION_NAME = 120  # characters, which fit a key of LMDB in any script
MAX_ID_LENGTH = 1 << 16
MAX_INTEGER_BITS = 4096
MAX_KEYWORDS = 1 << 20  # characters
MAX_TEXT = 1 << 28  # characters of text, and of metadata


def show(value: object) -> str:
    too_long_to_print = isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS
    return "a huge integer" if too_long_to_print else reprlib.repr(value)


def is_integer(value: object) -> bool:
    if type(value) is int:
        return True
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not is_integer(value) or value < least:
        raise DataError(f"{name} must be an integer of at least {least}, not {show(value)}")
    return min(int(value), 1 << 40)


def check_number(name: str, value: Any, least: float, most: float) -> float:
    is_number = isinstance(value, (float, np.floating)) or is_integer(value)
    if not is_number or not least <= value <= most:
        raise DataError(f"{name} must be a number from {least:g} to {most:g}, not {show(value)}")
    return float(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_)):
        raise DataError(f"{name} must be True or False, not {show(value)}")
    return bool(value)


def check_progress(progress: Progress | None) -> Progress:
    if progress is not None and not callable(progress):
        raise DataError(f"progress must be a function (stage, done, total), not {show(progress)}")
    return silent if progress is None else progress


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"{name} must be {' or '.join(map(repr, choices))}, not {show(value)}")


def check_string(value: str, what: str, longest: int) -> str:
    if len(value) > longest:
        raise DataError(f"{what} is longer than {longest} characters")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise DataError(f"{what} is not valid Unicode: {error.reason}") from None
    return str.__str__(value)


def check_keywords(value: Any, what: str) -> str:
    """Any string is valid. Half of a character, as a cut emoji leaves, becomes a question mark."""
    if not isinstance(value, str):
        raise DataError(f"{what} must be a str, not {show(value)}")
    if len(value) > MAX_KEYWORDS:
        raise DataError(f"{what} must be at most {MAX_KEYWORDS} characters long")
    return str.__str__(value) if value.isascii() else value.encode(errors="replace").decode()


def check_id(value: Any) -> Id:
    if isinstance(value, str):
        return check_string(value, "an id", MAX_ID_LENGTH)
    if isinstance(value, UUID):
        return str(value)
    if not is_integer(value):
        raise DataError(f"an id must be a str, an int or a UUID, not {show(value)}")
    if int(value).bit_length() > MAX_INTEGER_BITS:
        raise DataError(f"an integer id is longer than {MAX_INTEGER_BITS} bits")
    return int(value)


def check_timeout(timeout: float) -> float:
    return check_number("timeout", timeout, 0, math.inf)


def check_path(path: Any) -> str:
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not name or "\0" in name:
        raise DataError(f"expected the path of a file, not {show(path)}")
    return name


def check_collection(name: Any) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str) or not name:
        raise DataError(f"a collection's name must be a str that is not empty, not {show(name)}")
    return check_string(name, "a collection's name", MAX_COLLECTION_NAME)
