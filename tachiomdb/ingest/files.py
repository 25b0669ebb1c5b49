"""The kinds of file, and reading each into sections of text."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from tachiomdb.errors import DataError
from tachiomdb.ingest import documents, markup, record_files
from tachiomdb.ingest.decoding import decode, searchable
from tachiomdb.ingest.sections import Heading, Section, under_headings
from tachiomdb.ingest.skipping import is_database_file
from tachiomdb.ingest.web_pages import web_page


class Reader(NamedTuple):
    # Fingerprints have it. Raise its number when the same bytes start to give other passages.
    name: str
    read: Callable[[bytes], Iterable[Section]]


def _plain(data: bytes) -> list[Section]:
    return [Section(decode(data), {"line": 1}, {}, has_lines=True)]


def _notebook(data: bytes) -> Iterator[Heading | Section]:
    """Its cells, without their outputs."""
    try:
        cells = [(c["cell_type"], "".join(c["source"])) for c in json.loads(decode(data))["cells"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"it is not a readable notebook: {error!r}") from error
    for number, (kind, text) in enumerate(cells, 1):
        for part in markup.markdown(text) if kind == "markdown" else [Section(text, {}, {})]:
            yield part if isinstance(part, Heading) else Section(part.text, {"page": number}, {})


def _headed(name: str, read: Callable[[bytes], Iterable[Heading | Section]]) -> Reader:
    return Reader(name, lambda data: under_headings(read(data)))


_PLAIN = Reader("text1", _plain)
_KINDS = {
    ".txt .text": _PLAIN,
    ".md .markdown .mdx": _headed("markdown1", lambda data: markup.markdown(decode(data))),
    ".rst": _headed("rst1", lambda data: markup.restructured_text(decode(data))),
    ".html .htm .xhtml": _headed("html2", lambda data: web_page(decode(data))),
    ".ipynb": _headed("notebook1", _notebook),
    ".pdf": _headed("pdf1", documents.pdf),
    **{
        suffix: _headed("document1", partial(documents.document, suffix))
        for suffix in (".docx", ".docm", ".doc", ".odt", ".rtf", ".epub", ".odp")
    },
    ".pptx .pptm .ppsx .ppt .pps": Reader("slides1", documents.slides),
    ".xlsx .xlsm .xlsb .xls .ods": Reader("workbook1", record_files.workbook),
    ".jsonl .ndjson": Reader("jsonl1", record_files.json_lines),
    ".csv .tsv": Reader("table1", record_files.table),
    ".parquet": Reader("parquet1", record_files.parquet),
}
READERS = {suffix: reader for suffixes, reader in _KINDS.items() for suffix in suffixes.split()}
PROSE_SUFFIXES = {".txt", ".text", ".md", ".markdown", ".mdx", ".rst"}


def reader_of(path: Path) -> Reader:
    return READERS.get(path.suffix.lower(), _PLAIN)


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        str(path).encode()  # raises for a name that could not be stored as its source
        if path.exists() and not path.is_file():
            raise DataError("it is not a regular file")
        if is_database_file(os.path.realpath(path)):
            raise DataError("it is a database, or one of the files beside it")
        with path.open("rb") as file:
            return file.read(most)
    except UnicodeEncodeError as error:
        raise DataError("its path is not UTF-8: rename it") from error
    except OSError as error:
        raise DataError(error.strerror) from error


def read_sections(path: Path, data: bytes) -> list[Section]:
    """The file's sections that have text."""
    heading = cache(searchable)  # the same heading is above many sections
    sections = (
        s._replace(text=searchable(s.text), headings=tuple(map(heading, s.headings)))
        for s in (reader_of(path).read(data) if data else ())
    )
    return [section for section in sections if section.text.strip()]
