"""Where the cells of a sheet are merged."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

from lmstudio_ops._inputs.files import MIB

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CELLS = (_TABLE + "table-cell", _TABLE + "covered-table-cell")
_SIGN_OF_A_MERGE = b"-spanned"


class Merge(NamedTuple):
    """The rows and columns that one cell covers, counted from 0."""

    first_row: int
    last_row: int
    first_column: int
    last_column: int


def open_document_merges(file: BinaryIO) -> dict[str, list[Merge]]:
    """Those of each sheet of an .ods file, which calamine does not report."""
    merges: dict[str, list[Merge]] = {}
    book = zipfile.ZipFile(file)
    if "content.xml" not in book.namelist():  # it is an .xlsb file
        return merges
    with book.open("content.xml") as content:
        if not _has_merges(content):
            return merges
    with book.open("content.xml") as content:
        found: list[Merge] = []
        line = 0
        for _, element in ElementTree.iterparse(content):
            if element.tag == _TABLE + "table-row":
                found += _merges_in(element, line)
                line += _number(element, "rows-repeated")
                element.clear()
            elif element.tag == _TABLE + "table":
                merges[element.get(_TABLE + "name", "")] = found
                found, line = [], 0
    return merges


def _has_merges(content: IO[bytes]) -> bool:
    text = b""
    while chunk := content.read(MIB):
        text = text[-len(_SIGN_OF_A_MERGE) :] + chunk
        if _SIGN_OF_A_MERGE in text:
            return True
    return False


def _merges_in(row: Any, line: int) -> Iterator[Merge]:
    column = 0
    for cell in row:
        if cell.tag in _CELLS:
            height, width = _number(cell, "rows-spanned"), _number(cell, "columns-spanned")
            if height > 1 or width > 1:
                yield Merge(line, line + height - 1, column, column + width - 1)
            column += _number(cell, "columns-repeated")


def _number(element: Any, name: str) -> int:
    text = element.get(f"{_TABLE}number-{name}", "")
    return int(text) if text.isdecimal() else 1
