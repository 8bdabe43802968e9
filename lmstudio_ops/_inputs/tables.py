"""CSV, TSV and text files, as spreadsheets save them and people type them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from lmstudio_ops._inputs.columns import fold, listed, nearest
from lmstudio_ops._inputs.files import MIB
from lmstudio_ops._inputs.formula_guard import is_our_export, unguarded
from lmstudio_ops._inputs.headers import Candidate, Columns, choose_header, first_rows
from lmstudio_ops._inputs.quoting import Dialect, settle_quotes
from lmstudio_ops._values.errors import InvalidInputError

MAX_LINE_CHARACTERS = 16 * MIB

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
# Not a character, so no text has it: with this separator each line is one cell.
_NO_SEPARATOR = "\uffff"


def read_table(text: TextIO, path: Path, fields: Sequence[str]) -> Iterator[dict[str, str]]:
    """The rows under the header. `fields` are names that the header is expected to have."""
    readings = _readings(text, path, fields)
    if not readings:
        return
    header = choose_header(readings, path)
    _refuse_unusual_separator(header, path, fields)
    width = len(header.cells)
    if width == 1:
        _refuse_unnamed_columns(header, readings, path)
    # With one column there is nothing to separate, and people leave its commas unquoted.
    separator = header.separator if width > 1 else _NO_SEPARATOR
    spaced = any(header.cells[1:]) and all(cell[:1] in ("", " ") for cell in header.cells[1:])
    dialect = Dialect(
        lambda: islice(bounded_lines(text, path), header.line - 1, None),
        header.line,
        separator,
        spaced,
    )
    text.buffer.seek(0)
    is_ours = header.line == 1 and is_our_export(text.buffer.read(3), header.cells)
    if _has_quotes(text):
        dialect = settle_quotes(dialect, path, width, is_ours=is_ours)

    reader = dialect.reader()
    rows = (list(map(unguarded, cells)) for cells in reader) if is_ours else reader
    columns = Columns(next(rows), width, path, fields)
    named = len(columns.names)
    first: tuple[int, int] | None = None
    line = header.line + reader.line_num
    for cells in rows:
        is_blank_answer = width == 1 and cells == [""]  # written as "", and so no empty line
        if is_blank_answer or "".join(cells).strip():
            # Rows may end in a separator, but only if all do: otherwise the extra cell
            # is the sign of an unquoted separator that has shifted the others.
            first = first or (line, len(cells))
            if len(cells) < named or any(map(str.strip, cells[width:])):
                raise _ragged(path, separator, (line, len(cells)), (header.line, named))
            if len(cells) != first[1] and max(len(cells), first[1]) > width:
                raise _ragged(path, separator, (line, len(cells)), first)
            yield columns.row(cells)
        line = header.line + reader.line_num


def is_list_of_texts(text: TextIO, path: Path, fields: Sequence[str]) -> bool:
    """Whether a .txt file has one text a line, with neither a header nor columns."""
    for rows in _readings(text, path, fields):
        if any(row.matches for row in rows):
            return False
        if _have_columns(rows):
            if rows[0].separator == "," and not nearest(fields[0], rows[0].cells):
                raise InvalidInputError(
                    f"{path} seems to have the columns {listed(rows[0].cells)}, "
                    f"and none is {fields[0]!r}.",
                    f"Correct the field. If each line is one text, put {fields[0]} above them.",
                )
            return False
    return True


def read_lines(text: TextIO, path: Path) -> Iterator[str]:
    return (line.rstrip("\r\n") for line in bounded_lines(text, path) if not line.isspace())


def bounded_lines(text: TextIO, path: Path) -> Iterator[str]:
    """A file's lines from its start, none so long that it could fill the memory."""
    text.seek(0)
    number = 0
    while line := text.readline(MAX_LINE_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_LINE_CHARACTERS:
            raise InvalidInputError(
                f"Line {number} of {path} is over the limit of {MAX_LINE_CHARACTERS:,} characters.",
                "Put each row on a line of its own, and shorten or split this one.",
            )
        yield line


def _readings(text: TextIO, path: Path, fields: Sequence[str]) -> list[list[Candidate]]:
    """The first rows, with each separator that the file may have."""
    # The csv module has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    first_line = next(bounded_lines(text, path), "")
    if first_line.startswith("```"):
        raise InvalidInputError(
            f"{path} starts with a Markdown code fence.", "Delete the two lines of ```."
        )
    stated = _SEPARATOR_LINE.fullmatch(first_line)
    usual = "\t,;|" if path.suffix.lower() in {".tsv", ".tab"} else ",;\t|"
    tried = [
        first_rows(_numbered(text, path, separator, skip=int(bool(stated))), fields, separator)
        for separator in (stated[1] if stated else usual)
    ]
    return [rows for rows in tried if rows]


def _numbered(
    text: TextIO, path: Path, separator: str, *, skip: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(islice(bounded_lines(text, path), skip, None), delimiter=separator)
    line = skip + 1
    # The wrong separator can make nonsense of quotes. A real fault shows when the rows are read.
    with suppress(csv.Error):
        for cells in reader:
            yield line, cells
            line = skip + reader.line_num + 1


def _has_quotes(text: TextIO) -> bool:
    text.seek(0)
    return any('"' in block for block in iter(lambda: text.read(MIB), ""))


def _refuse_unusual_separator(header: Candidate, path: Path, fields: Sequence[str]) -> None:
    if header.matches or len(header.cells) > 1:
        return
    wanted = set(map(fold, fields))
    for separator in dict.fromkeys(re.findall(r"[^\w\"]", header.cells[0])):
        if wanted & set(map(fold, header.cells[0].split(separator))):
            raise InvalidInputError(
                f"The header of {path} is the one column {header.cells[0]!r:.80}, "
                f"unless {separator!r} separates columns.",
                f"If it does, put the line 'sep={separator}' above it. If not, correct the field.",
            )


def _refuse_unnamed_columns(header: Candidate, readings: list[list[Candidate]], path: Path) -> None:
    """Refuse rows that have columns under a header that names only one. Commas may be text."""
    for rows in readings:
        below = [row for row in rows if row.line > header.line]
        if rows[0].separator != "," and _have_columns(below):
            first = below[0]
            raise _ragged(path, first.separator, (first.line, len(first.cells)), (header.line, 1))


def _have_columns(rows: list[Candidate]) -> bool:
    """Whether the rows all split alike, and not at punctuation, which a space follows."""
    widths = {len(row.cells) for row in rows}
    if len(rows) < 2 or len(widths) > 1 or widths == {1}:
        return False
    is_spaced = all(cell.startswith(" ") for row in rows for cell in row.cells[1:])
    return rows[0].separator == "\t" or not is_spaced


def _ragged(
    path: Path, separator: str, row: tuple[int, int], other: tuple[int, int]
) -> InvalidInputError:
    """`row` and `other` are each a line and its number of cells."""
    cells = "1 cell" if row[1] == 1 else f"{row[1]} cells"
    return InvalidInputError(
        f"Line {row[0]} of {path} has {cells}, but line {other[0]} has {other[1]}.",
        f"Give each row one cell per column, and put text with {separator!r} or a line break "
        "in double quotes.",
    )
