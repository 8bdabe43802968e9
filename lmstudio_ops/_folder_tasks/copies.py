"""A task's private copy. `base` is the folder as it was at the start, and never changes.

Each run makes a working copy from that and the stored edits. So a step that was cut off, and was
never stored, has left nothing behind.
"""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lmstudio_ops._folder_tasks.tree import Entry, Tree
from lmstudio_ops._inputs.files import MIB
from lmstudio_ops._values.errors import InvalidInputError, JobFailedError, StoreError
from lmstudio_ops._values.folder_tasks import Content, Edits

MAX_COPY_BYTES = 2048 * MIB
MAX_EDITED_BYTES = 32 * MIB
_CLOCK_SECONDS = 5  # more than the coarsest step in a file's time of change


def place_of(store: Path, name: str) -> Path:
    return Path(os.path.realpath(store), "copies", name)


def check_size(tree: Tree, found: Sequence[Entry]) -> None:
    size = sum((tree.root / each.name).stat().st_size for each in found if each.kind == "file")
    if size > MAX_COPY_BYTES:
        raise InvalidInputError(
            f"{tree.root} has {size:,} bytes to copy, and the limit is {MAX_COPY_BYTES:,}.",
            "Name a folder inside it, or add its data to its .gitignore.",
        )


def make_base(tree: Tree, found: Sequence[Entry], place: Path, *, with_dependencies: bool) -> None:
    base, before_now = place / "base", time.time() - _CLOCK_SECONDS
    place.parent.mkdir(mode=0o700, exist_ok=True)
    base.mkdir(parents=True)
    for name, kind in found:
        source, target = tree.root / name, base / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if kind == "file":
            facts = source.stat()
            shutil.copyfile(source, target)
            target.chmod(0o755 if _is_executable(facts) else 0o644)
            # Any later change then has another time, by which it is found.
            os.utime(target, (before_now, min(facts.st_mtime, before_now)))
        elif kind == "link":
            with suppress(OSError):  # most users of Windows may not make one
                target.symlink_to(os.path.relpath(os.path.realpath(source), source.parent))
        elif with_dependencies:
            target.symlink_to(os.path.realpath(source))


def remove(folder: Path) -> None:
    """A command may have left folders that cannot be written to."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


class WorkingCopy:
    """The copy that one run of a task works in, and how it differs from the base."""

    def __init__(self, place: Path, origin: Path, store: Path, edits: Edits) -> None:
        if not (place / "base").is_dir():
            raise StoreError(f"The task's copy in {place} is gone.", "Start the task anew.")
        for earlier in place.glob("run-*"):
            remove(earlier)
        self.place = Path(tempfile.mkdtemp(prefix="run-", dir=place))
        self.base = Tree(place / "base", origin, store)
        self._as_copied: dict[Path, tuple[int, ...]] = {}
        shutil.copytree(self.base.root, self.place / "work", True, copy_function=self._copy_file)
        self.tree = Tree(self.place / "work", origin, store)
        self.edits: Edits = {}
        for name in sorted(edits, key=lambda name: edits[name] is not None):
            self.put(name, edits[name])

    def put(self, name: str, content: Content | None) -> None:
        """Write a file, or with `None` delete it."""
        path = self.tree.root / name
        if not self._can_be_patched(name):
            raise InvalidInputError(f"{name} is a link in the user's folder.", "Leave it as it is.")
        if content is None:
            path.unlink()
        else:
            if path.is_dir() and not any(files for _, _, files in os.walk(path)):
                shutil.rmtree(path)  # a folder whose files were all deleted
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.data)
            path.chmod(0o755 if content.is_executable else 0o644)
        self._note([name], self.edits)

    def note_all(self) -> None:
        """Find what a command has changed."""
        base = set(self.base.files())
        work = set(self.tree.files())
        touched = [name for name in base & work if self._looks_changed(name)]
        names = filter(self._can_be_patched, [*touched, *(base ^ work)])
        self._note(names, {}, present=work)

    def _note(self, names: Iterable[str], earlier: Edits, present: set[str] | None = None) -> None:
        edits = dict(earlier)
        room = MAX_EDITED_BYTES - sum(len(each.data) for each in edits.values() if each)
        for name in names:
            path, now = self.tree.root / name, None
            if path.exists() if present is None else name in present:
                room -= path.stat().st_size
                if room < 0:
                    raise JobFailedError(
                        f"With {name}, the changed files exceed {MAX_EDITED_BYTES // MIB} MiB.",
                        "Add what the commands build to the folder's .gitignore.",
                    )
                now = content_of(path)
            edits[name] = now
            if now == content_of(self.base.root / name):
                del edits[name]
        self.edits = edits

    def _copy_file(self, source: str, target: str) -> None:
        shutil.copy2(source, target)
        self._as_copied[Path(target)] = _signature(Path(target))

    def _looks_changed(self, name: str) -> bool:
        path = self.tree.root / name
        return self._as_copied.get(path) != _signature(path)

    def _can_be_patched(self, name: str) -> bool:
        """`git apply` writes through no link, and the user's folder may have some that we lack."""
        path = self.tree.origin / name
        return os.path.realpath(path) == str(path)


def _signature(path: Path) -> tuple[int, ...]:
    """A file that is moved here may bring the same size and time, but not all of this."""
    facts = path.stat()
    return facts.st_ino, facts.st_ctime_ns, facts.st_mtime_ns, facts.st_size, facts.st_mode


def content_of(path: Path) -> Content | None:
    return Content(path.read_bytes(), _is_executable(path.stat())) if path.is_file() else None


def _is_executable(facts: os.stat_result) -> bool:
    return os.name != "nt" and bool(facts.st_mode & stat.S_IXUSR)
