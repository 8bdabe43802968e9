"""A PDF's text, page by page, and a picture of each page that is a scan.

PDFium reads the text. It is many times faster than pdfplumber, which reads only the pages that
may have a ruled table.
"""

from __future__ import annotations

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lmstudio_ops._inputs import document_text
from lmstudio_ops._inputs.files import import_for
from lmstudio_ops._inputs.images import as_jpeg
from lmstudio_ops._inputs.pdf_letters import CheckBox
from lmstudio_ops._inputs.pdf_lines import text_of
from lmstudio_ops._inputs.pdf_tables import with_ruled_tables
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.requests import PAGE_PIXELS, Converted, Picture, scan_notice

MAX_SCANNED_PAGES = 200
_STAMP_CHARACTERS = 60  # of one across the page, such as "Received" and a date
_MARGIN = 0.08  # of the page's width and height
_LEAST_RULES, _MOST_RULES = 3, 3000  # a page with more is a drawing
_OUTLINED_LETTERS = 50  # so many shapes and no text are a page whose text was turned into curves

_PDFIUM = threading.Lock()  # it crashes when two threads call it

# It logs each oddity of a file, which Python prints where a program has set up no logging.
logging.getLogger("pdfminer").addHandler(logging.NullHandler())


class _Page(NamedTuple):
    """What PDFium finds on a page."""

    text: str
    shapes: int
    image_share: float  # of the page's area
    has_body: bool  # some of the text is not in the margins
    boxes: list[CheckBox]

    @property
    def is_scan(self) -> bool:
        if self.text:  # a page number, or the stamp of a court or a scanner
            return self.image_share > 0.5 and not self.has_body
        return self.image_share > 0 or self.shapes >= _OUTLINED_LETTERS

    @property
    def is_stamped_image(self) -> bool:
        return self.image_share > 0.5 and len(self.text) <= _STAMP_CHARACTERS


def read_pdf(data: bytes, path: Path) -> Converted:
    pdfium = import_for(path, "pypdfium2")
    with _PDFIUM, closing(_open(pdfium, data, path)) as document:
        document_text.check_pages(len(document), path)
        has_form = _prepare_form(pdfium, document, path)
        pages = [_survey(pdfium, document, place, has_form) for place in range(len(document))]
        scans = _scanned(pages)
        document_text.check_pages(len(scans), path, "scanned pages", MAX_SCANNED_PAGES)
        pictures = tuple(_picture(document, number) for number in scans)
        if has_form:  # so that pdfplumber finds the values too
            flattened = io.BytesIO()
            document.save(flattened)
            data = flattened.getvalue()
    if not (scans or any(page.text for page in pages)):
        raise InvalidInputError(f"{path} has only blank pages.", "Check the file.")
    return Converted(
        document_text.joined(_texts(data, path, pages, scans, has_form), path), pictures
    )


def _open(pdfium: Any, data: bytes, path: Path) -> Any:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise document_text.encrypted(path) from None
        raise


def _prepare_form(pdfium: Any, document: Any, path: Path) -> bool:
    kind = document.get_formtype()
    if kind == pdfium.raw.FORMTYPE_XFA_FULL:  # its one page only asks for another reader
        raise InvalidInputError(f"{path} is a dynamic XFA form.", "Print it to a new PDF.")
    if kind == pdfium.raw.FORMTYPE_NONE:
        return False
    document.init_forms()
    return True


def _survey(pdfium: Any, document: Any, place: int, has_form: bool) -> _Page:
    boxes = []
    if has_form:  # what was typed into it is not yet part of the page
        with closing(document[place]) as page:
            boxes = list(_check_boxes(pdfium.raw, document, page))
            page.flatten()
    with closing(document[place]) as page:
        text_page = page.get_textpage()
        text = text_of(text_page)
        # PDFium joins a word that a line's end has cut, and marks the hyphen so.
        text = text.replace("\x02", "-").replace("\ufffe", "-")
        shapes, image_area = 0, 0.0
        for each in page.get_objects():
            if each.type == pdfium.raw.FPDF_PAGEOBJ_PATH:
                shapes += 1
            elif each.type == pdfium.raw.FPDF_PAGEOBJ_IMAGE:
                image_area += _area_on_page(each)
        area = page.get_width() * page.get_height()
        has_body = not image_area or _has_body(page, text_page)
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return _Page("\n".join(lines), shapes, image_area / max(area, 1), has_body, boxes)


def _area_on_page(image: Any) -> float:
    """An image may be inside groups, each of which scales it."""
    area, part = 1.0, image
    while part is not None:
        matrix = part.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
        part = part.container
    return area


def _has_body(page: Any, text_page: Any) -> bool:
    left, bottom, right, top = page.get_bbox()
    across, down = _MARGIN * (right - left), _MARGIN * (top - bottom)
    text = text_page.get_text_bounded(left + across, bottom + down, right - across, top - down)
    return bool(text.strip())


def _check_boxes(raw: Any, document: Any, page: Any) -> Iterator[CheckBox]:
    """A form's boxes and round buttons, whose ticks are drawings."""
    for place in range(raw.FPDFPage_GetAnnotCount(page)):
        field, rectangle = raw.FPDFPage_GetAnnot(page, place), raw.FS_RECTF()
        kind = raw.FPDFAnnot_GetFormFieldType(document.formenv, field)
        if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
            raw.FPDFAnnot_GetRect(field, rectangle)
            is_ticked = bool(raw.FPDFAnnot_IsChecked(document.formenv, field))
            yield CheckBox(
                is_ticked, rectangle.left, rectangle.bottom, rectangle.right, rectangle.top
            )
        raw.FPDFPage_CloseAnnot(field)


def _scanned(pages: list[_Page]) -> list[int]:
    """The numbers of the scanned pages. One picture with a title is a cover, and many are scans."""
    are_stamped = sum(page.is_stamped_image for page in pages) > len(pages) / 2
    return [
        number
        for number, page in enumerate(pages, 1)
        if page.is_scan or (are_stamped and page.is_stamped_image)
    ]


def _picture(document: Any, number: int) -> Picture:
    with closing(document[number - 1]) as page:
        scale = (PAGE_PIXELS - 0.5) / max(page.get_size())  # it rounds up
        with closing(page.render(scale=scale)) as bitmap:
            return Picture("", "image/jpeg", as_jpeg(bitmap.to_pil()), page=number)


def _texts(
    data: bytes, path: Path, pages: list[_Page], scans: list[int], is_form: bool
) -> Iterator[str]:
    with ExitStack() as stack:
        plumbed = None
        for number, page in enumerate(pages, 1):
            text = page.text
            if number in scans:
                yield f"{scan_notice(number)}\n{text}".strip()
                continue
            if (is_form or page.shapes >= _LEAST_RULES) and page.shapes <= _MOST_RULES:
                pdfplumber = import_for(path, "pdfplumber")
                with suppress(Exception):  # the table's rows are then lines of the plain text
                    plumbed = plumbed or stack.enter_context(pdfplumber.open(io.BytesIO(data)))
                    again = plumbed.pages[number - 1]
                    text = with_ruled_tables(again, page.boxes, is_form=is_form) or text
            has_large_image = page.image_share > 0.25
            yield f"[Page {number}]\n" + "[image]\n" * has_large_image + text
