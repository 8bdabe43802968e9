"""Writing a table as an Excel workbook."""

from __future__ import annotations

import datetime
import math
import tempfile
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from lmstudio_ops._inputs.files import import_for
from lmstudio_ops._inputs.plain import cell_text
from lmstudio_ops._values.errors import InvalidInputError

# Excel's own limits.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 1_048_576, 16_384, 32_767, 15
_FIRST_DAY = datetime.date(1900, 3, 1)  # it counts earlier days wrongly, or not at all
_USE_PARQUET = "Export to .parquet, .jsonl or .csv, which have no such limit."


def write_workbook(
    file: BinaryIO, path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Write one sheet. Text stays text, and so does whatever Excel would round."""
    xlsxwriter = import_for(path, "xlsxwriter")
    if len(header) > _MOST_COLUMNS:
        cause = f"There are {len(header):,} columns, and Excel holds {_MOST_COLUMNS:,}."
        raise InvalidInputError(cause, _USE_PARQUET)
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(file, options) as book:
                _fill(book, header, rows)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError behind it


def check_row_count(count: int) -> None:
    if count >= _MOST_ROWS:
        cause = f"There are {count:,} rows, and Excel holds {_MOST_ROWS - 1:,} under a header."
        raise InvalidInputError(cause, _USE_PARQUET)


def _fill(book: Any, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    sheet = book.add_worksheet("Results")
    sheet.freeze_panes(1, 0)
    formats = {
        datetime.datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        datetime.date: book.add_format({"num_format": "yyyy-mm-dd"}),
        datetime.time: book.add_format({"num_format": "hh:mm:ss"}),
    }
    as_text = book.add_format({"num_format": "@"})  # so that editing a cell does not convert it
    sheet.set_column(0, len(header) - 1, 20)
    for line, cells in enumerate(chain([header], rows)):
        for place, cell in enumerate(cells):
            if isinstance(cell, bool):
                sheet.write_boolean(line, place, cell)
            elif _is_safe_number(cell):
                sheet.write_number(line, place, float(cell))
            elif type(cell) in formats and _is_safe_time(cell):
                sheet.write_datetime(line, place, cell, formats[type(cell)])
            elif text := cell_text(cell):
                _check_length(text, line, header[place])
                _write_text(sheet, line, place, text, as_text)


def _write_text(sheet: Any, line: int, place: int, text: str, as_text: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it for markup
        sheet.write_rich_string(line, place, text[:1], text[1:2], text[2:])
    else:
        # Excel shows a long cell in the text format as "#####".
        sheet.write_string(line, place, text, as_text if len(text) < 256 else None)


def _check_length(text: str, line: int, column: str) -> None:
    length = len(text.encode("utf-16-le")) // 2
    if length > _MOST_CHARACTERS:
        raise InvalidInputError(
            f"Row {line}, column {column!r:.60}, has {length:,} characters, "
            f"and a cell of Excel holds {_MOST_CHARACTERS:,}.",
            _USE_PARQUET,
        )


def _is_safe_number(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, int):
        return len(str(abs(cell))) <= _MOST_DIGITS
    if isinstance(cell, Decimal) and cell.is_finite():
        return bool(Decimal(f"{float(cell):.{_MOST_DIGITS}g}") == cell)
    return False


def _is_safe_time(cell: Any) -> bool:
    """Excel has no time zones, and nothing finer than a millisecond."""
    if getattr(cell, "tzinfo", None) or getattr(cell, "microsecond", 0) % 1000:
        return False
    day = cell.date() if isinstance(cell, datetime.datetime) else cell
    return isinstance(cell, datetime.time) or bool(day >= _FIRST_DAY)
