"""The files in a folder or under a glob, and the names by which a model sees files."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lmstudio_ops._inputs.files import to_path
from lmstudio_ops._values.errors import InvalidInputError
from lmstudio_ops._values.options import StrPath

MAX_ATTACHED_FILES = 10_000
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__pycache__", "__macosx")
_HIDDEN_ON_WINDOWS = 0x2


class NamedFile(NamedTuple):
    """A file, with the relative path that a model sees.

    Attributes:
        found_in: The folder in which it was found, if the user did not name it.
    """

    path: Path
    name: str
    found_in: Path | None = None


def names_several(given: object) -> bool:
    """Whether it is a folder or a glob. A file can have a name such as "[draft] plan.md"."""
    if not isinstance(given, str | os.PathLike):
        return False
    path = to_path(given)
    return os.path.isdir(path) or (_is_glob(os.fspath(given)) and not os.path.lexists(path))  # noqa: PTH112


def files_in(given: Any) -> Iterator[NamedFile]:
    """What a folder or a glob holds, sorted, without hidden files or linked folders."""
    path = to_path(given)
    root = next(each for each in (path, *path.parents) if os.path.isdir(each))  # noqa: PTH112
    pattern = path.relative_to(root).parts or ("**",)
    base = root
    if path != root and _is_under(root, Path.cwd()):
        base = Path.cwd()
    found = None
    for found in _walk(root, [pattern], Path(os.path.realpath(root))):
        yield NamedFile(found, relative_name(found, base), root)
    if found is None:
        cause = (
            f"There is no file in {path}." if path == root else f"No file matches {path!s:.300}."
        )
        raise InvalidInputError(cause, "Check the path. Hidden files are left out.")


def list_files(folder: StrPath) -> list[Path]:
    """The files that a folder or a glob stands for in `files=` or as a batch's rows, in order."""
    return [file.path for file in files_in(folder)]


def named_files(given: Sequence[Any]) -> list[NamedFile]:
    """The files that paths, folders and globs stand for, in the order given."""
    base = base_for(to_path(each) for each in given if not names_several(each))
    found: list[NamedFile] = []
    for each in given:
        for file in files_in(each) if names_several(each) else [named(to_path(each), base)]:
            found.append(file)
            if len(found) > MAX_ATTACHED_FILES:
                raise InvalidInputError(
                    f"There are more than {MAX_ATTACHED_FILES:,} files for one prompt.",
                    "Run a batch, with a row for each.",
                )
    return _told_apart(found)


def _told_apart(files: list[NamedFile]) -> list[NamedFile]:
    """If two files would have one name, all have their paths from the folder that holds them."""
    if len({file.name for file in files}) == len({(file.name, file.path) for file in files}):
        return files
    try:
        base = Path(os.path.commonpath([os.path.normpath(file.path.parent) for file in files]))
    except ValueError:  # they are on several drives
        return [file._replace(name=file.path.as_posix()) for file in files]
    return [file._replace(name=relative_name(file.path, base)) for file in files]


def base_for(paths: Iterable[Path], here: Path | None = None) -> Path | None:
    """The nearest folder that holds those of the files that are outside the working folder."""
    here, base = here or Path.cwd(), None
    for path in paths:
        if not _is_under(path, here):
            folder = os.path.normpath(path.parent)
            with suppress(ValueError):  # it is on another drive
                base = os.path.commonpath([base or folder, folder])
    return Path(base) if base else None


def named(path: Path, base: Path | None, here: Path | None = None) -> NamedFile:
    """A file with its path from the working folder, or else from `base`."""
    for folder in (here or Path.cwd(), base):
        if folder and _is_under(path, folder):
            return NamedFile(path, relative_name(path, folder))
    return NamedFile(path, relative_name(path, path.parent))


def relative_name(path: Path, folder: Path) -> str:
    # A name on disk need not be valid Unicode, and this one is stored and sent.
    name = os.path.relpath(path, folder).replace(os.sep, "/")
    return os.fsencode(name).decode("utf-8", "replace")


def refuse_escaping_link(file: NamedFile) -> None:
    """A folder may come from someone else, and must not make us read whatever it links to."""
    if file.found_in is None:
        return
    root, real = (Path(os.path.realpath(each)) for each in (file.found_in, file.path))
    if real == root / file.path.relative_to(file.found_in):
        return
    if not real.is_relative_to(root) or any(map(is_hidden, real.relative_to(root).parts)):
        raise InvalidInputError(
            f"{file.path} is a link to something hidden, or outside {file.found_in}.",
            "If you trust it, name it by itself.",
        )


def _walk(folder: Path, patterns: list[tuple[str, ...]], real_root: Path) -> Iterator[Path]:
    """`patterns` are what may be left of the glob in this folder, since `**` takes any depth."""
    for entry in entries(folder):
        rests = list(dict.fromkeys(rest for each in patterns for rest in _after(each, entry)))
        if not rests:
            continue
        path = folder / entry.name
        if not os.path.isdir(entry):  # noqa: PTH112 (Path's can raise)
            if () in rests:
                yield path
            continue
        deeper, real = [rest for rest in rests if rest], Path(os.path.realpath(path))
        if deeper and real == Path(os.path.realpath(folder), entry.name):
            yield from _walk(path, deeper, real_root)
        elif deeper and not real.is_relative_to(real_root):
            yield path  # so that reading it says why its files are missing


def _after(pattern: tuple[str, ...], entry: os.DirEntry[str]) -> Iterator[tuple[str, ...]]:
    """What is left of a glob after this entry, in each way that the entry matches."""
    first, rest = pattern[0], pattern[1:]
    hidden = is_hidden(entry.name) or has_hidden_flag(entry)
    if first != "**":
        if fnmatch.fnmatch(entry.name, first) and (not hidden or is_hidden(first)):
            yield rest
        return
    if rest:
        yield from _after(rest, entry)
    if not hidden:
        yield pattern
        if not rest:
            yield ()


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda entry: entry.name)
    except OSError as error:
        raise InvalidInputError(
            f"{folder!s:.300} cannot be listed: {error.strerror}.", "Check its permissions."
        ) from None


def is_hidden(name: str) -> bool:
    """Office marks the documents that it has open with a file whose name starts with "~$"."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def has_hidden_flag(entry: os.DirEntry[str]) -> bool:
    if os.name != "nt":
        return False
    return bool(
        getattr(entry.stat(follow_symlinks=False), "st_file_attributes", 0) & _HIDDEN_ON_WINDOWS
    )


def _is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _is_under(path: Path, folder: Path) -> bool:
    return Path(os.path.normpath(path)).is_relative_to(os.path.normpath(folder))
