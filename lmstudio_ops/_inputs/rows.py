"""A batch's rows, from a file, a data frame or any iterable."""

from __future__ import annotations

import codecs
import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TextIO

import attrs

from lmstudio_ops._inputs import data_frames
from lmstudio_ops._inputs.files import as_text, open_bytes, to_path
from lmstudio_ops._inputs.folders import base_for, files_in, named, names_several
from lmstudio_ops._inputs.json_rows import read_json
from lmstudio_ops._inputs.parquet import ParquetRows
from lmstudio_ops._inputs.piped import Piped, begins_as_json, is_stream
from lmstudio_ops._inputs.plain import to_plain
from lmstudio_ops._inputs.row_files import ATTACHING, FileRow
from lmstudio_ops._inputs.tables import is_list_of_texts, read_lines, read_table
from lmstudio_ops._inputs.workbooks import read_workbook
from lmstudio_ops._values.cells import FrameLayout, Row, decode_cells, encode_cells
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.wording import (
    option,
    python_only,
)

# A spreadsheet saves its tab-separated and "Unicode text" formats as .txt.
_TABLES = {".csv", ".tsv", ".tab", ".txt"}
_JSON = {".json", ".jsonl", ".ndjson"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_IMAGES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".heic",
    ".heif",
    ".avif",
}
MAX_ROWS = 10_000_000
_KINDS = (
    "Pass "
    + python_only("a list of mappings or strings, a data frame, or ")
    + "a folder, a glob, or the path of a .csv, .tsv, .txt, .json, .jsonl, .xlsx, .xls, .ods or "
    ".parquet file."
)
_RIGHT_SUFFIX = "Give it the suffix of its kind, such as .xlsx, or save it as CSV UTF-8."


def rows_path(rows: object) -> Path | None:
    """The resolved path, if `rows` names one file."""
    if not isinstance(rows, str | os.PathLike) or names_several(rows):
        return None
    # Path.resolve raises on a loop of links, which reading reports better.
    return Path(os.path.realpath(to_path(rows)))


