"""A program that turns the file on its standard input into JSON Lines, with a native library.

It runs in a process of its own, since a damaged file can make such a library abort or loop. It
imports nothing of tachiomdb, so that it starts quickly.
"""

import contextlib
import datetime
import io
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

REFUSED = 3  # its exit status if the library raised; its last line is then the cause
MORE_PATHS = "TACHIOMDB_CONVERTER_PATHS"  # a variable with a JSON list, for the end of sys.path
_MEMORY_BYTES = 4 << 30


def pdf(data: bytes) -> Iterator[Any]:
    """Each page's text, and the [level, title] of the bookmarks that lead to it."""
    import pypdfium2  # type: ignore[import-untyped]

    document = pypdfium2.PdfDocument(data)
    bookmarks: dict[int | None, list[tuple[int, str]]] = {}
    for mark in document.get_toc():
        with contextlib.suppress(UnicodeError):
            page_index = target.get_index() if (target := mark.get_dest()) else None
            bookmarks.setdefault(page_index, []).append((mark.level, mark.get_title()))
    for index, page in enumerate(document):
        text = page.get_textpage().get_text_range(errors="replace")
        # U+FFFE stands for a hyphen that breaks a word at the end of a line.
        yield text.replace("\r\n", "\n").replace("\ufffe", ""), bookmarks.get(index, [])
        page.close()


def _inline_text(inlines: list[Any]) -> str:
    return "".join(
        "\n" if part.kind == "line_break" else part.text or _inline_text(part.content or [])
        for part in inlines
    )


def _block_text(block: Any) -> str:
    def joined(blocks: list[Any], gap: str) -> str:
        return gap.join(map(_block_text, blocks))

    if block.list:
        return "\n".join(joined(item.blocks, "\n") for item in block.list.items)
    if block.table:
        rows = ([slot.cell for slot in row if slot.cell] for row in block.table.grid)
        return "\n".join(" ".join(joined(cell.blocks, " ") for cell in row) for row in rows)
    return block.text or _inline_text(block.content or []) or joined(block.blocks or [], "\n\n")


def document(data: bytes, suffix: str) -> Iterator[Any]:
    """Each block's [level, text], where only a heading has a level. Footnotes come last."""
    import anydoc

    kind = anydoc.format_from_bytes(data) or anydoc.format_from_extension(suffix)
    parsed = anydoc.to_document(data, kind)
    yield from ((block.level, _block_text(block)) for block in parsed.blocks)
    yield from ((None, _block_text(block)) for note in parsed.notes for block in note.blocks)


def slides(data: bytes) -> Iterator[Any]:
    """Each slide as HTML."""
    import office_oxide

    deck = office_oxide.Document.from_bytes(data, "pptx" if data.startswith(b"PK") else "ppt")
    yield from deck.to_html().split("<hr />")


def _cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that a spreadsheet keeps
    return str(value).strip()


def workbook(data: bytes) -> Iterator[Any]:
    """Each visible sheet's name, and its rows that are not blank as [number, cells]."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum, load_workbook

    book = load_workbook(io.BytesIO(data))
    for about in book.sheets_metadata:
        if (about.typ, about.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(about.name)
            rows = (list(map(_cell_text, row)) for row in sheet.to_python())
            numbered = enumerate(rows, sheet.start[0] + 1 if sheet.start else 1)
            yield about.name, [(number, cells) for number, cells in numbered if any(cells)]


def parquet(data: bytes) -> Iterator[Any]:
    """Each row as an object."""
    from arro3.io import read_parquet

    for batch in read_parquet(io.BytesIO(data)):
        yield from batch.to_struct_array().to_pylist()


def _as_json(value: Any) -> str | None:
    if isinstance(value, datetime.date):
        return value.isoformat()
    return None if isinstance(value, bytes) else str(value)


def main(name: str, most_bytes: str, *arguments: str) -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path += json.loads(os.environ[MORE_PATHS])
    room = int(most_bytes)
    try:
        for item in globals()[name](sys.stdin.buffer.read(), *arguments):
            line = json.dumps(item, default=_as_json, ensure_ascii=False).encode(errors="replace")
            if (room := room - len(line)) < 0:
                raise OverflowError(f"it unpacks to over {int(most_bytes) >> 20} MiB")
            sys.stdout.buffer.write(line + b"\n")
    except BaseException as error:  # a panic in Rust is no Exception
        print(json.dumps(str(error) or type(error).__name__))
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])
