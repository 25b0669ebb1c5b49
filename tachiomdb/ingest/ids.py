"""Finding the document that a string names, where ids arrive as text but may be integers."""

import re

from tachiomdb.ingest.store import Store
from tachiomdb.types import Id
from tachiomdb.validation.scalars import MAX_INTEGER_BITS

# As str() writes an integer, so "007" names no integer. The limit keeps int() from refusing it.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,4000}")


def stored_ids(con: Store, name: str) -> list[Id]:
    """The ids that exist and are written as `name`: the string first, then the integer."""
    spellings: list[Id] = [name]
    if isinstance(name, str) and _INTEGER.fullmatch(name):
        number = int(name)
        if number.bit_length() <= MAX_INTEGER_BITS:
            spellings.append(number)
    return [spelling for spelling in spellings if spelling in con]
