"""The files of a folder that a model may see: none that is hidden, ignored or outside it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from lmstudio_ops._folder_tasks.ignore_rules import IgnoreRules
from lmstudio_ops._inputs.folders import entries, has_hidden_flag, is_hidden
from lmstudio_ops._values.errors import InvalidInputError

MAX_FILES = 100_000
# Control characters and line breaks, and bytes that are no Unicode.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Entry(NamedTuple):
    """Something in the tree, by its path from the top.

    Attributes:
        kind: A `link` leads to something else in the tree. `dependencies` are an installation's
            folder, such as `.venv`, which only commands read.
    """

    name: str
    kind: Literal["file", "link", "dependencies"]


class Tree:
    """The user's folder, or a copy of it.

    Args:
        origin: The user's folder, whose rules hold in a copy too.
        store: The store's folder, which is never shown, wherever it is.
    """

    def __init__(self, root: Path, origin: Path, store: Path) -> None:
        self.root, self.origin = Path(os.path.realpath(root)), origin
        self._rules = IgnoreRules(origin)
        self._store = Path(os.path.realpath(store))

    def resolve(self, given: str) -> str:
        """The path from the top that a model means, with links followed. It need not exist."""
        path = Path(given)
        if path.is_relative_to(self.origin):  # as the user's prompt may have it
            path = path.relative_to(self.origin)
        real = Path(os.path.realpath(self.root / path))
        # At a loop of links realpath gives up, and leaves the links in the rest unresolved.
        if not real.is_relative_to(self.root) or os.path.realpath(real) != str(real):
            raise InvalidInputError(f"{given} is outside the folder.", "Give a path from its top.")
        parts = real.relative_to(self.root).parts
        for depth in range(1, len(parts) + 1):
            name = "/".join(parts[:depth])
            is_folder = depth < len(parts) or real.is_dir()
            if not (self._shows(name, is_folder) and self._is_listed_so(name)):
                raise InvalidInputError(f"{given} is hidden or ignored, so it cannot be used.")
        return "/".join(parts)

    def walk(self, start: str = "") -> Iterator[Entry]:
        """Everything under a path from the top, in sorted order."""
        for count, entry in enumerate(self._walk(start), 1):
            if count > MAX_FILES:
                raise InvalidInputError(
                    f"{self.origin} has more than {MAX_FILES:,} files that are not ignored.",
                    "Name a folder inside it, or add to its .gitignore.",
                )
            yield entry

    def files(self, start: str = "") -> Iterator[str]:
        return (entry.name for entry in self.walk(start) if entry.kind == "file")

    def _walk(self, folder: str) -> Iterator[Entry]:
        for entry in entries(self.root / folder):
            name = f"{folder}/{entry.name}" if folder else entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if (is_folder or entry.is_symlink()) and self._is_dependencies(name):
                yield Entry(name, "dependencies")
            elif has_hidden_flag(entry) or not self._shows(name, is_folder):
                continue
            elif entry.is_symlink() or (is_folder and self._is_link(name)):
                if self._leads_inside(name):
                    yield Entry(name, "link")
            elif is_folder:
                yield from self._walk(name)
            elif entry.is_file():
                yield Entry(name, "file")

    def _shows(self, name: str, is_folder: bool) -> bool:
        if is_hidden(name.rpartition("/")[2]) or _UNWRITABLE.search(name):
            return False
        if is_folder and (self._is_dependencies(name) or self.origin / name == self._store):
            return False
        return not self._rules.ignores(name, is_folder=is_folder)

    def _is_dependencies(self, name: str) -> bool:
        if name.rpartition("/")[2] == "vendor" and not self._is_link(name):
            return self._rules.ignores(name, is_folder=True)
        return is_installation(self.root / name)

    def _is_listed_so(self, name: str) -> bool:
        """Some systems open a file by another spelling too, which no ignore rule would match."""
        path = self.root / name
        if not os.path.lexists(path):
            return True
        listed = (each for each in entries(path.parent) if each.name == path.name)
        return any(not has_hidden_flag(each) for each in listed)

    def _is_link(self, name: str) -> bool:
        """Also true of a junction on Windows, which is no symbolic link."""
        return os.path.realpath(self.root / name) != str(self.root / name)

    def _leads_inside(self, name: str) -> bool:
        try:
            return (self.root / self.resolve(name)).exists()
        except (InvalidInputError, OSError):
            return False


def is_installation(folder: Path) -> bool:
    """Whether it is a virtual environment, or holds Node's packages."""
    is_node = os.path.basename(os.path.realpath(folder)) == "node_modules"  # noqa: PTH119
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return is_node or any(map(os.path.lexists, marks))
