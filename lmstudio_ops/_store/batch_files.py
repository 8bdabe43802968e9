"""A batch's files: those that go with every row, where each was read from, and its exports."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from lmstudio_ops._store.codec import pack, unpack
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.options import StrPath
from lmstudio_ops._values.requests import Message

_SHARED = -1  # the position in `batch_rows` of the attachments that go with every row
_EXPORT = b"/export"  # stands for the name of a file that was written, and not attached
_STAGING = "CREATE TEMP TABLE IF NOT EXISTS staged_files (name, path)"


def set_shared(db: Tx, number: int, shared: Message | None) -> None:
    db.run("DELETE FROM batch_rows WHERE batch = ? AND position = ?", number, _SHARED)
    if shared:
        sql = "INSERT INTO batch_rows VALUES (?, ?, '', ?, ?, NULL, NULL, NULL)"
        db.run(sql, number, _SHARED, *pack((shared,)))


def shared(db: Tx, number: int) -> Message | None:
    """The attachments that go with every row."""
    sql = "SELECT prompt, messages FROM batch_rows WHERE batch = ? AND position = ?"
    row = db.one(sql, number, _SHARED)
    return unpack(*row)[0] if row else None


def stage_paths(db: Tx, paths: Iterable[StrPath]) -> None:
    """Note files that the batch now being taken in attaches."""
    db.run(_STAGING)
    for path in map(os.path.realpath, paths):
        name = _folded(os.path.basename(path))  # noqa: PTH119
        db.run("INSERT INTO staged_files VALUES (?, ?)", name, os.fsencode(path))


def store_paths(db: Tx, number: int) -> None:
    db.run(_STAGING)
    db.run("INSERT OR IGNORE INTO batch_files SELECT ?, name, path FROM staged_files", number)


def paths_named(db: Tx, number: int, name: str) -> list[bytes]:
    """The attached files that have this name, in any letter case."""
    sql = "SELECT path FROM batch_files WHERE batch = ? AND name = ?"
    return [path for (path,) in db.all(sql, number, _folded(name))]


def note_export(db: Tx, number: int, path: StrPath) -> None:
    """Keep a file that the batch has written from becoming a row of its next start."""
    sql = "INSERT OR IGNORE INTO batch_files SELECT id, ?, ? FROM batches WHERE id = ?"
    db.run(sql, _EXPORT, os.fsencode(os.path.realpath(path)), number)


def exports(db: Tx, number: int | None) -> set[str]:
    sql = "SELECT path FROM batch_files WHERE batch = ? AND name = ?"
    return {os.fsdecode(path) for (path,) in db.all(sql, number, _EXPORT)}


def exporter_of(db: Tx, path: bytes | None) -> int | None:
    """The latest batch that has written this file."""
    row = path and db.one(
        "SELECT id FROM batches WHERE EXISTS (SELECT 1 FROM batch_files"
        " WHERE batch = id AND name = ? AND path = ?) ORDER BY started DESC",
        *(_EXPORT, path),
    )
    return int(row[0]) if row else None


def attached_as(db: Tx, number: int | None, name: str) -> list[Path]:
    """The files that a relative path in a batch's export may stand for."""
    parts = Path(name).parts
    if number is None or not parts:
        return []
    paths = (Path(os.fsdecode(path)) for path in paths_named(db, number, parts[-1]))
    return [path for path in paths if path.parts[-len(parts) :] == parts]


def _folded(name: str) -> bytes:
    return os.fsencode(name.casefold())
