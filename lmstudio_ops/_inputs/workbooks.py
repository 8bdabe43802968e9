"""Reading Excel and OpenDocument workbooks."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

from lmstudio_ops._inputs.columns import fold, listed, matching
from lmstudio_ops._inputs.document_text import encrypted
from lmstudio_ops._inputs.files import MIB, check_size, import_for
from lmstudio_ops._inputs.formulas import require_results
from lmstudio_ops._inputs.headers import Columns, choose_header, first_rows
from lmstudio_ops._inputs.sheets import Sheet, SheetLoader, is_filled
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.wording import option

MAX_WORKBOOK_BYTES = 1024 * MIB
_SAVE_AS_CSV = "Save the sheet as CSV UTF-8."


def read_workbook(
    file: BinaryIO, path: Path, fields: Sequence[str], sheet_name: str | None
) -> Iterator[dict[str, Any]]:
    """The rows under the header of one sheet. Cells keep their types, and a blank is `None`."""
    sheet = _open_sheet(file, path, sheet_name)
    if sheet is None or sheet.is_empty:
        return
    require_results(file, path, sheet.name)
    line, columns = _header(sheet, path, fields)
    for row in map(columns.row, sheet.filled_rows(first=line)):
        yield {name: None if cell == "" else cell for name, cell in row.items()}


def sheets_of(file: BinaryIO, path: Path) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Each filled sheet's name, and its rows that have something in them."""
    calamine = import_for(path, "python_calamine")
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
    except calamine.PasswordError:
        raise encrypted(path) from None
    loader = SheetLoader(calamine, book, file)
    for about in book.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = loader.load(about.name)
            if not sheet.is_empty:
                require_results(file, path, about.name)
                yield about.name, sheet.filled_rows(with_errors=True)


def _header(sheet: Sheet, path: Path, fields: Sequence[str]) -> tuple[int, Columns]:
    """The header's last line, and its names. It has several lines where cells are merged down."""
    as_text = (list(map(str, cells)) for cells in sheet.rows())
    header = choose_header([first_rows(enumerate(as_text, 1), fields)], path)
    merges = [merge for merge in sheet.merges if merge.first_row + 1 == header.line]
    line = max((merge.last_row + 1 for merge in merges), default=header.line)
    names = list(map(str, next(islice(sheet.rows(), line - 1, None), ())))
    wanted = set(map(fold, fields))
    if not any(map(str.strip, names)):  # it is only tall
        names = header.cells
    elif line > header.line and header.matches and wanted.isdisjoint(map(fold, names)):
        raise InvalidInputError(
            f"The header of {path} has several rows.", f"Use its lowest names: {listed(names)}."
        )
    below = next(sheet.filled_rows(first=line), [])
    for merge in merges:
        name = names[merge.first_column]
        under = list(map(str, below[merge.first_column : merge.last_column + 1]))
        if fold(name) in wanted and is_filled(under[1:]):
            raise InvalidInputError(
                f"In {path}, {name!r:.60} stands over several columns: {listed(under)}.",
                "If those are their names, delete the row above them. If not, name each column.",
            )
    return line, Columns(names, len(header.cells), path, fields)


def _open_sheet(file: BinaryIO, path: Path, name: str | None) -> Sheet | None:
    calamine = import_for(path, "python_calamine")
    _check_unpacked_size(file, path)
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        load = SheetLoader(calamine, book, file).load
        if name is not None:
            return load(_named(name, book.sheet_names, path))
        filled = {}
        for about in book.sheets_metadata:
            is_shown = about.visible == calamine.SheetVisibleEnum.Visible
            if is_shown and about.typ == calamine.SheetTypeEnum.WorkSheet:
                sheet = load(about.name)
                if not sheet.is_empty:
                    filled[about.name] = sheet
    except (calamine.CalamineError, ParseError, zipfile.BadZipFile) as error:
        raise InvalidInputError(
            f"{path} cannot be read as a workbook ({error!s:.200}). "
            "It may be damaged, locked with a password, or another kind of file.",
            f"Save it again with no password. Or: {_SAVE_AS_CSV}",
        ) from None
    if len(filled) > 1:
        raise InvalidInputError(
            f"{path} has several filled sheets: {listed(filled)}.",
            "Name one with " + option("sheet") + ".",
        )
    return next(iter(filled.values()), None)


def _check_unpacked_size(file: BinaryIO, path: Path) -> None:
    check_size(file, path, MAX_WORKBOOK_BYTES, _SAVE_AS_CSV)
    size = 0
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    if size > MAX_WORKBOOK_BYTES:
        limit = f"{MAX_WORKBOOK_BYTES // MIB} MiB"
        cause = f"{path} unpacks to {size:,} bytes, and the limit is {limit}."
        raise InvalidInputError(cause, _SAVE_AS_CSV)
    file.seek(0)


def _named(name: str, names: list[str], path: Path) -> str:
    found = matching(name, names)
    if len(found) != 1:
        raise InvalidInputError(
            f"{path} has no sheet {name!r:.60}.", f"Name one of {listed(names)}."
        )
    return found[0]
