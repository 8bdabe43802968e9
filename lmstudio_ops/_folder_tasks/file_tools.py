"""The tools with which a model reads and edits files. Their docstrings are what it is told."""

from __future__ import annotations

import codecs
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lmstudio_ops._folder_tasks.copies import WorkingCopy, content_of
from lmstudio_ops._folder_tasks.tree import Tree
from lmstudio_ops._inputs.attachments import read_file
from lmstudio_ops._inputs.document_text import MAX_TEXT_BYTES
from lmstudio_ops._inputs.files import as_text, check_size, open_bytes
from lmstudio_ops._inputs.folders import NamedFile
from lmstudio_ops._inputs.source_files import lines_of
from lmstudio_ops._values.errors import InvalidInputError, OpsError
from lmstudio_ops._values.folder_tasks import Content

_MATCH_CHARACTERS = 200
_ONLY_TEXT = "Only text files can be edited or searched."


class Reader:
    """The tools that change nothing.

    Attributes:
        page_characters: The most that one result may have, which depends on the context.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.page_characters = 3000

    def list_files(self, path: str = "") -> str:
        """List the files in the project, or in one of its folders."""
        start = self._folder(path)
        names = [entry.name for entry in self._tree.walk(start) if entry.kind != "dependencies"]
        if sum(len(name) + 1 for name in names) > self.page_characters:
            depth = start.count("/") + 2 if start else 1
            tops = Counter("/".join(name.split("/")[:depth]) for name in names)
            files = set(names)
            names = [top if top in files else f"{top}/ ({n} files)" for top, n in tops.items()]
        return self._page(names, "Use search to find the others.") or "There are no files."

    def read_file(self, path: str, start_line: int = 1) -> str:
        """Read a file. Each line comes after its number and a tab, which are no part of it."""
        name = self._tree.resolve(path)
        (file,) = read_file(NamedFile(self._tree.root / name, name)).files
        lines, room = lines_of(file.text), self.page_characters
        shown: list[str] = []
        for number in range(max(start_line, 1), len(lines) + 1):
            line = f"{number}\t" + lines[number - 1].rstrip("\r\n")
            if len(line) > room and shown:
                shown.append(f"[It has {len(lines)} lines. Read on with start_line={number}.]")
                break
            if len(line) > room:
                line = f"{line[:room]} [{len(line) - room} more characters on this line]"
            shown.append(line)
            room -= len(line) + 1
        return "\n".join(shown) or f"The file has {len(lines)} lines."

    def search(self, text: str, path: str = "") -> str:
        """Find the lines and file names that contain a text, in any letter case. It is no regex."""
        if not text.strip():
            raise InvalidInputError("The text is empty.", "Say what to look for.")
        start = self._tree.resolve(path)
        is_file = (self._tree.root / start).is_file()
        names = [start] if is_file else self._tree.files(self._folder(path))
        matches = (match for name in names for match in self._matches(name, text.lower()))
        return self._page(matches, "Search for a longer text, or in one folder.") or "No match."

    def _matches(self, name: str, wanted: str) -> Iterator[str]:
        if wanted in name.lower():
            yield name
        with suppress(OpsError):  # it is no text, or is too large
            text, _ = _text_of(self._tree, name)
            for number, line in enumerate(lines_of(text) if wanted in text.lower() else (), 1):
                place = line.lower().find(wanted)
                if place >= 0:
                    first = max(place - _MATCH_CHARACTERS // 2, 0)
                    yield f"{name}:{number}: {line[first : first + _MATCH_CHARACTERS].strip()}"

    def _folder(self, path: str) -> str:
        name = self._tree.resolve("" if path == "/" else path)
        if not (self._tree.root / name).is_dir():
            raise InvalidInputError(f"There is no folder {path}.", "Leave out path to see all.")
        return name

    def _page(self, lines: Iterable[str], advice: str) -> str:
        shown, room = [], self.page_characters
        for line in lines:
            room -= len(line) + 1
            if room < 0:
                shown.append(f"[There are more. {advice}]")
                break
            shown.append(line)
        return "\n".join(shown)


class Editor:
    """The tools that change the private copy. A file keeps its encoding and its line ends."""

    def __init__(self, copy: WorkingCopy) -> None:
        self._copy, self._tree = copy, copy.tree

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all of its content."""
        name, old, encoding = self._tree.resolve(path), "", "utf-8"
        with suppress(OpsError):  # it is new, or is no text
            old, encoding = _text_of(self._tree, name)
        self._put(name, _with_line_ends_of(old, content), encoding)
        return f"Wrote {name}."

    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        """Replace old_text, which must occur exactly once in the file, by new_text."""
        name = self._tree.resolve(path)
        text, encoding = _text_of(self._tree, name)
        spellings = (_with_line_ends_of(text, old_text), old_text, old_text.replace("\n", "\r\n"))
        old_text = next((each for each in spellings if each in text), old_text)
        count = text.count(old_text) if old_text else 0
        if count == 0:
            advice = "Read the file again, and copy the text exactly, without line numbers."
            raise InvalidInputError(f"old_text is not in {name}.", advice)
        if count > 1:
            advice = "Add the lines around it."
            raise InvalidInputError(f"old_text is in {name} {count} times.", advice)
        self._put(name, text.replace(old_text, _with_line_ends_of(text, new_text)), encoding)
        return f"Edited {name}."

    def delete_file(self, path: str) -> str:
        """Delete a file."""
        name = self._tree.resolve(path)
        if (self._tree.root / path).is_symlink():  # whose target would go in its place
            raise InvalidInputError(f"{path} is a link.", "Leave it as it is.")
        if not (self._tree.root / name).is_file():
            raise InvalidInputError(f"There is no file {path}.")
        self._copy.put(name, None)
        return f"Deleted {name}."

    def _put(self, name: str, text: str, encoding: str) -> None:
        if not name:
            raise InvalidInputError("The path is empty.", "Name a file.")
        before = content_of(self._tree.root / name)
        data = text.encode(encoding)
        if before and before.data.startswith(codecs.BOM_UTF16_BE) and encoding.lower() == "utf-16":
            data = codecs.BOM_UTF16_BE + text.encode("utf-16-be")
        self._copy.put(name, Content(data, bool(before and before.is_executable)))


def _text_of(tree: Tree, name: str) -> tuple[str, str]:
    """A file's text, and the encoding that gives its bytes back."""
    path = tree.root / name
    with open_bytes(path) as file:
        check_size(file, path, MAX_TEXT_BYTES, _ONLY_TEXT)
        data = file.read()
    with as_text(io.BytesIO(data), path, _ONLY_TEXT) as text:
        is_unmarked = text.encoding == "utf-8-sig" and not data.startswith(codecs.BOM_UTF8)
        return text.read(), "utf-8" if is_unmarked else text.encoding


def _with_line_ends_of(file: str, text: str) -> str:
    if 2 * file.count("\r\n") > file.count("\n"):
        return text.replace("\r\n", "\n").replace("\n", "\r\n")
    return text
