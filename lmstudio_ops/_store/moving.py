"""Taking over the work that is stored under another URL."""

from __future__ import annotations

from lmstudio_ops._store import batch_counts, batches, ownership, revival, row_failures, tasks
from lmstudio_ops._store.codec import encode, new_number, public_id
from lmstudio_ops._store.connection import Tx
from lmstudio_ops._values.errors import BusyError, NotFoundError
from lmstudio_ops._values.leases import pid_of
from lmstudio_ops._values.store import StoredWork

_RESULT = (
    "status, finished, host, speed, first_token, failure, reply, unchecked, copied,"
    " prompt_tokens, cached_tokens, output_tokens"
)
# Each row that a batch has yet to run, with the result that the other batch has for it.
_PAIRS = """
SELECT new.id, old.id FROM tasks new JOIN tasks old USING (model, digest, occurrence)
WHERE new.batch = ? AND new.status IN ('queued', 'running', 'failed')
    AND old.batch = ? AND old.status = 'done'
"""


def move(db: Tx, old: str) -> StoredWork:
    _require_no_client(db, old)
    found = {
        table: [each for (each,) in db.all(f"SELECT id FROM {table} WHERE server = ? {more}", old)]
        for table, more in (
            ("tasks", "AND batch IS NULL"),
            ("batches", ""),
            ("sessions", ""),
            ("downloads", ""),
        )
    }
    if not (any(found.values()) or db.one("SELECT 1 FROM defaults WHERE server = ?", old)):
        raise _nothing_under(db, old)
    for jobs in ownership.OPEN:  # its worker then finds that the work is no longer its own
        db.run(f"UPDATE {jobs} SET owner = NULL WHERE server = ? AND detached", old)
    db.run("UPDATE tasks SET server = ? WHERE server = ? AND batch IS NULL", db.server, old)
    for table in ("sessions", "downloads", "defaults", "instances"):
        db.run(f"UPDATE OR IGNORE {table} SET server = ? WHERE server = ?", db.server, old)
        db.run(f"DELETE FROM {table} WHERE server = ?", old)
    numbers = [_move_batch(db, number, old) for number in found["batches"]]
    for kind, moved in ((tasks, set(found["tasks"])), (batches, set(numbers))):
        for work in kind.detached_work(db):
            if work.number in moved:
                revival.go_on(db, kind, work)
    return StoredWork(
        tasks=tuple(public_id("task", number) for number in found["tasks"]),
        batches=tuple(public_id("batch", number) for number in numbers),
        sessions=tuple(public_id("session", number) for number in found["sessions"]),
        downloads=tuple(found["downloads"]),
    )


def _require_no_client(db: Tx, old: str) -> None:
    unfinished = [*ownership.OPEN.values(), "batches WHERE server = ? AND status = 'queued'"]
    for work in unfinished:
        for (owner,) in db.all(f"SELECT DISTINCT owner FROM {work} AND NOT detached", old):
            if db.alive(owner):
                raise BusyError(
                    f"A client of {old} (pid {pid_of(owner)}) has unfinished work.",
                    "Close it, or let it finish. Its results are kept.",
                )


def _nothing_under(db: Tx, old: str) -> NotFoundError:
    sql = "SELECT server FROM batches UNION SELECT server FROM sessions UNION"
    sql += " SELECT server FROM tasks WHERE batch IS NULL"
    others = [url for (url,) in db.all(sql) if url != db.server]
    advice = f"There is some under {', '.join(others)}." if others else "No other URL has any."
    return NotFoundError(f"No work is stored under {old}.", advice, near_matches=others)


def _move_batch(db: Tx, number: int, old: str) -> int:
    """Give the batch's number from now on. Its name may have been started under the new URL."""
    twin = db.one(
        "SELECT new.id, new.fingerprint = old.fingerprint, old.name FROM batches new, batches old"
        " WHERE old.id = ? AND new.server = ? AND (new.name = old.name"
        "  OR (new.project_name, new.started_in) = (old.project_name, old.started_in))",
        *(number, db.server),
    )
    if twin:
        new, has_same_input, name = twin
        batches.require_whole(db, new)
        _take_results(db, new, number)
        if has_same_input:
            _absorb(db, new, number)
            return int(new)
        _copy_unused(db, new, number)
        column = "project_name" if name is None else "name"
        sql = f"UPDATE batches SET {column} = {column} || ? WHERE id = ?"
        db.run(sql, f" ({public_id('batch', number)})", number)
    # The settings that its models ran on are kept by URL.
    db.run(
        "UPDATE batches SET server = ?, settings = CAST(replace(settings, ?, ?) AS BLOB)"
        " WHERE id = ?",
        *(db.server, encode(old).decode(), encode(db.server).decode(), number),
    )
    return number


def _take_results(db: Tx, new: int, old: int) -> None:
    pairs = db.all(_PAIRS, new, old)
    db.executemany(
        f"UPDATE tasks SET attempt = attempt + 1, ({_RESULT})"
        f" = (SELECT {_RESULT} FROM tasks WHERE id = :old) WHERE id = :new",
        ({"new": ours, "old": theirs} for ours, theirs in pairs),
    )
    db.executemany(
        "INSERT OR REPLACE INTO vectors SELECT ?, vector FROM vectors WHERE task = ?", pairs
    )
    batch_counts.recount(db, new)
    row_failures.recount(db, new)
    if db.one("SELECT status = 'running' FROM batches WHERE id = ?", new)[0]:
        batches.end_if_complete(db, new)


def _copy_unused(db: Tx, new: int, old: int) -> None:
    """Give a batch the results for rows that it lacks now, as a pilot does, and may get later."""
    first = new_number(db, "tasks")
    which = "model, kind, digest, occurrence, origin"
    done = "FROM tasks WHERE batch = :old AND status = 'done'"
    number = ":first + row_number() OVER (ORDER BY id)"
    values = {"first": first, "new": new, "old": old}
    db.execute(
        f"INSERT OR IGNORE INTO tasks (id, batch, {which}, {_RESULT})"
        f" SELECT {number}, :new, {which}, {_RESULT} {done}",
        values,
    )
    db.execute(
        f"INSERT INTO vectors SELECT copy, vector FROM (SELECT {number} AS copy, id {done})"
        " JOIN vectors ON task = id WHERE copy IN (SELECT id FROM tasks WHERE id > :first)",
        values,
    )
    db.run("UPDATE tasks SET host = NULL WHERE id > ?", first)  # so that usage counts them once


def _absorb(db: Tx, new: int, old: int) -> None:
    """Delete a batch that has the same input as another, which keeps its unused results."""
    db.run("UPDATE OR IGNORE tasks SET batch = ? WHERE batch = ? AND position IS NULL", new, old)
    db.run("UPDATE written_files SET batch = ? WHERE batch = ?", new, old)
    db.run("DELETE FROM tasks WHERE batch = ?", old)
    db.run("DELETE FROM batches WHERE id = ?", old)