@attrs.define
class RowSource:
    """A batch's rows as the user gave them, which can be read more than once.

    Reading them sets `layout`, `are_all_paths`, and for a text file `found_encoding`.
    """

    rows: Any
    encoding: str | None = None
    sheet: str | None = None
    outputs: set[str] = attrs.field(factory=set)  # the batch's own files, which are no rows of it
    layout: FrameLayout | None = attrs.field(default=None, init=False)
    found_encoding: str | None = attrs.field(default=None, init=False)
    line: int | None = attrs.field(default=None, init=False)  # of JSON Lines' latest row
    are_all_paths: bool = attrs.field(default=False, init=False)  # of files, but given as strings

    def __attrs_post_init__(self) -> None:
        path = rows_path(self.rows)
        suffix = to_path(self.rows).suffix.lower() if path else None
        if isinstance(self.rows, Piped):
            suffix = ".txt"
        if self.sheet is not None and suffix not in _WORKBOOKS:
            raise InvalidInputError(option("sheet") + " is for a workbook.", "Leave it out.")
        if self.encoding is not None and suffix not in _TABLES | _JSON:
            raise InvalidInputError(option("encoding") + " is for a text file.", "Leave it out.")

    def read(self, fields: Sequence[str], likely: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        """Each row as plain data, one at a time.

        Args:
            fields: The template's.
            likely: Other names by which a file's header may be known.
        """
        if names_several(self.rows):
            files = (file for file in files_in(self.rows) if not self._is_output(file.path))
            return (FileRow("files", file) for file in files)
        expected = [*(fields or ATTACHING), *likely]
        if isinstance(self.rows, Piped):
            return self._from_file(self.rows.name, fields, expected)
        if isinstance(self.rows, str | os.PathLike):
            return self._from_file(to_path(self.rows), fields, expected)
        rows = self._from_items(_items(self.rows), fields)
        self.layout = data_frames.layout_of(self.rows)
        labels = data_frames.labels(self.rows)
        return map(_labelled, rows, labels) if labels else rows

    def _is_output(self, path: Path) -> bool:
        return bool(self.outputs) and os.path.realpath(path) in self.outputs

    def _from_file(
        self, path: Path, fields: Sequence[str], expected: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        piped = self.rows if isinstance(self.rows, Piped) else None
        suffix = ".txt" if piped else path.suffix.lower()
        if suffix == ".numbers":
            raise InvalidInputError(f"{path} is a file of Numbers.", "Export it as Excel or CSV.")
        if suffix not in _TABLES | _JSON | _WORKBOOKS | {".parquet"}:
            raise InvalidInputError(f"{path!s:.300} is not the path of a file of rows.", _KINDS)
        with piped.opened() if piped else open_bytes(path) as file, ExitStack() as stack:
            if suffix in _WORKBOOKS:
                rows = self._from_items(read_workbook(file, path, expected, self.sheet), fields)
            elif suffix == ".parquet":
                table = ParquetRows(file, path)
                rows = self._from_items(_items(table), fields)
            else:
                text = stack.enter_context(as_text(file, path, _RIGHT_SUFFIX, self.encoding))
                self.found_encoding = codecs.lookup(text.encoding).name.removesuffix("-sig")
                suffix = ".jsonl" if piped and begins_as_json(text) else suffix
                rows = self._from_text(text, path, suffix, fields, expected)
            first = next(rows, None)
            if first is None:
                has_header = suffix in _TABLES | _WORKBOOKS
                header = " under a header that names the columns" if has_header else ""
                raise InvalidInputError(f"{path} has no rows.", f"Add some{header}.")
            yield first
            yield from rows
            if suffix == ".parquet":
                self.layout = table.layout

    def _from_text(
        self, text: TextIO, path: Path, suffix: str, fields: Sequence[str], expected: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        def on_line(line: int) -> None:
            self.line = line

        if suffix in _JSON:
            return self._from_items(read_json(text, path, expected, on_line), fields)
        if suffix == ".txt" and len(fields) == 1 and is_list_of_texts(text, path, expected):
            return self._from_items(read_lines(text, path), fields)
        return read_table(text, path, expected)

    def _from_items(self, items: Iterable[Any], fields: Sequence[str]) -> Iterator[dict[str, Any]]:
        only = fields[0] if fields and "text" not in fields else "text"
        here = Path.cwd()
        base = base_for(_paths_among(self.rows))
        has_documents = any(each.suffix.lower() not in _IMAGES for each in _paths_among(self.rows))
        self.are_all_paths = True
        for number, item in enumerate(items, 1):
            row = _plain(item, number)
            if self.are_all_paths:
                self.are_all_paths = isinstance(row, str) and os.path.isfile(row)  # noqa: PTH113
            if isinstance(row, Path):
                column = "images" if row.suffix.lower() in _IMAGES else "files"
                if not self._is_output(row):
                    yield FileRow(column, named(row, base, here), is_among_documents=has_documents)
            else:
                yield {only: row} if isinstance(row, str) else row


class Spool:
    """Rows set aside in a file that has no name, to be read on any thread."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0
        self.has_paths = False
        weakref.finalize(self, self._file.close)

    def add(self, item: Any) -> None:
        self._count += 1
        plain = _plain(item, self._count)
        if isinstance(plain, Path):  # as a list, which no other row is
            plain, self.has_paths = [os.fsencode(plain).hex()], True
        self._file.write(encode_cells(plain) + b"\n")

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for item in map(decode_cells, self._file):
            yield Path(os.fsdecode(bytes.fromhex(item[0]))) if type(item) is list else item


def live_items(rows: object) -> Iterable[Any] | None:
    """The items, if getting them runs the user's code, which may work on its own thread only."""
    is_table = data_frames.is_frame(rows) or hasattr(type(rows), "to_frame")  # or a column of one
    inert = (
        isinstance(rows, str | os.PathLike | list | tuple | Spool | Piped)
        or is_table
        or is_stream(rows)
    )
    return None if inert else _items(rows)


def spooled(rows: Any) -> Any:
    """The rows, in a form that another thread can read."""
    if is_stream(rows):
        return Piped(rows)
    items = live_items(rows)
    if items is None:
        return rows
    spool = Spool()
    for item in items:
        spool.add(item)
    return spool


def _labelled(cells: dict[str, Any], label: list[Any]) -> Row:
    row = cells if isinstance(cells, Row) else Row(cells)
    row.label = label
    return row


def _items(rows: Any) -> Iterable[Any]:
    kind = type(rows)
    if isinstance(rows, Sized) and not isinstance(rows, Mapping | bytes | bytearray):
        with suppress(TypeError):  # an array of no dimensions has no length
            check_count(len(rows))
    if data_frames.is_frame(rows):
        return data_frames.frame_rows(rows)
    if kind.__name__ == "LazyFrame":
        raise InvalidInputError("The rows are a lazy frame.", "Call collect() on it first.")
    if isinstance(rows, io.TextIOBase):
        # Its lines would pass for rows of text, header and all.
        raise InvalidInputError(
            "The rows are an open file.", "Pass its path, open it as bytes, or pass its lines."
        )
    if not isinstance(rows, Mapping | bytes | bytearray):
        with suppress(TypeError):
            return iter(rows)  # type: ignore[no-any-return]
    raise InvalidInputError(f"The rows cannot be one {kind.__name__}.", _KINDS)


def _paths_among(rows: Any) -> Iterator[Path]:
    if isinstance(rows, list | tuple) or (isinstance(rows, Spool) and rows.has_paths):
        for item in rows:
            if not isinstance(item, str | dict) and isinstance(item, os.PathLike):
                yield to_path(os.fsdecode(item))


def _plain(item: Any, number: int) -> Any:
    """An item as plain text, a plain mapping or an absolute path."""
    check_count(number)
    if isinstance(item, os.PathLike):
        return to_path(os.fsdecode(item))
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        item = item._asdict()
    elif not isinstance(item, str | dict | Mapping):
        if item is None or str(item) in ("nan", "<NA>"):  # a gap in a column of texts
            return ""
        if not (hasattr(item, "keys") and hasattr(item, "__getitem__")):  # such as sqlite3.Row
            raise InvalidInputError(
                f"Row {number} is {item!r:.60}, which is not a mapping, a string or a Path.",
                "Give each row as a mapping of column to value.",
            )
        item = dict(item)
    try:
        return to_plain(item, tag=True)
    except (ValueError, RecursionError) as error:
        raise _unusable({} if isinstance(item, str) else item, number, error) from None


def may_be_too_long(rows: object) -> bool:
    """Whether `rows` is a file with more lines than a batch may have rows."""
    path = rows_path(rows)
    if path is None or path.suffix.lower() not in _TABLES | _JSON:
        return False
    with open_bytes(path) as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b"")) > MAX_ROWS


def check_count(number: int) -> None:
    if number > MAX_ROWS:
        raise InvalidInputError(
            f"There are more than {MAX_ROWS:,} rows.", "Split them into several batches."
        )


def _unusable(row: Mapping[Any, Any], number: int, error: Exception) -> InvalidInputError:
    where = f"Row {number}"
    for column, value in row.items():
        try:
            to_plain(value, tag=True)
        except (ValueError, RecursionError):
            where += f", column {column!r:.60},"
            break
    fault = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return InvalidInputError(f"{where} cannot be stored: {fault}.", "Convert it or leave it out.")
