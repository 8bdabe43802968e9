"""Reading Excel and OpenDocument workbooks."""

from __future__ import annotations

import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from lmstudio_ops._inputs.columns import fold, listed, matching
from lmstudio_ops._inputs.document_text import encrypted
from lmstudio_ops._inputs.files import MIB, check_size, import_for
from lmstudio_ops._inputs.formulas import require_results
from lmstudio_ops._inputs.headers import Columns, choose_header, first_rows
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.wording import option

MAX_WORKBOOK_BYTES = 1024 * MIB
_SAVE_AS_CSV = "Save the sheet as CSV UTF-8."


def read_workbook(
    file: BinaryIO, path: Path, fields: Sequence[str], sheet_name: str | None
) -> Iterator[dict[str, Any]]:
    """The rows under the header of one sheet. Cells keep their types, and a blank is `None`."""
    sheet = _open_sheet(file, path, sheet_name)
    edge = None if sheet is None else _left_edge(sheet)
    if edge is None:
        return
    require_results(file, path, sheet.name)
    line, columns = _header(sheet, edge, path, fields)
    rows = islice(_rows(sheet, edge), line, None)
    for row in map(columns.row, filter(_is_filled, rows)):
        yield {name: None if cell == "" else cell for name, cell in row.items()}


def sheets_of(file: BinaryIO, path: Path) -> Iterator[tuple[str, Iterator[list[Any]]]]:
    """Each filled sheet's name, and its rows that have something in them."""
    calamine = import_for(path, "python_calamine")
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
    except calamine.PasswordError:
        raise encrypted(path) from None
    for about in book.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = _load(calamine, book, about.name)
            edge = _left_edge(sheet)
            if edge is not None:
                require_results(file, path, about.name)
                yield about.name, filter(_is_filled, _rows(sheet, edge, with_errors=True))


def _header(sheet: Any, edge: int, path: Path, fields: Sequence[str]) -> tuple[int, Columns]:
    """The header's last line, and its names. It has several lines where cells are merged down."""
    as_text = (list(map(str, cells)) for cells in _rows(sheet, edge))
    header = choose_header([first_rows(enumerate(as_text, 1), fields)], path)
    ends = (last + 1 for first, last, _ in _tall(sheet) if first + 1 == header.line)
    line = max(ends, default=header.line)
    names = list(map(str, next(islice(_rows(sheet, edge), line - 1, None), ())))
    has_a_field = not set(map(fold, fields)).isdisjoint(map(fold, names))
    if not any(map(str.strip, names)):  # it is only tall
        names = header.cells
    elif line > header.line and header.matches and not has_a_field:
        raise InvalidInputError(
            f"The header of {path} has several rows.", f"Use its lowest names: {listed(names)}."
        )
    return line, Columns(names, len(header.cells), path, fields)


def _open_sheet(file: BinaryIO, path: Path, name: str | None) -> Any:
    calamine = import_for(path, "python_calamine")
    _check_unpacked_size(file, path)
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        load = partial(_load, calamine, book)
        if name is not None:
            return load(_named(name, book.sheet_names, path))
        filled = {}
        for about in book.sheets_metadata:
            is_shown = about.visible == calamine.SheetVisibleEnum.Visible
            if is_shown and about.typ == calamine.SheetTypeEnum.WorkSheet:
                sheet = load(about.name)
                if _left_edge(sheet) is not None:
                    filled[about.name] = sheet
    except calamine.CalamineError as error:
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


def _left_edge(sheet: Any) -> int | None:
    """The first column that has something in it, if any has."""
    edge = None
    for cells in sheet.iter_rows() if sheet.start else ():
        filled = (place for place, cell in enumerate(cells[:edge]) if str(cell).strip())
        edge = next(filled, edge)
        if edge == 0:
            break
    return edge


def _rows(sheet: Any, left_edge: int, *, with_errors: bool = False) -> Iterator[list[Any]]:
    """A cell that is merged downwards stands in each of its rows that has something else."""
    starting = defaultdict(list)
    for first, last, place in _tall(sheet):
        starting[first].append((last, place))
    above: dict[int, tuple[int, Any]] = {}
    for line, cells in enumerate(sheet.iter_rows(preserve_errors=with_errors)):
        if above and _is_filled(cells):
            above = {place: each for place, each in above.items() if each[0] >= line}
            for place, (_, cell) in above.items():
                cells[place] = cell
        for last, place in starting.get(line, ()):
            above[place] = last, cells[place]
        yield list(map(_as_shown, cells[left_edge:]))


def _tall(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """The first and last row of each cell that is merged downwards, and its place in a row."""
    with suppress(import_for("", "python_calamine").MergedCellsNotSupported):
        for (first, column), (last, _) in sheet.merged_cell_ranges or ():
            if last > first and sheet.start[1] <= column <= sheet.end[1]:
                yield first, last, column - sheet.start[1]


def _load(calamine: Any, book: Any, name: str) -> Any:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _is_filled(cells: list[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _as_shown(cell: Any) -> Any:
    """A workbook has only floats, and a prompt should say 7 where the sheet does."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell.value if type(cell).__name__ == "CellError" else cell
