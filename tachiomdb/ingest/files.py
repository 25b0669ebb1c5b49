"""Finding files, and reading them into sections of text."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from tachiomdb.errors import DataError, needs_extra
from tachiomdb.ingest import records
from tachiomdb.ingest.decoding import text_lines
from tachiomdb.ingest.json_lines import read_objects


class Section(NamedTuple):
    """A whole text file, a page, or a record."""

    text: str
    place: dict[str, int]  # {"line": its first line} or {"page": its page}
    metadata: dict[str, Any]
    id: Any = None  # a record's id; a section that has one is not split into passages
    markdown: bool = False
    has_lines: bool = False  # whether its line breaks are the file's, so passages can count them


def _decode(data: bytes) -> str:
    return "".join(text_lines(io.BytesIO(data)))


def _plain(data: bytes) -> Iterator[Section]:
    yield Section(_decode(data), {"line": 1}, {}, has_lines=True)


def _markdown(data: bytes) -> Iterator[Section]:
    yield Section(_decode(data), {"line": 1}, {}, markdown=True, has_lines=True)


def _pdf(data: bytes) -> Iterator[Section]:
    with needs_extra("files", "reading a PDF"):
        import pypdf

    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except pypdf.errors.FileNotDecryptedError as error:
        raise DataError("it is protected by a password") from error
    except Exception as error:  # pypdf fails on a damaged file in many types
        raise DataError(f"it is not a readable PDF: {error}") from error
    if not any(text.strip() for text in pages):
        raise DataError("it has no text, as a scan has none")
    return (Section(text, {"page": number}, {}) for number, text in enumerate(pages, 1))


def _record(line: int, fields: dict[str, Any]) -> Section:
    record_id, text, metadata = records.interpret(fields)
    return Section(text, {"line": line}, metadata, record_id)


def _json_lines(data: bytes) -> Iterator[Section]:
    return (_record(line, fields) for line, fields in read_objects(io.BytesIO(data)))


def _table(data: bytes) -> Iterator[Section]:
    lines = list(text_lines(io.BytesIO(data)))
    return (_record(line, fields) for line, fields in records.table_records(lines))


READERS: dict[str, Callable[[bytes], Iterator[Section]]] = {
    **dict.fromkeys([".txt", ".text", ".rst"], _plain),
    **dict.fromkeys([".md", ".markdown"], _markdown),
    ".pdf": _pdf,
    **dict.fromkeys([".jsonl", ".ndjson"], _json_lines),
    **dict.fromkeys([".csv", ".tsv"], _table),
}
# Increased when a reader starts to read the same bytes differently, so that `add` reads them again.
_READER_VERSIONS: dict[Callable[[bytes], Iterator[Section]], int] = {_table: 1}


def digest_of(path: Path, data: bytes) -> str:
    """Changes with a file's content, and with the way its kind is read."""
    return xxh3_128_hexdigest(data, seed=_READER_VERSIONS.get(READERS[path.suffix.lower()], 0))


def read_bytes(path: Path) -> bytes:
    if path.suffix.lower() not in READERS:
        raise DataError(f"only these kinds of file can be added: {' '.join(READERS)}")
    try:
        str(path).encode()
        if path.exists() and not path.is_file():
            raise DataError("it is not a regular file")
        return path.read_bytes()
    except UnicodeEncodeError as error:
        raise DataError("its path is not UTF-8: rename it") from error
    except OSError as error:
        raise DataError(error.strerror) from error


def read_sections(path: Path, data: bytes) -> list[Section]:
    sections = list(READERS[path.suffix.lower()](data))
    with_text = [section for section in sections if section.text.strip()]
    if sections and not with_text and not sections[0].has_lines:
        raise DataError("none of its records has any text")
    return with_text
