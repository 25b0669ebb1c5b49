"""Turning a file's bytes into text."""

import io
import re
import unicodedata

from tachiomdb.errors import DataError

_LIGATURE = re.compile("[\ufb00-\ufb06]")
_BROKEN = re.compile("[\ud800-\udfff]")
_INLINE_DATA = re.compile(r"data:[\w.+/;=-]{0,100};base64,(?:[A-Za-z0-9+/=]|%2B|%2F|%3D)*+")


class NotTextError(DataError):
    """The bytes are text in no encoding."""


def decode(data: bytes) -> str:
    """With lines that end in "\\n", whichever system saved them."""
    import chardet  # slow to import, and most verbs read no text

    era, everything = chardet.EncodingEra.MODERN_WEB, len(data) + 1
    found = chardet.detect(data, encoding_era=era, max_bytes=everything, prefer_superset=True)
    if found["encoding"] is None:
        raise NotTextError("it is not text, nor of a kind that can be read")
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"], "replace").read()


def text_lines(data: bytes) -> list[str]:
    return io.StringIO(decode(data)).readlines()


def repaired(text: str) -> str:
    """With a replacement character for each that cannot be stored, such as half an emoji."""
    return _BROKEN.sub("\ufffd", text)


def searchable(text: str) -> str:
    """Repaired, and without ligatures, soft hyphens, NULs and inline images, line for line."""
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return _INLINE_DATA.sub("", repaired(text).replace("\xad", "").replace("\0", " "))
