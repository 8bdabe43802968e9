"""The files that a row attaches, and the folders that they may come from."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lmstudio_ops._inputs.columns import fold, matching
from lmstudio_ops._inputs.files import is_inline, to_path
from lmstudio_ops._inputs.folders import NamedFile, base_for, named
from lmstudio_ops._values.cells import Row, Tagged
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.wording import (
    either,
    option,
    phrase,
)

ATTACHING = ("files", "images")


class FileRow(Row):
    """A row that is one file. Its one cell has the file's relative path.

    Attributes:
        is_among_documents: Other rows are no images, so the model need not have vision.
    """

    def __init__(self, column: str, file: NamedFile, *, is_among_documents: bool = True) -> None:
        super().__init__({column: file.name})
        self.file, self.is_among_documents = file, is_among_documents


class MayAttach(NamedTuple):
    """The arguments `attach`, `allowed_folders` and `attach_hidden`."""

    at_all: bool
    folders: Any
    hidden: bool | None


class RowFiles:
    """Finds the files that rows attach, and keeps them within the allowed folders.

    A table may come from someone else, and must not make us read whatever it names.

    Args:
        fields: The template's. A column that is one of them is text.
        source: The file of rows, beside which relative paths start.
    """

    def __init__(
        self, fields: Sequence[str], source: Path | None, is_table: bool, may_attach: MayAttach
    ) -> None:
        self._fields, self._attach, allowed = fields, may_attach.at_all, may_attach.folders
        self._base = source.parent if source else Path.cwd()
        self._allows_hidden = may_attach.hidden
        if may_attach.hidden is None:
            self._allows_hidden = allowed is not None
        if allowed is None:
            allowed = [self._base] if source or is_table else None
        elif isinstance(allowed, str) or not isinstance(allowed, Iterable):
            allowed = [allowed]
        self._folders = None if allowed is None else [_real(to_path(each)) for each in allowed]
        self._last: tuple[tuple[str, ...], list[str]] = ((), [])

    def columns(self, row: Mapping[str, Any]) -> list[str]:
        """The row's columns that attach."""
        if isinstance(row, FileRow):
            return list(row) if self._attach else []
        columns = tuple(row)
        if self._attach and columns != self._last[0]:
            text = {column for field in self._fields for column in matching(field, columns)}
            self._last = columns, [c for c in columns if fold(c) in ATTACHING and c not in text]
        return self._last[1]

    def paths(
        self, row: Mapping[str, Any], exported: Callable[[str], list[Path]]
    ) -> tuple[list[NamedFile], list[Any]]:
        """The row's files, and its images, of which some may be bytes or data URLs.

        Args:
            exported: The files behind a name, if the rows are another batch's export.
        """
        if isinstance(row, FileRow):
            file = row.file
            if file.found_in is None or self._folders is not None:
                self._check(file.path)
            return ([], [file]) if "images" in row else ([file], [])
        given: list[tuple[str, Any]] = []
        for column in self.columns(row):
            for name in _names_in(row[column], column):
                if not (fold(column) == "images" and is_inline(name)):
                    name = self._path_of(name, exported(name))
                    self._check(name)
                given.append((fold(column), name))
        outside = base_for((each for _, each in given if isinstance(each, Path)), self._base)
        found: dict[str, list[Any]] = {kind: [] for kind in ATTACHING}
        for kind, each in given:
            found[kind].append(named(each, outside, self._base) if isinstance(each, Path) else each)
        return found["files"], found["images"]

    def _path_of(self, name: str, meant: list[Path]) -> Path:
        """An export's paths start at its batch's folder, so a file beside it may be a namesake."""
        path = to_path(name if name[0] == "~" else self._base / name)
        if meant and _real(path) not in meant:
            raise InvalidInputError(
                f"The rows are a batch's export, in which {name!r:.100} was {meant[0]}.",
                "Export it into the folder that its paths start at. "
                "If the table is your own, save it under another name.",
            )
        return path

    def _check(self, path: Path) -> None:
        if self._folders is None:
            return
        real = _real(path)
        folder = next((folder for folder in self._folders if real.is_relative_to(folder)), None)
        if folder is None:
            folders = ", ".join(map(str, self._folders)) or "none"
            fault = f"is outside the folders that rows may attach from ({folders})"
        # A table saved in the home folder has .ssh beside it.
        elif not self._allows_hidden and any(p[0] == "." for p in real.relative_to(folder).parts):
            fault = "is hidden"
        else:
            return
        advice = either(
            "If you trust the rows, name its folder in " + option("allowed_folders") + ".",
            phrase("allow a folder", "Move the file into an allowed folder."),
        )
        raise InvalidInputError(f"{str(path)!r:.300} {fault}.", advice)


def _real(path: Path) -> Path:
    # Path.resolve raises on a loop of links, which reading reports better.
    return Path(os.path.realpath(path))


def _names_in(cell: Any, column: str) -> list[Any]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        # A list in a CSV cell, as an export writes it. Otherwise it is a name like "[old] a.txt".
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    items = cell if isinstance(cell, list) else [cell]
    names = [name.value() if isinstance(name, Tagged) else name for name in items]
    names = [name for name in names if name is not None]
    kinds = str | bytes if fold(column) == "images" else str
    if not all(isinstance(name, kinds) for name in names):
        raise InvalidInputError(
            f"The column {column!r} attaches {fold(column)}, but holds {cell!r:.60}.",
            "Put a path or a list of paths in it.",
        )
    # Windows' "Copy as path" adds the quotes.
    paths = (name.strip().strip('"') if isinstance(name, str) else name for name in names)
    return [path for path in paths if path]
