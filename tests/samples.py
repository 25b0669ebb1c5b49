"""Small files of each kind, for the tests of `add`."""

import io
import zipfile

import pytest


def pdf(*pages):
    pypdf = pytest.importorskip("pypdf")
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    writer = pypdf.PdfWriter()
    font = {
        NameObject("/Subtype"): NameObject("/Type1"),
        NameObject("/BaseFont"): NameObject("/Helvetica"),
    }
    fonts = DictionaryObject({NameObject("/F"): DictionaryObject(font)})
    for text in pages:
        page, content = writer.add_blank_page(200, 200), DecodedStreamObject()
        content.set_data(f"BT /F 9 Tf ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        page.replace_contents(content)
    return writer


def archive(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


def epub(body):
    container = '<container><rootfiles><rootfile full-path="book.opf"/></rootfiles></container>'
    package = (
        '<package xmlns="http://www.idpf.org/2007/opf"><manifest>'
        '<item id="a" href="a.xhtml" media-type="application/xhtml+xml"/>'
        '</manifest><spine><itemref idref="a"/></spine></package>'
    )
    page = f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>'
    members = {"META-INF/container.xml": container, "book.opf": package, "a.xhtml": page}
    return archive({"mimetype": "application/epub+zip", **members})


def workbook(**sheets):
    writer = pytest.importorskip("office_oxide").XlsxWriter()
    for name, rows in sheets.items():
        sheet = writer.add_sheet(name)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                writer.set_cell(sheet, row, column, cell)
    return writer.to_bytes()


def deck(*slides):
    writer = pytest.importorskip("office_oxide").PptxWriter()
    for title, text in slides:
        slide = writer.add_slide()
        if title:
            writer.set_slide_title(slide, title)
        if text:
            writer.add_slide_text(slide, text)
    return writer.to_bytes()


def parquet(ids, texts):
    arrow, file = pytest.importorskip("arro3.core"), io.BytesIO()
    columns = {
        "id": arrow.Array(ids, arrow.DataType.int64()),
        "text": arrow.Array(texts, arrow.DataType.string()),
    }
    pytest.importorskip("arro3.io").write_parquet(arrow.Table.from_pydict(columns), file)
    return file.getvalue()
