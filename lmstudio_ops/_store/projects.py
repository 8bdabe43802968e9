"""Keeping projects apart. Work records the folder that it was started from.

A client with a `project` lists only the work from its folders, and has batch names of its own.
Work from format 1 has no folder, and is listed by all.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from lmstudio_ops._store.connection import Tx


def started_in(db: Tx) -> bytes:
    """The folder to record with new work. It is empty for a project that has no folder."""
    here = _working_folder()
    if db.project is None:
        return here
    holding = [folder for folder in db.project if _is_under(here, folder)]
    return max(holding, key=len) if holding else next(iter(db.project), b"")


def owns(db: Tx, folder: bytes | None) -> bool:
    """Whether work that was started from a folder is known to be this client's project's."""
    if db.project is None:
        return True
    if not db.project:
        return folder == b""
    return folder is not None and any(_is_under(folder, own) for own in db.project)


def shows(db: Tx, folder: bytes | None) -> bool:
    return folder is None or owns(db, folder)


def shown(db: Tx, rows: Iterable[tuple[int, bytes | None]]) -> Iterator[int]:
    """The numbers of the work that this client lists, given each with its folder."""
    return (number for number, folder in rows if shows(db, folder))


def batch_named(db: Tx, name: str | None) -> int | None:
    """The batch that a name means to this client."""
    rows = db.all(
        "SELECT id, started_in, name IS NULL FROM batches WHERE server = ?1 AND name = ?2"
        " UNION ALL SELECT id, started_in, 1 FROM batches WHERE server = ?1 AND project_name = ?2"
        " ORDER BY 3, 1 DESC",
        *(db.server, name),
    )
    if not rows:
        return None
    here = started_in(db)
    if db.project is None:
        found = [row for row in rows if not row[2] or _is_under(here, row[1])]
    else:
        found = [row for row in rows if row[2] and row[1] == here]
        found += [row for row in rows if shows(db, row[1])]
    return found[0][0] if found else None


def named_by_others(db: Tx, name: str) -> list[tuple[int, bytes]]:
    """The batches that projects have given a name, with their folders. A project sees none."""
    sql = "SELECT id, started_in FROM batches WHERE server = ? AND project_name = ?"
    return db.all(sql, db.server, name) if db.project is None else []


def note_new_input(db: Tx, number: int) -> None:
    """A script's name holds in every folder, so its batch is listed where its rows came from."""
    sql = "UPDATE batches SET started_in = ? WHERE id = ? AND name NOT NULL AND started_in NOT NULL"
    db.run(sql, started_in(db), number)


def name_column(db: Tx) -> str:
    """Where this client's new batches have their names."""
    return "name" if db.project is None else "project_name"


def _working_folder() -> bytes:
    try:
        return os.getcwdb()  # noqa: PTH109
    except OSError:  # it has been removed
        return b""


def _is_under(path: bytes, folder: bytes) -> bool:
    separator = os.fsencode(os.sep)
    path, folder = (os.path.normcase(each).rstrip(separator) + separator for each in (path, folder))
    return path.startswith(folder) and folder != separator
