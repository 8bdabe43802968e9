"""Refusing formulas that were never calculated, which would be read as blank or as 0.

openpyxl saves a formula without its result, and XlsxWriter with a 0 in place of it.
"""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

from lmstudio_ops._inputs.files import MIB
from lmstudio_ops._values.errors import InvalidInputError

# A cell with a formula and no value. One of the type "str" has the empty text as its result.
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^<]*<f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_ZERO = re.compile(rb'<c r="(\w+)"[^<]*<f[^<]*</f><v>0</v>')
_OTHER_RESULT = re.compile(rb"</f><v>(?!0?<)")
_TO_BE_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_LONGEST_CELL_BYTES = 65_536
_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def require_results(file: BinaryIO, path: Path, sheet: str) -> None:
    cell = None
    # Other formats always have the results, and a damaged file is the reader's to refuse.
    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        cell = _first_without_result(zipfile.ZipFile(file), sheet)
    if cell:
        raise InvalidInputError(
            f"In {path}, cell {cell} of the sheet {sheet!r:.60} is a formula with no saved result.",
            "Open the file in Excel or LibreOffice, have it calculated, and save it.",
        )


def _first_without_result(book: zipfile.ZipFile, sheet: str) -> str | None:
    may_have_results = not _TO_BE_CALCULATED.search(book.read("xl/workbook.xml"))
    zero = None
    with book.open(_part_of(book, sheet)) as part:
        text = b""
        while chunk := part.read(MIB):
            text = text[-_LONGEST_CELL_BYTES:] + chunk
            if b"</f>" not in text:
                continue
            found = _NO_RESULT.search(text)
            if found:
                return found[1].decode()
            if not may_have_results:
                zero = zero or _ZERO.search(text)
                may_have_results = bool(_OTHER_RESULT.search(text))
    return zero[1].decode() if zero and not may_have_results else None


def _part_of(book: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    ids = {each.get("name"): each.get(_ID) for each in sheets}
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.get("Target", "") for each in links}
    return "xl/" + targets[ids[sheet]].removeprefix("/xl/")
